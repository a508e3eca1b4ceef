"""A predicted time with its interval."""

from dataclasses import dataclass
from enum import StrEnum

from perfmodel.estimate import Estimate


class Basis(StrEnum):
    """Whether a model was trained on this GPU, only on its architecture, or on neither."""

    GPU = "gpu_measured"
    ARCHITECTURE = "architecture_measured"
    SPEC = "spec_only"


@dataclass(frozen=True)
class Forecast(Estimate):
    """An estimate whose `time_us` has the learned correction. `limits_us` stay the analytical model's."""

    low_us: float
    high_us: float
    """The ends of a 90% interval."""
    basis: Basis
    analytical_us: float
    """The analytical time, before the correction."""
