"""The records in which the gate gives its verdict. As JSON they are a part of the output of `--json`."""

from dataclasses import dataclass
from enum import StrEnum

from surrogate.model.ratio import TimeRatio
from tuner.commands.predict.answers import Answer, Ranking


class FailureKind(StrEnum):
    """A reason for which the gate fails."""

    INCOMPLETE = "incomplete"
    MISSING = "missing"
    UNFIT = "unfit"
    SLOWER = "slower"
    SPILLS = "spills"

    @property
    def headline(self) -> str:
        return _HEADLINES[self]


_HEADLINES = {
    FailureKind.INCOMPLETE: "The run is incomplete",
    FailureKind.MISSING: "A launch of the baseline no longer happens",
    FailureKind.UNFIT: "A configuration does not compile or fit",
    FailureKind.SLOWER: "Predicted to be slower",
    FailureKind.SPILLS: "Spills more registers",
}


@dataclass(frozen=True)
class BlamedLine:
    """A line of the source that a failure is put down to."""

    place: str
    """`file:line`. For a line that was removed, it is the place in the baseline."""
    text: str
    role: str
    """`edited`, `removed`, `costlier`, `launch` or `kernel`."""


@dataclass(frozen=True)
class Failure:
    """One reason for which the gate fails, on one GPU."""

    kind: FailureKind
    gpu: str
    detail: str
    kernel: str = ""
    signature: str = ""
    test: str = ""
    changes: tuple[str, ...] = ()
    """How the configuration and the arguments differ from the baseline's."""
    lines: tuple[BlamedLine, ...] = ()

    @property
    def subject(self) -> str:
        """The launch that failed, or else the test."""
        return f"{self.kernel}({self.signature})" if self.kernel else self.test


@dataclass(frozen=True)
class Comparison:
    """One launch on one GPU, beside its counterpart in the baseline. The times are predictions."""

    gpu: str
    kernel: str
    signature: str
    test: str
    outcome: str
    """`unchanged`, `changed` or `new`."""
    time_us: float | None
    spill_bytes: int
    baseline_us: float | None = None
    baseline_spill_bytes: int | None = None
    ratio: TimeRatio | None = None
    """`time_us` over `baseline_us`. None if either is unknown."""


@dataclass(frozen=True)
class Verdict:
    """The result of one run of the gate."""

    answers: tuple[Answer[Ranking], ...]
    """For each GPU, the forecast of every listed configuration."""
    failures: tuple[Failure, ...]
    comparisons: tuple[Comparison, ...]
    """Empty with no baseline."""
    notes: tuple[str, ...]
    """What the user should know, though it fails nothing."""

    @property
    def passed(self) -> bool:
        return not self.failures

    @property
    def is_complete(self) -> bool:
        """Whether the script made all its launches, as far as is known."""
        return all(failure.kind != FailureKind.INCOMPLETE for failure in self.failures)
