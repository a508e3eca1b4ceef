"""Predicts the power that a GPU draws while it repeats one launch without a pause.

Power is a share of the GPU's limit. It is modelled as idle power plus a weighted sum of *activities*, each of
which is the share of its peak at which one part of the GPU works. The weights are fitted by non-negative
least squares, and gradient-boosted trees then learn a factor on that sum.
"""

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
_SM_PIPELINES = ("tensor", "issue", "integer", "special", "shared", "l1")
_UNTHROTTLED_SHARE = 0.93
"""Above this share of its limit, a GPU may have been throttled, and so have drawn less than it wanted."""
_MIN_SHARE = 0.01


def activities(demand: Demand, timing: Timing, gpu: GpuSpec, time_us: Floats) -> Columns:
    """Return the activities of launches with a given demand and analytical timing that take `time_us`."""
    # A limit is the time that one resource alone would need. For an SM's pipeline it is that of the busiest
    # SM, which has the programs per SM rounded up. The average SM has less to do.
    limits_us = timing.limits_us
    programs_per_sm = demand.programs / gpu.sm_count
    pipelines = {
        name: limits_us[name] / time_us * programs_per_sm / np.ceil(programs_per_sm) for name in _SM_PIPELINES
    }
    program_bytes = sum(
        phase.l2_read_bytes + phase.l2_write_bytes for phase in (demand.steady, demand.unpipelined)
    )
    l2_us = demand.programs * program_bytes / (1e3 * gpu.l2_bandwidth_gb_s)
    return Columns.of(
        {
            "idle": 1.0,
            "busy_sms": np.minimum(programs_per_sm, 1.0),
            **pipelines,
            "l2": l2_us / time_us,
            "dram": limits_us["dram"] / time_us,
            "atomics": limits_us["atomics"] / time_us,
        }
    )


@dataclass(frozen=True)
class PowerModel:
    """A fitted model of power, as a share of a GPU's limit."""

    weights: dict[str, float]
    """The share of the limit that each activity draws at its peak."""
    residual: Trees
    """Predicts the logarithm of the measured share over the weighted sum."""

    @staticmethod
    def fit(activity: Columns, features: Columns, shares: Floats) -> "PowerModel":
        """Fit to the measured `shares` of launches with these activities and these general features."""
        weights = fit_weights(activity, shares)
        linear_shares, tree_inputs = _linear_shares_and_tree_inputs(weights, activity, features)
        residual = Trees.fit(tree_inputs, np.log(shares / linear_shares), np.ones(len(shares)), SETTINGS)
        return PowerModel(weights=weights, residual=residual)

    def shares(self, activity: Columns, features: Columns) -> Floats:
        """Predict each launch's share of the power limit."""
        linear_shares, tree_inputs = _linear_shares_and_tree_inputs(self.weights, activity, features)
        return np.minimum(linear_shares * np.exp(self.residual.predict(tree_inputs)), 1.0)


def fit_weights(activity: Columns, shares: Floats) -> dict[str, float]:
    """Fit each activity's weight, for the least relative error on the launches that were not throttled."""
    from scipy.optimize import nnls

    unthrottled = shares < max(_UNTHROTTLED_SHARE, np.median(shares))
    relative_activity = activity.values / shares[:, None]
    weights, _ = nnls(relative_activity[unthrottled], np.ones(unthrottled.sum()))
    return dict(zip(activity.names, np.round(weights, 4).tolist(), strict=True))


def _linear_shares_and_tree_inputs(
    weights: dict[str, float], activity: Columns, features: Columns
) -> tuple[Floats, Columns]:
    """Return the weighted sum of the activities, held to the limit, and the features that the trees read."""
    wanted_shares = activity.select(list(weights)) @ list(weights.values())
    activity_names = [f"activity_{name}" for name in activity.names]
    tree_inputs = Columns(
        names=(*features.names, *activity_names, "wanted_power"),
        values=np.column_stack([features.values, activity.values, wanted_shares]),
    )
    return np.clip(wanted_shares, _MIN_SHARE, 1.0), tree_inputs
