"""Of many shapes, chooses the few to measure: those at which the model expects another winner."""

from collections.abc import Sequence

import numpy as np

from collectors.records.config import config_key
from collectors.records.launch import Launch
from collectors.records.sizes import Sizes
from surrogate.arrays import Floats
from tuner.rules.costs import log_forecasts, places_of
from tuner.search.pool import CandidatePool
from tuner.search.prediction import allowed, ranked
from tuner.space.space import tiling_of

MAX_FORECAST_SHAPES = 16
SAMPLED_TILINGS = 32
SHAPE_BUDGET = 8
"""The fewest measurements that make a shape worth searching."""
BUDGET_PER_LISTED = 1.5
"""A shape must also time the script's own list, or else its winner may not be served."""
LEAST_LOSS = 0.04
LOSS_PER_DOUBLING = 0.021
"""What a winner is taken to lose on being carried to other sizes, beyond what the model sees."""


def choose_shapes(
    pool: CandidatePool, launches: Sequence[Launch], sizes: Sequence[Sizes], budget: int
) -> list[int]:
    """Indices into `launches`, whose independent sizes are `sizes`. `pool` is for any one of them.

    Each step takes the shape whose expected winner saves the most, summed over all shapes.
    """
    places = places_of(np.array([list(shape.values()) for shape in sizes], dtype=float))
    doublings = abs(places[:, None] - places).max(2, initial=0)
    kept = _farthest_first(doublings, MAX_FORECAST_SHAPES)
    losses = _carried_losses(pool, [launches[index] for index in kept])
    losses += LOSS_PER_DOUBLING * doublings[np.ix_(kept, kept)]
    chosen = [int(losses.sum(1).argmin())]
    while len(chosen) < _max_shapes(budget, len(pool.launch.listed)):
        if (left := losses[chosen].min(0)).max() < LEAST_LOSS:
            break
        chosen.append(int(np.minimum(losses, left).sum(1).argmin()))
    return sorted(kept[index] for index in chosen)


def _max_shapes(budget: int, listed: int) -> int:
    affordable = int(budget / max(2, BUDGET_PER_LISTED * listed))
    return min(affordable, max(2, budget // SHAPE_BUDGET))


def _farthest_first(distances: Floats, count: int) -> list[int]:
    chosen = [int(distances.sum(1).argmax())]
    while len(chosen) < count and (gaps := distances[chosen].min(0)).any():
        chosen.append(int(gaps.argmax()))
    return chosen


def _carried_losses(pool: CandidatePool, launches: Sequence[Launch]) -> Floats:
    """The log cost that the row's predicted winner loses at the column's shape. Zero with no forecasts."""
    pool.offer_tilings(pool.space.tilings(SAMPLED_TILINGS), "sample")
    usable = [
        candidate.config
        for candidate in ranked(allowed(pool))
        if candidate.estimate and not (candidate.estimate.exceeded or candidate.footprint_mismatch)
    ]
    kinds = {(config_key(tiling_of(config)), config.get("num_warps")): config for config in usable[::-1]}
    configs = list(kinds.values())
    logs = np.nan_to_num(log_forecasts(pool, launches, configs, {}), nan=100, posinf=100)
    if not configs:
        return np.zeros((len(launches), len(launches)))
    losses: Floats = np.minimum(logs[:, logs.argmin(1)].T - logs.min(1), 1.0)
    return losses
