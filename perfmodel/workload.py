"""What one tiling of a kernel does, whatever the GPU and the number of warps and stages.

Every `count` is the mean number of executions in one program.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from perfmodel.threads.work import ThreadWork

SECTOR_BYTES = 32
LINE_BYTES = 128
BANKS, BANK_BYTES = 32, 4
TOP_LEVEL = -1
"""The `loop` of whatever is outside all loops."""


@dataclass(frozen=True)
class Loop:
    parent: int
    entries: float
    iterations: float
    """The iterations per program, summed over all entries into the loop."""
    num_stages: int | None
    """The loop's own `tl.range(num_stages=...)`."""
    warp_specialized: bool = False


@dataclass(frozen=True)
class Site:
    """One operation of the IR."""

    line: str
    """`file:line` in the kernel's source."""
    loop: int
    count: float
    shape: tuple[int, ...]

    @property
    def elements(self) -> int:
        return math.prod(self.shape)


@dataclass(frozen=True)
class Arithmetic(Site):
    """An elementwise operation. Axes along which its result is constant have length 1."""

    kind: str
    """A key of `perfmodel.lowering.costs.COSTS`."""
    bits: int
    addressing: bool
    """Whether the result only serves addresses, masks of memory operations or control flow."""
    near_dot: bool
    """Whether it works on the result of a dot, and so inherits that dot's layout."""


@dataclass(frozen=True)
class Exchange(Site):
    """An operation that moves data between threads: reduce, scan, or shuffle (gather, histogram, join)."""

    kind: str
    axis: int
    operands: int
    combine_operations: int
    near_dot: bool


@dataclass(frozen=True)
class Operand:
    """Where one side of a dot comes from."""

    access: int | None
    """The load behind it, as an index into `Workload.accesses`."""
    direct: bool
    """Whether the loaded tile reaches the dot with no arithmetic on the way."""
    from_dot: bool


@dataclass(frozen=True)
class Dot(Site):
    """A matrix product. `shape` is (batch, m, n, k)."""

    dtype: str
    """The key of its rate in a GPU's spec, such as `bf16` or `tf32`."""
    bits: int
    passes: int
    """Hardware products per logical product: 3 for `tf32x3`."""
    left: Operand
    right: Operand
    feeds_dot: bool
    accumulates_only: bool
    """Whether nothing in its loop reads the result, so that it may run behind the next iteration."""


@dataclass(frozen=True)
class Requests:
    """Sums over all the warp instructions that make one execution of an access."""

    lines: float
    sectors: float
    updates: float
    """Of sectors, if it is an atomic. Lanes with the same address take turns."""
    wavefronts: float
    """Passes through L1, each of which serves one word of each bank."""


@dataclass(frozen=True)
class Access(Site):
    """A load, store or atomic. Sizes are means for one execution, with masked elements left out."""

    kind: str
    buffer: str
    """Empty if the address comes from a table of pointers."""
    element_bytes: int
    axis: int
    vector_elements: int
    masked: bool
    descriptor: bool
    active_share: float
    distinct_bytes: float
    sectors: float
    """Distinct 32-byte sectors."""
    lines: float
    """Distinct 128-byte lines."""
    fresh_share: float
    """The share of those sectors that no earlier access of the same loop iteration has touched."""
    repeats: float
    """How many executions in one program touch the same addresses, as when a loop does not move them."""
    rereads: bool
    """Whether an earlier loop of the program has read the same tiles."""
    depth: int
    """Loads that must return, one after another, before its address is known, counting itself."""
    feeds_dot: bool
    tiles_by_window: tuple[float, ...]
    """Distinct tiles among 1, 2, 4, ... programs that are neighbours in launch order."""
    span_bytes_by_window: tuple[float, ...]
    """The range of addresses that those programs cover."""
    transposed: bool = False
    """Whether a store's tile has passed through `tl.trans` since it was loaded."""
    awaited: bool = False
    """Whether a thread waits for an atomic, because it orders memory or its result is used."""
    requests: tuple[Requests, ...] = ()
    """If each thread holds 1, 2, 4, ... neighbouring elements, up to the most that it may be given."""
    step_bytes: float | None = None
    """How far its tile moves in one iteration of its loop."""

    @property
    def total_bytes(self) -> float:
        """The bytes of all executions in one program, masked elements included."""
        return self.count * self.elements * self.element_bytes

    @property
    def run_bytes(self) -> int:
        """The tile's extent along its contiguous axis, or 0 for a scalar."""
        return self.shape[self.axis] * self.element_bytes if self.shape else 0


@dataclass(frozen=True)
class Extent:
    """The part of a buffer that the whole grid reads or writes."""

    first_byte: int
    end_byte: int
    total_bytes: float
    """The bytes moved, repeats included, estimated from a sample of programs."""
    exact: bool
    """Whether the ends rest on known values alone. Indices loaded from memory make them a sample."""


@dataclass(frozen=True)
class Footprint:
    """The buffer ranges that a launch reads and writes, for checking that two tilings do the same job."""

    sizes: Mapping[str, int]
    reads: Mapping[str, Extent]
    writes: Mapping[str, Extent]
    accumulated: tuple[str, ...]
    """Buffers written by atomics."""
    read_order: str
    write_order: str
    """Digests of which program touches what."""


@dataclass(frozen=True)
class Workload:
    grid: tuple[int, ...]
    loops: tuple[Loop, ...]
    arithmetic: tuple[Arithmetic, ...]
    exchanges: tuple[Exchange, ...]
    dots: tuple[Dot, ...]
    accesses: tuple[Access, ...]
    barriers: float
    carried_bytes: int
    """Data, not addresses, that stays in registers across the iterations of a loop."""
    live_bytes: int
    """The most data that is in registers at once."""
    longest_program: float
    """The work of the longest program, relative to the mean."""
    footprint: Footprint
    roundings: tuple[str, ...]
    """The float types that intermediate results are rounded to."""
    unknown_operations: tuple[str, ...]
    assumptions: tuple[str, ...]
    threads: ThreadWork | None = None
    """Of a CUDA or HIP kernel. It takes the place of the loops and the operations, which are then empty."""

    @property
    def programs(self) -> int:
        return math.prod(self.grid)
