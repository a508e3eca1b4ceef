"""The record of a kernel's predicted time with its interval, which the learned model gives to its callers.

An `Estimate` is what the analytical model says of one configuration. A `Forecast` adds the learned
correction, an interval, and the reasons why that interval is as wide as it is.
"""

from dataclasses import dataclass
from enum import StrEnum

from perfmodel.estimate import Estimate


class Basis(StrEnum):
    """The evidence behind a forecast: timings of this GPU, only of its architecture, or of neither."""

    GPU = "gpu_measured"
    ARCHITECTURE = "architecture_measured"
    SPEC = "spec_only"


class Doubt(StrEnum):
    """A cause of a wide interval."""

    NOVEL = "novel_kernel"
    UNSEEN = "unseen_by_analysis"
    ERRATIC = "erratic_kind"
    GPU = "unmeasured_gpu"

    @property
    def clause(self) -> str:
        """The cause in words, as it is shown to the user."""
        return _CLAUSES[self]


_CLAUSES = {
    Doubt.NOVEL: "the kernel is far from all that the model was trained on",
    Doubt.UNSEEN: "the analysis had to guess at its data or its operations",
    Doubt.ERRATIC: "forecasts of similar kernels were often far off",
    Doubt.GPU: "this GPU was not measured",
}


@dataclass(frozen=True)
class Forecast(Estimate):
    """An estimate whose `time_us` has the learned correction. Its other fields stay analytical."""

    low_us: float
    high_us: float
    """The ends of a 90% interval."""
    basis: Basis
    analytical_us: float
    """The analytical time, before the correction."""
    widened_by: tuple[Doubt, ...] = ()
    """If the interval is wide, its main causes, the largest first."""
