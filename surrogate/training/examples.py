"""Turns timed samples into the arrays on which a correction is fitted and scored.

A *sample* is a row of a dataset: one configuration of a kernel, timed on some GPU. It becomes an *example*
when the analytical model has been run on it, which gives its features and its analytical time. A kernel's
*family* is the script that it comes from. Cross-validation holds out whole families, to imitate a user's new
kernel.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np

from perfmodel.calibration import Calibration
from perfmodel.estimate import Batch, Code
from surrogate.arrays import Floats, Mask
from surrogate.model.features import features
from surrogate.model.trees import Columns
from surrogate.training.samples import Sample, family_weights, log_times, numbered


@dataclass(frozen=True)
class Examples:
    """Timed samples with their features. Every array has a row for each sample."""

    samples: Sequence[Sample]
    columns: Columns
    """The features."""
    analytical: Floats
    """The logarithm of the analytical model's time."""
    truth: Floats
    """The logarithm of the measured time."""
    weights: Floats

    @staticmethod
    def of(samples: Sequence[Sample], calibration: Calibration, compiled: bool) -> "Examples":
        """Build the arrays. Unless `compiled`, the compiler's facts are withheld and forecast instead."""
        groups = batches(samples, calibration, compiled)
        sample_order = np.argsort(np.concatenate([indices for indices, _ in groups]))
        columns = Columns.stacked([features(batch) for _, batch in groups])
        analytical_us = np.concatenate([batch.timing.time_us for _, batch in groups])
        return Examples(
            samples=samples,
            columns=columns.take(sample_order),
            analytical=np.log(analytical_us)[sample_order],
            truth=log_times(samples),
            weights=family_weights(samples),
        )

    @property
    def residuals(self) -> Floats:
        """The analytical model's errors in log time, which the correction learns."""
        return self.truth - self.analytical

    def take(self, chosen: Mask) -> "Examples":
        return Examples(
            samples=list(compress(self.samples, chosen)),
            columns=self.columns.take(chosen),
            analytical=self.analytical[chosen],
            truth=self.truth[chosen],
            weights=self.weights[chosen],
        )

    def folds(self, max_folds: int) -> list[Mask]:
        """Deal whole families to folds in turn. With `max_folds` 0, each family is a fold."""
        family_numbers = numbered(self.samples, lambda sample: sample.row.family)
        family_count = int(family_numbers.max()) + 1
        fold_count = min(max_folds, family_count) if max_folds else family_count
        return [family_numbers % fold_count == fold for fold in range(fold_count)]


def batches(
    samples: Sequence[Sample], calibration: Calibration, compiled: bool
) -> list[tuple[list[int], Batch]]:
    """Run the analytical model in one batch for each GPU and timing method.

    Each batch comes with the indices of its samples. Unless `compiled`, the compiler's facts are withheld.
    """
    indices_by_group: dict[tuple[str, str], list[int]] = {}
    for index, sample in enumerate(samples):
        indices_by_group.setdefault((sample.gpu.name, sample.row.method), []).append(index)
    codes = [Code.of(sample.plan, sample.row.facts if compiled else None, calibration) for sample in samples]
    groups = []
    for (_, method), indices in indices_by_group.items():
        batch = Batch([codes[index] for index in indices], calibration, method)
        groups.append((indices, batch))
    return groups
