"""Decides whether a candidate configuration of a launch is the same computation as the baseline.

The baseline is the configuration that is trusted, usually the script's own. An input is legal if the baseline
stays in bounds on it, has no race and gives finite results. The judge looks for a legal input on which the
candidate differs, by running a few telling programs of each grid (the seeds) on the CPU. It makes three kinds
of check, and stops at the first clear difference:

| check | question |
|---|---|
| structure | With the sizes of tiles left out, do both have the same operations, stores and atomics? |
| data | Do they agree on ordinary data, and on inputs that were chosen to tell them apart? |
| schedule | Does the candidate prefetch across a wait or a store, or lose the order of a sum? |

The judge works at one size. To cover other sizes, callers ask again on each path that `paths.py` finds.
"""

from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from perfmodel.equivalence import atomics, comparison, float_inputs
from perfmodel.equivalence.comparison import NOTHING_TO_COMPARE, TOO_LONG, Side, run_seeds
from perfmodel.equivalence.emulated import EmulatedLaunch, overrun_beyond
from perfmodel.equivalence.evidence import SAME, Evidence, Hazard, Hazards, Verdict, different, unknown
from perfmodel.equivalence.inputs import Challenge, Inputs
from perfmodel.equivalence.integer_inputs import IntegerInputs
from perfmodel.equivalence.races import raced_buffer

PEAK_GROWTH = 1.3
"""An operation whose largest result grows by this factor may overflow where the baseline's does not."""
MAX_FORCED_BRANCHES = 4
CANNOT_FOLLOW = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError, RecursionError)
"""The errors that an emulator may raise on code of a form that it does not know."""


