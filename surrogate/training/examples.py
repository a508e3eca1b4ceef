"""Timed samples as arrays, ready to be fitted and scored."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from perfmodel.calibration import Calibration
from perfmodel.estimate import Batch, Code
from surrogate.arrays import Floats, Mask
from surrogate.model.features import features
from surrogate.model.trees import Columns
from surrogate.training.samples import Sample, family_weights, log_times, numbered


@dataclass(frozen=True)
class Examples:
    samples: Sequence[Sample]
    columns: Columns
    analytical: Floats
    truth: Floats
    """The analytical and the measured log times."""
    weights: Floats

    @staticmethod
    def of(samples: Sequence[Sample], calibration: Calibration, compiled: bool) -> "Examples":
        """Build the arrays. Unless `compiled`, the compiler's facts are withheld and forecast instead."""
        groups = batches(samples, calibration, compiled)
        order = np.argsort(np.concatenate([indices for indices, _ in groups]))
        return Examples(
            samples,
            Columns.stacked([features(batch) for _, batch in groups]).take(order),
            np.log(np.concatenate([batch.timing.time_us for _, batch in groups]))[order],
            log_times(samples),
            family_weights(samples),
        )

    @property
    def residuals(self) -> Floats:
        return self.truth - self.analytical

    def take(self, chosen: Mask) -> "Examples":
        samples = [sample for sample, kept in zip(self.samples, chosen, strict=True) if kept]
        arrays = (self.analytical, self.truth, self.weights)
        return Examples(samples, self.columns.take(chosen), *(array[chosen] for array in arrays))

    def folds(self, max_folds: int) -> list[Mask]:
        """Assign whole kernel families to folds, round-robin. With `max_folds` 0, each has its own fold."""
        families = numbered(self.samples, lambda sample: sample.row.family)
        count = min(max_folds or len(families), int(families.max()) + 1)
        return [families % count == fold for fold in range(count)]


def batches(
    samples: Sequence[Sample], calibration: Calibration, compiled: bool
) -> list[tuple[list[int], Batch]]:
    """A batch for each GPU and timing method, with the indices of its samples."""
    groups: dict[tuple[str, str], list[int]] = {}
    for index, sample in enumerate(samples):
        groups.setdefault((sample.gpu.name, sample.row.method), []).append(index)
    codes = [Code.of(sample.plan, sample.row.facts if compiled else None, calibration) for sample in samples]
    return [
        (indices, Batch([codes[index] for index in indices], calibration, method))
        for (_, method), indices in groups.items()
    ]
