"""Compares what two configurations of a launch store, on one input, from a few programs of each.

The two sides are the baseline, which is trusted, and a candidate. Both are emulated on the CPU at the
launch's real size. A program is one instance of the kernel in the grid, and the two sides' programs own
different tiles.

1. Each side runs its seeds: a few telling programs, such as the first and the last.
2. Some addresses that only one side has written are taken as witnesses. The programs of the other side that
   write them are searched for, and are run too. A witness that no program writes is a difference.
3. The values are compared at every address that both sides have written.

Buffers that are updated with atomics are left to `atomics.py`.
"""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from perfmodel.analysis.floats import as_floats
from perfmodel.analysis.integers import Array
from perfmodel.emulation.memory import Mask
from perfmodel.emulation.virtual_memory import BufferIndex
from perfmodel.equivalence.emulated import ALLOWANCE, EmulatedLaunch, ProgramId, Trace, overrun_beyond
from perfmodel.equivalence.evidence import SAME, Evidence, Verdict, different, unknown
from perfmodel.equivalence.inputs import Inputs
from perfmodel.equivalence.writers import Writers, is_raced, search_writers

MIN_SEEDS = 2
MAX_SEEDS = 5
SEED_ALLOWANCE = ALLOWANCE // 16
"""Beyond the first `MIN_SEEDS`, seeds run only while they compute fewer elements than this."""
PARTIAL_RUN_ALLOWANCE = ALLOWANCE // 4
"""The elements that are spent on a program that is too long to finish."""
WITNESS_ALLOWANCE = ALLOWANCE // 2
"""The elements that are spent on the programs that write the witnesses."""
MAX_RACE_CHECKS = 3
"""At how many differing addresses of a buffer the baseline is checked for a race."""
LOOSE_TOLERANCE = 1e-3
"""The relative tolerance on all but ordinary data, since sums of unusual floats may cancel."""
_MEDIAN_SAMPLE_SIZE = 1024

TOO_LONG = unknown("takes too long to follow")
NOTHING_TO_COMPARE = unknown("leaves nothing to compare")


@dataclass
class Side:
    """A configuration under comparison, with the traces of the programs that it has run on one input."""

    launch: EmulatedLaunch
    traces: list[Trace]
    """The first is that of the seeds. A comparison appends more."""

    @property
    def seed_trace(self) -> Trace:
        return self.traces[0]

    @property
    def finished(self) -> bool:
        """Whether no run was cut short."""
        return all(trace.finished for trace in self.traces)

    @property
    def stored_buffers(self) -> set[BufferIndex]:
        """The buffers that a run has written with plain stores alone."""
        buffers: set[BufferIndex] = set()
        for trace in self.traces:
            buffers.update(index for index, log in trace.memory.writes.items() if not log.has_atomics)
        return buffers

    @property
    def overrun_bytes(self) -> Mapping[str, int]:
        """By the buffer's name, the furthest that any run went outside it."""
        furthest_bytes: dict[str, int] = {}
        for trace in self.traces:
            for name, excess_bytes in trace.memory.overrun_bytes.items():
                furthest_bytes[name] = max(excess_bytes, furthest_bytes.get(name, 0))
        return furthest_bytes

    def traces_writing(self, buffer: BufferIndex) -> list[Trace]:
        return [trace for trace in self.traces if buffer in trace.memory.writes]

    def rerun(self, inputs: Inputs) -> "Side":
        """Run the same programs, or as many of them as are affordable, on an input with other floats."""
        all_ids = itertools.chain.from_iterable(trace.ids for trace in self.traces)
        distinct_ids = tuple(dict.fromkeys(all_ids))
        affordable = max(1, self.launch.survey(inputs).affordable())
        return Side(self.launch, [self.launch.run(distinct_ids[:affordable], inputs)])


@dataclass(frozen=True)
class Witness:
    """An address that one side wrote, and that the other has not written yet."""

    address: int
    buffer: BufferIndex
    program: ProgramId
    """The program that wrote the address."""


def run_seeds(launch: EmulatedLaunch, inputs: Inputs) -> Side | None:
    """Run a launch's seed programs. Return None if none could write anything within the allowance."""
    survey = launch.survey(inputs)
    if not survey.affordable():
        if not launch.writes_in_loops:
            return None
        return Side(launch, [launch.run(survey.seeds[:1], inputs, PARTIAL_RUN_ALLOWANCE)])

    cheap_seeds = SEED_ALLOWANCE // max(1, survey.program_cost)
    wanted_seeds = max(MIN_SEEDS, min(cheap_seeds, MAX_SEEDS))
    seed_count = min(survey.affordable(), wanted_seeds)
    return Side(launch, [launch.run(survey.seeds[:seed_count], inputs)])


