"""Adjusts a forecast with measurements of the same launch, on this GPU or another."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace

from hardware_specs import GpuSpec
from surrogate.model.forecast import Forecast
from surrogate.model.gpu_distance import GpuDistance, MeasuredGpu

OTHER_CONFIG_CORRELATION = 0.6
MIN_HALF_WIDTH = 0.04


@dataclass(frozen=True)
class Anchor:
    gpu: GpuSpec
    forecast_us: float
    measured_us: float
    same_config: bool


def anchored(
    forecast: Forecast, gpu: GpuSpec, anchors: Sequence[Anchor], gpu_distance: GpuDistance
) -> Forecast:
    """Shift a forecast by the error of the most similar anchors, in proportion to their similarity."""

    def distance(anchor: Anchor) -> float:
        return MeasuredGpu.of(gpu).distance(MeasuredGpu.of(anchor.gpu))

    def correlation_of(anchor: Anchor) -> float:
        return math.exp(-(distance(anchor) ** 2)) * (1 if anchor.same_config else OTHER_CONFIG_CORRELATION)

    correlation = max(map(correlation_of, anchors))
    closest = [anchor for anchor in anchors if correlation_of(anchor) == correlation]
    error = statistics.median(math.log(anchor.measured_us / anchor.forecast_us) for anchor in closest)
    time_us = forecast.time_us * math.exp(correlation * error)
    before = gpu_distance.widening * gpu_distance.distance(gpu)
    after = min(before, gpu_distance.widening * distance(closest[0]))

    def factor(end_us: float) -> float:
        own_variance = max(0.0, math.log(end_us / forecast.time_us) ** 2 - before**2)
        return math.exp(math.sqrt(own_variance * (1 - correlation**2) + after**2 + MIN_HALF_WIDTH**2))

    low_us, high_us = time_us / factor(forecast.low_us), time_us * factor(forecast.high_us)
    return replace(forecast, time_us=time_us, low_us=low_us, high_us=high_us)
