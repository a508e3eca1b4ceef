"""The surrogate: the analytical time, a learned correction, and a conformal interval."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from hardware_specs import GpuSpec, load_gpu
from perfmodel.calibration import Calibration
from perfmodel.estimate import Batch, Case, Code
from perfmodel.lowering.plan import Plan
from perfmodel.workload import Workload
from surrogate.arrays import Floats
from surrogate.model.features import correction_terms, features
from surrogate.model.forecast import Forecast
from surrogate.model.gpu_distance import GpuDistance
from surrogate.model.power import PowerModel, activities
from surrogate.model.trees import Columns, Trees

LOG_HALF_WIDTH_PER_GUESS = 0.4
"""Widens the interval, in quadrature, for each unknown operation and each assumption about unknown data."""

MAX_HALF_WIDTHS = (1.0, 2.7)
"""Caps on the interval below and above, in log time. They cover 90% of the corpus's least certain rows, the
heavy spills. Outside the corpus, the trees would otherwise give intervals below the speed of light."""

THREAD_HALF_WIDTHS = (0.35, 0.5)
"""For a CUDA or HIP kernel, of which the trees know nothing. They are chosen rather than fitted."""

_built_in_gpu = cache(load_gpu)


@dataclass(frozen=True)
class Tier:
    """The correction for compiled configurations, or for the others. All amounts are in log time."""

    below: float
    above: float
    """The interval's half-widths, as multiples of the predicted spread."""
    residual: Trees | None = None
    spread: Trees | None = None
    """The logarithm of the error to expect on a kernel that the fit has not seen."""

    def apply(self, columns: Columns) -> Floats:
        """A row for each example: the shift, and the interval's half-widths below and above."""
        zeros = np.zeros(len(columns.values))
        shifts = self.residual.predict(columns) if self.residual else zeros
        spreads = np.exp(self.spread.predict(columns) if self.spread else zeros)
        return np.column_stack([shifts, self.below * spreads, self.above * spreads])


@dataclass(frozen=True)
class Tiers:
    compiled: Tier
    uncompiled: Tier


@dataclass(frozen=True)
class Model:
    calibration: Calibration
    """The analytical model's constants. A residual holds only for those that it was fitted to."""
    tiers: Tiers
    analytical_tiers: Tiers
    """Intervals for the analytical model alone."""
    reach: GpuDistance
    """The GPUs that the model was trained on, and how intervals widen away from them."""
    power: PowerModel | None

    def forecast(self, cases: Sequence[Case], gpu: GpuSpec, method: str = "cold") -> list[Forecast]:
        """Forecast each case with a 90% interval. Where a case has no compiler facts, they are forecast."""
        if not cases:
            return []
        batch = self.batch(cases, gpu, method)
        corrected = self._corrected(cases, batch)
        guess_widths = np.array([guess_half_width(workload) for workload, _, _ in cases])
        widened = self.reach.widening * self.reach.distance(gpu)
        times_us = np.exp(with_interval(corrected[:, 0], corrected[:, 1:], guess_widths, widened))
        basis = self.reach.basis(gpu)
        return [
            Forecast(
                **{**vars(estimate), "time_us": time_us},
                low_us=low_us,
                high_us=high_us,
                basis=basis,
                analytical_us=estimate.time_us,
            )
            for estimate, (time_us, low_us, high_us) in zip(batch.estimates(), times_us.tolist(), strict=True)
        ]

    def power_w(self, cases: Sequence[Case], gpu: GpuSpec) -> list[float] | None:
        """The power of each case when launched back to back, or None if the model has no power data."""
        if not self.power:
            return None
        batch = self.batch(cases, gpu, "graph")
        activity = activities(batch.demand, batch.timing, gpu, np.exp(self._corrected(cases, batch)[:, 0]))
        return [gpu.power_limit_w * float(share) for share in self.power.shares(activity, features(batch))]

    def batch(self, cases: Sequence[Case], gpu: GpuSpec, method: str = "cold") -> Batch:
        plans = [(Plan(workload, options, gpu), facts) for workload, options, facts in cases]
        return Batch([Code.of(*plan, self.calibration) for plan in plans], self.calibration, method)

    def _corrected(self, cases: Sequence[Case], batch: Batch) -> Floats:
        """Like `Tier.apply`, with the log time in place of the shift."""
        gpu, seen = batch.gpu, batch
        # A changed spec takes the correction of the GPU that it extends, so the change itself acts only
        # through the analytical model, in which more of a resource is never slower.
        if gpu.based_on and (base := _built_in_gpu(gpu.based_on)).target == gpu.target:
            seen = self.batch(cases, base, batch.method)
        columns, compiled = features(seen), np.array([code.compiled for code in batch.codes])
        result = np.empty((len(cases), 3))
        for tier, rows in ((self.tiers.compiled, compiled), (self.tiers.uncompiled, ~compiled)):
            if rows.any():
                result[rows] = tier.apply(columns.take(rows))
        result[[bool(workload.threads) for workload, _, _ in cases]] = 0.0, *THREAD_HALF_WIDTHS
        if all(measured.vendor != gpu.vendor for measured in self.reach.measured):
            result[:, 0] = 0  # The trees learnt what one vendor's compiler and pipelines do.
        result[:, 0] += correction_terms(columns).select(list(gpu.correction)) @ list(gpu.correction.values())
        result[:, 0] = np.log(np.maximum(batch.timing.time_us * np.exp(result[:, 0]), batch.floor_us()))
        return result


def with_interval(log_times: Floats, half_widths: Floats, guess_widths: Floats, widened: float) -> Floats:
    """A row for each log time: the time itself, and the two ends of its interval."""
    below, above = np.hypot(
        np.minimum(half_widths, MAX_HALF_WIDTHS), np.hypot(guess_widths, widened)[:, None]
    ).T
    return np.column_stack([log_times, log_times - below, log_times + above])


def guess_half_width(workload: Workload) -> float:
    return LOG_HALF_WIDTH_PER_GUESS * math.sqrt(len(workload.unknown_operations) + len(workload.assumptions))
