"""Fits the analytical model's forecasts of what the compiler will make of a kernel.

Before a configuration is compiled, its registers and instructions are forecast as weighted sums of *terms*:
named counts from its IR, such as the number of memory accesses. This module fits those weights to *binaries*,
the configurations in a dataset that were really compiled. Each kind of GPU has a separate set of weights. The
binaries need no GPU: `tuner collect --compile-for` makes them for any target.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from perfmodel.calibration import Calibration, CompilerWeights, compiler_kind, weigh
from perfmodel.lowering.instructions import CLASSES, counted_mix, tally_ir, wait_terms
from perfmodel.lowering.resources import register_limit, register_terms
from surrogate.training.samples import Sample, compiled

MIN_BINARIES = 200
RIDGE = 0.05
"""Keeps a term that the corpus hardly exercises from getting a wild weight."""
REWEIGHTING_ROUNDS = 5
ERROR_SMOOTHING = 0.1
"""Relative errors well above this count linearly, and not squared."""
REGISTER_BYTES = 4
FULL_REGISTERS_SHARE = 0.9
AMPLE_REGISTERS = 128
"""A limit above this does not press the compiler to save registers."""
CENSORING_ROUNDS = 4

_COMMON_TERMS = (
    "entry",
    "dot_entry",
    "iterations",
    "prefetches",
    "scalar",
    "accesses",
    "masked_accesses",
    "copies",
)
_OTHER_TERMS = (*_COMMON_TERMS, "async_tensor", "barrier")
"""The terms that forecast the instructions of the class `other`."""
_DATA_TERMS = ("data", "conversions", "narrow_accesses", "masked_words", "shuffle")
_INTEGER_TERMS = (*_COMMON_TERMS, *_DATA_TERMS, "index", "index_division", "broadcast_loads")
"""The terms that forecast the integer instructions."""

Terms = Mapping[str, float]


@dataclass(frozen=True)
class _CountedRegion:
    """A loop of one binary, or its code outside any loop."""

    ir_terms: Terms
    wait_terms: Terms
    """The terms that forecast how often the region waits for a load."""
    counted: Terms
    """What the machine code really has: its instructions by class, its stall clocks and its waits."""


def refit_compilers(calibration: Calibration, samples: Sequence[Sample]) -> Calibration:
    """Refit the compiler forecasts. A kind of GPU with too few binaries keeps its present weights."""
    disassembled = [binary for binary in compiled(samples) if binary.facts.regions]
    compilers = {}
    for kind, weights in calibration.compilers.items():
        binaries = [binary for binary in disassembled if compiler_kind(binary.gpu) == kind]
        if len(binaries) >= MIN_BINARIES:
            weights = _fit_registers(weights, binaries)
            weights = _fit_instructions(weights, binaries)
        compilers[kind] = weights
    return replace(calibration, compilers=compilers)


def _linear_fit(rows: Sequence[Terms], targets: Sequence[float], scales: Sequence[float]) -> dict[str, float]:
    """Fit a weight for each term, by non-negative ridge regression on errors relative to `scales`.

    The rows are reweighted several times to discount outliers (iteratively reweighted least squares).
    """
    from scipy.optimize import nnls

    names = sorted({name for row in rows for name in row})
    matrix = np.zeros((len(rows), len(names)))
    for index, row in enumerate(rows):
        matrix[index] = [row.get(name, 0.0) for name in names]
    matrix /= np.array(scales)[:, None]
    scaled_targets = np.divide(targets, scales)

    row_weights = np.ones(len(rows))
    for _ in range(REWEIGHTING_ROUNDS):
        # The ridge is a further row for each term, which asks for a weight of zero.
        system = np.vstack([matrix * row_weights[:, None], RIDGE * np.eye(len(names))])
        weights, _ = nnls(system, np.append(scaled_targets * row_weights, np.zeros(len(names))))
        row_weights = 1 / np.sqrt(ERROR_SMOOTHING + np.abs(matrix @ weights - scaled_targets))
    return {name: round(float(weight), 3) for name, weight in zip(names, weights, strict=True)}


def _fit_registers(weights: CompilerWeights, binaries: Sequence[Sample]) -> CompilerWeights:
    """Fit the registers that the compiler takes when it has plenty, and those below which it must spill."""
    unspilled = [binary for binary in binaries if not binary.facts.spill_bytes]
    # A binary that spills shows its need. But far past the limit, ptxas gives up: it takes few registers and
    # spills everything. Those binaries are left out.
    evidence = {
        id(binary): binary
        for binary in binaries
        if binary.facts.spill_bytes
        and binary.facts.registers >= FULL_REGISTERS_SHARE * register_limit(binary.plan)
    }
    # A binary without spills only bounds the need from above, so it counts only if the fit says it spills.
    for _ in range(CENSORING_ROUNDS):
        needed_registers = _register_weights(list(evidence.values()), weights.needed_registers)
        for binary in unspilled:
            if weigh(needed_registers, register_terms(binary.plan)) > register_limit(binary.plan):
                evidence[id(binary)] = binary
    unpressed = [binary for binary in unspilled if register_limit(binary.plan) > AMPLE_REGISTERS]
    return replace(
        weights, registers=_register_weights(unpressed, weights.registers), needed_registers=needed_registers
    )


def _register_weights(binaries: Sequence[Sample], old_weights: Terms) -> dict[str, float]:
    """Fit to the binaries' registers, spilled ones included. A term that none has keeps its old weight."""
    if not binaries:
        return dict(old_weights)
    registers = [binary.facts.registers + binary.facts.spill_bytes / REGISTER_BYTES for binary in binaries]
    rows = [register_terms(binary.plan) for binary in binaries]
    return {**old_weights, **_linear_fit(rows, targets=registers, scales=registers)}


