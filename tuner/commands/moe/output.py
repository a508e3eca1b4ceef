"""Writes an engine's files. One with predictions gets a note beside it, as the loaders take no comment."""

import hashlib
from collections.abc import Mapping
from pathlib import Path

from collectors.errors import InputError
from collectors.io.atomic_write import write_atomically

NOTE_SUFFIX = ".predicted.txt"


def check_replaceable(path: Path) -> None:
    """Raises InputError unless the file is absent, or is the very one that its note calls predicted."""
    note = path.with_suffix(NOTE_SUFFIX)
    if path.exists() and not (note.exists() and _digest(path.read_bytes()).encode() in note.read_bytes()):
        raise InputError(f"{path} may hold measurements, which predictions must not replace. Change --out.")


def write_files(folder: Path, texts: Mapping[str, str], predicted_for: str | None) -> tuple[str, ...]:
    """A note is written before predictions and removed after measurements, so that none goes unlabelled."""
    for name, text in texts.items():
        path, content = folder / name, text.encode()
        if predicted_for:
            note = (
                f"{path.name} holds predictions for the {predicted_for}. No entry was timed or checked.\n"
                f"This is said of the file whose SHA-256 is {_digest(content)}.\n"
            )
            write_atomically(path.with_suffix(NOTE_SUFFIX), note.encode())
        write_atomically(path, content)
        if not predicted_for:
            path.with_suffix(NOTE_SUFFIX).unlink(missing_ok=True)
    return tuple(str(folder / name) for name in texts)


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
