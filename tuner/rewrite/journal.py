"""A journal for each launch in `.tuner/optimize`, from which a search resumes and later ones learn."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from msgspec import convert

from collectors.errors import InputError
from collectors.io.atomic_write import write_atomically
from collectors.io.json_text import to_json
from collectors.io.printable import printable_json
from tuner.rewrite.attempt import ORIGINAL, Attempt
from tuner.rewrite.funnel import Baseline
from tuner.rewrite.selection import MIN_GAIN

FORMAT = 2
"""The attempts in format 1 passed a weaker check."""
FOLDER = Path(".tuner", "optimize")
FILE_NAME = "journal.json"
MAX_LESSONS = 4


@dataclass(frozen=True)
class Lesson:
    plan: str
    bound: str
    """What limited the kernel that was changed."""
    speedup: float
    """Measured, over that kernel."""


@dataclass
class Journal:
    baseline: Baseline | None = None
    attempts: list[Attempt] = field(default_factory=list)
    """In the order of their numbers."""
    format: int = FORMAT

    @staticmethod
    def read(folder: Path) -> "Journal":
        if not (path := folder / FILE_NAME).exists():
            return Journal()
        try:
            if (stored := printable_json(json.loads(path.read_bytes())))["format"] <= FORMAT:
                return convert(stored, Journal)
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f"{path} is damaged ({error}). Move it away to start again.") from None
        raise InputError(f"{path} has format {stored['format']}, newer than {FORMAT}. Upgrade tuner.")

    def write(self, folder: Path) -> None:
        write_atomically(folder / FILE_NAME, to_json(self).encode(), "Free some space there.")

    def lessons(self) -> Iterator[Lesson]:
        for own in (own for own in self.attempts if own.speedup and own.plan and own.number != ORIGINAL):
            parent = self.attempts[own.parent]
            parent = parent if parent.speedup else self.attempts[ORIGINAL]
            yield Lesson(own.plan, parent.bound, (own.speedup or 0.0) / (parent.speedup or 1.0))


def lessons_for(bound: str, own_folder: Path) -> list[Lesson]:
    """From other launches: the largest gains, those on the same bottleneck first, and its worst loss."""
    found: list[Lesson] = []
    for folder in sorted({path.parent for path in FOLDER.glob(f"*/{FILE_NAME}")} - {own_folder}):
        with suppress(InputError):
            found += Journal.read(folder).lessons()
    gains = sorted(
        (own for own in found if own.speedup >= MIN_GAIN), key=lambda own: (own.bound != bound, -own.speedup)
    )
    losses = sorted(
        (own for own in found if own.speedup < 1 and own.bound == bound), key=lambda own: own.speedup
    )
    return [*gains[: MAX_LESSONS - 1], *losses[:1]]
