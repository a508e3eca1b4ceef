"""A learned correction to the analytical time, and the parts of its interval."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from surrogate.arrays import Floats, Mask
from surrogate.model.forecast import Doubt
from surrogate.model.novelty import Novelty
from surrogate.model.trees import Columns, Trees

LOG_HALF_WIDTH_PER_GUESS = 0.4
"""Widens the interval, in quadrature, for each unknown operation. It is chosen, as the corpus has none."""

WIDE_LOG_WIDTH, MAIN_SHARE = math.log(2), 0.25
"""Of an interval wider than this, each cause with this share of its square is named."""

MAX_HALF_WIDTHS = (1.0, 2.7)
"""Caps on the interval below and above, in log time. They cover 90% of the corpus's least certain rows, the
heavy spills. Outside the corpus, the trees would otherwise give intervals below the speed of light."""


@dataclass(frozen=True)
class Tier:
    """The correction for compiled configurations, or for the others. All amounts are in log time."""

    below: float
    above: float
    """The interval's half-widths, as multiples of the predicted spread."""
    residual: Trees | None = None
    spread: Trees | None = None
    """The logarithm of the error to expect on a kernel that the fit has not seen."""
    novelty: Novelty | None = None
    guess_widening: float = LOG_HALF_WIDTH_PER_GUESS
    """For each assumption about unknown data."""

    def apply(self, columns: Columns) -> "Applied":
        zeros = np.zeros(len(columns.values))
        shifts = self.residual.predict(columns) if self.residual else zeros
        spreads = np.exp(self.spread.predict(columns) if self.spread else zeros)
        return self.applied(
            columns, shifts, spreads, self.novelty.distances(columns) if self.novelty else zeros
        )

    def applied(self, columns: Columns, shifts: Floats, spreads: Floats, distances: Floats) -> "Applied":
        weights = self.guess_widening**2, LOG_HALF_WIDTH_PER_GUESS**2
        own = np.minimum(np.outer(spreads, (self.below, self.above)), MAX_HALF_WIDTHS)
        return Applied(
            shifts,
            own,
            own.mean(1) * (own.sum(1) > WIDE_LOG_WIDTH) * bool(self.spread),
            self.novelty.half_widths(distances) if self.novelty else 0 * shifts,
            np.sqrt(columns.select(("guesses", "unknown_operations")) @ weights),
        )


class Applied(NamedTuple):
    """What a `Tier` gives for each example. Half-widths add in quadrature."""

    shifts: Floats
    own: Floats
    """The half-widths below and above that similar kernels needed."""
    erratic: Floats
    """Their mean, where trees learnt it and it is wide by itself. Otherwise zero."""
    novel: Floats
    unseen: Floats

    @staticmethod
    def joined(parts: Sequence[tuple[Mask, "Applied"]]) -> "Applied":
        """Each part is for the rows of its mask."""
        order = np.argsort(np.concatenate([np.flatnonzero(rows) for rows, _ in parts]))
        fields = zip(*(applied for _, applied in parts), strict=True)
        return Applied(*(np.concatenate(field)[order] for field in fields))

    def half_widths(self, for_gpu: float = 0.0) -> Floats:
        return np.hypot(self.own, np.sqrt(self.novel**2 + self.unseen**2 + for_gpu**2)[:, None])

    def around(self, log_times: Floats, for_gpu: float = 0.0) -> Floats:
        """A row for each log time: the time itself, and the two ends of its interval."""
        below, above = self.half_widths(for_gpu).T
        return np.column_stack([log_times, log_times - below, log_times + above])

    def doubts(self, for_gpu: float) -> list[tuple[Doubt, ...]]:
        widths = self.half_widths(for_gpu).sum(1)
        causes = {
            Doubt.NOVEL: self.novel,
            Doubt.UNSEEN: self.unseen,
            Doubt.ERRATIC: self.erratic,
            Doubt.GPU: np.full_like(widths, for_gpu),
        }
        doubts, shares = list(causes), (2 * np.column_stack(list(causes.values())) / widths[:, None]) ** 2
        named = (shares >= MAIN_SHARE) & (widths > WIDE_LOG_WIDTH)[:, None]
        return [
            tuple(doubts[at] for at in order if is_named[at])
            for order, is_named in zip(np.argsort(-shares).tolist(), named.tolist(), strict=True)
        ]
