"""Learns how much of each resource a library operator really gets, as a factor on its analytical time.

An operator's analytical time is taken apart into what each *resource*, such as the tensor cores or DRAM,
would need alone. Some resources overlap, so their times combine as a soft maximum (a p-norm), and the others
add.

The logarithm of each resource's factor is a sum of effects over the call's *labels*, such as its operator,
its architecture and its GPU. This is a hierarchical regression: the effects have a normal prior around zero.
So a label with few timings stays near zero, and one never seen is zero. A new GPU thus starts from similar
ones, and what one operator shows of a GPU carries over to the others.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from perfmodel.operators.cost import OperatorCost
from surrogate.arrays import Floats
from surrogate.operators.labels import EFFECT_DEVIATIONS, group_of, kind_of_label, operator_labels

OVERLAPPING = ("tensor", "lanes", "l2", "dram", "waiting", "link")
"""`lanes` is the busiest of an SM's other pipelines, `waiting` is latency, and `link` joins GPUs."""
RESOURCES = (*OVERLAPPING, "starting", "launch", "host")
"""`starting` is the start-up of tiles. A stored effect has a number for each resource, in this order."""
SHARPNESS = 3
"""The p of the p-norm."""
HOST_US = 20.0
"""The host's time for each call before any factor, in timings that include it."""
START_CLOCKS = {"product": 300, "experts": 300, "attention_prefill": 2000, "attention_decode": 5000}
"""Start-up clocks per tile, by group: finding its pages, filling the pipeline, and writing it out."""
_LANE_PIPELINES = ("issue", "fma", "integer", "special", "shared", "l1")

# The fit. All amounts are in log time.
NOISE = 0.045
"""The standard deviation of the mean error of one series of timings."""
OUTLIER_DISTANCE = 0.15
"""Errors beyond this count linearly, and not squared."""
STEPS = 8
MAX_STEP = 0.4
CORRELATION = 0.95
_CORRELATED_RESOURCES = ("tensor", "lanes", "l2", "dram", "waiting")
"""A kernel that is slow on one of these is mostly so on all."""
_RESOURCES_OF_KIND = {
    "per_watt": ("tensor", "lanes"),
    "interconnect": ("link", "launch"),
    "eager": ("host",),
    "front_end": ("starting", "launch"),
}
"""The kinds of label that act only on some resources."""


@dataclass(frozen=True)
class Parts:
    """The analytical times of calls that differ only in size, taken apart by resource."""

    labels: Mapping[str, float]
    """The calls' labels, each with its strength."""
    limits_us: Floats
    """A row for each call, and a column for each of `RESOURCES`."""

    @staticmethod
    def of(cost: OperatorCost, eager: bool = False) -> "Parts":
        """Take a cost apart. `eager` adds the host's time for each call."""
        limits_us = dict(cost.limits_us)
        limits_us["lanes"] = np.max([limits_us[name] for name in _LANE_PIPELINES], axis=0)
        pure_latency_us = limits_us["latency"] - np.maximum(limits_us["tensor"], limits_us["lanes"])
        limits_us["waiting"] = np.maximum(pure_latency_us, limits_us["dispatch"])
        limits_us["host"] = np.full_like(cost.time_us, HOST_US if eager else 0.0)
        demand = cost.kernels[0].demand
        starts_in_a_row = np.ceil(demand.programs / cost.gpu.sm_count) / demand.resident_programs
        limits_us["starting"] = starts_in_a_row * START_CLOCKS.get(group_of(cost), 0) / cost.gpu.clock_mhz
        table_us = np.column_stack([limits_us[name] for name in RESOURCES])

        # Scale the overlapping resources, so that they combine to the analytical time less the launch.
        busy_us = cost.time_us - limits_us["launch"]
        overlapping_us = table_us[:, : len(OVERLAPPING)]
        table_us[:, : len(OVERLAPPING)] *= (busy_us / _soft_maximum(overlapping_us))[:, None]
        return Parts(labels=operator_labels(cost, eager), limits_us=table_us)

    def times(self, log_factors: Floats) -> tuple[Floats, Floats]:
        """Apply a log factor to each resource. Return each call's time, and each resource's share of it.

        A resource's share is also the derivative of the log time by that resource's log factor.
        """
        parts_us = self.limits_us * np.exp(log_factors)
        # Weighted so, the overlapping resources add up to their p-norm.
        overlapping_us = parts_us[:, : len(OVERLAPPING)]
        weights = (overlapping_us / _soft_maximum(overlapping_us)[:, None]) ** (SHARPNESS - 1)
        parts_us[:, : len(OVERLAPPING)] *= weights
        time_us = parts_us.sum(axis=1)
        return time_us, parts_us / time_us[:, None]


