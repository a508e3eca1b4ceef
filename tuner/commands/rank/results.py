"""What `tuner rank a.py b.py` returns."""

from collections.abc import Mapping
from dataclasses import dataclass

from collectors.records.outcomes import Status
from surrogate.llm.settings import Spend


@dataclass(frozen=True)
class Implementation:
    script: str
    status: Status = Status.OK
    detail: str = ""
    time_us: float | None = None
    low_us: float | None = None
    high_us: float | None = None
    measured: bool = False
    checked: bool = False
    """Whether its output was compared with a reference's."""
    flags: tuple[str, ...] = ()
    speed_of_light_us: float = 0.0
    llm_probabilities: Mapping[str, float] | None = None
    """The probability that a language model gave to each outcome."""
    roofline_us: float = 0.0
    """For a model, the time to move its inputs, weights and outputs once, or for its costliest step."""


@dataclass(frozen=True)
class ImplementationRanking:
    gpu: str
    implementations: tuple[Implementation, ...]
    reference: Implementation | None = None
    fast_p: dict[str, float] | None = None
    """For each p, the share that is correct and over p times as fast as the reference."""
    llm: Spend | None = None
