"""Forecasts the time and power of library operators, such as GEMM and attention, on any GPU.

A forecast is built in four steps:

1. The analytical model gives the operator's *cost*: a time, and what each resource alone would need.
2. `Rates` multiplies each resource's time by a factor. The factors are fitted for *labels*, such as the kind
   of kernel and the GPU. A label that training never saw has no effect.
3. Gradient-boosted trees correct the remaining error, the *residual*. Each *group* of operators has its
   trees.
4. Further trees predict the size of the error, the *spread*, of which the interval is a calibrated multiple.

No time is below the *floor*, which is the roofline time. Corrections and half-widths are in log time.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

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
from surrogate.operators.labels import group_of, kind_of_label, power_shortage
from surrogate.operators.rates import RESOURCES, Parts, Rates

SOFTWARE_HALF_WIDTH = 0.05
"""Added in quadrature for other versions of the libraries. It is chosen rather than fitted."""
UNSEEN_HALF_WIDTH = 0.25
"""Added for a kernel that was never timed on this vendor's GPUs, and again if on none. It is chosen too."""
_FAR_WEIGHT = {Basis.GPU: 0.0, Basis.ARCHITECTURE: 0.5, Basis.SPEC: 1.0}
"""How far an interval goes from that of a measured GPU towards that of a family that was left out."""
_COMPILER_GENERATIONS = ("amd", "mma", "wgmma", "tcgen05")
_STANDING_ACTIVITIES = ("idle", "busy_sms")
"""The activities that count in full for as long as an operator runs."""
_DEMAND_FEATURES = (
    "programs_per_sm",
    "programs_on_sm",
    "waves",
    "wave_fill",
    "longest_program",
    "written_share",
    "footprint_in_l2",
    "wave_in_l2",
)
"""The general features of a kernel that operators use. The others would identify the few training GPUs."""


@dataclass(frozen=True)
class OperatorCorrection:
    """The learned correction for one group of operators."""

    residual: Trees
    far_residual: Trees
    """For an architecture with no timings. It cannot tell the training GPUs apart."""
    spread: Trees
    """The logarithm of the error to expect on a family of GPUs that the fit has not seen."""
    ceiling: Trees
    """The residual that the fastest tenth of similar calls achieve."""
    near: tuple[float, ...]
    far: tuple[float, ...]
    """Half-widths below and above, in spreads: `near` for GPUs that were measured, `far` for others."""

    def shifts(self, features: Columns, basis: Basis) -> Floats:
        """Predict each call's residual."""
        trees = self.far_residual if basis == Basis.SPEC else self.residual
        return trees.predict(features)

    def half_widths(self, features: Columns, basis: Basis) -> Floats:
        """Predict each call's half-widths, in two columns: below and above."""
        far_weight = _FAR_WEIGHT[basis]
        in_spreads = np.average([self.near, self.far], axis=0, weights=(1 - far_weight, far_weight))
        return np.outer(np.exp(self.spread.predict(features)), in_spreads)


@dataclass(frozen=True)
class OperatorForecast:
    """The forecast of one call's time on the GPU, when it is replayed from a CUDA graph."""

    time_us: float
    low_us: float
    high_us: float
    """The ends of a 90% interval."""
    ceiling_us: float
    """The time that a well-tuned kernel would take."""
    floor_us: float
    wanted_power_w: float
    """The unthrottled power. It may exceed the GPU's limit, which holds only on average."""
    bound: str
    """The resource that accounts for most of the time."""
    basis: Basis
    """Whether this kind of call was timed on this GPU, only on its architecture, or on neither."""


