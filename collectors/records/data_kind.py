"""The kinds of data that the calls of one launch get, where those steer its loops, branches or addresses."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

DataTraits = Mapping[str, tuple[float, ...]]
"""For each tensor that steers, the logarithms to base 2 of a few statistics of its contents."""


@dataclass(frozen=True)
class DataKind:
    """Some calls of a launch whose data are alike, such as those of a warm-up."""

    traits: DataTraits
    weight: float
    """How much those calls count, which is their number unless they are a warm-up."""


def doublings_apart(first: DataTraits, second: DataTraits) -> float:
    """Return the doublings between two calls' values of the statistic that differs most."""
    if first.keys() != second.keys():
        return math.inf
    pairs = (pair for name in first for pair in zip(first[name], second[name], strict=True))
    return max((abs(left - right) for left, right in pairs), default=0.0)
