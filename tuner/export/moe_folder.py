"""Writes MoE files into a user's folder, so that no entry is lost and no other layer gets slower.

An MoE file tells vLLM or SGLang which configuration of its mixture-of-experts kernel to use. It has one
entry for each number of tokens: see `moe_files.py`. Entries are either measured on a GPU or only predicted.
The engines allow no comment in the file, so a file of predictions is labelled by a note beside it.
"""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from collectors.errors import InputError
from collectors.io.atomic_write import write_atomically
from tuner.export.moe_engines import InstalledEngine
from tuner.export.moe_files import DOWN_ENDING, Entries, as_text, parse_entries, read_entries

NOTE_SUFFIX = ".predicted.txt"
"""The suffix of the note beside a file of predictions."""


@dataclass(frozen=True)
class MoeFolder:
    """The folder that an engine is told to read its tuned files from."""

    path: Path
    engine: InstalledEngine | None
    """None if the engine is not installed here, so that its shipped files are unknown."""

    def check_writable(self, name: str, predicting: bool) -> None:
        """Raise InputError if a file cannot be read, or if predictions would replace measurements in it."""
        path = self.path / name
        if not path.exists():
            return
        read_entries(path)
        if predicting and not _is_predicted(path):
            raise InputError(
                f"{path} may hold measurements, which predictions must not replace. Change --out."
            )

    def write(
        self, texts: Mapping[str, str], defaults: Entries | None = None, predicted_for: str | None = None
    ) -> list[Path]:
        """Add the entries of each text to the file with its relative path, and return the files' paths.

        An engine takes the nearest entry of a file. So a token count that was not tuned keeps the entry that
        the file had, or else gets the one that the engine ships, or else one of `defaults`. If the entries
        are predictions, `predicted_for` names their GPU.
        """
        entries_by_name: dict[str, Entries] = {}
        for name, text in texts.items():
            # The file for the second product starts from the entries of the file for the first.
            inherited = entries_by_name.get(name.replace(DOWN_ENDING, ".json"), {})
            shipped = self.engine.shipped_entries(name) if self.engine else {}
            fallback = {**inherited, **shipped} or defaults or {}
            kept = self._entries_to_keep(name, predicting=bool(predicted_for))
            entries_by_name[name] = {**fallback, **kept, **parse_entries(text)}
        for name, entries in entries_by_name.items():
            _write_with_note(self.path / name, as_text(entries).encode(), predicted_for)
        self._copy_hidden_files()
        return [self.path / name for name in entries_by_name]

    def _entries_to_keep(self, name: str, predicting: bool) -> Entries:
        """Return a file's present entries, unless they are predictions that measurements now replace."""
        path = self.path / name
        if path.exists() and (predicting or not _is_predicted(path)):
            return read_entries(path)
        return {}

    def _copy_hidden_files(self) -> None:
        """Copy in the files for other layers, which the engine would not find once it reads this folder."""
        if not self.engine:
            return
        for name, shipped_path in self.engine.hidden_files().items():
            if not (self.path / name).exists():
                write_atomically(self.path / name, shipped_path.read_bytes())


def _write_with_note(path: Path, content: bytes, predicted_for: str | None) -> None:
    """Write a file. The note comes before predictions and goes after measurements, so none is unlabelled."""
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
    """Return whether a file has a note of predictions, and has not changed since that was written."""
    note_path = path.with_suffix(NOTE_SUFFIX)
    return note_path.exists() and _digest(path.read_bytes()).encode() in note_path.read_bytes()


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
