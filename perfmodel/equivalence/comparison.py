"""Compares two tilings on one input, from a few programs of each at the launch's real size.

Each side runs its seed programs. Some addresses that only one side wrote are taken as witnesses, and the
programs of the other side that write them are found and run too. So both the values and the coverage of the
two sides are compared, although their programs own different tiles.
"""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from perfmodel.analysis.floats import as_floats
from perfmodel.analysis.integers import Array
from perfmodel.emulation.virtual_memory import BufferIndex
from perfmodel.equivalence.emulated import ALLOWANCE, EmulatedLaunch, Ids, Trace, overrun_beyond
from perfmodel.equivalence.evidence import SAME, Evidence, Verdict, different, unknown
from perfmodel.equivalence.inputs import Inputs
from perfmodel.equivalence.writers import Writers, is_raced, search_writers

SEED_ALLOWANCE = ALLOWANCE // 16
"""Beyond the first two, seeds run only while they cost less than this."""
MAX_SEEDS = 5
MAX_RACE_CHECKS = 3
LOOSE_TOLERANCE = 1e-3
"""For unusual floats, whose sums may cancel."""
TOO_LONG = unknown("takes too long to follow")
NOTHING_TO_COMPARE = unknown("leaves nothing to compare")


@dataclass
class Side:
    """One tiling, with the traces of the programs that it has run on one input."""

    launch: EmulatedLaunch
    traces: list[Trace]

    @property
    def finished(self) -> bool:
        return all(trace.finished for trace in self.traces)

    @property
    def stored(self) -> set[BufferIndex]:
        """The buffers that it writes with plain stores alone."""
        logs = (item for trace in self.traces for item in trace.memory.writes.items())
        return {index for index, log in logs if not log.has_atomics}

    @property
    def overrun_bytes(self) -> Mapping[str, int]:
        overruns = [trace.memory.overrun_bytes for trace in self.traces]
        return {name: max(other.get(name, 0) for other in overruns) for one in overruns for name in one}

    def writing(self, index: BufferIndex) -> list[Trace]:
        return [trace for trace in self.traces if index in trace.memory.writes]

    def rerun(self, inputs: Inputs) -> "Side":
        """Run the same programs on other floats."""
        ids = tuple(dict.fromkeys(program for trace in self.traces for program in trace.ids))
        affordable = max(1, self.launch.survey(inputs).affordable())
        return Side(self.launch, [self.launch.run(ids[:affordable], inputs)])


@dataclass(frozen=True)
class Witness:
    """An address that one side wrote, and the other has not written yet."""

    address: int
    buffer: BufferIndex
    program: Ids


