"""Gathers the evidence on whether a candidate tiling is the same computation as the baseline.

| evidence | question |
|---|---|
| structure | With the sizes of tiles left out, do both have the same operations, stores and atomics? |
| data | Do they agree on ordinary data, and on inputs that were chosen to tell them apart? |
| schedule | Does the candidate prefetch across a wait or a store, or lose the order of a sum? |

The fourth kind of evidence, at other sizes, is this one repeated on each path: see `paths.py`.
"""

from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from perfmodel.equivalence import atomics, comparison, float_inputs
from perfmodel.equivalence.comparison import TOO_LONG, Side, seeded
from perfmodel.equivalence.emulated import EmulatedLaunch, overrun_beyond
from perfmodel.equivalence.evidence import SAME, Evidence, Hazard, Hazards, Verdict, different, unknown
from perfmodel.equivalence.inputs import Challenge, Inputs
from perfmodel.equivalence.integer_inputs import IntegerInputs
from perfmodel.equivalence.races import shared_buffer

PEAK_GROWTH = 1.3
"""An operation whose largest result grows by this factor may overflow where the baseline's does not."""
MAX_FORCED_BRANCHES = 4
CANNOT_FOLLOW = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError, RecursionError)
"""What code of a form that an emulator does not know may lead to."""


