"""Fits a small decision tree over a kernel's sizes, whose leaves say which configuration to launch.

The input is a table of log costs, with a row for each point (a set of sizes) and a column for each
configuration. A point's loss under a configuration is how much more that costs than the best one there. The
tree minimises the mean loss, plus a charge for each leaf. It is not a classifier of the best column: picking
a configuration that is nearly the best costs nearly nothing.

A node cuts one axis, which is one independent size, either at a threshold or by alignment. A size is aligned
if it is a multiple of `ALIGNMENT`, and otherwise ragged.
"""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from collectors.records.sizes import ALIGNMENT
from surrogate.arrays import Floats
from tuner.winners.rule import Split

MAX_OPTIONS = 6
"""The most configurations in one tree. Serving must compile each."""
MAX_DEPTH = 6
CUTS_FOLLOWED = 4
"""Over several axes, the depth is limited, and only this many of a node's best cuts are explored."""
MAX_LOSS = 3.0
"""Caps a point's loss, which is infinite where a configuration cannot run."""
OPTION_GAIN = 0.001
"""What another configuration must take off the mean log cost."""
LEAF_GAIN = 0.0005
"""What another leaf must take off."""
ALIGNMENT_GAIN = 0.003
"""What a cut by alignment must take off, if both sides run the same code."""
COMMON_SHARE = 0.25
"""A variant of the code is common among some points if this share of them has it."""
MAX_ALIGNED_AXES = 3
"""Only this many axes, the last ones, may be cut by alignment."""
_ROUNDING = 1e-12

Tree = Split | int
"""A node, or a leaf that is a column of the table."""
_Rows = frozenset[int]


class _Fit(NamedTuple):
    """A tree for some of the rows."""

    loss: float
    """The loss over those rows, with the charges for the tree's cuts."""
    tree: Tree


class _Cut(NamedTuple):
    """A division of some rows at a threshold of one axis."""

    loss: float
    """The loss if both sides were leaves."""
    axis: int
    below: _Rows
    above: _Rows


def fit_tree(axes: Sequence[str], points: Floats, log_costs: Floats, variants: Floats) -> Tree:
    """Fit a tree. `points` has a column for each axis, and `log_costs` one for each configuration.

    `variants` has a number for each point, which is the same where Triton compiles the same code.
    """
    losses = np.minimum(log_costs - log_costs.min(axis=1, keepdims=True), MAX_LOSS) / len(points)
    fitter = _TreeFitter(axes, points, losses, variants)
    all_rows = frozenset(range(len(points)))
    return fitter.with_alignment_cuts(all_rows, first_axis=max(0, len(axes) - MAX_ALIGNED_AXES)).tree


