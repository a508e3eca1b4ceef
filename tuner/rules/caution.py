"""Adjusts a table of expected log costs, so that the tree fitted to it follows measurements over forecasts.

The table has a row for each point, which is a set of sizes, and a column for each configuration. Its first
rows are those of the tuned shapes.
"""

import itertools
import math
from collections.abc import Sequence

import numpy as np
from scipy.special import ndtr

from surrogate.arrays import Floats
from tuner.rules.costs import ExpectedCosts

TOLERATED_LOSS = 0.01
"""A configuration may be this much slower than the script's at no extra charge."""
SLOWDOWN_WEIGHT = 6.0
"""The extra charge for any further loss to the script, relative to that for a missed gain."""
OVERRULED_LOSS = 0.15
"""Between two shapes at which a configuration won, a forecast that it loses less than this is overruled.

A larger step is believed, as where a wave of programs spills over."""
AGREEMENT_LEAD = 0.03
"""The least lead that such a configuration is given."""


def wary_of_slowdowns(expected: ExpectedCosts, script_columns: Sequence[int]) -> Floats:
    """Return the log costs, each with a charge for the expected loss to the script.

    A gain far above its standard error is hardly charged. One that is in doubt loses to the script.
    `script_columns` are the configurations that the script chose at the tuned shapes.
    """
    costs = expected.log_costs.copy()
    if not script_columns:
        return costs
    for row, (row_costs, errors) in enumerate(zip(expected.log_costs, expected.errors, strict=True)):
        script = script_columns[row_costs[script_columns].argmin()]
        if not np.isfinite(row_costs[script]):
            continue
        is_rival = np.isfinite(row_costs)
        is_rival[script] = False
        losses = row_costs[is_rival] - row_costs[script] - TOLERATED_LOSS
        loss_errors = np.hypot(errors[is_rival], errors[script])
        costs[row, is_rival] += SLOWDOWN_WEIGHT * _mean_above_zero(losses, loss_errors)
    return costs


def _mean_above_zero(means: Floats, deviations: Floats) -> Floats:
    """Return the mean of `max(x, 0)` for normal variables `x`."""
    scores = means / deviations
    densities = np.exp(-(scores**2) / 2) / math.sqrt(2 * math.pi)
    return np.asarray(means * ndtr(scores) + deviations * densities)


def with_agreed_winners(
    costs: Floats, points: Floats, variants: Floats, winners: Sequence[int | None]
) -> Floats:
    """Return the log costs with a configuration put first at the points between two shapes at which it won.

    `winners` has the column of each tuned shape's winner, or None. Two shapes do not agree if a shape between
    them has another winner. Shapes speak only for the points that have the same variant of the code.
    """
    agreed = costs.copy()
    least_costs = costs.min(axis=1)
    for first, second in itertools.combinations(range(len(winners)), 2):
        column = winners[first]
        if column is None or variants[first] != variants[second]:
            continue
        corners = points[[first, second]]
        is_between = ((corners.min(axis=0) <= points) & (points <= corners.max(axis=0))).all(axis=1)
        is_between &= variants == variants[first]
        if set(itertools.compress(winners, is_between)) == {column}:
            rows = is_between & (costs[:, column] < least_costs + OVERRULED_LOSS)
            agreed[rows, column] = least_costs[rows] - AGREEMENT_LEAD
    return agreed
