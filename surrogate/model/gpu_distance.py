"""Says how far a GPU is from those that a model was trained on, and how much that widens an interval.

The distance between two GPUs has two parts, which add in quadrature: a step for being another part, another
architecture or another vendor's, and the root mean square difference between their log proportions.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from hardware_specs import GpuSpec
from surrogate.model.forecast import Basis

MIN_WIDENING = 0.25
"""A floor that was chosen, not fitted: public timings are of tuned kernels, which are easier to predict."""
_OTHER_PART_DISTANCE = 0.2
_OTHER_ARCHITECTURE_DISTANCE = 0.5
_OTHER_VENDOR_DISTANCE = 1.5


@dataclass(frozen=True)
class MeasuredGpu:
    """The description of a GPU from which distances are taken. A model stores one for each training GPU."""

    name: str
    vendor: str
    target: str
    """The architecture that the compiler targets, such as `sm_90`."""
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
        return MeasuredGpu(name=gpu.name, vendor=gpu.vendor, target=gpu.target, proportions=proportions)

    def distance(self, other: "MeasuredGpu") -> float:
        if self == other:
            return 0.0
        if self.vendor != other.vendor:
            step = _OTHER_VENDOR_DISTANCE
        elif self.target != other.target:
            step = _OTHER_ARCHITECTURE_DISTANCE
        else:
            step = _OTHER_PART_DISTANCE
        disproportion = math.dist(self.proportions, other.proportions) / math.sqrt(len(self.proportions))
        return math.hypot(step, disproportion)


@dataclass(frozen=True)
class GpuDistance:
    """The GPUs that a model was trained on, and the rate at which its intervals widen away from them."""

    measured: tuple[MeasuredGpu, ...]
    widening: float = MIN_WIDENING
    """Log time for each unit of distance. It adds to an interval's half-width in quadrature."""

    @staticmethod
    def of(gpus: Sequence[GpuSpec]) -> "GpuDistance":
        """Describe the training GPUs, which may be listed more than once and in any order."""
        distinct = {MeasuredGpu.of(gpu) for gpu in set(gpus)}
        return GpuDistance(measured=tuple(sorted(distinct, key=repr)))

    def distance(self, gpu: GpuSpec) -> float:
        """Return the distance to the nearest training GPU. It is 0 for a GPU that the user has calibrated."""
        if gpu.calibration_rows:
            return 0.0
        described = MeasuredGpu.of(gpu)
        return min(described.distance(measured_gpu) for measured_gpu in self.measured)

    def basis(self, gpu: GpuSpec) -> Basis:
        """Say whether this GPU was measured, or only its architecture, or neither."""
        if self.distance(gpu) == 0:
            return Basis.GPU
        if any(measured_gpu.target == gpu.target for measured_gpu in self.measured):
            return Basis.ARCHITECTURE
        return Basis.SPEC