class Judge:
    """Compares candidates with one baseline. It chooses the baseline's telling inputs once."""

    def __init__(self, baseline: EmulatedLaunch) -> None:
        self.baseline = baseline
        self._extremes: dict[str, list[Inputs]] = {}

    def evidence(self, candidate: EmulatedLaunch, compares_structure: bool = True) -> Evidence:
        """Return the first difference that is found, or else the first doubt, or else SAME."""
        return self._weigh(self._findings(candidate, compares_structure))

    def evidence_without_values(self, candidate: EmulatedLaunch, compares_structure: bool) -> Evidence:
        """Return what can be said of a candidate whose buffers the host sizes or fills differently."""
        return self._weigh(self._findings_without_values(candidate, compares_structure))

    def hazards(self) -> Hazards:
        """Return what the baseline risks by itself, for a rewrite, which has no tiling to compare with."""
        with np.errstate(all="ignore"):
            side = seeded(self.baseline, self.ordinary)
            prefetched, prefetchable = self.baseline.schedule_hazards(side.traces[0] if side else None)
            name = atomics.unordered_sum(side, self.ordinary) if side else None
        return Hazards(prefetched, prefetchable, f"adds to {name} in no fixed order" if name else "")

    def _weigh(self, findings: Iterator[Evidence]) -> Evidence:
        verdict = SAME
        data_matter = False
        prefetch_hazard = ""
        try:
            with np.errstate(all="ignore"):
                for finding in findings:
                    data_matter |= finding.data_matter
                    prefetch_hazard = prefetch_hazard or finding.prefetch_hazard
                    if finding.verdict == Verdict.DIFFERENT:
                        return finding
                    if verdict.verdict == Verdict.SAME or (finding.differs and not verdict.differs):
                        verdict = finding
        except CANNOT_FOLLOW as error:
            if not verdict.differs:
                verdict = unknown(f"cannot be followed on the CPU ({error})")
        return replace(verdict, prefetch_hazard=prefetch_hazard, data_matter=data_matter)

    def challenge(self) -> Challenge:
        """Return the inputs on which a GPU is to compare a candidate that the CPU could not settle."""
        uses = self.baseline.uses
        with np.errstate(all="ignore"):
            captured = float_inputs.ordinary_inputs(uses, stand_ins={})
            piecewise = float_inputs.piecewise_inputs(uses, captured)
            integers = [captured.with_fills(fills, text) for fills, text in self._integers.without_races()]
        return Challenge(uses, (captured, *piecewise, *integers))

    @cached_property
    def ordinary(self) -> Inputs:
        return float_inputs.ordinary_inputs(self.baseline.uses, self._integers.stand_ins())

    @cached_property
    def _integers(self) -> IntegerInputs:
        return IntegerInputs(self.baseline)

    @cached_property
    def _integer_inputs(self) -> list[Inputs]:
        return [self.ordinary.with_fills(fills, text) for fills, text in self._integers.telling()]

    @cached_property
    def _masked_inputs(self) -> list[Inputs]:
        return list(float_inputs.masked_inputs(self.baseline, self.ordinary))

    @cached_property
    def _background(self) -> Inputs | None:
        return float_inputs.legal_background(self.baseline.uses, self.ordinary, self._is_legal_alone)

    def _is_legal_alone(self, inputs: Inputs) -> bool:
        return float_inputs.is_legal_on_cpu(self.baseline, self.ordinary, inputs)

    def _extreme_inputs(self, grown: Collection[str]) -> Iterator[Inputs]:
        """Yield the extremes of each buffer that holds lengths or logits, or feeds one of `grown`."""
        for use in self.baseline.uses.floats:
            amplified = any(name in grown or not self.baseline.tracks_peaks for name in use.amplifiers)
            if (amplified or use.measures or use.normalised) and self._background:
                if use.name not in self._extremes:
                    self._extremes[use.name] = float_inputs.extreme_inputs(
                        self._background, use.name, self._is_legal_alone
                    )
                yield from self._extremes[use.name]

    def _findings(self, candidate: EmulatedLaunch, compares_structure: bool) -> Iterator[Evidence]:
        """Yield each piece of evidence, the cheapest first."""
        yield self._schedule(candidate, None)
        yield replace(SAME, data_matter=bool(self.baseline.uses.steering_integers))
        if compares_structure:
            yield _structure(self.baseline, candidate)
        new = seeded(candidate, self.ordinary)
        yield self._schedule(candidate, new)
        if candidate is self.baseline:
            return
        old = seeded(self.baseline, self.ordinary)
        if not (old and new):
            yield self._bounds(candidate)
            yield TOO_LONG
            return
        same_owners = comparison.writes_same_addresses(old, new)
        yield self._compare(old, new, self.ordinary, same_owners)
        if not (old.finished and new.finished):
            yield self._bounds(candidate)
            yield TOO_LONG if self.baseline.uses.steering_integers else SAME
        if (name := shared_buffer(new, self.ordinary)) and not shared_buffer(old, self.ordinary):
            yield different(f"reads a part of {name} that another program writes", Hazard.SCHEDULE)
        yield from self._on_other_data(old, new, same_owners)

    def _findings_without_values(
        self, candidate: EmulatedLaunch, compares_structure: bool
    ) -> Iterator[Evidence]:
        if compares_structure:
            yield _structure(self.baseline, candidate)
        old = seeded(self.baseline, self.ordinary)
        new = seeded(candidate, self.ordinary)
        yield self._schedule(candidate, new)
        for inputs in self._extreme_inputs(_grown_peaks(old, new)) if old and new else ():
            if not float_inputs.is_legal_on_cpu(candidate, self.ordinary, inputs):
                yield different(f"overflows {inputs.description}", Hazard.FLOATS)
        yield unknown("changes what the host does")

    def _on_other_data(self, old: Side, new: Side, same_owners: bool) -> Iterator[Evidence]:
        for inputs in self._integer_inputs:
            yield _as_hazard(self._on_inputs(new.launch, inputs, same_owners), inputs, Hazard.INTEGERS)
        piecewise = float_inputs.piecewise_inputs(self.baseline.uses, self.ordinary)
        for inputs in (*piecewise, *self._masked_inputs):
            yield _as_hazard(self._on_floats(old, new, inputs, same_owners), inputs, Hazard.FLOATS)
        for inputs in self._unreached_branches(old):
            yield _as_hazard(self._on_inputs(new.launch, inputs, same_owners), inputs, Hazard.INTEGERS)
        grown = _grown_peaks(old, new)
        if grown and not self._background:
            yield different(f"may overflow sooner in {grown[0]}", Hazard.FLOATS)
        for inputs in self._extreme_inputs(grown):
            evidence = _as_hazard(self._on_floats(old, new, inputs, same_owners), inputs, Hazard.FLOATS)
            yield replace(evidence, data_matter=bool(grown))

    def _schedule(self, candidate: EmulatedLaunch, side: Side | None) -> Evidence:
        broken, breakable = candidate.schedule_hazards(side.traces[0] if side else None)
        if broken and candidate is not self.baseline:
            return different(broken, Hazard.SCHEDULE)
        return replace(SAME, prefetch_hazard=breakable)

    def _bounds(self, candidate: EmulatedLaunch) -> Evidence:
        """Check the addresses alone, where the values take too long to compute."""
        tolerated = self.baseline.reach(self.ordinary).overrun_bytes
        name = overrun_beyond(candidate.reach(self.ordinary).overrun_bytes, tolerated)
        return different(f"goes outside `{name}`") if name else SAME

    def _compare(self, old: Side, new: Side, inputs: Inputs, same_owners: bool) -> Evidence:
        has_atomics = atomics.has_atomics(old)
        evidence = SAME
        if old.stored or new.stored or not has_atomics:
            evidence = comparison.compare_stores(old, new, inputs, same_owners)
        if has_atomics and not evidence.differs:
            totals = atomics.compare_totals(old, new, inputs)
            evidence = evidence if totals == SAME else totals
        if self.baseline.uses.depends_on_order and evidence.differs:
            return unknown("depends on the order in which programs run")
        if evidence.hazard == Hazard.REPEATABILITY:
            return evidence
        return comparison.doubted(evidence, old, new)

    def _on_inputs(self, candidate: EmulatedLaunch, inputs: Inputs, same_owners: bool) -> Evidence:
        """Compare on an input that may change which addresses are used. An illegal input shows nothing."""
        old = seeded(self.baseline, inputs)
        new = seeded(candidate, inputs)
        if not (old and new):
            return TOO_LONG
        wrote_nothing = not (old.traces[0].memory.writes or new.traces[0].memory.writes)
        evidence = SAME if wrote_nothing else self._compare(old, new, inputs, same_owners)
        return evidence if self._is_legal(old) and evidence != comparison.NOTHING_TO_COMPARE else SAME

    def _on_floats(self, old: Side, new: Side, inputs: Inputs, same_owners: bool) -> Evidence:
        """Compare on other floats, with the programs that were matched on ordinary data where that holds."""
        if atomics.has_atomics(old) or any(use.steers for use in self.baseline.uses.floats):
            return self._on_inputs(new.launch, inputs, same_owners)
        old = old.rerun(inputs)
        new = new.rerun(inputs)
        evidence = comparison.compare_values(old, new, inputs)
        return comparison.doubted(evidence, old, new) if evidence.differs else SAME

    def _is_legal(self, old: Side) -> bool:
        ordinary = seeded(self.baseline, self.ordinary)
        return bool(ordinary and not overrun_beyond(old.overrun_bytes, ordinary.overrun_bytes))

    def _unreached_branches(self, old: Side) -> list[Inputs]:
        """Return an input that forces each way of a branch on data which no made-up data has taken."""
        branches = self.baseline.uses.data_branches
        ways = [(line, way) for line in branches for way in (True, False)]
        piecewise = float_inputs.piecewise_inputs(self.baseline.uses, self.ordinary)
        for inputs in (self.ordinary, *self._integer_inputs, *piecewise):
            if ways and (side := seeded(self.baseline, inputs)):
                ways = [way for way in ways if way not in side.traces[0].branches_taken]
        return [
            replace(
                self.ordinary,
                forced_branches=((line, way),),
                description=f"with data for which the condition at {line.rpartition('/')[2]} is {way}",
            )
            for line, way in ways[:MAX_FORCED_BRANCHES]
        ]


