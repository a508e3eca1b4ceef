"""Whether a script, or a run of pytest, got as far as all its launches on the fake GPU."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Interruption:
    """An error that kept a script or a test from making its launches."""

    cause: str
    test: str = ""
    """pytest's name for the test or the file. Empty if the script itself stopped."""


@dataclass(frozen=True)
class Completeness:
    """The errors that a capture met, and the tests to which its launches belong."""

    interruptions: tuple[Interruption, ...] = ()
    tests_by_call: Mapping[str, str] = field(default_factory=dict)
    """For each call digest, the first test that made the call."""
