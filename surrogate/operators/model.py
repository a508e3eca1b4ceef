"""Forecasts for operators: the analytical time, factors on its limits, a learned residual and an interval."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import repeat

import numpy as np

from hardware_specs import GpuSpec
from perfmodel.calibration import Calibration, compiler_kind
from perfmodel.operators.cost import OperatorCost, cost_of
from perfmodel.operators.operator import BYTES, SIZES, STORED_BYTES, Operator, grouped
from surrogate.arrays import Floats
from surrogate.model.features import demand_features
from surrogate.model.forecast import Basis
from surrogate.model.power import activities
from surrogate.model.trees import Columns, Trees
from surrogate.operators.rates import RESOURCES, Parts, Rates, group_of, power_shortage

SOFTWARE_HALF_WIDTH = 0.05
UNSEEN_HALF_WIDTH = 0.25
"""Extra log half-widths, chosen rather than fitted: for other library versions, and for unseen kernels."""
_FAR_WEIGHT = {Basis.GPU: 0.0, Basis.ARCHITECTURE: 0.5, Basis.SPEC: 1.0}
_OF_DEMAND = (
    *("programs_per_sm", "programs_on_sm", "waves", "wave_fill", "longest_program", "written_share"),
    *("footprint_in_l2", "wave_in_l2"),
)
"""The demand features that operators use. The others would only identify the few training GPUs."""


@dataclass(frozen=True)
class OperatorCorrection:
    """The learned correction for one group of operators. All amounts are in log time."""

    residual: Trees
    far_residual: Trees
    """For an architecture with no timings. It is shallow, and cannot tell the training GPUs apart."""
    spread: Trees
    """The logarithm of the error to expect on a family of GPUs that the fit has not seen."""
    ceiling: Trees
    """The residual that the fastest tenth of similar calls achieve."""
    near: tuple[float, ...]
    far: tuple[float, ...]
    """Half-widths below and above, in spreads: `near` for GPUs that were measured, `far` for others."""


@dataclass(frozen=True)
class OperatorForecast:
    """Device time in a graph, with a 90% interval."""

    time_us: float
    low_us: float
    high_us: float
    ceiling_us: float
    """The time that a well-tuned kernel would take."""
    floor_us: float
    wanted_power_w: float
    """The unthrottled power. It may exceed the GPU's limit, which holds only on average."""
    bound: str
    basis: Basis


@dataclass(frozen=True)
class OperatorModel:
    calibration: Calibration
    rates: Rates
    corrections: Mapping[str, OperatorCorrection]
    """Keyed by `group_of`."""
    power_weights: Mapping[str, float]
    """The weight of each pipeline's activity, as in `PowerModel`."""

    def forecast(self, operators: Sequence[Operator], gpu: GpuSpec) -> list[OperatorForecast]:
        distinct, found = list(dict.fromkeys(operators)), dict[Operator, OperatorForecast]()
        for indices, alike in grouped(distinct):
            found.update(zip((distinct[i] for i in indices), self.forecast_alike(alike, gpu), strict=True))
        return [found[operator] for operator in operators]

    def forecast_alike(self, operator: Operator, gpu: GpuSpec) -> list[OperatorForecast]:
        """Forecast an operator whose sizes are arrays, with one result for each element."""
        cost = cost_of(operator, gpu, self.calibration)
        parts, floor_us = Parts.of(cost), cost.floor_us()
        base_us, shares = self.rates.apply(parts)
        known = {name.partition(":")[0] for name in parts.labels if name in self.rates.effects}
        basis = Basis.GPU if "run" in known else Basis.ARCHITECTURE if "tuned_for" in known else Basis.SPEC
        shift, best, half_widths = np.zeros_like(base_us), np.zeros_like(base_us), np.zeros((len(base_us), 2))
        if "library" in known:
            correction, columns = self.corrections[group_of(cost)], operator_features(cost, shares, False)
            residual = correction.far_residual if basis == Basis.SPEC else correction.residual
            shift, best = residual.predict(columns), correction.ceiling.predict(columns)
            far_weight = _FAR_WEIGHT[basis]
            in_spreads = np.average([correction.near, correction.far], 0, (1 - far_weight, far_weight))
            half_widths = np.exp(correction.spread.predict(columns))[:, None] * in_spreads
        margins = [
            SOFTWARE_HALF_WIDTH,
            *(UNSEEN_HALF_WIDTH for kind in ("kernel", "sold_by") if kind not in known),
        ]
        below, above = np.hypot(half_widths, np.linalg.norm(margins)).T
        time_us = np.maximum(base_us * np.exp(shift), floor_us)
        low_us, high_us = np.maximum(time_us * np.exp(-below), floor_us), time_us * np.exp(above)
        ceiling_us = np.clip(base_us * np.exp(best), floor_us, time_us)
        amounts = time_us, low_us, high_us, ceiling_us, floor_us, self._power_w(cost, time_us)
        bounds = [RESOURCES[index] for index in shares.argmax(1)]
        return list(map(OperatorForecast, *(amount.tolist() for amount in amounts), bounds, repeat(basis)))

    def _power_w(self, cost: OperatorCost, time_us: Floats) -> Floats:
        weights, standing = dict(self.power_weights), ("idle", "busy_sms")
        share = np.full_like(time_us, sum(map(weights.pop, standing)))
        for kernel, timing in zip(cost.kernels, cost.timings, strict=True):
            activity = activities(kernel.demand, timing, cost.gpu, time_us).select(list(weights))
            share += kernel.launches * (activity @ list(weights.values()))
        return share * cost.gpu.power_limit_w


def operator_features(cost: OperatorCost, shares: Floats, eager: bool) -> Columns:
    """Features of the operator's main kernel, and of the kind of call."""
    operator, gpu, kernel = cost.operator, cost.gpu, cost.kernels[0]
    own = {
        **{f"share_{name}": share for name, share in zip(RESOURCES, shares.T, strict=True)},
        "in_launches": cost.time_us / cost.limits_us["launch"],
        "main_share": cost.timings[0].time_us / cost.time_us,
        "kind": list(SIZES).index(operator.op),
        "element_bytes": BYTES[operator.dtype],
        "stored_bytes": STORED_BYTES[operator.stored_dtype or operator.dtype],
        "block_scaled": operator.dtype != operator.unit,
        "quantize": operator.quantize,
        "usual_library": not operator.library,
        "eager": eager,
        "power_shortage": power_shortage(cost),
        "gpus": operator.gpus,
        "inputs": operator.inputs,
        "generation": ("amd", "mma", "wgmma", "tcgen05").index(compiler_kind(gpu))
        * (operator.unit != "fp32"),
        "over_floor": cost.floor_us() / cost.time_us,
        **{f"own_{name}": value for name, value in kernel.features.items()},
    }
    columns = demand_features(kernel.demand, cost.timings[0], gpu, own)
    names = (*_OF_DEMAND, *own)
    return Columns(names, columns.select(names).astype(np.float32))
