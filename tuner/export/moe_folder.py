"""Writes MoE files into a user's folder, so that no entry is lost and no other layer gets slower."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from collectors.errors import InputError
from collectors.io.atomic_write import write_atomically
from tuner.export.moe_engines import InstalledEngine
from tuner.export.moe_files import DOWN_ENDING, Entries, as_text, parse_entries, read_entries

NOTE_SUFFIX = ".predicted.txt"
"""Of the note beside a file of predictions. The engines' loaders take no comment in the file itself."""


@dataclass(frozen=True)
class MoeFolder:
    path: Path
    engine: InstalledEngine | None

    def check_writable(self, name: str, predicting: bool) -> None:
        """Raise InputError if a file cannot be read, or may hold what predictions would spoil."""
        path = self.path / name
        if path.exists():
            read_entries(path)
        if predicting and path.exists() and not _is_predicted(path):
            raise InputError(
                f"{path} may hold measurements, which predictions must not replace. Change --out."
            )

    def write(
        self, texts: Mapping[str, str], defaults: Entries | None = None, predicted_for: str | None = None
    ) -> list[Path]:
        """Add entries to the files, and return their paths.

        An engine takes the nearest entry of a file. So any other token count keeps the entry that the file
        had, or else gets the one that the engine ships, or else one of `defaults`.
        """
        merged: dict[str, Entries] = {}
        for name, text in texts.items():
            first_product = merged.get(name.replace(DOWN_ENDING, ".json"), {})
            shipped = self.engine.shipped_entries(name) if self.engine else {}
            fallback = {**first_product, **shipped} or defaults or {}
            merged[name] = {**fallback, **self._kept(name, bool(predicted_for)), **parse_entries(text)}
        for name, entries in merged.items():
            _write(self.path / name, as_text(entries).encode(), predicted_for)
        self._copy_hidden_files()
        return [self.path / name for name in merged]

    def _kept(self, name: str, predicting: bool) -> Entries:
        """Return a file's entries, unless they are predictions that measurements now replace."""
        path = self.path / name
        return read_entries(path) if path.exists() and (predicting or not _is_predicted(path)) else {}

    def _copy_hidden_files(self) -> None:
        for name, original in self.engine.hidden_files().items() if self.engine else ():
            if not (self.path / name).exists():
                write_atomically(self.path / name, original.read_bytes())


def _write(path: Path, content: bytes, predicted_for: str | None) -> None:
    """Write the note before predictions and remove it after measurements, so that none goes unlabelled."""
    note_path = path.with_suffix(NOTE_SUFFIX)
    if predicted_for:
        note = (
            f"{path.name} holds predictions for the {predicted_for}. No entry was timed or checked.\n"
            f"This is said of the file whose SHA-256 is {_digest(content)}.\n"
        )
        write_atomically(note_path, note.encode())
    write_atomically(path, content)
    if not predicted_for:
        note_path.unlink(missing_ok=True)


def _is_predicted(path: Path) -> bool:
    """Return whether a file is the very one that its note calls predicted."""
    note = path.with_suffix(NOTE_SUFFIX)
    return note.exists() and _digest(path.read_bytes()).encode() in note.read_bytes()


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
