"""The result of `tuner rank a.py b.py`. These records, as JSON, are the output of `--json`.

An implementation is a whole script that does some job. The reference is a script that is trusted to do the
same job right, and that the others' outputs and times are compared with.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from collectors.records.outcomes import Status
from surrogate.llm.settings import Spend


@dataclass(frozen=True)
class Implementation:
    """A script with its total time on the GPU, forecast or measured, or the reason that it has none."""

    script: str
    """The path, as the user gave it."""
    status: Status = Status.OK
    detail: str = ""
    """What went wrong, or what a forecast leaves out."""
    time_us: float | None = None
    low_us: float | None = None
    high_us: float | None = None
    """With `low_us`, a forecast's 90% interval. For a measurement, both equal `time_us`."""
    measured: bool = False
    checked: bool = False
    """Whether its output was compared with a reference's."""
    check: str = ""
    """Where and how far it was compared, or why it was not. Empty if there is no reference."""
    flags: tuple[str, ...] = ()
    """Reasons to distrust its time or its output. A flagged implementation ranks below all that are sound."""
    speed_of_light_us: float = 0.0
    """A time that no honest implementation of the same job can beat on this GPU."""
    llm_probabilities: Mapping[str, float] | None = None
    """The probability that a language model gave to each outcome: a range of speed-ups, or a failure."""
    roofline_us: float = 0.0
    """The longer of two times at peak rates: its costliest step, and moving a model's tensors once."""


@dataclass(frozen=True)
class ImplementationRanking:
    """Implementations of one job on one GPU."""

    gpu: str
    implementations: tuple[Implementation, ...]
    """The fastest come first, and the broken last."""
    reference: Implementation | None = None
    fast_p: dict[str, float] | None = None
    """For each p, the share that is correct and over p times as fast as the reference."""
    llm: Spend | None = None
    """What was spent on a language model."""
