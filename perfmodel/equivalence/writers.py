"""Finds the programs of a grid that write given addresses.

A program is one instance of a kernel in its launch's grid. Two configurations of a launch divide the work
differently. To compare what they write at an address, the program that writes it must be searched for.

The search runs batches of programs on the CPU, computing addresses alone. It is given some programs of the
other configuration that touch the addresses. It starts where those would lie if their grid were stretched
over this one, and works outwards in ever wider windows, until the grid or its allowance of work is used up.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

import numpy as np

from perfmodel.analysis.integers import Array
from perfmodel.emulation.fills import Fill
from perfmodel.emulation.memory import MemoryAccess
from perfmodel.emulation.virtual_memory import VirtualMemory
from perfmodel.equivalence.emulated import ALLOWANCE, EmulatedLaunch, Grid, ProgramId, ids_of
from perfmodel.equivalence.inputs import Inputs
from perfmodel.program import Buffer

_SEARCH_ALLOWANCE = 3 * ALLOWANCE
"""The elements that one search may compute."""
_FIRST_BATCH_SIZE = 32
_MAX_BATCH_SIZE = 2048
_MAX_BATCH_GROWTH = 8
_BATCH_COST = ALLOWANCE // 12
"""Batches are sized to cost about this many elements."""
_MAX_SEARCHED_PROGRAMS = 2**18
_LINE_REACH = 256
_MAX_LINE_WIDTH = 8
"""A line of programs runs `_LINE_REACH` each way from the start, and is at most this wide."""
_LAST_NEARBY_WINDOW = 2
"""The windows up to this one, counted from 0, hold the programs that are called nearby."""
_FIRST_WIDE_RADIUS = 4
_MAX_RACING_PROGRAMS = 4
"""How many writers of an address are run in full, to see whether they write different values."""


@dataclass(frozen=True)
class Sighting:
    """An access by which one program wrote a watched address."""

    address: int
    program_number: int
    """The program's position among those that were run."""
    values: tuple[int, ...]
    """One for each element of the tile that has this address."""


class WatchingMemory(VirtualMemory):
    """A memory that notes each write to some addresses. Unless `keeps_writes`, writes are then dropped."""

    def __init__(
        self, buffers: Sequence[Buffer], fills: Mapping[str, Fill], watched: Sequence[int], keeps_writes: bool
    ) -> None:
        super().__init__(buffers, fills)
        self._watched = watched
        self._keeps_writes = keeps_writes
        self.sightings: list[Sighting] = []

    def store(self, access: MemoryAccess, values: Array) -> None:
        lowest = access.addresses.min()
        highest = access.addresses.max()
        for address in self._watched:
            if lowest <= address <= highest:
                self._note_sightings(address, access, values)
        if self._keeps_writes:
            super().store(access, values)

    def update(self, access: MemoryAccess, values: Array) -> Array:
        if self._keeps_writes:
            return super().update(access, values)
        self.store(access, values)
        return np.zeros_like(values)

    def _note_sightings(self, address: int, access: MemoryAccess, values: Array) -> None:
        hits = np.flatnonzero(access.addresses == address)
        if not len(hits):
            return
        program_numbers, first_hits = np.unique(access.programs[hits], return_index=True)
        values_by_program = np.split(values[hits], first_hits[1:])
        for number, written in zip(program_numbers.tolist(), values_by_program, strict=True):
            sighting = Sighting(address=address, program_number=number, values=tuple(written.tolist()))
            self.sightings.append(sighting)


@dataclass
class Writers:
    """The writers of some addresses that a search has found so far."""

    by_address: dict[int, dict[ProgramId, int]] = field(default_factory=lambda: defaultdict(dict))
    """Each program that writes the address, with the most elements that do so in one of its accesses."""
    exhaustive: bool = False
    """Whether the whole grid has been searched."""
    nearby_searched: bool = False
    """Whether the search has covered the programs around its start, and in line with it along each axis."""

    def add(self, sightings: Sequence[Sighting], batch_ids: Array) -> None:
        """Add the sightings that were made while a batch ran. `batch_ids` has a row for each program."""
        for sighting in sightings:
            elements_by_program = self.by_address[sighting.address]
            program = tuple(batch_ids[sighting.program_number].tolist())
            elements_by_program[program] = max(elements_by_program.get(program, 0), len(sighting.values))

    def count(self, address: int) -> int:
        """Return how many writes to an address have no order among them."""
        return sum(self.by_address[address].values())

    def programs(self) -> tuple[ProgramId, ...]:
        """Return each program that writes any of the addresses, once."""
        programs: list[ProgramId] = []
        for elements_by_program in self.by_address.values():
            programs.extend(elements_by_program)
        return tuple(dict.fromkeys(programs))


