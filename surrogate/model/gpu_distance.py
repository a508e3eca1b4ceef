"""How far a GPU is from those that were measured, and how much that widens an interval."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from hardware_specs import GpuSpec
from surrogate.model.forecast import Basis

MIN_WIDENING = 0.25
"""A floor that was chosen, not fitted: public timings are all winners, which are easier to predict."""
_OTHER_PART, _OTHER_ARCHITECTURE, _OTHER_VENDOR = 0.2, 0.5, 1.5


@dataclass(frozen=True)
class MeasuredGpu:
    """The description of a training GPU that is stored in a model."""

    name: str
    vendor: str
    target: str
    proportions: tuple[float, ...]
    """Logarithms of its total SM clocks, and of its bandwidth, FLOPs and caches per SM."""

    @staticmethod
    def of(gpu: GpuSpec) -> "MeasuredGpu":
        sm_clocks = gpu.sm_count * gpu.clock_mhz
        amounts = (
            sm_clocks,
            gpu.dram_bandwidth_gb_s / sm_clocks,
            max(gpu.peak_tflops("fp16"), gpu.peak_tflops("fp32")) / sm_clocks,
            gpu.l2_bytes / gpu.sm_count,
            gpu.shared_bytes_per_sm,
        )
        proportions = tuple(round(math.log(amount), 3) for amount in amounts)
        return MeasuredGpu(gpu.name, gpu.vendor, gpu.target, proportions)

    def distance(self, other: "MeasuredGpu") -> float:
        if self == other:
            return 0.0
        kind = _OTHER_PART if self.target == other.target else _OTHER_ARCHITECTURE
        apart = math.dist(self.proportions, other.proportions) / math.sqrt(len(self.proportions))
        return math.hypot(kind if self.vendor == other.vendor else _OTHER_VENDOR, apart)


@dataclass(frozen=True)
class GpuDistance:
    measured: tuple[MeasuredGpu, ...]
    widening: float = MIN_WIDENING
    """Log time for each unit of distance. It adds to an interval's half width in quadrature."""

    @staticmethod
    def of(gpus: Sequence[GpuSpec]) -> "GpuDistance":
        return GpuDistance(tuple(sorted(set(map(MeasuredGpu.of, set(gpus))), key=repr)))

    def distance(self, gpu: GpuSpec) -> float:
        if gpu.calibration_rows:
            return 0.0
        return min(MeasuredGpu.of(gpu).distance(measured_gpu) for measured_gpu in self.measured)

    def basis(self, gpu: GpuSpec) -> Basis:
        if not self.distance(gpu):
            return Basis.GPU
        same_target = any(measured_gpu.target == gpu.target for measured_gpu in self.measured)
        return Basis.ARCHITECTURE if same_target else Basis.SPEC
