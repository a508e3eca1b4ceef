"""The interface to one configuration of a launch that can be run on the CPU.

The checks that two configurations compute the same are written against `EmulatedLaunch`. Triton implements it
in `triton_launch.py`, and CUDA and HIP in `thread_launch.py`.

A program is one instance of the kernel in the grid: in CUDA, a block. A whole grid takes too long to run, so
the checks start from a few telling programs, the seeds. Costs are counted in elements computed, so that no
verdict depends on the machine's speed, and an allowance is a limit on that cost.
"""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from perfmodel.analysis.integers import Array
from perfmodel.emulation.virtual_memory import BufferIndex, VirtualMemory
from perfmodel.equivalence.inputs import DataUses, Inputs
from perfmodel.program import Buffer

ALLOWANCE = 150_000_000
"""The elements that one run may compute: under half a second."""
ACCESS_PHRASES = {"load": "load from", "store": "store to", "atomic": "atomic update of"}
"""The words for each kind of access in `EmulatedLaunch.structure`. A buffer's name follows them."""
_KEPT_TRACES = 24

ProgramId = tuple[int, ...]
"""A program's place along the three axes of the grid."""
Grid = tuple[int, ...]
"""The number of programs along each of three axes."""


@dataclass(frozen=True)
class Trace:
    """The outcome of running some programs on one input."""

    ids: tuple[ProgramId, ...]
    """The programs. The memory's records number them by their position here."""
    memory: VirtualMemory
    """Holds all that the programs wrote."""
    finished: bool
    """False if the allowance ran out."""
    faithful: bool = True
    """False if something was approximated, as when a made-up function stood for an unknown one."""
    peaks: Mapping[str, float] = field(default_factory=dict)
    """The largest result of each operation that may overflow, by its name and source line."""
    branches_taken: frozenset[tuple[str, bool]] = frozenset()
    """The source line of each branch, with each way that some program went."""


