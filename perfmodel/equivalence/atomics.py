"""Compares what two tilings add up with atomics, and whether a repeatable sum stays repeatable."""

from collections.abc import Sequence

import numpy as np

from perfmodel.emulation.virtual_memory import BufferIndex
from perfmodel.equivalence.comparison import Side, differences
from perfmodel.equivalence.emulated import EmulatedLaunch, Ids, Trace
from perfmodel.equivalence.evidence import SAME, Evidence, Hazard, different, unknown
from perfmodel.equivalence.inputs import Inputs
from perfmodel.equivalence.writers import Writers, search_writers

REPEATABLE_WRITERS = 2
"""Two floats that are added to zero give the same bits in either order. Three do not."""
MAX_CONTRIBUTORS = 1024
WHOLE_LINE = 32
LINE_START = 4
"""All programs along an axis run if there are up to `WHOLE_LINE`, or else about `LINE_START` of them."""

Witnesses = dict[int, BufferIndex]
"""Addresses that atomics update, each with its buffer."""


def has_atomics(side: Side) -> bool:
    return any(log.has_atomics for log in side.traces[0].memory.writes.values())


def compare_totals(old: Side, new: Side, inputs: Inputs) -> Evidence:
    """Gather the programs of each side that update a few addresses, and compare the totals there.

    The programs near the seeds are tried first. If their totals differ, the rest of the grid is searched.
    """
    witnesses = _witnesses(old)
    near = old.traces[0].ids
    old_search = _Contributors(old.launch, inputs, witnesses, near, old.launch.grid)
    new_search = _Contributors(new.launch, inputs, witnesses, near, old.launch.grid)
    for whole_grid in (False, True):
        old_totals = old_search.totals(whole_grid)
        new_totals = new_search.totals(whole_grid)
        if name := _newly_unordered(old, witnesses, old_search.writers, new_search.writers):
            detail = f"adds to {name} in no fixed order, so the bits change from run to run"
            return different(detail, Hazard.REPEATABILITY)
        if not (old_totals and new_totals):
            break
        name = _mismatch(old.launch, inputs, old_totals, new_totals, witnesses)
        if not name:
            return SAME
        if old_search.writers.exhaustive and new_search.writers.exhaustive:
            return different(f"changes the totals in {name}")
    return _along_an_axis(old.launch, new.launch, inputs)


def unordered_sum(side: Side, inputs: Inputs) -> str | None:
    """Return the name of a buffer of floats to which more programs add than can repeat to the bit."""
    writes = side.traces[0].memory.writes
    witnesses = {address: index for address, index in _witnesses(side).items() if writes[index].adds_floats}
    if witnesses and any(use.places_writes for use in side.launch.uses.buffers):
        return side.launch.name_of(next(iter(witnesses.values())))  # Loaded indices may repeat.
    searches = search_writers(side.launch, inputs, list(witnesses), side.traces[0].ids, side.launch.grid)
    for writers in searches if witnesses else ():
        for address, index in witnesses.items():
            if writers.count(address) > REPEATABLE_WRITERS:
                return side.launch.name_of(index)
    return None


class _Contributors:
    """A search for the programs that update the witnesses, which can be continued."""

    def __init__(
        self,
        launch: EmulatedLaunch,
        inputs: Inputs,
        witnesses: Witnesses,
        near: Sequence[Ids],
        near_grid: Ids,
    ) -> None:
        self._launch = launch
        self._inputs = inputs
        self._search = search_writers(launch, inputs, list(witnesses), near, near_grid)
        self.writers = Writers()

    def totals(self, whole_grid: bool) -> Trace | None:
        """Search on, and run the programs found. Return None if there are too many of them."""
        affordable = min(MAX_CONTRIBUTORS, self._launch.survey(self._inputs).affordable())
        for writers in self._search:
            self.writers = writers
            if len(self.writers.programs()) > max(
                affordable, REPEATABLE_WRITERS * len(self.writers.by_address)
            ):
                return None
            if self.writers.nearby_searched and not whole_grid:
                break
        programs = tuple(sorted(self.writers.programs()))
        if not 0 < len(programs) <= affordable:
            return None
        trace = self._launch.run(programs, self._inputs)
        return trace if trace.finished else None


def _witnesses(side: Side) -> Witnesses:
    """Return the first and the last address that the seeds update in each buffer."""
    logs = side.traces[0].memory.writes.items()
    ends = ((index, log.final().addresses[[0, -1]].tolist()) for index, log in logs if log.has_atomics)
    return {address: index for index, addresses in ends for address in addresses}


def _newly_unordered(old: Side, witnesses: Witnesses, before: Writers, after: Writers) -> str | None:
    """Return the name of a buffer of floats whose sums had a fixed order, and no longer do."""
    if not before.exhaustive and any(use.places_writes for use in old.launch.uses.buffers):
        return None  # With loaded indices, the baseline's other writers may lie anywhere in the grid.
    most_before = max(map(before.count, witnesses), default=0)
    for address, index in witnesses.items():
        log = old.traces[0].memory.writes.get(index)
        was_ordered = log and log.adds_floats and most_before <= REPEATABLE_WRITERS
        if was_ordered and after.count(address) > max(1, most_before):
            return old.launch.name_of(index)
    return None


def _mismatch(
    launch: EmulatedLaunch, inputs: Inputs, old: Trace, new: Trace, witnesses: Witnesses | None
) -> str | None:
    """Return the name of a buffer whose totals differ at the witnesses, or with none, wherever both wrote."""
    for index, log in old.memory.writes.items():
        if not log.has_atomics:
            continue
        if index not in new.memory.writes:
            return launch.name_of(index)
        before = log.final()
        after = new.memory.writes[index].final()
        addresses = before.addresses
        if witnesses is not None:
            addresses = np.array(sorted(address for address in witnesses if witnesses[address] == index))
        in_old, old_places = before.find(addresses)
        in_new, new_places = after.find(addresses)
        if witnesses is None:
            old_places = old_places[in_new]
        elif not np.array_equal(in_old, in_new):
            return launch.name_of(index)
        _, wrong = differences(
            before.values[old_places], after.values[new_places], log.is_float, launch, inputs
        )
        if wrong.any() or not len(wrong):
            return launch.name_of(index)
    return None


def _along_an_axis(old: EmulatedLaunch, new: EmulatedLaunch, inputs: Inputs) -> Evidence:
    """Where all programs add to the same totals, the same share of some axis must give the same totals."""
    axes = [axis for axis in range(3) if max(old.grid[axis], new.grid[axis]) > 1]
    for axis in sorted(axes, key=lambda axis: old.grid[axis]) or [0]:
        sizes = [old.grid[axis], new.grid[axis]]
        traces = []
        for launch, size in zip((old, new), sizes, strict=True):
            ids = tuple((0,) * axis + (place,) + (0,) * (2 - axis) for place in _line(size, sizes))
            if len(ids) <= launch.survey(inputs).affordable():
                traces.append(launch.run(ids, inputs))
        finished = len(traces) == 2 and all(trace.finished for trace in traces)
        if finished and not _mismatch(old, inputs, traces[0], traces[1], witnesses=None):
            return SAME
    return unknown("changes what its atomics combine")


def _line(size: int, sizes: Sequence[int]) -> list[int]:
    if max(sizes) <= WHOLE_LINE:
        return list(range(size))
    if len(set(sizes)) == 1:
        return [0, 1, size // 2 + 1, size - 1]
    return list(range(min(size, LINE_START * round(size / min(sizes)))))