def seeded(launch: EmulatedLaunch, inputs: Inputs) -> Side | None:
    """Run a launch's seed programs. Return None if none could write anything within the allowance."""
    survey = launch.survey(inputs)
    if not survey.affordable():
        if not launch.writes_in_loops:
            return None
        return Side(launch, [launch.run(survey.seeds[:1], inputs, ALLOWANCE // 4)])
    cheap = SEED_ALLOWANCE // max(1, survey.program_cost)
    count = min(survey.affordable(), max(2, min(cheap, MAX_SEEDS)))
    return Side(launch, [launch.run(survey.seeds[:count], inputs)])


def compare_stores(old: Side, new: Side, inputs: Inputs, same_owners: bool = False) -> Evidence:
    """Compare what the plain stores write, running further programs on either side as needed.

    `same_owners` says that on ordinary data, each program writes the same addresses on both sides.
    """
    coverage = SAME
    if old.finished and new.finished:
        unwritten = _cover(old, new, inputs, same_owners, "leaves part of {} unwritten")
        surplus = _cover(new, old, inputs, same_owners, "writes more of {}")
        coverage = surplus if unwritten == SAME else unwritten
    values = compare_values(old, new, inputs)
    if values.differs:
        return values
    if name := overrun_beyond(new.overrun_bytes, old.overrun_bytes):
        return different(f"goes outside `{name}`")
    return values if coverage == SAME else coverage


def writes_same_addresses(old: Side, new: Side) -> bool:
    """Return whether both sides ran the same programs of equal grids, and wrote the same addresses."""
    same_programs = (old.launch.grid, old.traces[0].ids) == (new.launch.grid, new.traces[0].ids)
    return same_programs and not (any(_witnesses(old, new)) or any(_witnesses(new, old)))


def _cover(wanted: Side, other: Side, inputs: Inputs, same_owners: bool, complaint: str) -> Evidence:
    """Find and run the programs of `other` that write a sample of what only `wanted` has written."""
    witnesses = list(_witnesses(wanted, other))
    if not witnesses:
        return SAME
    addresses = [witness.address for witness in witnesses]
    near = list(dict.fromkeys(witness.program for witness in witnesses))
    required = [one for one in witnesses if not _may_be_rounding(one, wanted, other, inputs)]
    writers = Writers()
    for writers in search_writers(other.launch, inputs, addresses, near, wanted.launch.grid):
        missing = [witness for witness in witnesses if not writers.count(witness.address)]
        if not missing or (writers.nearby_searched and not set(missing) & set(required)):
            break
    owners = dict.fromkeys(next(iter(programs)) for programs in writers.by_address.values() if programs)
    if owners:
        affordable = max(1, other.launch.survey(inputs).affordable(ALLOWANCE // 2))
        other.traces.append(other.launch.run(tuple(owners)[:affordable], inputs))
    missing = [witness for witness in required if not writers.count(witness.address)]
    if not missing:
        return SAME
    detail = complaint.format(wanted.launch.name_of(missing[0].buffer))
    if writers.exhaustive or (same_owners and writers.nearby_searched):
        return different(detail)
    return Evidence(Verdict.SUSPECT, detail)


def _witnesses(wanted: Side, other: Side) -> Iterator[Witness]:
    """Yield the last and the middle address that each seed of `wanted` wrote and `other` did not."""
    trace = wanted.traces[0]
    for index, log in trace.memory.writes.items():
        if log.has_atomics:
            continue
        written = log.final()
        lacking = np.ones(len(written.addresses), dtype=bool)
        for other_trace in other.writing(index):
            lacking[other_trace.memory.writes[index].final().find(written.addresses)[0]] = False
        for row, program in enumerate(trace.ids):
            addresses = written.addresses[lacking & (written.programs == row)]
            for address in {*addresses[-1:].tolist(), *addresses[len(addresses) // 2 :][:1].tolist()}:
                yield Witness(address, index, program)


def _may_be_rounding(witness: Witness, wanted: Side, other: Side, inputs: Inputs) -> bool:
    """Return whether a witness may lie beyond the size from which the host computed the grid.

    A made-up length may exceed the longest that the host allowed for. Both grids round that size up, each to
    its own tile, so their last programs then stop at different places.
    """
    if not wanted.launch.varies_integers(inputs):
        return False
    axes = zip(witness.program, wanted.launch.grid, other.launch.grid, strict=True)
    return any(place == size - 1 and size != other_size for place, size, other_size in axes)


def compare_values(old: Side, new: Side, inputs: Inputs) -> Evidence:
    """Compare the two sides wherever both stored. Addresses at which the baseline races do not count."""
    compared = 0
    for index in sorted(old.stored & new.stored, key=str):
        for old_trace, new_trace in itertools.product(old.writing(index), new.writing(index)):
            log = old_trace.memory.writes[index]
            before = log.final()
            after = new_trace.memory.writes[index].final()
            in_old, in_new = after.find(before.addresses)
            legal, wrong = differences(
                before.values[in_old], after.values[in_new], log.is_float, old.launch, inputs
            )
            for place in _spread(np.flatnonzero(wrong)):
                old_writer = old_trace.ids[before.programs[in_old[place]]]
                new_writer = np.array(new_trace.ids[after.programs[in_new[place]]])
                near = [old_writer, tuple((new_writer * old.launch.grid // new.launch.grid).tolist())]
                if not is_raced(old.launch, inputs, int(before.addresses[in_old[place]]), near):
                    effect = _effect(after.values[in_new][wrong], log.is_float)
                    return different(effect.format(old.launch.name_of(index)))
            compared += 0 if wrong.any() else int(legal.sum())
    if compared:
        return SAME
    return NOTHING_TO_COMPARE if old.finished and new.finished else TOO_LONG


def _spread(places: Array) -> Sequence[int]:
    chosen = np.linspace(0, len(places) - 1, min(len(places), MAX_RACE_CHECKS)).astype(int)
    return list(places[chosen].tolist())


def _effect(wrong_values: Array, is_float: bool) -> str:
    overflowed = is_float and not np.isfinite(as_floats(wrong_values)).any()
    return "makes {} infinite or NaN" if overflowed else "changes the values in {}"


def differences(
    wanted: Array, got: Array, is_float: bool, launch: EmulatedLaunch, inputs: Inputs
) -> tuple[np.ndarray, np.ndarray]:
    """Return which of the baseline's values are finite, and which of those the candidate gets wrong."""
    if not is_float:
        return np.ones(len(wanted), dtype=bool), wanted != got
    wanted_floats = as_floats(wanted)
    legal = np.isfinite(wanted_floats)
    if not legal.any():
        return legal, legal
    magnitudes = abs(wanted_floats)
    typical = float(np.median(magnitudes[legal][:: max(1, len(legal) // 1024)]))
    tolerance = max(launch.tolerance, LOOSE_TOLERANCE) if inputs.description else launch.tolerance
    if inputs.underflows:  # Small values that vanish in one tiling and not in another are mere rounding.
        return legal, legal & ~np.isfinite(as_floats(got))
    floor = 1.0 if inputs.bounds_floats else 1e-6
    close = abs(wanted_floats - as_floats(got)) <= tolerance * (magnitudes + typical + floor)
    return legal, legal & ~close


def doubted(evidence: Evidence, *sides: Side) -> Evidence:
    """Weaken a difference that was seen in a run that was cut short, or that made up a function."""
    trusted = all(trace.finished and trace.faithful for side in sides for trace in side.traces)
    if evidence.verdict == Verdict.DIFFERENT and not trusted:
        return replace(evidence, verdict=Verdict.SUSPECT)
    return evidence
