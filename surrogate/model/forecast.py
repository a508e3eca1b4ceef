"""A predicted time with its interval."""

from dataclasses import dataclass
from enum import StrEnum

from perfmodel.estimate import Estimate


class Basis(StrEnum):
    """How close the measurements behind a model come to a GPU."""

    GPU = "gpu_measured"
    ARCHITECTURE = "architecture_measured"
    SPEC = "spec_only"


@dataclass(frozen=True)
class Forecast(Estimate):
    """`time_us` is corrected, and `limits_us` stay the analytical model's."""

    low_us: float
    high_us: float
    """A 90% interval."""
    basis: Basis
    analytical_us: float
    """The time before its correction."""
