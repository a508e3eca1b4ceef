"""The file in which the processes of one command note what they read.

Each line is JSON: an `Input`, a text that says why the work must be done again next time, or null for the end
of a script. Lines are only appended, each in one write, so the capture host and its compilers need no lock.
"""

import json
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from collectors.inputs.states import Aspect, Input

FOLDER_PREFIX = "tuner-inputs-"


class Unrepeatable(Exception):
    """Work whose inputs are not all known, or which has effects. The message is the reason."""


@dataclass(frozen=True)
class Journal:
    """A journal, by its path, which is all that another process needs to add to it."""

    path: str

    def add(self, inputs: Iterable[Input]) -> None:
        self._append(list(inputs))

    def rule_out(self, reason: str) -> None:
        """Note that the work must be done again next time."""
        self._append([reason])

    def end_script(self) -> None:
        """Note that a script has been watched to its end."""
        self._append([None])

    def read(self) -> list[Input]:
        """Return the distinct inputs. Raises Unrepeatable if they do not tell the whole story."""
        try:
            entries = [json.loads(line) for line in Path(self.path).read_bytes().splitlines()]
        except (OSError, ValueError):
            raise Unrepeatable("the list of its inputs could not be written") from None
        for entry in entries:
            if isinstance(entry, str):
                raise Unrepeatable(entry)
        if None not in entries:
            raise Unrepeatable("no script was watched to its end")
        inputs = (Input(Aspect(aspect), path, state) for aspect, path, state in filter(None, entries))
        return list(dict.fromkeys(inputs))

    def _append(self, entries: Sequence[Input | str | None]) -> None:
        """Never raise, since this runs within the script's own calls. A journal with a gap is deleted."""
        lines = "".join(f"{json.dumps(entry)}\n" for entry in entries).encode()
        is_written = False
        with suppress(OSError):
            descriptor = os.open(self.path, os.O_WRONLY | os.O_APPEND)
            try:
                is_written = os.write(descriptor, lines) == len(lines)
            finally:
                os.close(descriptor)
        if not is_written:
            with suppress(OSError):
                os.unlink(self.path)


_current: ContextVar[Journal | None] = ContextVar("journal", default=None)


@contextmanager
def new_journal() -> Iterator[Journal]:
    """Start an empty journal. Every `WorkerPool` that is made within the block has its scripts watched."""
    with TemporaryDirectory(prefix=FOLDER_PREFIX) as folder:
        path = Path(folder, "journal")
        path.touch()
        journal = Journal(str(path))
        token = _current.set(journal)
        try:
            yield journal
        finally:
            _current.reset(token)


def current_journal() -> Journal | None:
    return _current.get()
