"""Fits a small decision tree that loses little against the best configuration at each size."""

from collections.abc import Iterator, Sequence
from functools import cache
from operator import itemgetter

import numpy as np

from collectors.records.sizes import ALIGNMENT
from surrogate.arrays import Floats
from tuner.winners.rule import Split

MAX_OPTIONS = 6
MAX_DEPTH, CUTS_FOLLOWED = 6, 2
MAX_LOSS = 3.0
OPTION_GAIN, LEAF_GAIN = 0.003, 0.0015
"""What another configuration to compile, and another leaf, must take off the mean log cost."""
ALIGNMENT_GAIN, MAX_ALIGNED_AXES = 0.01, 3
"""What a cut between multiples of `ALIGNMENT` and other sizes must, on one of so many last axes."""

Rows = frozenset[int]


def fit_tree(axes: Sequence[str], points: Floats, log_costs: Floats) -> Split | int:
    """`log_costs` has a row for each point and a column for each configuration. Leaves are columns.

    Over one axis it is the best tree, by dynamic programming. Over several, only the best cuts are followed.
    """
    all_losses = np.minimum(log_costs - log_costs.min(1, keepdims=True), MAX_LOSS) / len(points)
    columns = few_columns(all_losses)
    losses, one_axis = all_losses[:, columns], len(axes) == 1

    def cuts(rows: Rows) -> Iterator[tuple[float, int, Rows, Rows]]:
        """With the loss if both sides were leaves."""
        for axis in range(len(axes)):
            ordered = sorted(rows, key=points[:, axis].__getitem__)
            sums = losses[ordered].cumsum(0)
            for last in np.flatnonzero(np.diff(points[ordered, axis])):
                loss = sums[last].min() + (sums[-1] - sums[last]).min()
                yield loss, axis, frozenset(ordered[: last + 1]), frozenset(ordered[last + 1 :])

    @cache
    def best(rows: Rows, depth: int) -> tuple[float, Split | int]:
        totals = losses[list(rows)].sum(0)
        found: tuple[float, Split | int] = float(totals.min()), columns[totals.argmin()]
        if depth == MAX_DEPTH or found[0] - losses[list(rows)].min(1).sum() <= LEAF_GAIN:
            return found
        for _, axis, *sides in sorted(cuts(rows), key=itemgetter(0))[: None if one_axis else CUTS_FOLLOWED]:
            (below_loss, below), (above_loss, above) = (
                best(side, 0 if one_axis else depth + 1) for side in sides
            )
            if (loss := below_loss + above_loss + LEAF_GAIN) < found[0] - 1e-12:
                lower, upper = (points[list(side), axis] for side in sides)
                found = loss, Split(axes[axis], roundest(int(lower.max()), int(upper.min())), below, above)
        return found

    def by_alignment(rows: Rows, axis: int) -> tuple[float, Split | int]:
        """Such a cut gains nothing until both sides are cut further, so each side gets a whole tree."""
        if axis == len(axes):
            return best(rows, 0)
        found, ragged = by_alignment(rows, axis + 1), frozenset(row for row in rows if is_ragged[row, axis])
        if ragged and ragged != rows:
            (below_loss, below), (above_loss, above) = (
                by_alignment(side, axis + 1) for side in (rows - ragged, ragged)
            )
            if (loss := below_loss + above_loss + ALIGNMENT_GAIN) < found[0]:
                return loss, Split(axes[axis], None, below, above)
        return found

    is_ragged = points % ALIGNMENT > 0
    return by_alignment(frozenset(range(len(points))), max(0, len(axes) - MAX_ALIGNED_AXES))[1]


def few_columns(losses: Floats) -> list[int]:
    """Adds the column that helps most while one helps enough, then drops any that the rest make needless."""

    def total(columns: Sequence[int]) -> float:
        return float(losses[:, columns].min(1).sum()) if columns else np.inf

    chosen: list[int] = []
    while len(chosen) < MAX_OPTIONS:
        best = min(range(losses.shape[1]), key=lambda column: total([*chosen, column]))
        if total(chosen) - total([*chosen, best]) < OPTION_GAIN:
            break
        chosen.append(best)
    for column in list(chosen):
        if total(rest := [other for other in chosen if other != column]) - total(chosen) < OPTION_GAIN:
            chosen = rest
    return chosen


def roundest(low: int, high: int) -> int:
    """The number from `low` to below `high` that most tiles divide, since there one more tile is needed."""
    shift = ((low - 1) ^ (high - 1)).bit_length() - 1
    return (high - 1) >> shift << shift if low > 0 else low


def leaves(tree: Split | int) -> list[int]:
    """Each once, from the smallest sizes to the largest."""
    return (
        [tree] if isinstance(tree, int) else list(dict.fromkeys([*leaves(tree.below), *leaves(tree.above)]))
    )


def renumbered(tree: Split | int, order: Sequence[int]) -> Split | int:
    if isinstance(tree, int):
        return order.index(tree)
    return Split(tree.size, tree.at_most, renumbered(tree.below, order), renumbered(tree.above, order))
