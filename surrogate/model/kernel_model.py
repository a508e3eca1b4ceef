"""The surrogate: the analytical time, a learned correction, and a conformal interval."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from hardware_specs import GpuSpec, load_gpu
from perfmodel.calibration import Calibration
from perfmodel.estimate import Batch, Case, Code
from perfmodel.lowering.plan import Plan
from surrogate.arrays import Floats
from surrogate.model.features import correction_terms, features
from surrogate.model.forecast import Forecast
from surrogate.model.gpu_distance import GpuDistance
from surrogate.model.power import PowerModel, activities
from surrogate.model.tier import Applied, Tier

_built_in_gpu = cache(load_gpu)
THREAD_TIER = Tier(0.35, 0.5)
"""For a CUDA or HIP kernel, of which the trees know nothing. Its half-widths are not fitted."""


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
        log_times, applied = self._corrected(cases, batch)
        for_gpu, basis = self.reach.widening * self.reach.distance(gpu), self.reach.basis(gpu)
        times_us = np.exp(applied.around(log_times, for_gpu)).tolist()
        rows = zip(batch.estimates(), times_us, applied.doubts(for_gpu), strict=True)
        return [
            Forecast(
                **{**vars(estimate), "time_us": time_us},
                low_us=low_us,
                high_us=high_us,
                basis=basis,
                analytical_us=estimate.time_us,
                widened_by=doubts,
            )
            for estimate, (time_us, low_us, high_us), doubts in rows
        ]

    def power_w(self, cases: Sequence[Case], gpu: GpuSpec) -> list[float] | None:
        """The power of each case when launched back to back, or None if the model has no power data."""
        if not self.power:
            return None
        batch = self.batch(cases, gpu, "graph")
        activity = activities(batch.demand, batch.timing, gpu, np.exp(self._corrected(cases, batch)[0]))
        return [gpu.power_limit_w * float(share) for share in self.power.shares(activity, features(batch))]

    def batch(self, cases: Sequence[Case], gpu: GpuSpec, method: str = "cold") -> Batch:
        plans = [(Plan(workload, options, gpu), facts) for workload, options, facts in cases]
        return Batch([Code.of(*plan, self.calibration) for plan in plans], self.calibration, method)

    def _corrected(self, cases: Sequence[Case], batch: Batch) -> tuple[Floats, Applied]:
        """The log times, and the parts of their intervals."""
        gpu, seen = batch.gpu, batch
        # A changed spec takes the correction of the GPU that it extends, so the change itself acts only
        # through the analytical model, in which more of a resource is never slower.
        if gpu.based_on and (base := _built_in_gpu(gpu.based_on)).target == gpu.target:
            seen = self.batch(cases, base, batch.method)
        columns, compiled = features(seen), np.array([code.compiled for code in batch.codes])
        threaded = np.array([bool(workload.threads) for workload, _, _ in cases])
        tiers = (
            (self.tiers.compiled, compiled & ~threaded),
            (self.tiers.uncompiled, ~compiled),
            (THREAD_TIER, threaded),
        )
        applied = Applied.joined(
            [(rows, tier.apply(columns.take(rows))) for tier, rows in tiers if rows.any()]
        )
        # The trees learnt what one vendor's compiler and pipelines do.
        shifts = applied.shifts * any(measured.vendor == gpu.vendor for measured in self.reach.measured)
        shifts += correction_terms(columns).select(list(gpu.correction)) @ list(gpu.correction.values())
        return np.log(np.maximum(batch.timing.time_us * np.exp(shifts), batch.floor_us())), applied
