"""Two simple predictors of a kernel's time, with which `tuner evaluate` compares the learned model.

The roofline knows the hardware and learns nothing. The random forest learns from raw numbers, and knows
nothing of the hardware. Both take *samples* (rows of a dataset), and return the logarithms of microseconds.
"""

from collections.abc import Sequence

import numpy as np

from perfmodel.calibration import shipped
from perfmodel.explain import speed_of_light_us
from surrogate.arrays import Floats
from surrogate.model.trees import Columns, Trees
from surrogate.training.examples import Examples
from surrogate.training.samples import Sample

_SLOTS = 6
"""How many of a kernel's tuning parameters, and how many of its buffers' sizes, the forest reads."""


def roofline(samples: Sequence[Sample]) -> Floats:
    """Predict the roofline time (the speed of light), plus the time that an empty launch measures."""
    constants = shipped()
    is_cold = [sample.row.method == "cold" for sample in samples]
    times_us: Floats = np.where(is_cold, constants.cold_floor_us, constants.graph_floor_us)
    times_us += [speed_of_light_us(sample.plan) for sample in samples]
    return np.log(times_us)


def random_forest(known: Examples, wanted: Sequence[Sample]) -> Floats:
    """Predict the `wanted` samples with a forest that is fitted on the raw features of the `known` ones."""
    forest = Trees.fit_forest(_raw_columns(known.samples), known.truth)
    return forest.predict(_raw_columns(wanted))


def _raw_columns(samples: Sequence[Sample]) -> Columns:
    values = np.array([_raw_features(sample) for sample in samples], dtype=float)
    names = tuple(str(column) for column in range(values.shape[1]))
    return Columns(names, values)


def _raw_features(sample: Sample) -> list[float]:
    """Return numbers from the configuration, the buffers' sizes and the GPU's data sheet."""
    options = sample.plan.options
    workload = sample.plan.workload
    tuning_parameters = [
        float(value)
        for name, value in sample.row.config.items()
        if not hasattr(options, name) and not isinstance(value, str)
    ]
    buffer_sizes = [float(size) for size in workload.footprint.sizes.values()]
    return [
        *_largest_first(tuning_parameters),
        *_largest_first(buffer_sizes),
        options.num_warps,
        options.num_stages,
        workload.programs,
        sample.row.method == "cold",
        sample.gpu.sm_count,
        sample.gpu.dram_bandwidth_gb_s,
        sample.gpu.peak_tflops("fp16"),
    ]


def _largest_first(values: list[float]) -> list[float]:
    """Fill `_SLOTS` with values by size, and then zeros. Names would not do, as they differ among kernels."""
    padded = sorted(values, reverse=True) + [0.0] * _SLOTS
    return padded[:_SLOTS]
