"""Fits the linear forecasts of registers and instructions to what the compiler really produced.

The labels need no GPU: `tuner collect --compile-for` makes them for any target.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from perfmodel.calibration import Calibration, CompilerWeights, compiler_kind, weigh
from perfmodel.lowering.instructions import CLASSES, counted_mix, tally_ir, wait_terms
from perfmodel.lowering.resources import register_limit, register_terms
from surrogate.samples import Sample, compiled

FEWEST_BINARIES = 200
RIDGE = 0.05
"""Keeps a term that the corpus hardly exercises from getting a wild weight."""

_CONTROL = (
    "entry",
    "dot_entry",
    "iterations",
    "prefetches",
    "scalar",
    "accesses",
    "masked_accesses",
    "copies",
)
_OTHER_TERMS = (*_CONTROL, "async_tensor", "barrier")
_INTEGER_TERMS = (
    *_CONTROL,
    *("data", "conversions", "index", "index_division", "narrow_accesses", "masked_words", "shuffle"),
)

Terms = Mapping[str, float]


def refit_compilers(calibration: Calibration, samples: Sequence[Sample]) -> Calibration:
    """A kind of GPU with too few binaries keeps the weights that it has."""
    compilers, binaries = dict(calibration.compilers), compiled(samples)
    for kind, weights in calibration.compilers.items():
        own = [each for each in binaries if compiler_kind(each.gpu) == kind and each.facts.regions]
        if len(own) >= FEWEST_BINARIES:
            compilers[kind] = _fit_instructions(_fit_registers(weights, own), own)
    return replace(calibration, compilers=compilers)


def _linear_fit(
    terms: Sequence[Terms], targets: Sequence[float], scales: Sequence[float]
) -> dict[str, float]:
    """Weights of at least zero that minimise the error relative to `scales`, discounting outliers."""
    from scipy.optimize import nnls

    names = sorted({name for each in terms for name in each})
    matrix = np.array([[each.get(name, 0.0) for name in names] for each in terms], dtype=float)
    matrix, wanted = matrix / np.array(scales)[:, None], np.divide(targets, scales)
    trust = np.ones(len(terms))
    for _ in range(5):
        rows = np.vstack([matrix * trust[:, None], RIDGE * np.eye(len(names))])
        weights = nnls(rows, np.append(wanted * trust, np.zeros(len(names))))[0]
        trust = 1 / np.sqrt(0.1 + np.abs(matrix @ weights - wanted))
    return {name: round(float(weight), 3) for name, weight in zip(names, weights, strict=True)}


def _register_weights(samples: Sequence[Sample], before: Terms) -> dict[str, float]:
    wanted = [each.facts.registers + each.facts.spill_bytes / 4 for each in samples]
    terms = [register_terms(each.plan) for each in samples]
    return {**before, **(_linear_fit(terms, wanted, wanted) if samples else {})}


def _fit_registers(weights: CompilerWeights, samples: Sequence[Sample]) -> CompilerWeights:
    clean = [each for each in samples if not each.facts.spill_bytes]
    # Far past the limit, ptxas gives up: it takes few registers and spills everything. Those are left out.
    full = [each for each in samples if each.facts.registers >= 0.9 * register_limit(each.plan)]
    evidence = {id(each): each for each in full if each.facts.spill_bytes}
    for _ in range(4):
        needed = _register_weights(list(evidence.values()), weights.needed_registers)
        for each in clean:  # It only shows that it needs no more than it has.
            if weigh(needed, register_terms(each.plan)) > register_limit(each.plan):
                evidence[id(each)] = each
    roomy = [each for each in clean if register_limit(each.plan) > 128]
    return replace(weights, registers=_register_weights(roomy, weights.registers), needed_registers=needed)


def _fit_instructions(weights: CompilerWeights, samples: Sequence[Sample]) -> CompilerWeights:
    terms, waits, mixes, spills = list[Terms](), list[Terms](), list[Terms](), list[float]()
    for each in samples:
        forecast = tally_ir(each.plan)
        counted = counted_mix(each.plan, forecast, each.facts.regions)
        if each.facts.spill_bytes:
            repeats = max(1.0, *(tally["iterations"] for tally in forecast.values()))
            spills.append(
                sum(mix["spill"] for mix in counted.values()) * 4 / each.facts.spill_bytes / repeats
            )
        elif set(counted) == set(forecast):
            terms += [forecast[loop] for loop in counted]
            waits += [wait_terms(loop, forecast[loop], each.plan) for loop in counted]
            mixes += counted.values()
    totals = [sum(mix[name] for name in CLASSES) + 1 for mix in mixes]

    def fit(sources: Sequence[Terms], names: Sequence[str], target: str) -> dict[str, float]:
        chosen = [{name: each[name] for name in names} for each in sources]
        return _linear_fit(chosen, [mix[target] for mix in mixes], totals)

    weights = replace(
        weights,
        integer_instructions=fit(terms, _INTEGER_TERMS, "integer"),
        other_instructions=fit(terms, _OTHER_TERMS, "other"),
        spill_instructions=round(float(np.median(spills)), 3) if spills else weights.spill_instructions,
    )
    if not any(mix["stall_clocks"] for mix in mixes):  # AMD's machine code does not show its schedule.
        return weights
    scales = [
        max(1.0, each["iterations"]) + sum(wait.values()) / 4 for each, wait in zip(terms, waits, strict=True)
    ]
    return replace(
        weights,
        stall_clocks=fit(mixes, CLASSES, "stall_clocks"),
        load_waits=_linear_fit(waits, [mix["load_waits"] for mix in mixes], scales),
    )
