"""The records that the performance model takes as input, for one configuration of one kernel launch.

- `Program` is the kernel's Triton IR (its intermediate representation) with the grid and the arguments.
  The analysis interprets the IR to count what the kernel does.
- `Options` are the compiler's settings that do not change the IR, such as the number of warps.
- `CompilerFacts` say what a full compile produced. The model forecasts them if nothing was compiled.

The collectors build these records. `Options` and `CompilerFacts` are stored as JSON in datasets, so the
names of their fields must not change.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # `tuner exec` reads records that come with these, and starts sooner without numpy.
    import numpy as np
    from numpy.typing import NDArray


@dataclass(frozen=True)
class Buffer:
    """A allocation of GPU memory. Arguments that alias each other point into the same buffer."""

    name: str
    size_bytes: int
    contents: "NDArray[np.uint8] | None" = field(default=None, compare=False, repr=False)
    """The raw bytes of integer data, where they are known. Such data may decide addresses and loops."""
    element: str = ""
    """The element type of the first tensor in the buffer, as the IR names it."""
    row_elements: int = 0
    """The length of the last axis of the first tensor in the buffer."""


@dataclass(frozen=True)
class Pointer:
    """A kernel argument that points into a buffer."""

    buffer: int
    """An index into `Program.buffers`."""
    offset_bytes: int = 0


@dataclass(frozen=True)
class AccessLayout:
    """The way in which the compiler spreads the tile of one load or store over threads."""

    axis: int
    """The axis along which neighbouring threads lie."""
    elements_per_thread: int
    """The run of elements along that axis that the compiler can prove to be contiguous and aligned."""


@dataclass(frozen=True)
class Program:
    """A kernel's Triton IR, with all that is needed to follow its addresses and loops."""

    ir: str
    grid: tuple[int, ...]
    arguments: tuple[Pointer | int | float, ...]
    """One for each parameter of the IR's function. A host-side descriptor is its base, shape and strides."""
    buffers: tuple[Buffer, ...]
    layouts: tuple[AccessLayout | None, ...] = ()
    """One for each load, store and atomic through plain pointers, in the order of the IR's text."""


@dataclass(frozen=True)
class Options:
    """Triton's compiler options that leave the IR as it is."""

    num_warps: int = 4
    num_stages: int = 3
    """The depth of the software pipeline that fetches a loop's tiles ahead of their use."""
    maxnreg: int | None = None
    """On NVIDIA, a cap on the registers of a thread."""
    waves_per_eu: int = 0
    """On AMD, the warps that should fit on each scheduler, which caps the registers too."""


@dataclass(frozen=True)
class CodeRegion:
    """Counts of the machine instructions in one loop without its inner loops, or outside all loops.

    The counts are for one pass through the region. A field is None if the machine code does not show it.
    """

    depth: int
    """The number of loops around the instructions: 0 outside all loops."""
    innermost: bool
    """Whether the region has no loop inside it."""
    counts: Mapping[str, int]
    """Instructions by class: float, integer, special, double, tensor, load, store, shared, shuffle, spill,
    barrier and other."""
    stall_clocks: int | None = None
    """Clocks that one warp, running alone, needs to issue the instructions, by the compiler's schedule."""
    load_waits: int | None = None
    """The round trips to memory that the region waits for, one after another."""
    copies: int | None = None
    """How many of the loads are asynchronous copies to shared memory."""
    tensor_waits: int | None = None
    """How often the region waits for asynchronous matrix instructions."""
    shared_bytes: int | None = None
    """Bytes per thread moved to and from shared memory."""


@dataclass(frozen=True)
class CompilerFacts:
    """The resources that a compiled kernel uses, and statistics of its machine code."""

    registers: int
    """Registers per thread."""
    spill_bytes: int
    """Bytes per thread that did not fit in registers."""
    shared_bytes: int
    """Shared memory per block of threads."""
    tensor_memory_columns: int = 0
    """The block's use of Blackwell's memory for accumulators."""
    regions: tuple[CodeRegion, ...] = ()
    """The machine code's regions in program order. Empty in a forecast, or if the code could not be read."""
