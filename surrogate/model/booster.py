"""Evaluates XGBoost's stored trees in numpy, so that only training needs XGBoost.

Its distributions all hold one module, and requiring any of them would write over the user's own.
"""

import io
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from surrogate.arrays import Floats

_NUMBERS = {b"i": ">i1", b"U": ">u1", b"I": ">i2", b"l": ">i4", b"L": ">i8", b"d": ">f4", b"D": ">f8"}
_CONSTANTS = {b"T": True, b"F": False, b"Z": None}
ROWS_AT_ONCE = 128
"""So that the nodes of all trees stay in the cache."""


@dataclass(frozen=True)
class Booster:
    """The nodes of all trees. A leaf is both of its own children."""

    base: float
    roots: NDArray[np.intp]
    features: NDArray[np.intp]
    thresholds: NDArray[np.float32]
    """At a leaf, its value."""
    children: NDArray[np.intp]
    """For each node: below the threshold, from it on, and for a missing value."""
    depth: int

    @staticmethod
    def read(ubjson: bytes) -> "Booster":
        """Raises ValueError, LookupError or TypeError if it is damaged."""
        learner = _value(io.BytesIO(ubjson))["learner"]
        trees = learner["gradient_booster"]["model"]["trees"]
        fields = "left_children", "right_children", "default_left", "split_indices", "split_conditions"
        left, right, missing_left, features, thresholds = (
            np.concatenate([tree[name] for tree in trees]) for name in fields
        )
        sizes = [len(tree["left_children"]) for tree in trees]
        roots = np.cumsum([0, *sizes[:-1]])
        children = (
            np.column_stack([left, right, np.where(missing_left, left, right)])
            + np.repeat(roots, sizes)[:, None]
        )
        children[left < 0] = np.flatnonzero(left < 0)[:, None]
        if (children[left >= 0] <= np.flatnonzero(left >= 0)[:, None]).any():
            raise ValueError("a tree has a cycle")
        depth, level = 0, roots
        while len(level := np.unique(children[level[left[level] >= 0]])):
            depth += 1
        base = float(learner["learner_model_param"]["base_score"].strip("[]"))
        return Booster(
            base, roots, features.astype(np.intp), thresholds.astype(np.float32), children.ravel(), depth
        )

    def predict(self, values: Floats) -> Floats:
        parts = np.array_split(values.astype(np.float32), len(values) // ROWS_AT_ONCE + 1)
        return np.concatenate([self.base + self._sum_of_leaves(part) for part in parts])

    def _sum_of_leaves(self, values: NDArray[np.float32]) -> Any:
        starts = np.arange(len(values))[:, None] * values.shape[1]
        nodes = np.broadcast_to(self.roots, (len(values), len(self.roots)))
        for _ in range(self.depth):
            own = values.take(starts + self.features.take(nodes))
            nodes = self.children.take(3 * nodes + (own >= self.thresholds.take(nodes)) + 2 * np.isnan(own))
        return self.thresholds.take(nodes).sum(1, dtype=float)


def _value(stream: io.BytesIO, marker: bytes = b"") -> Any:
    """One value of UBJSON, as XGBoost writes it: arrays state their length, and objects do not."""
    if (marker := marker or stream.read(1)) in _NUMBERS:
        return _numbers(stream, marker, 1).item()
    if marker == b"S":
        return stream.read(_value(stream)).decode()
    if marker == b"{":
        keys = iter(lambda: stream.read(1), b"}")
        return {stream.read(_value(stream, size)).decode(): _value(stream) for size in keys}
    if marker == b"[":
        element = stream.read(2)[:1] if stream.read(1) == b"$" else b""
        count = _value(stream)
        return _numbers(stream, element, count) if element else [_value(stream) for _ in range(count)]
    return _CONSTANTS[marker]


def _numbers(stream: io.BytesIO, marker: bytes, count: int) -> Any:
    dtype = np.dtype(_NUMBERS[marker])
    return np.frombuffer(stream.read(count * dtype.itemsize), dtype, count)
