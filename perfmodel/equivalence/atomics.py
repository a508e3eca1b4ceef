"""Compares what two configurations of a launch add up with atomics, and whether a sum stays repeatable.

The two are the baseline, which is trusted, and a candidate. Both are emulated on the CPU, where only a few
programs of the grid can be run. A total is complete only once all the programs that update it have run. So a
few addresses that the baseline's first programs (its seeds) updated are taken as witnesses. On each side, the
programs that update the witnesses are searched for and run, and the totals at the witnesses are compared.

If too many programs update a witness, as when the whole grid adds to one number, each side runs the same
share of one axis of its grid instead.
"""

from collections.abc import Sequence

import numpy as np

from perfmodel.emulation.virtual_memory import BufferIndex
from perfmodel.equivalence.comparison import Side, differences
from perfmodel.equivalence.emulated import EmulatedLaunch, Grid, ProgramId, Trace
from perfmodel.equivalence.evidence import SAME, Evidence, Hazard, different, unknown
from perfmodel.equivalence.inputs import Inputs
from perfmodel.equivalence.writers import Writers, search_writers

REPEATABLE_WRITERS = 2
"""Two floats that are added to zero give the same bits in either order. Three do not."""
MAX_CONTRIBUTORS = 1024
"""The most programs that are run to complete the totals at the witnesses."""
MAX_WHOLE_AXIS = 32
"""All programs along an axis are run if there are at most this many."""
AXIS_PREFIX_PROGRAMS = 4
"""Of a longer axis, the side with fewer programs runs this many, and the other side runs the same share."""

Witnesses = dict[int, BufferIndex]
"""Addresses that atomics update, each with its buffer."""


def has_atomics(side: Side) -> bool:
    """Return whether a side's seeds made any atomic update."""
    return any(log.has_atomics for log in side.seed_trace.memory.writes.values())


def compare_totals(baseline: Side, candidate: Side, inputs: Inputs) -> Evidence:
    """Run the programs of each side that update the witnesses, and compare the totals there.

    The programs near the seeds are tried first. If their totals differ, the rest of the grid is searched.
    """
    witnesses = _witnesses(baseline)
    seeds = baseline.seed_trace.ids
    baseline_search = _ContributorSearch(baseline.launch, inputs, witnesses, seeds, baseline.launch.grid)
    candidate_search = _ContributorSearch(candidate.launch, inputs, witnesses, seeds, baseline.launch.grid)

    for whole_grid in (False, True):
        baseline_totals = baseline_search.run_contributors(whole_grid)
        candidate_totals = candidate_search.run_contributors(whole_grid)
        if name := _newly_unordered_buffer(
            baseline, witnesses, baseline_search.writers, candidate_search.writers
        ):
            detail = f"adds to {name} in no fixed order, so the bits change from run to run"
            return different(detail, Hazard.REPEATABILITY)
        if not (baseline_totals and candidate_totals):
            break
        name = _buffer_with_other_totals(
            baseline.launch, inputs, baseline_totals, candidate_totals, witnesses
        )
        if not name:
            return SAME
        if baseline_search.writers.exhaustive and candidate_search.writers.exhaustive:
            return different(f"changes the totals in {name}")
    return _compare_along_an_axis(baseline.launch, candidate.launch, inputs)


def unordered_sum(side: Side, inputs: Inputs) -> str | None:
    """Return the name of a buffer of floats to which too many programs add for its bits to repeat."""
    logs = side.seed_trace.memory.writes
    witnesses = {address: buffer for address, buffer in _witnesses(side).items() if logs[buffer].adds_floats}
    if not witnesses:
        return None
    if _writes_at_loaded_indices(side.launch):  # Loaded indices may repeat any number of times.
        return side.launch.name_of(next(iter(witnesses.values())))

    for writers in search_writers(
        side.launch, inputs, list(witnesses), side.seed_trace.ids, side.launch.grid
    ):
        for address, buffer in witnesses.items():
            if writers.count(address) > REPEATABLE_WRITERS:
                return side.launch.name_of(buffer)
    return None


class _ContributorSearch:
    """A search for the programs of one side that update the witnesses. It can be paused and continued.

    It starts from `near`, which are programs of a grid `near_grid`.
    """

    def __init__(
        self,
        launch: EmulatedLaunch,
        inputs: Inputs,
        witnesses: Witnesses,
        near: Sequence[ProgramId],
        near_grid: Grid,
    ) -> None:
        self._launch = launch
        self._inputs = inputs
        self._search = search_writers(launch, inputs, list(witnesses), near, near_grid)
        self.writers = Writers()

    def run_contributors(self, whole_grid: bool) -> Trace | None:
        """Continue the search, nearby or over the whole grid, and run all the programs found so far.

        Return None if there are none, or too many to run.
        """
        affordable = min(MAX_CONTRIBUTORS, self._launch.survey(self._inputs).affordable())
        for writers in self._search:
            self.writers = writers
            # Even if they cannot be run, enough writers are counted to tell whether the sums are repeatable.
            repeatable_programs = REPEATABLE_WRITERS * len(writers.by_address)
            if len(writers.programs()) > max(affordable, repeatable_programs):
                return None
            if writers.nearby_searched and not whole_grid:
                break

        programs = tuple(sorted(self.writers.programs()))
        if not 0 < len(programs) <= affordable:
            return None
        trace = self._launch.run(programs, self._inputs)
        return trace if trace.finished else None