@dataclass(frozen=True)
class OperatorModel:
    """A trained model of operators. Its fields, and theirs, are the format of a model file."""

    calibration: Calibration
    """The analytical model's constants."""
    rates: Rates
    corrections: Mapping[str, OperatorCorrection]
    """By group of operators."""
    power_weights: Mapping[str, float]
    """The share of the GPU's power limit that each of its parts draws when fully active."""

    def forecast(self, operators: Sequence[Operator], gpu: GpuSpec) -> list[OperatorForecast]:
        """Forecast each operator. Those that differ only in size are computed together, and repeats once."""
        distinct = list(dict.fromkeys(operators))
        forecasts: dict[Operator, OperatorForecast] = {}
        for indices, operator_of_arrays in grouped(distinct):
            for index, forecast in zip(indices, self.forecast_alike(operator_of_arrays, gpu), strict=True):
                forecasts[distinct[index]] = forecast
        return [forecasts[operator] for operator in operators]

    def forecast_alike(self, operator: Operator, gpu: GpuSpec) -> list[OperatorForecast]:
        """Forecast an operator whose sizes are arrays, with one result for each element."""
        cost = cost_of(operator, gpu, self.calibration)
        parts = Parts.of(cost)
        base_us, shares = self.rates.apply(parts)
        seen_kinds = {kind_of_label(label) for label in parts.labels if label in self.rates.effects}
        basis = _basis(seen_kinds)

        if "library" in seen_kinds:
            correction = self.corrections[group_of(cost)]
            features = operator_features(cost, shares, eager=False)
            shifts = correction.shifts(features, basis)
            ceiling_shifts = correction.ceiling.predict(features)
            half_widths = correction.half_widths(features, basis)
        else:  # The trees know nothing of this library.
            shifts = np.zeros_like(base_us)
            ceiling_shifts = np.zeros_like(base_us)
            half_widths = np.zeros((len(base_us), 2))
        below, above = np.hypot(half_widths, _extra_half_width(seen_kinds)).T

        floor_us = cost.floor_us()
        time_us = np.maximum(base_us * np.exp(shifts), floor_us)
        rows = zip(
            time_us.tolist(),
            np.maximum(time_us * np.exp(-below), floor_us).tolist(),
            (time_us * np.exp(above)).tolist(),
            np.clip(base_us * np.exp(ceiling_shifts), floor_us, time_us).tolist(),
            floor_us.tolist(),
            self._wanted_power_w(cost, time_us).tolist(),
            shares.argmax(axis=1).tolist(),
            strict=True,
        )
        return [
            OperatorForecast(
                time_us=time,
                low_us=low,
                high_us=high,
                ceiling_us=ceiling,
                floor_us=floor,
                wanted_power_w=power,
                bound=RESOURCES[largest_share],
                basis=basis,
            )
            for time, low, high, ceiling, floor, power, largest_share in rows
        ]

    def _wanted_power_w(self, cost: OperatorCost, time_us: Floats) -> Floats:
        """Add the standing power to what each of the operator's kernels draws in each part of the GPU."""
        standing_share = sum(self.power_weights[name] for name in _STANDING_ACTIVITIES)
        names = [name for name in self.power_weights if name not in _STANDING_ACTIVITIES]
        weights = [self.power_weights[name] for name in names]
        share_of_limit = np.full_like(time_us, standing_share)
        for kernel, timing in zip(cost.kernels, cost.timings, strict=True):
            activity = activities(kernel.demand, timing, cost.gpu, time_us).select(names)
            share_of_limit += kernel.launches * (activity @ weights)
        return share_of_limit * cost.gpu.power_limit_w


def _basis(seen_kinds: Collection[str]) -> Basis:
    """Say what a forecast rests on, given the kinds of its labels that training saw."""
    if "run" in seen_kinds:  # This kernel on this GPU.
        return Basis.GPU
    if "tuned_for" in seen_kinds:  # This kernel on this architecture.
        return Basis.ARCHITECTURE
    return Basis.SPEC


def _extra_half_width(seen_kinds: Collection[str]) -> float:
    """Return the half-width for what the timings cannot show, given the kinds of labels that training saw."""
    half_widths = [SOFTWARE_HALF_WIDTH]
    if "kernel" not in seen_kinds:
        half_widths.append(UNSEEN_HALF_WIDTH)
    if "sold_by" not in seen_kinds:  # This kernel on this vendor's GPUs.
        half_widths.append(UNSEEN_HALF_WIDTH)
    return float(np.linalg.norm(half_widths))


def operator_features(cost: OperatorCost, shares: Floats, eager: bool) -> Columns:
    """Return the features that the trees read: of the kind of call, and of the operator's main kernel.

    `shares` has each resource's share of the time. `eager` says that the time includes the host's. Stored
    models find their features by name, so none may be renamed.
    """
    operator = cost.operator
    main_kernel = cost.kernels[0]
    main_timing = cost.timings[0]
    uses_tensor_cores = operator.unit != "fp32"
    call_features = {
        **{f"share_{resource}": share for resource, share in zip(RESOURCES, shares.T, strict=True)},
        "in_launches": cost.time_us / cost.limits_us["launch"],
        "main_share": main_timing.time_us / cost.time_us,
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
        "generation": _COMPILER_GENERATIONS.index(compiler_kind(cost.gpu)) if uses_tensor_cores else 0,
        "over_floor": cost.floor_us() / cost.time_us,
        **{f"own_{name}": value for name, value in main_kernel.features.items()},
    }
    all_features = demand_features(main_kernel.demand, main_timing, cost.gpu, call_features)
    names = (*_DEMAND_FEATURES, *call_features)
    return Columns(names, all_features.select(names).astype(np.float32))
