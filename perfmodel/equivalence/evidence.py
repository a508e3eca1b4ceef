"""The outcome of checking whether a candidate configuration of a launch computes the same as the baseline.

The baseline is the configuration that is trusted, usually the one in the user's script.
"""

from dataclasses import dataclass
from enum import StrEnum


class Verdict(StrEnum):
    """The answer to whether a candidate is the same computation as the baseline."""

    SAME = "same"
    """They agreed on every input that was tried."""
    DIFFERENT = "different"
    SUSPECT = "suspect"
    """They differed, but in a run that cannot be trusted, such as one that was cut short."""
    UNKNOWN = "unknown"
    """They could not be compared."""


class Hazard(StrEnum):
    """The kind of check that told a candidate from the baseline."""

    ANSWER = "answer"
    """They differ on ordinary data."""
    INTEGERS = "integers"
    """They differ on other lengths or indices than the script's."""
    FLOATS = "floats"
    """They differ on negative, equal, very large or very small floats."""
    STRUCTURE = "structure"
    """One has an operation, a load or a store that the other lacks."""
    SCHEDULE = "schedule"
    """The candidate may load a value before it has been written."""
    REPEATABILITY = "repeatability"
    """The candidate adds floats in no fixed order, where the baseline has one."""


@dataclass(frozen=True)
class Evidence:
    """A verdict on one candidate, with its reason."""

    verdict: Verdict = Verdict.UNKNOWN
    detail: str = ""
    """A verb phrase that says how the candidate differs and on which input, or why that is not known."""
    hazard: Hazard = Hazard.ANSWER
    """Which check found the difference, if there is one."""
    prefetch_hazard: str = ""
    """A verb phrase that says what a `num_stages` above 1 would break in the candidate, if anything."""
    data_matter: bool = False
    """Whether a value further from the baseline's may fail on some data, although this candidate does not."""

    @property
    def differs(self) -> bool:
        """Whether any difference was seen, even a doubtful one."""
        return self.verdict in (Verdict.DIFFERENT, Verdict.SUSPECT)


@dataclass(frozen=True)
class Hazards:
    """The risks that one configuration has by itself. Each is a verb phrase, or empty if it is absent."""

    prefetched: str = ""
    """What is broken by a `num_stages` that a loop of the kernel sets for itself."""
    prefetchable: str = ""
    """What is broken if the launch has a `num_stages` above 1."""
    unordered_sum: str = ""
    """Where atomics add floats in no fixed order, so that the result's bits change from run to run."""


SAME = Evidence(Verdict.SAME)


def different(detail: str, hazard: Hazard = Hazard.ANSWER) -> Evidence:
    """Return evidence that the candidate differs. `detail` is a verb phrase that says how."""
    return Evidence(verdict=Verdict.DIFFERENT, detail=detail, hazard=hazard)


def unknown(detail: str) -> Evidence:
    """Return evidence that the candidate could not be compared. `detail` is a verb phrase that says why."""
    return Evidence(verdict=Verdict.UNKNOWN, detail=detail)