def _fit_instructions(weights: CompilerWeights, binaries: Sequence[Sample]) -> CompilerWeights:
    """Fit the instructions that the IR does not show, and the stalls and waits of the compiler's schedule."""
    regions: list[_CountedRegion] = []
    spill_ratios = []
    for binary in binaries:
        if binary.facts.spill_bytes:
            spill_ratios.append(_instructions_per_spilled_register(binary))
        else:
            regions.extend(_counted_regions(binary))
    if spill_ratios:
        weights = replace(weights, spill_instructions=round(float(np.median(spill_ratios)), 3))

    ir_terms = [region.ir_terms for region in regions]
    counts = [region.counted for region in regions]
    instruction_totals = [sum(_only(CLASSES, counted).values()) + 1 for counted in counts]

    def fit(target: str, sources: Sequence[Terms], names: Sequence[str]) -> dict[str, float]:
        rows = [_only(names, source) for source in sources]
        return _linear_fit(rows, targets=[counted[target] for counted in counts], scales=instruction_totals)

    weights = replace(
        weights,
        integer_instructions=fit("integer", ir_terms, _INTEGER_TERMS),
        other_instructions=fit("other", ir_terms, _OTHER_TERMS),
    )
    if not any(
        counted["stall_clocks"] for counted in counts
    ):  # AMD's machine code does not show its schedule.
        return weights
    return replace(weights, stall_clocks=fit("stall_clocks", counts, CLASSES), load_waits=_fit_waits(regions))


def _fit_waits(regions: Sequence[_CountedRegion]) -> dict[str, float]:
    scales = [
        max(1.0, region.ir_terms["iterations"]) + sum(region.wait_terms.values()) / 4 for region in regions
    ]
    return _linear_fit(
        rows=[region.wait_terms for region in regions],
        targets=[region.counted["load_waits"] for region in regions],
        scales=scales,
    )


def _only(names: Sequence[str], terms: Terms) -> Terms:
    return {name: terms[name] for name in names}


def _counted_regions(binary: Sample) -> list[_CountedRegion]:
    """Pair each region of a binary's IR with its machine code. Return none if their loops do not match."""
    from_ir = tally_ir(binary.plan)
    counted = counted_mix(binary.plan, from_ir, binary.facts.regions)
    if set(counted) != set(from_ir):
        return []
    return [
        _CountedRegion(
            ir_terms=from_ir[loop],
            wait_terms=wait_terms(loop, from_ir[loop], binary.plan),
            counted=counted[loop],
        )
        for loop in counted
    ]


def _instructions_per_spilled_register(binary: Sample) -> float:
    """Return the loads and stores that one spilled register costs, in each iteration of the longest loop."""
    from_ir = tally_ir(binary.plan)
    counted = counted_mix(binary.plan, from_ir, binary.facts.regions)
    iterations = max(1.0, *(terms["iterations"] for terms in from_ir.values()))
    spill_instructions = sum(region["spill"] for region in counted.values())
    return spill_instructions * REGISTER_BYTES / binary.facts.spill_bytes / iterations