def compare_stores(baseline: Side, candidate: Side, inputs: Inputs, same_owners: bool = False) -> Evidence:
    """Compare where and what the plain stores write, running further programs on either side as needed.

    `same_owners` says that on ordinary data, each program writes the same addresses on both sides.
    """
    coverage = SAME
    if baseline.finished and candidate.finished:
        unwritten = _check_coverage(baseline, candidate, inputs, same_owners, "leaves part of {} unwritten")
        surplus = _check_coverage(candidate, baseline, inputs, same_owners, "writes more of {}")
        coverage = surplus if unwritten == SAME else unwritten

    values = compare_values(baseline, candidate, inputs)
    if values.differs:
        return values
    if name := overrun_beyond(candidate.overrun_bytes, baseline.overrun_bytes):
        return different(f"goes outside `{name}`")
    return values if coverage == SAME else coverage


def writes_same_addresses(baseline: Side, candidate: Side) -> bool:
    """Return whether both sides ran the same seeds of equal grids, and wrote the same addresses."""
    if baseline.launch.grid != candidate.launch.grid or baseline.seed_trace.ids != candidate.seed_trace.ids:
        return False
    return not (any(_witnesses(baseline, candidate)) or any(_witnesses(candidate, baseline)))


def _check_coverage(
    leader: Side, follower: Side, inputs: Inputs, same_owners: bool, complaint: str
) -> Evidence:
    """Check that `follower` writes a sample of what only `leader` has written, and run the programs that do.

    The new trace is added to `follower`. `complaint` is the message for a gap, with `{}` for the buffer.
    """
    witnesses = list(_witnesses(leader, follower))
    if not witnesses:
        return SAME
    required = [witness for witness in witnesses if not _may_be_rounding(witness, leader, follower, inputs)]
    writers = _find_writers(witnesses, required, leader, follower, inputs)

    first_writers = [next(iter(programs)) for programs in writers.by_address.values() if programs]
    if first_writers:
        distinct_writers = tuple(dict.fromkeys(first_writers))
        affordable = max(1, follower.launch.survey(inputs).affordable(WITNESS_ALLOWANCE))
        follower.traces.append(follower.launch.run(distinct_writers[:affordable], inputs))

    missing = [witness for witness in required if not writers.count(witness.address)]
    if not missing:
        return SAME
    detail = complaint.format(leader.launch.name_of(missing[0].buffer))
    if writers.exhaustive or (same_owners and writers.nearby_searched):
        return different(detail)
    # The writer may lie in a part of the grid that was not searched.
    return Evidence(Verdict.SUSPECT, detail)


def _find_writers(
    witnesses: list[Witness], required: list[Witness], leader: Side, follower: Side, inputs: Inputs
) -> Writers:
    """Search `follower` for a writer of each witness. Only the required ones are looked for beyond nearby."""
    addresses = [witness.address for witness in witnesses]
    near = list(dict.fromkeys(witness.program for witness in witnesses))
    writers = Writers()
    for writers in search_writers(follower.launch, inputs, addresses, near, leader.launch.grid):
        missing = {witness for witness in witnesses if not writers.count(witness.address)}
        if not missing or (writers.nearby_searched and missing.isdisjoint(required)):
            break
    return writers


