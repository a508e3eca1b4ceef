"""Evaluates XGBoost's stored regression trees in numpy, so that only training needs XGBoost.

XGBoost is not a requirement because its several distributions all install one module, so that requiring any
of them would write over the user's. A prediction is a base value plus the value of one leaf from each tree.
The nodes of all the trees lie in flat arrays, and every row descends one level of every tree at a time.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from surrogate.arrays import Floats, Mask
from surrogate.model.ubjson import UbjsonValue, parse_ubjson

ROWS_AT_ONCE = 128
"""Few enough rows that their current nodes in all the trees stay in the CPU's cache."""
CHILDREN_PER_NODE = 3
MISSING_CHILD = 2

Indices = NDArray[np.intp]


@dataclass(frozen=True)
class Booster:
    """A sum of trees. The nodes of all the trees are numbered together."""

    base: float
    roots: Indices
    features: Indices
    """For each node, the column of the input that it tests."""
    thresholds: NDArray[np.float32]
    """For each node, the value that the column is compared with. For a leaf, it is the leaf's value."""
    children: Indices
    """Three for each node: for an input below the threshold, for one from it on, and for a missing one.

    A leaf's children are all the leaf itself, so a row that has reached a leaf stays there.
    """
    depth: int
    """The depth of the deepest tree."""

    @staticmethod
    def read(ubjson: bytes) -> "Booster":
        """Load a model that XGBoost saved as UBJSON. Damage raises ValueError, LookupError or TypeError."""
        learner = parse_ubjson(ubjson)["learner"]
        trees = learner["gradient_booster"]["model"]["trees"]
        tree_sizes = [len(tree["left_children"]) for tree in trees]
        roots = np.cumsum([0, *tree_sizes[:-1]])

        left = _joined(trees, "left_children")
        right = _joined(trees, "right_children")
        if_missing = np.where(_joined(trees, "default_left"), left, right)
        # XGBoost numbers the nodes of each tree from zero, and gives a leaf the child -1.
        children = np.column_stack([left, right, if_missing]) + np.repeat(roots, tree_sizes)[:, None]
        is_leaf = left < 0
        nodes = np.arange(len(left))[:, None]
        children[is_leaf] = nodes[is_leaf]
        if (children[~is_leaf] <= nodes[~is_leaf]).any():
            raise ValueError("a tree has a cycle")
        return Booster(
            base=float(learner["learner_model_param"]["base_score"].strip("[]")),
            roots=roots,
            features=_joined(trees, "split_indices").astype(np.intp),
            thresholds=_joined(trees, "split_conditions").astype(np.float32),
            children=children.ravel(),
            depth=_depth(roots, children, is_leaf),
        )

    def predict(self, values: Floats) -> Floats:
        """Predict each row of `values`, which has a column for each feature, with NaN for a missing one."""
        blocks = np.array_split(values.astype(np.float32), len(values) // ROWS_AT_ONCE + 1)
        return np.concatenate([self.base + self._sum_of_leaves(block) for block in blocks])

    def _sum_of_leaves(self, values: NDArray[np.float32]) -> Floats:
        row_count, column_count = values.shape
        row_starts = np.arange(row_count)[:, None] * column_count  # `take` indexes the flattened array.
        nodes = np.broadcast_to(self.roots, (row_count, len(self.roots)))
        for _ in range(self.depth):
            tested = values.take(row_starts + self.features.take(nodes))
            goes_right = tested >= self.thresholds.take(nodes)  # It is false for NaN.
            # Adding the conditions is quicker than choosing with `np.where`, and this loop is hot.
            nodes = self.children.take(
                CHILDREN_PER_NODE * nodes + goes_right + MISSING_CHILD * np.isnan(tested)
            )
        return np.asarray(self.thresholds.take(nodes).sum(axis=1, dtype=float))


def _joined(trees: list[UbjsonValue], field: str) -> UbjsonValue:
    """Return one field of the nodes of all the trees, as one array."""
    return np.concatenate([tree[field] for tree in trees])


def _depth(roots: Indices, children: Indices, is_leaf: Mask) -> int:
    """Count the levels below the roots, by a breadth-first walk."""
    depth = 0
    inner_nodes = roots[~is_leaf[roots]]
    while len(inner_nodes):
        depth += 1
        next_level = np.unique(children[inner_nodes])
        inner_nodes = next_level[~is_leaf[next_level]]
    return depth
