"""A predicted time with its interval."""

from dataclasses import dataclass
from enum import StrEnum

from perfmodel.estimate import Estimate


class Basis(StrEnum):
    """Whether a model was trained on this GPU, only on its architecture, or on neither."""

    GPU = "gpu_measured"
    ARCHITECTURE = "architecture_measured"
    SPEC = "spec_only"


class Doubt(StrEnum):
    """What widens an interval."""

    NOVEL = "novel_kernel"
    UNSEEN = "unseen_by_analysis"
    ERRATIC = "erratic_kind"
    GPU = "unmeasured_gpu"

    @property
    def clause(self) -> str:
        return {
            Doubt.NOVEL: "the kernel is far from all that the model was trained on",
            Doubt.UNSEEN: "the analysis had to guess at its data or its operations",
            Doubt.ERRATIC: "forecasts of similar kernels were often far off",
            Doubt.GPU: "this GPU was not measured",
        }[self]


@dataclass(frozen=True)
class Forecast(Estimate):
    """An estimate whose `time_us` has the learned correction. `limits_us` stay the analytical model's."""

    low_us: float
    high_us: float
    """The ends of a 90% interval."""
    basis: Basis
    analytical_us: float
    """The analytical time, before the correction."""
    widened_by: tuple[Doubt, ...] = ()
    """If the interval is wide, its main causes, the largest first."""