def _witnesses(leader: Side, follower: Side) -> Iterator[Witness]:
    """Yield the last and the middle address that each seed of `leader` stored to and `follower` did not."""
    trace = leader.seed_trace
    for buffer, log in trace.memory.writes.items():
        if log.has_atomics:
            continue
        writes = log.final()
        is_unmatched = np.ones(len(writes.addresses), dtype=bool)
        for follower_trace in follower.traces_writing(buffer):
            matched, _ = follower_trace.memory.writes[buffer].final().find(writes.addresses)
            is_unmatched[matched] = False

        for program_number, program in enumerate(trace.ids):
            addresses = writes.addresses[is_unmatched & (writes.programs == program_number)]
            if not len(addresses):
                continue
            for address in {int(addresses[-1]), int(addresses[len(addresses) // 2])}:
                yield Witness(address=address, buffer=buffer, program=program)


def _may_be_rounding(witness: Witness, leader: Side, follower: Side, inputs: Inputs) -> bool:
    """Return whether a witness may lie beyond the size from which the host computed the grid.

    A made-up length may exceed the longest that the host allowed for. Both grids round that size up, each to
    its own tile, so their last programs then stop at different places.
    """
    if not leader.launch.varies_integers(inputs):
        return False
    axes = zip(witness.program, leader.launch.grid, follower.launch.grid, strict=True)
    return any(place == size - 1 and size != follower_size for place, size, follower_size in axes)


def compare_values(baseline: Side, candidate: Side, inputs: Inputs) -> Evidence:
    """Compare the two sides wherever both stored. Addresses at which the baseline races do not count."""
    agreeing_values = 0
    for buffer in sorted(baseline.stored_buffers & candidate.stored_buffers, key=str):
        trace_pairs = itertools.product(baseline.traces_writing(buffer), candidate.traces_writing(buffer))
        for baseline_trace, candidate_trace in trace_pairs:
            overlap = _Overlap(baseline_trace, candidate_trace, buffer)
            is_legal, is_wrong = differences(
                overlap.baseline_values, overlap.candidate_values, overlap.is_float, baseline.launch, inputs
            )
            if not is_wrong.any():
                agreeing_values += int(is_legal.sum())
                continue
            for position in _evenly_spread(np.flatnonzero(is_wrong), MAX_RACE_CHECKS):
                if not overlap.baseline_races(position, baseline.launch, candidate.launch, inputs):
                    buffer_name = baseline.launch.name_of(buffer)
                    wrong_values = overlap.candidate_values[is_wrong]
                    return different(_describe_wrong_values(wrong_values, overlap.is_float, buffer_name))

    if agreeing_values:
        return SAME
    return NOTHING_TO_COMPARE if baseline.finished and candidate.finished else TOO_LONG


class _Overlap:
    """The addresses of one buffer that a trace of each side has stored to, with what each side left there."""

    def __init__(self, baseline_trace: Trace, candidate_trace: Trace, buffer: BufferIndex) -> None:
        baseline_log = baseline_trace.memory.writes[buffer]
        self._baseline_ids = baseline_trace.ids
        self._candidate_ids = candidate_trace.ids
        self._baseline_writes = baseline_log.final()
        self._candidate_writes = candidate_trace.memory.writes[buffer].final()
        self._baseline_rows, self._candidate_rows = self._candidate_writes.find(
            self._baseline_writes.addresses
        )

        self.is_float = baseline_log.is_float
        self.baseline_values: Array = self._baseline_writes.values[self._baseline_rows]
        self.candidate_values: Array = self._candidate_writes.values[self._candidate_rows]

    def baseline_races(
        self, position: int, baseline: EmulatedLaunch, candidate: EmulatedLaunch, inputs: Inputs
    ) -> bool:
        """Return whether the baseline has a race at the address with this position in the overlap.

        A second writer is looked for near the known one, and near where the candidate's writer lies.
        """
        baseline_row = self._baseline_rows[position]
        candidate_row = self._candidate_rows[position]
        baseline_writer = self._baseline_ids[self._baseline_writes.programs[baseline_row]]
        candidate_writer = self._candidate_ids[self._candidate_writes.programs[candidate_row]]
        in_baseline_grid = np.array(candidate_writer) * baseline.grid // candidate.grid
        near = [baseline_writer, tuple(in_baseline_grid.tolist())]
        return is_raced(baseline, inputs, int(self._baseline_writes.addresses[baseline_row]), near)


def _evenly_spread(positions: Array, most: int) -> list[int]:
    """Return up to `most` of the positions, evenly spread from the first to the last."""
    chosen = np.linspace(0, len(positions) - 1, min(len(positions), most)).astype(int)
    return list(positions[chosen].tolist())


def _describe_wrong_values(wrong_values: Array, is_float: bool, buffer_name: str) -> str:
    if is_float and not np.isfinite(as_floats(wrong_values)).any():
        return f"makes {buffer_name} infinite or NaN"
    return f"changes the values in {buffer_name}"


def differences(
    expected: Array, actual: Array, is_float: bool, launch: EmulatedLaunch, inputs: Inputs
) -> tuple[Mask, Mask]:
    """Return which of the baseline's values are finite, and which of those the candidate gets wrong.

    Integers must be equal. A float's tolerance is relative to its own magnitude plus the median magnitude, so
    that a sum which cancels to nearly zero is not held to a tighter standard than its neighbours.
    """
    if not is_float:
        return np.ones(len(expected), dtype=bool), expected != actual

    expected_floats = as_floats(expected)
    actual_floats = as_floats(actual)
    is_legal = np.isfinite(expected_floats)
    if not is_legal.any():
        return is_legal, is_legal
    if inputs.underflows:  # Small values that vanish in one tiling and not in another are mere rounding.
        return is_legal, is_legal & ~np.isfinite(actual_floats)

    magnitudes = abs(expected_floats)
    sample_step = max(1, len(is_legal) // _MEDIAN_SAMPLE_SIZE)
    median_magnitude = float(np.median(magnitudes[is_legal][::sample_step]))
    least_magnitude = 1.0 if inputs.bounds_floats else 1e-6
    is_ordinary_data = not inputs.description
    tolerance = launch.tolerance if is_ordinary_data else max(launch.tolerance, LOOSE_TOLERANCE)
    allowed_errors = tolerance * (magnitudes + median_magnitude + least_magnitude)
    is_close = abs(expected_floats - actual_floats) <= allowed_errors
    return is_legal, is_legal & ~is_close


def weaken_if_untrusted(evidence: Evidence, baseline: Side, candidate: Side) -> Evidence:
    """Turn DIFFERENT into SUSPECT if any run of either side was cut short or approximated."""
    traces = [*baseline.traces, *candidate.traces]
    is_trusted = all(trace.finished and trace.faithful for trace in traces)
    if evidence.verdict == Verdict.DIFFERENT and not is_trusted:
        return replace(evidence, verdict=Verdict.SUSPECT)
    return evidence