def _soft_maximum(limits_us: Floats) -> Floats:
    return np.asarray((limits_us**SHARPNESS).sum(axis=1) ** (1 / SHARPNESS))


class TimedParts(NamedTuple):
    """A series of calls with the same labels, and their measured times."""

    parts: Parts
    measured_us: Floats
    weight: float
    """The weight of the whole series in the fit."""


@dataclass(frozen=True)
class Rates:
    """The fitted effects of all the labels that training saw."""

    effects: Mapping[str, tuple[float, ...]]
    """For each label, its effect on the log factor of each of `RESOURCES`."""

    def apply(self, parts: Parts) -> tuple[Floats, Floats]:
        """Return each call's time with the effects of its labels, and each resource's share of that time."""
        log_factors = np.zeros(len(RESOURCES))
        for label, strength in parts.labels.items():
            if label in self.effects:
                log_factors += strength * np.array(self.effects[label])
        return parts.times(log_factors)

    @staticmethod
    def fit(all_series: Sequence[TimedParts]) -> "Rates":
        """Find the most probable effects, by Gauss-Newton steps on a pseudo-Huber loss of the log times."""
        from scipy.sparse import block_diag, csr_array, kron
        from scipy.sparse.linalg import spsolve

        labels = sorted({label for series in all_series for label in series.parts.labels})
        strengths = np.zeros((len(all_series), len(labels)))
        for row, series in enumerate(all_series):
            strengths[row] = [series.parts.labels.get(label, 0.0) for label in labels]
        # This maps the flattened effects of all the labels to the flattened log factors of all the series.
        design = kron(csr_array(strengths), np.eye(len(RESOURCES)), format="csr")
        prior_precision = block_diag([np.linalg.inv(_prior_covariance(label)) for label in labels], "csr")

        effects = np.zeros((len(labels), len(RESOURCES)))
        for _ in range(STEPS):
            curvatures = []
            slopes = []
            for series, log_factors in zip(all_series, strengths @ effects, strict=True):
                curvature, slope = _curvature_and_slope(series, log_factors)
                curvatures.append(curvature)
                slopes.append(slope)
            total_curvature = design.T @ block_diag(curvatures, "csr") @ design + prior_precision
            total_slope = design.T @ np.ravel(slopes) - prior_precision @ effects.ravel()
            step = spsolve(total_curvature.tocsc(), total_slope)
            effects += np.clip(step.reshape(effects.shape), -MAX_STEP, MAX_STEP)
        rounded = effects.round(4).tolist()
        return Rates({label: tuple(effect) for label, effect in zip(labels, rounded, strict=True)})


def _curvature_and_slope(series: TimedParts, log_factors: Floats) -> tuple[Floats, Floats]:
    """Return the Gauss-Newton curvature of a series' loss in its log factors, and the downhill slope."""
    time_us, shares = series.parts.times(log_factors)
    errors = np.log(series.measured_us / time_us)
    outlier_discounts = np.hypot(1, errors / OUTLIER_DISTANCE)
    weighted_shares = shares.T * series.weight / NOISE**2 / len(errors) / outlier_discounts
    return weighted_shares @ shares, weighted_shares @ errors


def _prior_covariance(label: str) -> Floats:
    """Return the prior covariance among a label's effects on the resources."""
    kind = kind_of_label(label)
    affected_resources = _RESOURCES_OF_KIND.get(kind, RESOURCES)
    is_affected = np.array([name in affected_resources for name in RESOURCES], dtype=float)
    is_correlated = np.where([name in _CORRELATED_RESOURCES for name in RESOURCES], is_affected, 0.0)
    shared = CORRELATION * np.outer(is_correlated, is_correlated)
    independent = np.diag(is_affected - CORRELATION * is_correlated + 1e-9)  # Never zero, to be invertible.
    return np.asarray(EFFECT_DEVIATIONS[kind] ** 2 * (independent + shared))
