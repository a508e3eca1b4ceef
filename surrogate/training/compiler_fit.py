"""Fits the linear forecasts of registers and instructions to what the compiler really produced.

The labels need no GPU: `tuner collect --compile-for` makes them for any target.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from perfmodel.calibration import Calibration, CompilerWeights, compiler_kind, weigh
from perfmodel.lowering.instructions import CLASSES, counted_mix, tally_ir, wait_terms
from perfmodel.lowering.resources import register_limit, register_terms
from surrogate.training.samples import Sample, compiled

MIN_BINARIES = 200
RIDGE = 0.05
"""Keeps a term that the corpus hardly exercises from getting a wild weight."""

_ACCESS_TERMS = ("accesses", "masked_accesses", "copies")
_COMMON_TERMS = ("entry", "dot_entry", "iterations", "prefetches", "scalar", *_ACCESS_TERMS)
_OTHER_TERMS = (*_COMMON_TERMS, "async_tensor", "barrier")
_DATA_TERMS = ("data", "conversions", "narrow_accesses", "masked_words", "shuffle")
_INTEGER_TERMS = (*_COMMON_TERMS, *_DATA_TERMS, "index", "index_division", "broadcast_loads")

Terms = Mapping[str, float]


def refit_compilers(calibration: Calibration, samples: Sequence[Sample]) -> Calibration:
    """Refit the compiler forecasts. A kind of GPU with too few binaries keeps its present weights."""
    compilers, binaries = dict(calibration.compilers), compiled(samples)
    for kind, weights in calibration.compilers.items():
        own = [sample for sample in binaries if compiler_kind(sample.gpu) == kind and sample.facts.regions]
        if len(own) >= MIN_BINARIES:
            compilers[kind] = _fit_instructions(_fit_registers(weights, own), own)
    return replace(calibration, compilers=compilers)


def _linear_fit(
    terms: Sequence[Terms], targets: Sequence[float], scales: Sequence[float]
) -> dict[str, float]:
    """Non-negative ridge regression on errors relative to `scales`, reweighted to discount outliers."""
    from scipy.optimize import nnls

    names = sorted({name for term in terms for name in term})
    matrix = np.array([[term.get(name, 0.0) for name in names] for term in terms], dtype=float)
    matrix, wanted = matrix / np.array(scales)[:, None], np.divide(targets, scales)
    robust_weights = np.ones(len(terms))
    for _ in range(5):
        rows = np.vstack([matrix * robust_weights[:, None], RIDGE * np.eye(len(names))])
        weights = nnls(rows, np.append(wanted * robust_weights, np.zeros(len(names))))[0]
        robust_weights = 1 / np.sqrt(0.1 + np.abs(matrix @ weights - wanted))
    return {name: round(float(weight), 3) for name, weight in zip(names, weights, strict=True)}


def _register_weights(samples: Sequence[Sample], before: Terms) -> dict[str, float]:
    wanted = [sample.facts.registers + sample.facts.spill_bytes / 4 for sample in samples]
    terms = [register_terms(sample.plan) for sample in samples]
    return {**before, **(_linear_fit(terms, wanted, wanted) if samples else {})}


def _fit_registers(weights: CompilerWeights, samples: Sequence[Sample]) -> CompilerWeights:
    clean = [sample for sample in samples if not sample.facts.spill_bytes]
    # Far past the limit, ptxas gives up: it takes few registers and spills everything. Those are left out.
    full = [sample for sample in samples if sample.facts.registers >= 0.9 * register_limit(sample.plan)]
    evidence = {id(sample): sample for sample in full if sample.facts.spill_bytes}
    for _ in range(4):
        needed = _register_weights(list(evidence.values()), weights.needed_registers)
        for sample in clean:  # A binary without spills only bounds the need from above.
            if weigh(needed, register_terms(sample.plan)) > register_limit(sample.plan):
                evidence[id(sample)] = sample
    roomy = [sample for sample in clean if register_limit(sample.plan) > 128]
    return replace(weights, registers=_register_weights(roomy, weights.registers), needed_registers=needed)


def _fit_instructions(weights: CompilerWeights, samples: Sequence[Sample]) -> CompilerWeights:
    terms, waits, mixes, spills = list[Terms](), list[Terms](), list[Terms](), list[float]()
    for sample in samples:
        forecast = tally_ir(sample.plan)
        counted = counted_mix(sample.plan, forecast, sample.facts.regions)
        if sample.facts.spill_bytes:
            repeats = max(1.0, *(tally["iterations"] for tally in forecast.values()))
            spill_instructions = sum(mix["spill"] for mix in counted.values())
            spills.append(spill_instructions * 4 / sample.facts.spill_bytes / repeats)
        elif set(counted) == set(forecast):
            terms += [forecast[loop] for loop in counted]
            waits += [wait_terms(loop, forecast[loop], sample.plan) for loop in counted]
            mixes += counted.values()
    totals = [sum(mix[name] for name in CLASSES) + 1 for mix in mixes]

    def fit(sources: Sequence[Terms], names: Sequence[str], target: str) -> dict[str, float]:
        chosen = [{name: source[name] for name in names} for source in sources]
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
        max(1.0, term["iterations"]) + sum(wait.values()) / 4 for term, wait in zip(terms, waits, strict=True)
    ]
    return replace(
        weights,
        stall_clocks=fit(mixes, CLASSES, "stall_clocks"),
        load_waits=_linear_fit(waits, [mix["load_waits"] for mix in mixes], scales),
    )
