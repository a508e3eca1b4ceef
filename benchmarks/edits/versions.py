"""Reads the cases, and writes each original and each of its edits as a script.

A case is `NAME.py`, a script with one Triton launch, and `NAME.toml`. That has a table for each edit, with a
`summary` and the pairs of old and new text to `replace`.
"""

import tomllib
from dataclasses import dataclass
from pathlib import Path

from collectors.io.digests import text_digest

CASES = Path(__file__).with_name("cases")
ORIGINAL = "original"


@dataclass(frozen=True)
class Version:
    """A case's original script, or that script with one edit."""

    case: str
    edit: str
    path: Path
    digest: str
    """A digest of the script's text, which ties a measurement to it."""

    @property
    def name(self):
        return f"{self.case}/{self.edit}"


def write_versions(cases_folder, folder):
    """Write every version under `folder`. Return a list for each case, which starts with the original."""
    cases = []
    for table_path in sorted(cases_folder.glob("*.toml")):
        case = table_path.stem
        original = table_path.with_suffix(".py").read_text()
        texts = {ORIGINAL: original}
        for edit, table in tomllib.loads(table_path.read_text()).items():
            texts[edit] = edited(original, table["replace"], f"{case}/{edit}")
        cases.append([_write(folder, case, edit, text) for edit, text in texts.items()])
    if not cases:
        raise SystemExit(f"{cases_folder} holds no case. Each is a NAME.py with a NAME.toml.")
    return cases


def edited(text, replacements, name):
    for old, new in replacements:
        if old not in text:
            raise SystemExit(f"{name} replaces {old!r}, which its script lacks. Correct the edit.")
        text = text.replace(old, new)
    return text


def _write(folder, case, edit, text):
    path = folder / case / edit / f"{case}.py"
    path.parent.mkdir(parents=True)
    path.write_text(text)
    return Version(case, edit, path, text_digest(text))
