"""Measures how far a kernel's configuration lies from all that a model was trained on.

A learned correction is less reliable on such a *novel* configuration, so its interval is widened. The measure
is the nearest-neighbour distance to a few hundred of the training rows, the *prototypes*. Each feature is
first compressed by log(1 + x), and divided by its standard deviation in training.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from surrogate.arrays import Floats
from surrogate.model.trees import Columns

FEATURES = (
    "limit_tensor",
    "limit_issue",
    "limit_shared",
    "limit_l1",
    "limit_l2",
    "limit_dram",
    "limit_atomics",
    "limit_latency",
    "limit_launch",
    "special_share",
    "spill_share",
    "shuffle_instructions",
    "double_instructions",
    "occupancy",
    "waves",
    "longest_program",
    "iterations",
    "code_instructions",
    "dots",
    "l2_reuse",
    "sector_fill",
    "active_share",
    "indirection",
    "broadcast",
    "request_lines",
)
"""The features over which the distance is taken."""
PROTOTYPES = 400
MIN_SCALE = 0.05
"""Keeps a feature that hardly varies in training from ruling the distance."""


@dataclass(frozen=True)
class Novelty:
    """The prototypes of a training set, and the rate at which an interval widens away from them."""

    features: tuple[str, ...]
    scales: tuple[float, ...]
    """The standard deviation in training of each compressed feature."""
    prototypes: tuple[tuple[float, ...], ...]
    """Training rows, compressed and divided by `scales`."""
    usual: float = 0.0
    """The distance up to which errors were found to be no larger than usual."""
    widening: float = 0.0
    """Log time for each unit of distance beyond that."""

    @staticmethod
    def of(columns: Columns) -> "Novelty":
        """Take evenly spaced training rows as prototypes. A lone outlier thus leaves its region novel."""
        values = _compressed(columns, FEATURES)
        scales = np.maximum(values.std(axis=0), MIN_SCALE).round(3)
        stride = max(1, len(values) // PROTOTYPES)
        prototypes = (values[::stride] / scales).round(1)
        return Novelty(
            features=FEATURES,
            scales=tuple(scales.tolist()),
            prototypes=tuple(map(tuple, prototypes.tolist())),
        )

    def distances(self, columns: Columns) -> Floats:
        """Return each row's Euclidean distance to its nearest prototype, in standard deviations."""
        points = _compressed(columns, self.features) / self.scales
        prototypes = self._prototype_array
        # |x - p|² is |p|² - 2 x·p + |x|², and the last term is the same for every prototype p.
        dot_products = np.einsum("ik,jk->ij", points, prototypes)
        nearest = ((prototypes**2).sum(axis=1) - 2 * dot_products).min(axis=1)
        squared_distances = nearest + (points**2).sum(axis=1)
        return np.asarray(np.sqrt(np.maximum(squared_distances, 0)))

    def half_widths(self, distances: Floats) -> Floats:
        """Return what each distance adds to an interval's half-width, in log time and in quadrature."""
        return self.widening * np.maximum(0.0, distances - self.usual)

    @cached_property
    def _prototype_array(self) -> Floats:
        return np.array(self.prototypes)


def _compressed(columns: Columns, features: Sequence[str]) -> Floats:
    return np.log1p(np.maximum(columns.select(features), 0))
