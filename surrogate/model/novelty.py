"""How far a configuration lies from all that a model was trained on."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from surrogate.arrays import Floats
from surrogate.model.trees import Columns

FEATURES = (
    *("limit_tensor", "limit_issue", "limit_shared", "limit_l1", "limit_l2", "limit_dram", "limit_atomics"),
    *("limit_latency", "limit_launch", "special_share", "spill_share", "shuffle_instructions"),
    *("double_instructions", "occupancy", "waves", "longest_program", "iterations", "code_instructions"),
    *("dots", "l2_reuse", "sector_fill", "active_share", "indirection", "broadcast", "request_lines"),
)
PROTOTYPES = 400


@dataclass(frozen=True)
class Novelty:
    features: tuple[str, ...]
    scales: tuple[float, ...]
    """The deviation of each feature's `log1p` in training."""
    prototypes: tuple[tuple[float, ...], ...]
    """Training rows, as `log1p` over `scales`."""
    usual: float = 0.0
    """The distance up to which errors were found to be no larger than usual."""
    widening: float = 0.0
    """Log time for each unit of distance beyond that."""

    @staticmethod
    def of(columns: Columns) -> "Novelty":
        """Every so many rows stand for all, so a lone outlier in training leaves its region novel."""
        values = np.log1p(np.maximum(columns.select(FEATURES), 0))
        scales = np.maximum(values.std(0), 0.05).round(3)
        prototypes = (values[:: max(1, len(values) // PROTOTYPES)] / scales).round(1)
        return Novelty(FEATURES, tuple(scales.tolist()), tuple(map(tuple, prototypes.tolist())))

    def distances(self, columns: Columns) -> Floats:
        """To the nearest prototype, in deviations."""
        points = np.log1p(np.maximum(columns.select(self.features), 0)) / self.scales
        squares = (self._prototypes**2).sum(1) - 2 * np.einsum("ik,jk->ij", points, self._prototypes)
        return np.asarray(np.sqrt(np.maximum(squares.min(1) + (points**2).sum(1), 0)))

    def half_widths(self, distances: Floats) -> Floats:
        return self.widening * np.maximum(0.0, distances - self.usual)

    @cached_property
    def _prototypes(self) -> Floats:
        return np.array(self.prototypes)
