"""Adjusts the forecast of a kernel launch with stored measurements of the same launch.

An *anchor* is such a measurement, beside the forecast for it. It may be from another GPU or of another
configuration. The model's error on the anchor is taken to be correlated with its error on the new forecast,
and the more so the more alike the two are. As when one normal variable is conditioned on another, the
forecast moves by that share of the anchor's error, and its interval narrows. All errors are in log time.
"""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace

from hardware_specs import GpuSpec
from surrogate.model.forecast import Forecast
from surrogate.model.gpu_distance import GpuDistance, MeasuredGpu

OTHER_CONFIG_CORRELATION = 0.6
"""The correlation between the errors of two configurations of one launch, on one GPU."""
MIN_HALF_WIDTH = 0.04
"""The half-width in log time that remains even with a perfect anchor."""


@dataclass(frozen=True)
class Anchor:
    """A measurement of a launch on some GPU, and the model's forecast for that measurement."""

    gpu: GpuSpec
    forecast_us: float
    measured_us: float
    same_config: bool
    """Whether it is of the configuration that is now being forecast."""


def anchored(
    forecast: Forecast, gpu: GpuSpec, anchors: Sequence[Anchor], gpu_distance: GpuDistance
) -> Forecast:
    """Shift a forecast for `gpu` by the median error of the most similar anchors, and narrow its interval.

    There must be at least one anchor. `gpu_distance` describes the GPUs that the model was trained on.
    """
    correlation = max(_correlation(anchor, gpu) for anchor in anchors)
    closest = [anchor for anchor in anchors if _correlation(anchor, gpu) == correlation]
    error = statistics.median(math.log(anchor.measured_us / anchor.forecast_us) for anchor in closest)
    time_us = forecast.time_us * math.exp(correlation * error)

    # One part of the interval is for the GPU's distance from a measured GPU. An anchor's GPU may be nearer.
    old_gpu_half_width = gpu_distance.widening * gpu_distance.distance(gpu)
    new_gpu_half_width = min(old_gpu_half_width, gpu_distance.widening * _distance(closest[0], gpu))

    def margin(old_end_us: float) -> float:
        """Return the factor between the new time and one end of its interval."""
        old_half_width = math.log(old_end_us / forecast.time_us)
        kernel_variance = max(0.0, old_half_width**2 - old_gpu_half_width**2)
        variance = kernel_variance * (1 - correlation**2) + new_gpu_half_width**2 + MIN_HALF_WIDTH**2
        return math.exp(math.sqrt(variance))

    return replace(
        forecast,
        time_us=time_us,
        low_us=time_us / margin(forecast.low_us),
        high_us=time_us * margin(forecast.high_us),
    )


def _distance(anchor: Anchor, gpu: GpuSpec) -> float:
    return MeasuredGpu.of(gpu).distance(MeasuredGpu.of(anchor.gpu))


def _correlation(anchor: Anchor, gpu: GpuSpec) -> float:
    gpu_correlation = math.exp(-(_distance(anchor, gpu) ** 2))
    return gpu_correlation if anchor.same_config else gpu_correlation * OTHER_CONFIG_CORRELATION