def _witnesses(side: Side) -> Witnesses:
    """Return the first and the last address that the seeds updated in each buffer."""
    witnesses: Witnesses = {}
    for buffer, log in side.seed_trace.memory.writes.items():
        if log.has_atomics:
            addresses = log.final().addresses
            witnesses[int(addresses[0])] = buffer
            witnesses[int(addresses[-1])] = buffer
    return witnesses


def _writes_at_loaded_indices(launch: EmulatedLaunch) -> bool:
    return any(use.places_writes for use in launch.uses.buffers)


def _newly_unordered_buffer(
    baseline: Side, witnesses: Witnesses, baseline_writers: Writers, candidate_writers: Writers
) -> str | None:
    """Return the name of a buffer of floats whose sums are repeatable only in the baseline."""
    if not baseline_writers.exhaustive and _writes_at_loaded_indices(baseline.launch):
        return None  # With loaded indices, the baseline's other writers may lie anywhere in the grid.

    most_baseline_writers = max(map(baseline_writers.count, witnesses), default=0)
    if most_baseline_writers > REPEATABLE_WRITERS:
        return None
    for address, buffer in witnesses.items():
        adds_floats = baseline.seed_trace.memory.writes[buffer].adds_floats
        if adds_floats and candidate_writers.count(address) > max(1, most_baseline_writers):
            return baseline.launch.name_of(buffer)
    return None


def _buffer_with_other_totals(
    launch: EmulatedLaunch, inputs: Inputs, baseline: Trace, candidate: Trace, witnesses: Witnesses | None
) -> str | None:
    """Return the name of a buffer in which the two traces have different totals, or none in common.

    The totals are compared at the witnesses. With no witnesses, they are compared wherever both wrote.
    """
    for buffer, log in baseline.memory.writes.items():
        if not log.has_atomics:
            continue
        if buffer not in candidate.memory.writes:
            return launch.name_of(buffer)
        baseline_writes = log.final()
        candidate_writes = candidate.memory.writes[buffer].final()

        if witnesses is None:
            baseline_rows, candidate_rows = candidate_writes.find(baseline_writes.addresses)
        else:
            addresses = np.array(sorted(address for address in witnesses if witnesses[address] == buffer))
            baseline_hits, baseline_rows = baseline_writes.find(addresses)
            candidate_hits, candidate_rows = candidate_writes.find(addresses)
            if not np.array_equal(baseline_hits, candidate_hits):
                return launch.name_of(buffer)

        expected = baseline_writes.values[baseline_rows]
        actual = candidate_writes.values[candidate_rows]
        _, is_wrong = differences(expected, actual, log.is_float, launch, inputs)
        if is_wrong.any() or not len(is_wrong):
            return launch.name_of(buffer)
    return None


def _compare_along_an_axis(baseline: EmulatedLaunch, candidate: EmulatedLaunch, inputs: Inputs) -> Evidence:
    """Look for an axis of the grid on which the same share of each side's programs gives the same totals.

    If there is none, the verdict is UNKNOWN and not DIFFERENT, as the sides may divide the work otherwise.
    """
    axes = [axis for axis in range(3) if max(baseline.grid[axis], candidate.grid[axis]) > 1]
    shortest_first = sorted(axes, key=lambda axis: baseline.grid[axis])
    for axis in shortest_first or [0]:
        baseline_trace = _run_along_axis(baseline, axis, candidate.grid[axis], inputs)
        candidate_trace = _run_along_axis(candidate, axis, baseline.grid[axis], inputs)
        if not (baseline_trace and candidate_trace):
            continue
        if not _buffer_with_other_totals(baseline, inputs, baseline_trace, candidate_trace, witnesses=None):
            return SAME
    return unknown("changes what its atomics combine")


def _run_along_axis(launch: EmulatedLaunch, axis: int, other_size: int, inputs: Inputs) -> Trace | None:
    """Run some programs that lie on one axis of the grid. Return None if that takes too long.

    `other_size` is the length of that axis on the other side.
    """
    ids = []
    for place in _places_on_axis(launch.grid[axis], other_size):
        program = [0, 0, 0]
        program[axis] = place
        ids.append(tuple(program))
    if len(ids) > launch.survey(inputs).affordable():
        return None
    trace = launch.run(tuple(ids), inputs)
    return trace if trace.finished else None


def _places_on_axis(size: int, other_size: int) -> list[int]:
    """Choose places on an axis that should cover the same data as those on an axis of `other_size`."""
    if max(size, other_size) <= MAX_WHOLE_AXIS:
        return list(range(size))
    if size == other_size:
        return [0, 1, size // 2 + 1, size - 1]
    programs_per_larger_tile = round(size / min(size, other_size))
    return list(range(min(size, AXIS_PREFIX_PROGRAMS * programs_per_larger_tile)))
