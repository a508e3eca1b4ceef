"""The power of a launch that is repeated without a pause: idle, plus each pipeline's activity."""

from dataclasses import dataclass

import numpy as np

from hardware_specs import GpuSpec
from perfmodel.demand import Demand
from perfmodel.timing import Timing
from surrogate.arrays import Floats
from surrogate.model.trees import Columns, Trees, TreeSettings

SETTINGS = TreeSettings(
    rounds=150, depth=4, rate=0.06, outlier_distance=0.05, smallest_leaf=4, column_share=0.3
)
_PIPES = ("tensor", "issue", "integer", "special", "shared", "l1")
_UNTHROTTLED_SHARE = 0.93


def activities(demand: Demand, timing: Timing, gpu: GpuSpec, time_us: Floats) -> Columns:
    """The share of its peak at which each part of the whole GPU works."""
    limits_us, per_sm = timing.limits_us, demand.programs / gpu.sm_count
    moved_bytes = sum(phase.l2_read_bytes + phase.l2_write_bytes for phase in (demand.steady, demand.rest))
    return Columns.of(
        {
            "idle": 1.0,
            "busy_sms": np.minimum(per_sm, 1.0),
            **{name: limits_us[name] / time_us * per_sm / np.ceil(per_sm) for name in _PIPES},
            "l2": demand.programs * moved_bytes / (1e3 * gpu.l2_bandwidth_gb_s) / time_us,
            "dram": limits_us["dram"] / time_us,
            "atomics": limits_us["atomics"] / time_us,
        }
    )


@dataclass(frozen=True)
class PowerModel:
    """Predicts power as a share of a GPU's limit: non-negative least squares, corrected by trees."""

    weights: dict[str, float]
    residual: Trees

    @staticmethod
    def fit(activity: Columns, features: Columns, shares: Floats) -> "PowerModel":
        weights = fit_weights(activity, shares)
        linear, columns = _linear(weights, activity, features)
        residual = Trees.fit(columns, np.log(shares / linear), np.ones(len(shares)), SETTINGS)
        return PowerModel(weights, residual)

    def shares(self, activity: Columns, features: Columns) -> Floats:
        linear, columns = _linear(self.weights, activity, features)
        return np.minimum(linear * np.exp(self.residual.predict(columns)), 1.0)


def fit_weights(activity: Columns, shares: Floats) -> dict[str, float]:
    from scipy.optimize import nnls

    free = shares < max(_UNTHROTTLED_SHARE, np.median(shares))
    solution = nnls((activity.values / shares[:, None])[free], np.ones(free.sum()))[0]
    return dict(zip(activity.names, np.round(solution, 4).tolist(), strict=True))


def _linear(weights: dict[str, float], activity: Columns, features: Columns) -> tuple[Floats, Columns]:
    wanted = activity.select(list(weights)) @ list(weights.values())
    names = (*features.names, *(f"activity_{name}" for name in activity.names), "wanted_power")
    columns = Columns(names, np.column_stack([features.values, activity.values, wanted]))
    return np.clip(wanted, 0.01, 1.0), columns
