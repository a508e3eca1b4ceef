"""Adjusts a table of expected log costs, so that the tree fitted to it follows measurements over forecasts.

The table has a row for each point, which is a set of sizes, and a column for each configuration. Its first
rows are those of the tuned shapes.
"""

import itertools
from collections.abc import Sequence

import numpy as np

from surrogate.arrays import Floats
from tuner.rules.costs import ExpectedCosts

TOLERATED_LOSS = 0.02
"""A configuration is in doubt where one standard error would make it this much slower than the script."""
DOUBT_LOSS = 0.03
"""A configuration that is in doubt is taken to cost at least this much more than the script's."""
SLOWDOWN_WEIGHT = 3.0
"""A loss to the script counts this many times as much as a missed gain."""
AGREEMENT_GAIN = 0.25
"""The lead of a configuration between two shapes at which it won. The tree finds it worth any cut."""


def wary_of_slowdowns(expected: ExpectedCosts, script_columns: Sequence[int]) -> Floats:
    """Return the log costs, raised above the script's wherever a gain over the script is not likely.

    `script_columns` are the configurations that the script chose at the tuned shapes.
    """
    costs = expected.log_costs.copy()
    if not script_columns:
        return costs
    for row, (row_costs, errors) in enumerate(zip(expected.log_costs, expected.errors, strict=True)):
        script = script_columns[row_costs[script_columns].argmin()]
        if not np.isfinite(row_costs[script]):
            continue
        losses = row_costs - row_costs[script]
        is_in_doubt = losses + np.hypot(errors, errors[script]) > TOLERATED_LOSS
        is_in_doubt[script_columns] = False
        raised = row_costs[script] + DOUBT_LOSS + SLOWDOWN_WEIGHT * np.maximum(losses, 0)
        costs[row, is_in_doubt] = raised[is_in_doubt]
    return costs


def with_agreed_winners(costs: Floats, points: Floats, winners: Sequence[int | None]) -> Floats:
    """Return the log costs with a configuration put first at all points between two shapes at which it won.

    `winners` has the column of each tuned shape's winner, or None. Two shapes do not agree if a shape between
    them has another winner.
    """
    agreed = costs.copy()
    for first, second in itertools.combinations(range(len(winners)), 2):
        column = winners[first]
        corners = points[[first, second]]
        is_between = ((corners.min(axis=0) <= points) & (points <= corners.max(axis=0))).all(axis=1)
        winners_between = set(itertools.compress(winners, is_between))
        if column is not None and winners_between == {column}:
            rows = is_between & np.isfinite(costs[:, column])
            agreed[rows, column] = costs[rows].min(axis=1) - AGREEMENT_GAIN
    return agreed
