"""The outcome of comparing a candidate with the baseline."""

from dataclasses import dataclass
from enum import StrEnum


class Verdict(StrEnum):
    SAME = "same"
    DIFFERENT = "different"
    SUSPECT = "suspect"
    """The two differed, but in a run that cannot be trusted, such as one that was cut short."""
    UNKNOWN = "unknown"


class Hazard(StrEnum):
    """The kind of evidence that told a candidate from the baseline."""

    ANSWER = "answer"
    """They differ on ordinary data."""
    INTEGERS = "integers"
    """They differ on other lengths or indices than the script's."""
    FLOATS = "floats"
    """They differ on negative, equal, very large or very small floats."""
    STRUCTURE = "structure"
    SCHEDULE = "schedule"
    REPEATABILITY = "repeatability"


@dataclass(frozen=True)
class Evidence:
    verdict: Verdict = Verdict.UNKNOWN
    detail: str = ""
    """A verb phrase that says how the candidate differs and on which input, or why that is not known."""
    hazard: Hazard = Hazard.ANSWER
    prefetch_hazard: str = ""
    """A verb phrase that says what a `num_stages` above 1 would break in the candidate, if anything."""
    data_matter: bool = False
    """Whether a longer step from the baseline may fail on some data although this one does not."""

    @property
    def differs(self) -> bool:
        """Whether any difference was seen, even a doubtful one."""
        return self.verdict in (Verdict.DIFFERENT, Verdict.SUSPECT)


@dataclass(frozen=True)
class Hazards:
    """What one configuration risks by itself. Each is a verb phrase, and is empty if it does not apply."""

    prefetched: str = ""
    """What a loop's own `num_stages` breaks."""
    prefetchable: str = ""
    """What a `num_stages` above 1 in the launch breaks."""
    unordered_sum: str = ""


SAME = Evidence(Verdict.SAME)


def different(detail: str, hazard: Hazard = Hazard.ANSWER) -> Evidence:
    return Evidence(Verdict.DIFFERENT, detail, hazard)


def unknown(detail: str) -> Evidence:
    return Evidence(Verdict.UNKNOWN, detail)