def search_writers(
    launch: EmulatedLaunch,
    inputs: Inputs,
    addresses: Sequence[int],
    near: Sequence[ProgramId],
    near_grid: Grid,
) -> Iterator[Writers]:
    """Search for the programs that write the addresses. Yield the same growing result after each batch.

    The search starts from `near`, which are programs of a grid `near_grid` that touch the addresses.
    """
    writers = Writers()
    allowance = _SEARCH_ALLOWANCE
    if launch.is_persistent:  # Any program may own a tile, and long loops cost least when all run together.
        windows = iter([np.arange(launch.programs)])
        batch_size = launch.programs
    else:
        windows = _windows(launch.grid, near, near_grid)
        batch_size = _FIRST_BATCH_SIZE

    visited = np.zeros(0, dtype=np.int64)
    programs_run = 0
    for window_number, window in enumerate(windows):
        waiting = window[~np.isin(window, visited)]
        waiting = waiting[: _MAX_SEARCHED_PROGRAMS - len(visited)]
        visited = np.concatenate([visited, waiting])
        while len(waiting):
            batch, waiting = np.split(waiting, [batch_size])
            batch_ids = ids_of(batch, launch.grid)
            sightings, spent = _run_batch(launch, inputs, addresses, batch_ids, allowance)
            writers.add(sightings, batch_ids)
            if spent is None:
                yield writers
                return

            allowance -= spent
            affordable_size = len(batch) * _BATCH_COST // max(1, spent)
            batch_size = max(1, min(_MAX_BATCH_GROWTH * batch_size, _MAX_BATCH_SIZE, affordable_size))
            programs_run += len(batch)
            writers.exhaustive = programs_run == launch.programs
            writers.nearby_searched |= writers.exhaustive
            yield writers

        if window_number == _LAST_NEARBY_WINDOW and not writers.nearby_searched:
            writers.nearby_searched = True
            yield writers


_outcomes_of_batches: WeakKeyDictionary[EmulatedLaunch, dict[Hashable, tuple[list[Sighting], int | None]]]
_outcomes_of_batches = WeakKeyDictionary()


def _run_batch(
    launch: EmulatedLaunch, inputs: Inputs, addresses: Sequence[int], batch_ids: Array, allowance: int
) -> tuple[list[Sighting], int | None]:
    """Return a batch's writes to the addresses, and its cost, which is None if the allowance ran out.

    The outcome is kept, since the same search is made again for each input that has other floats.
    """
    outcomes = _outcomes_of_batches.setdefault(launch, {})
    key = (launch.addressing_part(inputs), tuple(addresses), batch_ids.tobytes(), allowance)
    if key not in outcomes:
        memory = WatchingMemory(launch.buffers, dict(inputs.fills), addresses, keeps_writes=False)
        spent = launch.run_addresses(memory, batch_ids, inputs, allowance)
        outcomes[key] = (memory.sightings, spent)
    return outcomes[key]


def _windows(grid: Grid, near: Sequence[ProgramId], near_grid: Grid) -> Iterator[Array]:
    """Yield ever wider sets of programs, as positions in launch order.

    Each program of `near` covers a box of this grid. The first window holds those boxes, and the second adds
    their neighbours. The third adds one more layer, and a line along each axis. Then the margin doubles.
    """
    sizes = np.array(grid)
    starts = np.array(near) * sizes // near_grid
    ends = np.ceil((np.array(near) + 1) * sizes / near_grid).astype(np.int64)
    largest_box = (ends - starts).max(axis=0)
    if largest_box.prod() > _MAX_SEARCHED_PROGRAMS:
        return
    yield _programs_in_boxes(grid, starts, ends)
    yield _programs_in_boxes(grid, starts - 1, ends + 1)

    nearby = [_programs_in_boxes(grid, starts - 2, ends + 2)]
    narrowed_ends = np.minimum(ends, starts + _MAX_LINE_WIDTH)
    for direction, size in zip(np.eye(3, dtype=int), grid, strict=True):
        if size < sizes.prod():  # In a grid with one axis, the wider windows are already lines.
            reach = _LINE_REACH * direction
            nearby.append(_programs_in_boxes(grid, starts - reach, narrowed_ends + reach))
    yield np.unique(np.concatenate(nearby))

    radius = _FIRST_WIDE_RADIUS
    while radius < _FIRST_WIDE_RADIUS * max(grid):
        if np.minimum(sizes, largest_box + 2 * radius).prod() > _MAX_SEARCHED_PROGRAMS:
            return
        yield _programs_in_boxes(grid, starts - radius, ends + radius)
        radius *= 2


def _programs_in_boxes(grid: Grid, starts: Array, ends: Array) -> Array:
    """Return the programs in the boxes that run from each row of `starts` up to the same row of `ends`."""
    program_numbers = []
    for box_start, box_end in zip(starts.clip(0), np.minimum(ends, grid), strict=True):
        ranges = [np.arange(start, end) for start, end in zip(box_start, box_end, strict=True)]
        program_numbers.append(np.ravel_multi_index(np.ix_(*ranges), grid, order="F").ravel())
    return np.unique(np.concatenate(program_numbers))


def is_raced(launch: EmulatedLaunch, inputs: Inputs, address: int, near: Sequence[ProgramId]) -> bool:
    """Return whether the value left at an address depends on the order of the launch's writes.

    With made-up indices, any second write counts. With the script's own, writes of equal values do no harm,
    unless the buffer is also read. The search for the writers starts from the programs `near`.
    """
    writers = Writers()
    for writers in search_writers(launch, inputs, [address], near, launch.grid):
        if writers.count(address) > 1:
            break
    if writers.count(address) <= 1:
        return False
    if launch.varies_integers(inputs):
        return True

    memory = WatchingMemory(launch.buffers, dict(inputs.fills), [address], keeps_writes=True)
    launch.run_on(memory, writers.programs()[:_MAX_RACING_PROGRAMS], inputs, ALLOWANCE)
    last_values_by_program = {sighting.program_number: sighting.values for sighting in memory.sightings}
    distinct_values = set().union(*last_values_by_program.values())
    is_read = memory.buffer_at(address) in memory.read_ends
    return len(distinct_values) > 1 or is_read
