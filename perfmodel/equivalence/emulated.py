"""One configuration of a launch, as something that can be run on the CPU. Each kernel language has one."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from perfmodel.analysis.integers import Array
from perfmodel.emulation.virtual_memory import BufferIndex, VirtualMemory
from perfmodel.equivalence.inputs import DataUses, Inputs
from perfmodel.program import Buffer

ALLOWANCE = 150_000_000
"""The elements that one run may compute: under half a second."""
_KEPT_TRACES = 24

Ids = tuple[int, ...]
"""A program's place along the three axes of the grid."""


@dataclass(frozen=True)
class Trace:
    """The outcome of running some programs."""

    ids: tuple[Ids, ...]
    memory: VirtualMemory
    finished: bool
    faithful: bool = True
    """False if a made-up function stood for one that the emulator lacks."""
    peaks: Mapping[str, float] = field(default_factory=dict)
    """The largest result of each operation that may overflow, by its name and source line."""
    branches_taken: frozenset[tuple[str, bool]] = frozenset()


@dataclass(frozen=True)
class Survey:
    """Which programs are worth running on one input, and what they cost."""

    seeds: tuple[Ids, ...]
    """The most telling first: the first, the last that works, and any that reach other code."""
    fixed_cost: int
    """In elements, for a batch of any size."""
    program_cost: int

    def affordable(self, allowance: int = ALLOWANCE) -> int:
        """Return how many programs can run together."""
        return max(0, (allowance - self.fixed_cost) // max(1, self.program_cost))


@dataclass(frozen=True)
class Reach:
    """Where the programs at the corners of the grid go, found without computing their results."""

    overrun_bytes: Mapping[str, int]
    response: tuple[float, ...]
    """Numbers that change whenever the accesses do."""
    cost: int
    """Of running the longest program, in elements."""
    path: tuple[bool, ...] = ()
    """For each part of the code, whether any of the programs runs it."""


class EmulatedLaunch(ABC):
    """Any method may raise IRError or another ValueError, for code that cannot be followed."""

    grid: Ids
    buffers: tuple[Buffer, ...]
    tolerance = 1e-6
    """The relative difference that rounding in the emulator may cause."""
    tracks_peaks = True
    """Whether its traces have `peaks`. If not, every amplified buffer is tried at its extremes."""
    writes_in_loops = False
    """Whether a program that is cut short may have written something."""
    is_persistent = False
    """Whether a few programs share out the tiles in a loop."""

    def __init__(self) -> None:
        self._traces: dict[tuple[Inputs, tuple[Ids, ...]], Trace] = {}
        self._surveys: dict[Inputs, Survey] = {}

    @property
    @abstractmethod
    def uses(self) -> DataUses: ...

    @property
    @abstractmethod
    def structure(self) -> frozenset[str]:
        """Phrases for what the code does, which hold whatever the sizes of its tiles."""

    @abstractmethod
    def reach(self, inputs: Inputs) -> Reach: ...

    @abstractmethod
    def run_on(self, memory: VirtualMemory, ids: tuple[Ids, ...], inputs: Inputs, allowance: int) -> Trace:
        """Run programs in full."""

    @abstractmethod
    def run_addresses(self, memory: VirtualMemory, ids: Array, inputs: Inputs, allowance: int) -> int | None:
        """Make the programs' writes, of any values. Return the elements spent, or None if they ran out."""

    @abstractmethod
    def _survey(self, inputs: Inputs) -> Survey: ...

    def schedule_hazards(self, trace: Trace | None) -> tuple[str, str]:
        """Return what prefetching breaks as the code stands, and what a `num_stages` above 1 would break."""
        return "", ""

    def survey(self, inputs: Inputs) -> Survey:
        steering = {use.name for use in self.uses.steering_integers}
        key = Inputs(fills=tuple((name, fill) for name, fill in inputs.fills if name in steering))
        if key not in self._surveys:
            self._surveys[key] = self._survey(key)
        return self._surveys[key]

    def run(self, ids: tuple[Ids, ...], inputs: Inputs, allowance: int = ALLOWANCE) -> Trace:
        """Run programs on fresh memory. Recent traces are kept, as many candidates share one baseline."""
        trace = self._traces.pop((inputs, ids), None)
        if trace is None:
            trace = self.run_on(VirtualMemory(self.buffers, dict(inputs.fills)), ids, inputs, allowance)
        self._traces[inputs, ids] = trace
        if len(self._traces) > _KEPT_TRACES:
            del self._traces[next(iter(self._traces))]
        return trace

    def varies_integers(self, inputs: Inputs) -> bool:
        """Return whether an input has made-up lengths or indices."""
        return any(use.name in dict(inputs.fills) for use in self.uses.steering_integers)

    def name_of(self, index: BufferIndex) -> str:
        return "memory" if index is None else f"`{self.buffers[index].name}`"

    @property
    def programs(self) -> int:
        return math.prod(self.grid)


def ids_of(numbers: Array, grid: Ids) -> Array:
    """Return a row of three ids for each position in launch order."""
    return np.stack(np.unravel_index(numbers, grid, order="F"), axis=1)


def as_tuples(ids: Array) -> tuple[Ids, ...]:
    return tuple(map(tuple, ids.tolist()))


def overrun_beyond(overrun_bytes: Mapping[str, int], tolerated: Mapping[str, int]) -> str | None:
    """Return the name of a buffer that is overrun by more than is tolerated."""
    return next((name for name, excess in overrun_bytes.items() if excess > tolerated.get(name, 0)), None)
