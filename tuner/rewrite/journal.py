"""The journal of `tuner optimize`: every rewrite that was tried for one launch, with its outcome.

Each launch has a folder in `.tuner/optimize`, with the journal as JSON. A later run on that launch resumes
from it. Runs on other launches draw lessons from it, to show the language model what has paid off.
"""

import json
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
"""The version of the file. The attempts in format 1 passed a weaker check, and are checked again."""
FOLDER = Path(".tuner", "optimize")
FILE_NAME = "journal.json"
MAX_GAIN_LESSONS = 3
MAX_LOSS_LESSONS = 1


@dataclass(frozen=True)
class Lesson:
    """A change that was made to some kernel, and its measured effect."""

    plan: str
    """The change, in its author's words."""
    bound: str
    """The resource of the GPU that limited the kernel before the change."""
    speedup: float


@dataclass
class Journal:
    """The state of the search for one launch."""

    baseline: Baseline | None = None
    attempts: list[Attempt] = field(default_factory=list)
    """An attempt's number is its index here."""
    format: int = FORMAT

    @staticmethod
    def read(folder: Path) -> "Journal":
        """Return a folder's journal, or a new one. Raises InputError if it is damaged or too new."""
        path = folder / FILE_NAME
        if not path.exists():
            return Journal()
        try:
            document = printable_json(json.loads(path.read_bytes()))
            if document["format"] <= FORMAT:
                return convert(document, Journal)
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f"{path} is damaged ({error}). Move it away to start again.") from None
        raise InputError(f"{path} has format {document['format']}, newer than {FORMAT}. Upgrade tuner.")

    def write(self, folder: Path) -> None:
        write_atomically(folder / FILE_NAME, to_json(self).encode(), "Free some space there.")

    def lessons(self) -> list[Lesson]:
        """Return a lesson for each measured rewrite, against its parent if that was measured too."""
        lessons = []
        for attempt in self.attempts:
            if attempt.number == ORIGINAL or not (attempt.speedup and attempt.plan):
                continue
            parent = self.attempts[attempt.parent]
            if not parent.speedup:
                parent = self.attempts[ORIGINAL]
            speedup = attempt.speedup / (parent.speedup or 1.0)
            lessons.append(Lesson(plan=attempt.plan, bound=parent.bound, speedup=speedup))
        return lessons


def lessons_for(bound: str, launch_folder: Path) -> list[Lesson]:
    """Return the lessons of other launches for a kernel that is limited by the resource `bound`.

    These are the largest gains, with those under the same bound first, and the worst loss under that bound.
    """
    other_folders = {path.parent for path in FOLDER.glob(f"*/{FILE_NAME}")} - {launch_folder}
    lessons = []
    for folder in sorted(other_folders):
        with suppress(InputError):
            lessons += Journal.read(folder).lessons()
    gains = [lesson for lesson in lessons if lesson.speedup >= MIN_GAIN]
    gains.sort(key=lambda lesson: (lesson.bound != bound, -lesson.speedup))
    losses = [lesson for lesson in lessons if lesson.speedup < 1 and lesson.bound == bound]
    losses.sort(key=lambda lesson: lesson.speedup)
    return gains[:MAX_GAIN_LESSONS] + losses[:MAX_LOSS_LESSONS]
