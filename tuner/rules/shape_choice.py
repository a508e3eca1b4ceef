"""Chooses which few of a kernel's many shapes to measure: those at which the model expects another winner.

A shape that is not measured will be served the winner of one that is, and loses something by that. The model
forecasts this loss for each pair of shapes. Shapes are then chosen greedily, as in the k-medoids problem:
each step takes the shape whose expected winner saves the most, summed over all shapes.
"""

from collections.abc import Sequence

import numpy as np

from collectors.records.config import Config, config_key
from collectors.records.launch import Launch
from collectors.records.sizes import Sizes
from surrogate.arrays import Floats
from tuner.rules.costs import log_forecasts, size_coordinates
from tuner.search.pool import CandidatePool
from tuner.search.prediction import allowed, ranked
from tuner.search.predictor import Predictor
from tuner.space.space import tiling_of

MAX_FORECAST_SHAPES = 16
"""Only this many shapes, spread far apart, are forecast and may be chosen."""
SAMPLED_TILINGS = 32
SHAPE_BUDGET = 8
"""The fewest measurements that make a shape worth searching."""
BUDGET_PER_LISTED = 1.5
"""A shape must also time the script's own list, or else its winner may not be served."""
LEAST_LOSS = 0.015
"""No more shapes are chosen once none is expected to lose this much log cost."""
LOSS_PER_DOUBLING = 0.021
"""What a winner is taken to lose on being carried to other sizes, beyond what the model sees."""
VARIANT_LOSS = 0.1
"""The same, on being carried to sizes for which Triton compiles other code, such as ragged ones."""
MAX_LOSS = 1.0
_UNUSABLE_LOG_COST = 100
"""Stands for the forecast of a configuration that has none, or that cannot run."""


def choose_shapes(
    predictor: Predictor, pool: CandidatePool, launches: Sequence[Launch], sizes: Sequence[Sizes], budget: int
) -> list[int]:
    """Return the indices of the launches to measure, in order.

    `sizes` has the independent sizes of each launch. `pool` is an empty pool for any one of the launches.
    """
    points = np.array([list(shape.values()) for shape in sizes], dtype=float)
    considered = _farthest_first(_largest_differences(size_coordinates(points)), MAX_FORECAST_SHAPES)
    losses = _carried_losses(predictor, [launches[index] for index in considered], _sample_configs(pool))
    losses += LOSS_PER_DOUBLING * _largest_differences(np.log2(np.maximum(points[considered], 1)))

    chosen = [int(losses.sum(axis=1).argmin())]
    while len(chosen) < _max_shapes(budget, len(pool.launch.listed)):
        losses_so_far = losses[chosen].min(axis=0)
        if losses_so_far.max() < LEAST_LOSS:
            break
        totals_if_added = np.minimum(losses, losses_so_far).sum(axis=1)
        chosen.append(int(totals_if_added.argmin()))
    return sorted(considered[row] for row in chosen)


def _max_shapes(budget: int, listed_count: int) -> int:
    """Return how many shapes a budget pays for. Each needs its list timed, or a baseline and one rival."""
    affordable = int(budget / max(2, BUDGET_PER_LISTED * listed_count))
    worthwhile = max(2, budget // SHAPE_BUDGET)
    return min(affordable, worthwhile)


def _largest_differences(coordinates: Floats) -> Floats:
    """Return, for each pair of rows, the largest difference in any column."""
    return np.asarray(abs(coordinates[:, None] - coordinates).max(axis=2, initial=0))


def _farthest_first(distances: Floats, count: int) -> list[int]:
    """Choose up to `count` points that lie far apart, by farthest-first traversal from the outermost."""
    chosen = [int(distances.sum(axis=1).argmax())]
    while len(chosen) < count:
        distances_to_chosen = distances[chosen].min(axis=0)
        if not distances_to_chosen.any():
            break
        chosen.append(int(distances_to_chosen.argmax()))
    return chosen


def _sample_configs(pool: CandidatePool) -> list[Config]:
    """Return a sample of a pool's space: for some tilings and each number of warps, the best by forecast."""
    pool.offer_tilings(pool.space.tilings(SAMPLED_TILINGS), "sample")
    best_of_kind = {}
    for candidate in reversed(ranked(allowed(pool))):  # A better one of the same kind replaces a worse.
        if candidate.estimate and not (candidate.estimate.exceeded or candidate.footprint_mismatch):
            kind = (config_key(tiling_of(candidate.config)), candidate.config.get("num_warps"))
            best_of_kind[kind] = candidate.config
    return list(best_of_kind.values())


def _carried_losses(predictor: Predictor, launches: Sequence[Launch], configs: Sequence[Config]) -> Floats:
    """Return the log cost that the row's expected winner loses at the column's shape. Zero if unknown."""
    if not configs:
        return np.zeros((len(launches), len(launches)))
    forecasts = log_forecasts(predictor, launches, configs, facts={})
    log_times = np.nan_to_num(forecasts.log_times, nan=_UNUSABLE_LOG_COST, posinf=_UNUSABLE_LOG_COST)
    winners = log_times.argmin(axis=1)
    losses: Floats = log_times[:, winners].T - log_times.min(axis=1)
    return np.minimum(losses + VARIANT_LOSS * forecasts.variants_differ, MAX_LOSS)
