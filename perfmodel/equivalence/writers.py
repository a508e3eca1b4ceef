"""Finds the programs of a grid that write given addresses.

Two tilings divide the work differently, so the program that writes an address must be searched for. The
search computes addresses alone. It starts where a program of the other grid would lie if that grid were
stretched over this one, and works outwards.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from perfmodel.analysis.integers import Array
from perfmodel.emulation.fills import Fill
from perfmodel.emulation.memory import Access
from perfmodel.emulation.virtual_memory import VirtualMemory
from perfmodel.equivalence.emulated import ALLOWANCE, EmulatedLaunch, Ids, ids_of
from perfmodel.equivalence.inputs import Inputs
from perfmodel.program import Buffer

_SEARCH_ALLOWANCE = 3 * ALLOWANCE
_FIRST_BATCH = 32
_MAX_BATCH = 2048
_BATCH_COST = ALLOWANCE // 12
_MAX_WINDOW = 2**18
_MAX_LINE = 256
_MAX_LINE_WIDTH = 8
_NEARBY_RING = 2


@dataclass(frozen=True)
class Sighting:
    """One access by one program that wrote a watched address."""

    address: int
    row: int
    values: tuple[int, ...]
    """One for each element of the tile that has this address."""


class WatchingMemory(VirtualMemory):
    """Notes each write to some addresses. Unless it `keeps` them, writes are then dropped."""

    def __init__(
        self, buffers: Sequence[Buffer], fills: Mapping[str, Fill], watched: Sequence[int], keeps: bool
    ) -> None:
        super().__init__(buffers, fills)
        self._watched = watched
        self._keeps = keeps
        self.sightings: list[Sighting] = []

    def store(self, access: Access, values: Array) -> None:
        low = access.addresses.min()
        high = access.addresses.max()
        for address in (address for address in self._watched if low <= address <= high):
            hits = np.flatnonzero(access.addresses == address)
            if len(hits):
                rows, starts = np.unique(access.programs[hits], return_index=True)
                written = zip(rows.tolist(), np.split(values[hits], starts[1:]), strict=True)
                self.sightings += [Sighting(address, row, tuple(part.tolist())) for row, part in written]
        if self._keeps:
            super().store(access, values)

    def update(self, access: Access, values: Array) -> Array:
        if self._keeps:
            return super().update(access, values)
        self.store(access, values)
        return np.zeros_like(values)


@dataclass
class Writers:
    """What a search has found so far."""

    by_address: dict[int, dict[Ids, int]] = field(default_factory=lambda: defaultdict(dict))
    """Each program that writes the address, with the most elements that do so in one access."""
    exhaustive: bool = False
    """Whether the whole grid has been searched."""
    nearby_searched: bool = False
    """Whether the search has covered the programs around its start, and in line with it along each axis."""

    def add(self, sightings: Sequence[Sighting], ids: Array) -> None:
        """`ids` are those of the batch in which the sightings were made."""
        for sighting in sightings:
            programs = self.by_address[sighting.address]
            program = tuple(ids[sighting.row].tolist())
            programs[program] = max(programs.get(program, 0), len(sighting.values))

    def count(self, address: int) -> int:
        """Return how many writes to the address have no order among them."""
        return sum(self.by_address[address].values())

    def programs(self) -> tuple[Ids, ...]:
        return tuple(dict.fromkeys(ids for programs in self.by_address.values() for ids in programs))


def search_writers(
    launch: EmulatedLaunch, inputs: Inputs, addresses: Sequence[int], near: Sequence[Ids], near_grid: Ids
) -> Iterator[Writers]:
    """Yield one growing result after each batch, until the grid or the allowance is used up.

    `near` are programs of a grid `near_grid` that touch the addresses.
    """
    writers = Writers()
    allowance = _SEARCH_ALLOWANCE
    batch_size = _FIRST_BATCH
    searched = np.zeros(0, dtype=np.int64)
    windows = _windows(launch.grid, near, near_grid)
    if launch.is_persistent:  # Any program may own a tile, and long loops cost least when all run together.
        windows = iter([np.arange(launch.programs)])
        batch_size = launch.programs
    for ring, window in enumerate(windows):
        waiting = window[~np.isin(window, searched)][: _MAX_WINDOW - len(searched)]
        count = len(searched)
        searched = np.concatenate([searched, waiting])
        while len(waiting):
            batch, waiting = np.split(waiting, [batch_size])
            ids = ids_of(batch, launch.grid)
            memory = WatchingMemory(launch.buffers, dict(inputs.fills), addresses, keeps=False)
            spent = launch.run_addresses(memory, ids, inputs, allowance)
            writers.add(memory.sightings, ids)
            if spent is None:
                yield writers
                return
            allowance -= spent
            batch_size = max(1, min(8 * batch_size, _MAX_BATCH, len(batch) * _BATCH_COST // max(1, spent)))
            count += len(batch)
            writers.exhaustive = count == launch.programs
            writers.nearby_searched |= writers.exhaustive
            yield writers
        if ring == _NEARBY_RING and not writers.nearby_searched:
            writers.nearby_searched = True
            yield writers


def _windows(grid: Ids, near: Sequence[Ids], near_grid: Ids) -> Iterator[Array]:
    """Yield ever wider sets of programs, as positions in launch order."""
    sizes = np.array(grid)
    lows = np.array(near) * sizes // near_grid
    highs = np.ceil((np.array(near) + 1) * sizes / near_grid).astype(np.int64)
    if (highs - lows).max(0).prod() > _MAX_WINDOW:
        return
    yield _boxes(grid, lows, highs)
    yield _boxes(grid, lows - 1, highs + 1)
    lines = [
        _boxes(grid, lows - _MAX_LINE * axis, np.minimum(highs, lows + _MAX_LINE_WIDTH) + _MAX_LINE * axis)
        for axis, size in zip(np.eye(3, dtype=int), grid, strict=True)
        if size < sizes.prod()
    ]
    yield np.unique(np.concatenate([_boxes(grid, lows - 2, highs + 2), *lines]))
    radius = 4
    while (
        radius < 4 * max(grid) and np.minimum(sizes, (highs - lows).max(0) + 2 * radius).prod() <= _MAX_WINDOW
    ):
        yield _boxes(grid, lows - radius, highs + radius)
        radius *= 2


def _boxes(grid: Ids, lows: Array, highs: Array) -> Array:
    """Return the programs in the boxes that run from each row of `lows` up to that of `highs`."""
    numbers = []
    for low, high in zip(lows.clip(0), np.minimum(highs, grid), strict=True):
        axes = np.ix_(*(np.arange(first, end) for first, end in zip(low, high, strict=True)))
        numbers.append(np.ravel_multi_index(axes, grid, order="F").ravel())
    return np.unique(np.concatenate(numbers))


def is_raced(launch: EmulatedLaunch, inputs: Inputs, address: int, near: Sequence[Ids]) -> bool:
    """Return whether the value left at an address depends on the order of the launch's writes.

    With made-up indices, any second write counts. With the script's own, equal values do no harm.
    """
    writers = Writers()
    for writers in search_writers(launch, inputs, [address], near, launch.grid):
        if writers.count(address) > 1:
            break
    if writers.count(address) < 2 or launch.varies_integers(inputs):
        return writers.count(address) > 1
    memory = WatchingMemory(launch.buffers, dict(inputs.fills), [address], keeps=True)
    launch.run_on(memory, writers.programs()[:4], inputs, ALLOWANCE)
    last_values = {sighting.row: sighting.values for sighting in memory.sightings}
    conflicts = len({value for values in last_values.values() for value in values}) > 1
    return conflicts or memory.buffer_at(address) in memory.read_ends