@dataclass(frozen=True)
class Survey:
    """The programs that are worth running on one input, and the cost of running them."""

    seeds: tuple[ProgramId, ...]
    """The most telling come first: the first and the last that write, and any that reach other code."""
    fixed_cost: int
    """The elements that a batch of any size costs."""
    program_cost: int
    """The elements that each program of a batch adds."""

    def affordable(self, allowance: int = ALLOWANCE) -> int:
        """Return how many programs can run together within an allowance."""
        return max(0, (allowance - self.fixed_cost) // max(1, self.program_cost))


@dataclass(frozen=True)
class Reach:
    """A summary of the accesses of the programs at the grid's corners, found without computing results."""

    overrun_bytes: Mapping[str, int]
    """By the buffer's name, how far the accesses go outside it."""
    response: tuple[float, ...]
    """Numbers that change whenever the accesses do. They show whether a change of input has any effect."""
    cost: int
    """The elements that it would cost to run the longest of the programs."""
    path: tuple[bool, ...] = ()
    """For each side of each branch, whether any of the programs runs it."""


class EmulatedLaunch(ABC):
    """A configuration of a launch, whose programs can be run on the CPU on made-up inputs.

    Any method may raise IRError or another ValueError, for code that cannot be followed.
    """

    grid: Grid
    buffers: tuple[Buffer, ...]
    tolerance = 1e-6
    """The relative difference that rounding in the emulator may cause."""
    tracks_peaks = True
    """Whether traces have `peaks`. If not, every buffer that may cause an overflow is tried at extremes."""
    writes_in_loops = False
    """Whether a program that is cut short may already have written something."""
    is_persistent = False
    """Whether a few programs share out the tiles in a loop."""

    def __init__(self) -> None:
        self._traces: dict[tuple[Inputs, tuple[ProgramId, ...]], Trace] = {}
        self._surveys: dict[Inputs, Survey] = {}

    @property
    @abstractmethod
    def uses(self) -> DataUses:
        """A summary of what the kernel does with the data in each buffer."""

    @property
    @abstractmethod
    def structure(self) -> frozenset[str]:
        """Phrases for what the code does, such as "store to `out`", which hold for any size of tile."""

    @abstractmethod
    def reach(self, inputs: Inputs) -> Reach:
        """Follow the addresses of the programs at the grid's corners. This is much cheaper than a run."""

    @abstractmethod
    def run_on(
        self, memory: VirtualMemory, ids: tuple[ProgramId, ...], inputs: Inputs, allowance: int
    ) -> Trace:
        """Run programs in full, on a memory that already holds the input's fills."""

    @abstractmethod
    def run_addresses(self, memory: VirtualMemory, ids: Array, inputs: Inputs, allowance: int) -> int | None:
        """Run only enough of some programs to write to the right addresses. The values are arbitrary.

        `ids` has a row for each program. Return the elements spent, or None if the allowance ran out.
        """

    @abstractmethod
    def _survey(self, inputs: Inputs) -> Survey:
        """Choose the seeds for an input, and estimate their cost."""

    def schedule_hazards(self, trace: Trace | None) -> tuple[str, str]:
        """Return what prefetching breaks as the code stands, and what a `num_stages` above 1 would break.

        Each is a verb phrase, or empty. A trace, if given, shows which loads read back what was stored.
        """
        return "", ""

    def survey(self, inputs: Inputs) -> Survey:
        """Return the seeds for an input and their cost. Only lengths and indices affect them."""
        steering_names = {use.name for use in self.uses.steering_integers}
        steering_fills = tuple((name, fill) for name, fill in inputs.fills if name in steering_names)
        steering_inputs = Inputs(fills=steering_fills)
        if steering_inputs not in self._surveys:
            self._surveys[steering_inputs] = self._survey(steering_inputs)
        return self._surveys[steering_inputs]

    def run(self, ids: tuple[ProgramId, ...], inputs: Inputs, allowance: int = ALLOWANCE) -> Trace:
        """Run programs on fresh memory. Recent traces are kept, as many candidates share one baseline."""
        trace = self._traces.pop((inputs, ids), None)
        if trace is None:
            memory = VirtualMemory(self.buffers, dict(inputs.fills))
            trace = self.run_on(memory, ids, inputs, allowance)
        self._traces[inputs, ids] = trace
        if len(self._traces) > _KEPT_TRACES:
            least_recently_used = next(iter(self._traces))
            del self._traces[least_recently_used]
        return trace

    def addressing_part(self, inputs: Inputs) -> Inputs:
        """Return an input under which the same addresses are written, without the floats that move none."""
        if self.uses.depends_on_order:
            return inputs
        idle_names = {use.name for use in self.uses.floats if not use.steers}
        fills = tuple((name, fill) for name, fill in inputs.fills if name not in idle_names)
        return replace(inputs, fills=fills, description="")

    def varies_integers(self, inputs: Inputs) -> bool:
        """Return whether an input has made-up lengths or indices."""
        fills = dict(inputs.fills)
        return any(use.name in fills for use in self.uses.steering_integers)

    def name_of(self, buffer_index: BufferIndex) -> str:
        """Return a buffer's name as it appears in a message."""
        if buffer_index is None:
            return "memory"
        return f"`{self.buffers[buffer_index].name}`"

    @property
    def programs(self) -> int:
        """The number of programs in the grid."""
        return math.prod(self.grid)


def ids_of(program_numbers: Array, grid: Grid) -> Array:
    """Return a row of x, y and z for each position in launch order, in which x changes fastest."""
    return np.stack(np.unravel_index(program_numbers, grid, order="F"), axis=1)


def corners_of(grid: Grid) -> list[ProgramId]:
    """Return the programs that lie at an end of every axis of the grid."""
    ends_by_axis = [{0, size - 1} for size in grid]
    return list(itertools.product(*ends_by_axis))


def overrun_beyond(overrun_bytes: Mapping[str, int], tolerated_bytes: Mapping[str, int]) -> str | None:
    """Return the name of a buffer that is overrun by more than is tolerated, if there is one."""
    for name, excess_bytes in overrun_bytes.items():
        if excess_bytes > tolerated_bytes.get(name, 0):
            return name
    return None