def _structure(baseline: EmulatedLaunch, candidate: EmulatedLaunch) -> Evidence:
    if dropped := sorted(baseline.structure - candidate.structure, key=_names_no_buffer):
        return different(f"selects other code, which has no {dropped[0]}", Hazard.STRUCTURE)
    if added := sorted(candidate.structure - baseline.structure, key=_names_no_buffer):
        return different(f"selects other code, with a new {added[0]}", Hazard.STRUCTURE)
    return SAME


def _names_no_buffer(phrase: str) -> tuple[bool, str]:
    """Order phrases so that those about memory, which tell the user most, come first."""
    return " `" not in phrase, phrase


def _grown_peaks(old: Side, new: Side) -> list[str]:
    """Return the operations whose largest results are clearly larger in the candidate."""
    return [
        name
        for name, peak in new.traces[0].peaks.items()
        if peak > PEAK_GROWTH * max(trace.peaks.get(name, 0.0) for trace in old.traces)
    ]


def _as_hazard(evidence: Evidence, inputs: Inputs, hazard: Hazard) -> Evidence:
    """Say on which input a difference was seen."""
    if not evidence.differs:
        return evidence
    kind = hazard if evidence.hazard == Hazard.ANSWER else evidence.hazard
    return replace(evidence, detail=f"{evidence.detail} {inputs.description}", hazard=kind)
