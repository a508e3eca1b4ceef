"""Finds how far a Triton kernel's constant may move, where the data decide which values are right.

A block may have to stay within a page of a table, say. `probes.py` tries only half and twice the script's
value, so here the middle and the furthest value in each direction are emulated too. If either is wrong, the
first wrong value is found by bisection, on the assumption that all values beyond it are wrong as well.
"""

import bisect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from collectors.compile.compiler import Compiler, EvidenceQuestion
from collectors.records.launch import Launch
from perfmodel.equivalence.evidence import Evidence, Hazard, Verdict
from tuner.backends.triton.probes import DIRECTIONS, Probe
from tuner.space.space import Direction


@dataclass(frozen=True)
class _OutwardValues:
    """The values of one constant in one direction from the script's."""

    name: str
    direction: Direction
    values: Sequence[int]
    """The nearest comes first. It has passed its probe."""

    @property
    def middle_index(self) -> int:
        return len(self.values) // 2


def find_limits(
    launch: Launch, compiler: Compiler, probes: Mapping[str, Probe], values: Mapping[str, Sequence[int]]
) -> None:
    """Narrow each probe's limits to the part of the constant's `values` that is right."""
    runs = []
    for name, probe in probes.items():
        for direction in DIRECTIONS:
            outward = _outward(probe, direction, values.get(name, ()))
            if probe.data_matter and len(outward) > 1:
                runs.append(_OutwardValues(name=name, direction=direction, values=outward))

    # The furthest value often takes too long to emulate, so the middle one is tried too.
    questions = []
    for run in runs:
        questions.append(EvidenceQuestion(launch, {run.name: run.values[run.middle_index]}))
        questions.append(EvidenceQuestion(launch, {run.name: run.values[-1]}))
    answers = compiler.evidence(questions)
    for run, at_middle, at_furthest in zip(runs, answers[::2], answers[1::2], strict=True):
        if _is_wrong(at_middle):
            _set_limit(probes[run.name], run, run.middle_index, launch, compiler)
        elif _is_wrong(at_furthest):
            _set_limit(probes[run.name], run, len(run.values) - 1, launch, compiler)


def _set_limit(
    probe: Probe, run: _OutwardValues, wrong_index: int, launch: Launch, compiler: Compiler
) -> None:
    """Bisect for the first wrong value, given the index of a wrong one, and record the value before it."""

    def evidence_at(value: int) -> Evidence:
        return compiler.evidence([EvidenceQuestion(launch, {run.name: value})])[0]

    first_wrong_index = bisect.bisect_left(
        run.values, True, lo=1, hi=wrong_index, key=lambda value: _is_wrong(evidence_at(value))
    )
    first_wrong = run.values[first_wrong_index]
    probe.limits[run.direction] = run.values[first_wrong_index - 1]
    probe.breakages.append(f"at {first_wrong} it {evidence_at(first_wrong).detail}")


def _is_wrong(evidence: Evidence) -> bool:
    """Return whether a value fails on special inputs. A plain wrong answer rules out only that value."""
    return evidence.verdict == Verdict.DIFFERENT and evidence.hazard != Hazard.ANSWER


def _outward(probe: Probe, direction: Direction, values: Sequence[int]) -> list[int]:
    """Return the values in one direction that a probe allows so far, the nearest first."""
    allowed = sorted(filter(probe.allows, values))
    if direction == "above":
        return [value for value in allowed if value > probe.value]
    return [value for value in reversed(allowed) if value < probe.value]