class _TreeFitter:
    """The search for one table's tree.

    Over one axis it finds the best thresholds, by dynamic programming over intervals. Over several, it
    follows only the cuts that look best.
    """

    def __init__(self, axes: Sequence[str], points: Floats, losses: Floats, variants: Floats) -> None:
        self._axes = axes
        self._points = points
        self._variants = variants
        self._is_ragged = points % ALIGNMENT > 0
        self._columns = _few_columns(losses)
        self._losses = losses[:, self._columns]
        self._with_thresholds = cache(self._fit_thresholds)

    def with_alignment_cuts(self, rows: _Rows, first_axis: int) -> _Fit:
        """Fit some rows, trying each axis from `first_axis` on with and without a cut by alignment.

        Such a cut gains nothing until both sides are cut further, so each side gets a whole tree. Sides that
        run different code are always fitted apart. Else thresholds could fence in single aligned points, and
        hand their choices to the ragged sizes around them.
        """
        if first_axis == len(self._axes):
            return self._with_thresholds(rows, 0)
        ragged_rows = frozenset(row for row in rows if self._is_ragged[row, first_axis])
        aligned_rows = rows - ragged_rows
        if not ragged_rows or not aligned_rows:
            return self.with_alignment_cuts(rows, first_axis + 1)
        aligned = self.with_alignment_cuts(aligned_rows, first_axis + 1)
        ragged = self.with_alignment_cuts(ragged_rows, first_axis + 1)
        loss = aligned.loss + ragged.loss
        if aligned.tree == ragged.tree:
            return _Fit(loss, aligned.tree)
        tree = Split(self._axes[first_axis], None, aligned.tree, ragged.tree)
        if self._has_own_variant(aligned_rows, ragged_rows) or self._has_own_variant(
            ragged_rows, aligned_rows
        ):
            return _Fit(loss, tree)
        uncut = self.with_alignment_cuts(rows, first_axis + 1)
        return _Fit(loss + ALIGNMENT_GAIN, tree) if loss + ALIGNMENT_GAIN < uncut.loss else uncut

    def _has_own_variant(self, rows: _Rows, other_rows: _Rows) -> bool:
        """Return whether a variant is common among some rows, and absent from the others."""
        variants, counts = np.unique(self._variants[list(rows)], return_counts=True)
        common = variants[counts >= COMMON_SHARE * len(rows)]
        return not np.isin(common, self._variants[list(other_rows)]).all()

    def _fit_thresholds(self, rows: _Rows, depth: int) -> _Fit:
        losses = self._losses[list(rows)]
        totals = losses.sum(axis=0)
        best = _Fit(float(totals.min()), self._columns[totals.argmin()])
        unavoidable_loss = losses.min(axis=1).sum()
        if depth == MAX_DEPTH or best.loss - unavoidable_loss <= LEAF_GAIN:
            return best

        cuts = sorted(self._cuts(rows), key=lambda cut: cut.loss)
        if len(self._axes) == 1:
            child_depth = 0  # The depth is not counted, so that each interval is solved once.
        else:
            child_depth = depth + 1
            cuts = cuts[:CUTS_FOLLOWED]
        for cut in cuts:
            below = self._with_thresholds(cut.below, child_depth)
            above = self._with_thresholds(cut.above, child_depth)
            loss = below.loss + above.loss + LEAF_GAIN
            if loss < best.loss - _ROUNDING:
                best = _Fit(loss, Split(self._axes[cut.axis], self._threshold(cut), below.tree, above.tree))
        return best

    def _cuts(self, rows: _Rows) -> Iterator[_Cut]:
        """Yield every way to divide some rows between two neighbouring values of an axis."""
        for axis in range(len(self._axes)):
            sizes = self._points[:, axis]
            ordered = sorted(rows, key=sizes.__getitem__)
            running_totals = self._losses[ordered].cumsum(axis=0)
            for last_below in np.flatnonzero(np.diff(sizes[ordered])):
                totals_below = running_totals[last_below]
                totals_above = running_totals[-1] - totals_below
                yield _Cut(
                    loss=totals_below.min() + totals_above.min(),
                    axis=axis,
                    below=frozenset(ordered[: last_below + 1]),
                    above=frozenset(ordered[last_below + 1 :]),
                )

    def _threshold(self, cut: _Cut) -> int:
        largest_below = int(self._points[list(cut.below), cut.axis].max())
        smallest_above = int(self._points[list(cut.above), cut.axis].min())
        return _roundest(largest_below, smallest_above)


def _few_columns(losses: Floats) -> list[int]:
    """Choose the columns that a tree may use: add the most helpful greedily, then drop the needless."""

    def total_loss(columns: Sequence[int]) -> float:
        return float(losses[:, columns].min(axis=1).sum()) if columns else np.inf

    chosen: list[int] = []
    while len(chosen) < MAX_OPTIONS:
        best = min(range(losses.shape[1]), key=lambda column: total_loss([*chosen, column]))
        if total_loss(chosen) - total_loss([*chosen, best]) < OPTION_GAIN:
            break
        chosen.append(best)
    for column in list(chosen):
        without_column = [other for other in chosen if other != column]
        if total_loss(without_column) - total_loss(chosen) < OPTION_GAIN:
            chosen = without_column
    return chosen


def _roundest(low: int, high: int) -> int:
    """Return the number from `low` to below `high` with the most factors of two.

    Most tiles divide that number. So just above it one more tile is needed, and the best choice may change.
    """
    if low <= 0:
        return low
    highest_differing_bit = ((low - 1) ^ (high - 1)).bit_length() - 1
    return (high - 1) >> highest_differing_bit << highest_differing_bit


def leaves(tree: Tree) -> list[int]:
    """Return a tree's distinct leaves, from the smallest sizes to the largest."""
    if isinstance(tree, int):
        return [tree]
    return list(dict.fromkeys([*leaves(tree.below), *leaves(tree.above)]))


def renumbered(tree: Tree, order: Sequence[int]) -> Tree:
    """Return the same tree with each leaf replaced by its position in `order`."""
    if isinstance(tree, int):
        return order.index(tree)
    return Split(tree.size, tree.at_most, renumbered(tree.below, order), renumbered(tree.above, order))
