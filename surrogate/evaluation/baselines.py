"""Baselines that the surrogate is compared with. Each returns log times."""

from collections.abc import Sequence

import numpy as np

from perfmodel.calibration import shipped
from perfmodel.explain import speed_of_light_us
from surrogate.arrays import Floats
from surrogate.model.trees import Columns, Trees
from surrogate.training.examples import Examples
from surrogate.training.samples import Sample

_SLOTS = 6


def roofline(samples: Sequence[Sample]) -> Floats:
    """The roofline time (the speed of light), plus the launch floor."""
    constants = shipped()
    cold = [sample.row.method == "cold" for sample in samples]
    times_us: Floats = np.where(cold, constants.cold_floor_us, constants.graph_floor_us)
    times_us += [speed_of_light_us(sample.plan) for sample in samples]
    return np.log(times_us)


def raw_parameters(samples: Sequence[Sample]) -> Columns:
    """Features from the configuration, buffer sizes and data sheet, sorted by value since names differ."""

    def slots(values: list[float]) -> list[float]:
        return [*sorted(values, reverse=True), *[0.0] * _SLOTS][:_SLOTS]

    rows = []
    for sample in samples:
        gpu, options, workload = sample.gpu, sample.plan.options, sample.plan.workload
        tiling = [value for name, value in sample.row.config.items() if not hasattr(options, name)]
        rows.append(
            [
                *slots([float(value) for value in tiling if not isinstance(value, str)]),
                *slots(list(map(float, workload.footprint.sizes.values()))),
                *(options.num_warps, options.num_stages, workload.programs, sample.row.method == "cold"),
                *(gpu.sm_count, gpu.dram_bandwidth_gb_s, gpu.peak_tflops("fp16")),
            ]
        )
    return Columns(tuple(map(str, range(len(rows[0])))), np.array(rows, dtype=float))


def random_forest(known: Examples, wanted: Sequence[Sample]) -> Floats:
    return Trees.fit_forest(raw_parameters(known.samples), known.truth).predict(raw_parameters(wanted))