class Judge:
    """A checker of candidates against one baseline. It chooses the inputs once, and reuses them for all."""

    def __init__(self, baseline: EmulatedLaunch) -> None:
        self.baseline = baseline
        self._extremes_by_buffer: dict[str, list[Inputs]] = {}

    def evidence(self, candidate: EmulatedLaunch, compares_structure: bool = True) -> Evidence:
        """Return the first difference that is found, or else the first doubt, or else SAME.

        `compares_structure` is False when the candidate may use other code, because the user has said so. If
        the candidate is the baseline itself, only its `prefetch_hazard` and `data_matter` are worked out.
        """
        return _overall_evidence(self._run_checks(candidate, compares_structure))

    def evidence_without_values(self, candidate: EmulatedLaunch, compares_structure: bool) -> Evidence:
        """Check a candidate whose buffers the host sizes or fills differently. The verdict is never SAME."""
        return _overall_evidence(self._run_checks_without_values(candidate, compares_structure))

    def hazards(self) -> Hazards:
        """Return what the baseline risks by itself. This is for a rewritten kernel, which has no baseline."""
        with np.errstate(all="ignore"):
            side = run_seeds(self.baseline, self._ordinary)
            prefetched, prefetchable = self.baseline.schedule_hazards(side.seed_trace if side else None)
            unordered_buffer = atomics.unordered_sum(side, self._ordinary) if side else None
        return Hazards(
            prefetched=prefetched,
            prefetchable=prefetchable,
            unordered_sum=f"adds to {unordered_buffer} in no fixed order" if unordered_buffer else "",
        )

    def challenge(self) -> Challenge:
        """Return the inputs on which a GPU is to compare a candidate that the CPU could not settle."""
        uses = self.baseline.uses
        with np.errstate(all="ignore"):
            # A GPU has the real contents of every buffer, so none needs a stand-in.
            ordinary = float_inputs.ordinary_inputs(uses, stand_ins={})
            piecewise = float_inputs.piecewise_inputs(uses, ordinary)
            other_integers = [
                ordinary.with_fills(fills, description)
                for fills, description in self._integer_chooser.without_races()
            ]
        return Challenge(uses=uses, inputs=(ordinary, *piecewise, *other_integers))

    # The checks. Each is run only when its evidence is asked for, so a difference ends the work.

    def _run_checks(self, candidate: EmulatedLaunch, compares_structure: bool) -> Iterator[Evidence]:
        """Yield the evidence of each check, the cheapest first."""
        has_steering_integers = bool(self.baseline.uses.steering_integers)
        yield self._check_schedule(candidate, None)
        yield replace(SAME, data_matter=has_steering_integers)
        if compares_structure:
            yield _compare_structure(self.baseline, candidate)

        candidate_side = run_seeds(candidate, self._ordinary)
        yield self._check_schedule(candidate, candidate_side)
        if candidate is self.baseline:
            return
        baseline_side = run_seeds(self.baseline, self._ordinary)
        if not (baseline_side and candidate_side):
            yield self._check_bounds(candidate)
            yield TOO_LONG
            return

        same_owners = comparison.writes_same_addresses(baseline_side, candidate_side)
        yield self._compare_writes(baseline_side, candidate_side, self._ordinary, same_owners)
        if not (baseline_side.finished and candidate_side.finished):
            yield self._check_bounds(candidate)
            yield TOO_LONG if has_steering_integers else SAME

        name = raced_buffer(candidate_side, self._ordinary)
        if name and not raced_buffer(baseline_side, self._ordinary):
            yield different(f"reads a part of {name} that another program writes", Hazard.SCHEDULE)
        yield from self._run_checks_on_other_data(baseline_side, candidate_side, same_owners)

    def _run_checks_on_other_data(
        self, baseline: Side, candidate: Side, same_owners: bool
    ) -> Iterator[Evidence]:
        """Yield the evidence from each unusual input. The two sides are the runs on ordinary data.

        `same_owners` says that in those runs, each program wrote the same addresses on both sides.
        """
        for inputs in self._integer_inputs:
            evidence = self._compare_afresh(candidate.launch, inputs, same_owners)
            yield _with_input_named(evidence, inputs, Hazard.INTEGERS)

        for inputs in (*self._piecewise_inputs, *self._masked_inputs):
            evidence = self._compare_on_other_floats(baseline, candidate, inputs, same_owners)
            yield _with_input_named(evidence, inputs, Hazard.FLOATS)

        for inputs in self._inputs_forcing_unreached_branches():
            evidence = self._compare_afresh(candidate.launch, inputs, same_owners)
            yield _with_input_named(evidence, inputs, Hazard.INTEGERS)

        grown_operations = _operations_with_larger_peaks(baseline, candidate)
        if grown_operations and not self._background:
            yield different(f"may overflow sooner in {grown_operations[0]}", Hazard.FLOATS)
        for inputs in self._extreme_inputs(grown_operations):
            evidence = self._compare_on_other_floats(baseline, candidate, inputs, same_owners)
            evidence = _with_input_named(evidence, inputs, Hazard.FLOATS)
            yield replace(evidence, data_matter=bool(grown_operations))

    def _run_checks_without_values(
        self, candidate: EmulatedLaunch, compares_structure: bool
    ) -> Iterator[Evidence]:
        """Yield the evidence of the checks that need not match the two sides' buffers element by element."""
        if compares_structure:
            yield _compare_structure(self.baseline, candidate)
        baseline_side = run_seeds(self.baseline, self._ordinary)
        candidate_side = run_seeds(candidate, self._ordinary)
        yield self._check_schedule(candidate, candidate_side)

        if baseline_side and candidate_side:
            grown_operations = _operations_with_larger_peaks(baseline_side, candidate_side)
            for inputs in self._extreme_inputs(grown_operations):
                if not float_inputs.is_legal_on_cpu(candidate, self._ordinary, inputs):
                    yield different(f"overflows {inputs.description}", Hazard.FLOATS)
        yield unknown("changes what the host does")

    def _check_schedule(self, candidate: EmulatedLaunch, side: Side | None) -> Evidence:
        """Check for a load that is prefetched too early. `side` is the candidate's run, if there is one."""
        broken, breakable = candidate.schedule_hazards(side.seed_trace if side else None)
        if broken and candidate is not self.baseline:
            return different(broken, Hazard.SCHEDULE)
        return replace(SAME, prefetch_hazard=breakable)

    def _check_bounds(self, candidate: EmulatedLaunch) -> Evidence:
        """Check the addresses alone, where the values take too long to compute."""
        tolerated_bytes = self.baseline.reach(self._ordinary).overrun_bytes
        if name := overrun_beyond(candidate.reach(self._ordinary).overrun_bytes, tolerated_bytes):
            return different(f"goes outside `{name}`")
        return SAME

    def _compare_writes(self, baseline: Side, candidate: Side, inputs: Inputs, same_owners: bool) -> Evidence:
        """Compare the stores and the atomics of two sides whose seeds have run on one input."""
        has_atomics = atomics.has_atomics(baseline)
        evidence = SAME
        if baseline.stored_buffers or candidate.stored_buffers or not has_atomics:
            evidence = comparison.compare_stores(baseline, candidate, inputs, same_owners)
        if has_atomics and not evidence.differs:
            totals_evidence = atomics.compare_totals(baseline, candidate, inputs)
            if totals_evidence != SAME:
                evidence = totals_evidence

        if self.baseline.uses.depends_on_order and evidence.differs:
            return unknown("depends on the order in which programs run")
        if evidence.hazard == Hazard.REPEATABILITY:  # This rests on addresses, and not on computed values.
            return evidence
        return comparison.weaken_if_untrusted(evidence, baseline, candidate)

    def _compare_afresh(self, candidate: EmulatedLaunch, inputs: Inputs, same_owners: bool) -> Evidence:
        """Compare on an input that may change which addresses are used. An illegal input shows nothing."""
        baseline_side = run_seeds(self.baseline, inputs)
        candidate_side = run_seeds(candidate, inputs)
        if not (baseline_side and candidate_side):
            return TOO_LONG

        evidence = SAME
        if baseline_side.seed_trace.memory.writes or candidate_side.seed_trace.memory.writes:
            evidence = self._compare_writes(baseline_side, candidate_side, inputs, same_owners)
        if not self._stayed_in_bounds(baseline_side) or evidence == NOTHING_TO_COMPARE:
            return SAME
        return evidence

    def _compare_on_other_floats(
        self, baseline: Side, candidate: Side, inputs: Inputs, same_owners: bool
    ) -> Evidence:
        """Compare on other floats. If they cannot move any write, reuse the programs run on ordinary data."""
        floats_steer = any(use.steers for use in self.baseline.uses.floats)
        if atomics.has_atomics(baseline) or floats_steer:
            return self._compare_afresh(candidate.launch, inputs, same_owners)

        baseline = baseline.rerun(inputs)
        candidate = candidate.rerun(inputs)
        evidence = comparison.compare_values(baseline, candidate, inputs)
        if evidence.differs:
            return comparison.weaken_if_untrusted(evidence, baseline, candidate)
        return SAME

    def _stayed_in_bounds(self, baseline: Side) -> bool:
        """Return whether a run of the baseline went no further outside its buffers than on ordinary data."""
        ordinary_side = run_seeds(self.baseline, self._ordinary)
        if not ordinary_side:
            return False
        return not overrun_beyond(baseline.overrun_bytes, ordinary_side.overrun_bytes)

    # The inputs. They depend on the baseline alone, so most are chosen once.

    @cached_property
    def _ordinary(self) -> Inputs:
        """Random positive floats, with the script's own lengths and indices where those are known."""
        return float_inputs.ordinary_inputs(self.baseline.uses, self._integer_chooser.stand_ins())

    @cached_property
    def _integer_chooser(self) -> IntegerInputs:
        return IntegerInputs(self.baseline)

    @cached_property
    def _integer_inputs(self) -> list[Inputs]:
        """Inputs with long lengths and shuffled indices."""
        choices = self._integer_chooser.telling()
        return [self._ordinary.with_fills(fills, description) for fills, description in choices]

    @cached_property
    def _piecewise_inputs(self) -> list[Inputs]:
        """Inputs with negative floats, and with many equal values."""
        return float_inputs.piecewise_inputs(self.baseline.uses, self._ordinary)

    @cached_property
    def _masked_inputs(self) -> list[Inputs]:
        """Inputs with logits that are nearly all minus infinity."""
        return list(float_inputs.masked_inputs(self.baseline, self._ordinary))

    @cached_property
    def _background(self) -> Inputs | None:
        """An input on which the baseline stays finite when floats have their real widths, if one is found."""
        return float_inputs.legal_background(self.baseline.uses, self._ordinary, self._is_legal)

    def _is_legal(self, inputs: Inputs) -> bool:
        return float_inputs.is_legal_on_cpu(self.baseline, self._ordinary, inputs)

    def _extreme_inputs(self, grown_operations: Collection[str]) -> Iterator[Inputs]:
        """Yield the legal extremes of each float buffer that holds lengths or logits, or risks overflow.

        A buffer may cause one if it feeds an operation whose results have grown in the candidate.
        """
        for use in self.baseline.uses.floats:
            if self.baseline.tracks_peaks:
                may_overflow = any(operation in grown_operations for operation in use.amplifiers)
            else:
                may_overflow = bool(use.amplifiers)
            if not (may_overflow or use.measures or use.normalised) or not self._background:
                continue
            if use.name not in self._extremes_by_buffer:
                extremes = float_inputs.extreme_inputs(self._background, use.name, self._is_legal)
                self._extremes_by_buffer[use.name] = extremes
            yield from self._extremes_by_buffer[use.name]

    def _inputs_forcing_unreached_branches(self) -> list[Inputs]:
        """Return an input that forces each way of a branch on data which no made-up data has taken."""
        unreached = []
        for line in self.baseline.uses.data_branches:
            unreached += [(line, True), (line, False)]
        for inputs in (self._ordinary, *self._integer_inputs, *self._piecewise_inputs):
            if unreached and (side := run_seeds(self.baseline, inputs)):
                unreached = [branch for branch in unreached if branch not in side.seed_trace.branches_taken]

        forcing_inputs = []
        for line, way in unreached[:MAX_FORCED_BRANCHES]:
            file_and_line = line.rpartition("/")[2]
            description = f"with data for which the condition at {file_and_line} is {way}"
            forcing_inputs.append(
                replace(self._ordinary, forced_branches=((line, way),), description=description)
            )
        return forcing_inputs


def _overall_evidence(checks: Iterator[Evidence]) -> Evidence:
    """Run checks until one finds a clear difference, and return the gravest evidence.

    DIFFERENT is graver than SUSPECT, which is graver than UNKNOWN. Among equals, the first stays. Code that
    cannot be followed ends the checks with UNKNOWN, unless a difference is already suspected.
    """
    gravest = SAME
    data_matter = False
    prefetch_hazard = ""
    try:
        with np.errstate(all="ignore"):
            for evidence in checks:
                if evidence.verdict == Verdict.DIFFERENT:
                    return evidence
                data_matter |= evidence.data_matter
                prefetch_hazard = prefetch_hazard or evidence.prefetch_hazard
                if gravest.verdict == Verdict.SAME or (evidence.differs and not gravest.differs):
                    gravest = evidence
    except CANNOT_FOLLOW as error:
        if not gravest.differs:
            gravest = unknown(f"cannot be followed on the CPU ({error})")
    return replace(gravest, prefetch_hazard=prefetch_hazard, data_matter=data_matter)


def _compare_structure(baseline: EmulatedLaunch, candidate: EmulatedLaunch) -> Evidence:
    """Check that neither side has an operation, a load or a store that the other lacks."""
    if dropped := baseline.structure - candidate.structure:
        return different(f"selects other code, which has no {_most_telling(dropped)}", Hazard.STRUCTURE)
    if added := candidate.structure - baseline.structure:
        return different(f"selects other code, with a new {_most_telling(added)}", Hazard.STRUCTURE)
    return SAME


def _most_telling(phrases: Collection[str]) -> str:
    """Choose the phrase to show. One that names a buffer, like "store to `out`", tells the user most."""
    naming_a_buffer = [phrase for phrase in phrases if " `" in phrase]
    return min(naming_a_buffer or phrases)


def _operations_with_larger_peaks(baseline: Side, candidate: Side) -> list[str]:
    """Return the operations whose largest results are clearly larger in the candidate."""
    grown_operations = []
    for operation, peak in candidate.seed_trace.peaks.items():
        baseline_peak = max(trace.peaks.get(operation, 0.0) for trace in baseline.traces)
        if peak > PEAK_GROWTH * baseline_peak:
            grown_operations.append(operation)
    return grown_operations


def _with_input_named(evidence: Evidence, inputs: Inputs, hazard: Hazard) -> Evidence:
    """Add to a difference the input that showed it, and give it `hazard` unless it has a specific one."""
    if not evidence.differs:
        return evidence
    if evidence.hazard != Hazard.ANSWER:
        hazard = evidence.hazard
    return replace(evidence, detail=f"{evidence.detail} {inputs.description}", hazard=hazard)
