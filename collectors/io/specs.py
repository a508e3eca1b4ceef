"""Reads a spec, the description of a GPU, from a user's file that need not be valid TOML.

`hardware_specs` loads and checks specs in TOML. This module gives it the same nested dictionary from two
looser forms: lines typed by hand, such as `SM count: 1.024`, and a spreadsheet. Both are first turned into
*entries*. An entry is a table's row with a single cell, whose name is a field's dotted key, such as
`scale.l2_bytes`. Numbers are then read as in any user's table, with a point or a comma for decimals.
"""

import contextlib
import re
import tomllib
from pathlib import Path
from typing import Any, TypeAlias

from collectors.errors import InputError
from collectors.io.tables import (
    MAX_TITLE_LINES,
    UNMISTAKABLE,
    TableRow,
    UserTable,
    check_table,
    fold_name,
    read_table,
)
from hardware_specs import GpuSpec, SpecError, load_gpu
from hardware_specs.checks import FIELD_TYPES, check_key
from hardware_specs.files import NotToml, read_toml
from hardware_specs.spec import TENSOR_DTYPES

MAX_ROWS = 1000

_TomlValue: TypeAlias = Any
"""A number, a text, a list or a nested table, whose type `hardware_specs` will check."""

_KEY_TYPES = {**FIELD_TYPES, "extends": str, "format": int, "scale": dict}
"""The type of each top-level key of a spec file."""
_LIST_KEYS = [name for name, field_type in FIELD_TYPES.items() if field_type == tuple[str, ...]]
_TENSOR_RATE_KEYS = [f"tensor_flops_per_clock.{dtype}" for dtype in TENSOR_DTYPES]
_SCALE_KEYS = [f"scale.{name}" for name in (*FIELD_TYPES, *_TENSOR_RATE_KEYS)]
_SPREADSHEET_COLUMNS = ["field", "value", *_KEY_TYPES, *_TENSOR_RATE_KEYS, *_SCALE_KEYS]

_QUOTED_TEXT_OR_COMMENT = re.compile(r"""("[^"]*"|'[^']*')|#.*""")
_HEADING = re.compile(r"\[([\w .]+)\]")
_KEY_AND_VALUE = re.compile(r"(\w[\w .-]*?)\s*[=:]\s*(.+)")


def read_gpu(name_or_path: str | Path) -> GpuSpec:
    """Return the spec of a built-in GPU or of a user's file, in any of the three forms. Raises SpecError."""
    return load_gpu(name_or_path, _read_spec_file)


def _read_spec_file(path: Path) -> dict[str, _TomlValue]:
    """Try TOML, then typed lines, then a spreadsheet. If none fits, raise the error that TOML gave."""
    try:
        return read_toml(path)
    except NotToml as not_toml:
        try:
            entries = _typed_entries(path)
            if not entries and path.suffix.lower() != ".toml":
                entries = _spreadsheet_entries(path)
            if not entries:
                raise not_toml
            return _nest(entries)
        except InputError as error:
            raise SpecError(str(error)) from None


def _typed_entries(path: Path) -> list[TableRow]:
    """Parse lines such as `SM count = 1.024`, below any title. Return none if other text follows them."""
    entries: list[TableRow] = []
    key_prefix = ""  # From the last heading, such as `[scale]`.
    for line_number, raw_line in enumerate(check_table(path, MAX_ROWS), 1):
        line = _without_comment(raw_line).strip()
        if not line:
            continue
        if heading := _HEADING.fullmatch(line):
            key_prefix = f"{heading[1]}."
            continue
        if pair := _KEY_AND_VALUE.fullmatch(line):
            name, text = pair.groups()
            # A title may have a colon too, as in `Draft: mine`.
            past_title = bool(entries or key_prefix)
            if past_title or "=" in line or _fold_key(name) in _KEY_TYPES:
                entries.append(_entry(str(path), line_number, key_prefix + name, text))
                continue
        if entries or line_number > MAX_TITLE_LINES:
            return []
    return entries


def _spreadsheet_entries(path: Path) -> list[TableRow]:
    """Read a spreadsheet with the columns `field` and `value`, or one row with a column for each field."""
    table = read_table(path, _SPREADSHEET_COLUMNS, MAX_ROWS)
    if {"field", "value"} <= set(table.columns):
        return [_entry(row.path, row.line, row.cells["field"], row.cells["value"]) for row in table.rows]
    if len(table.rows) > 1:
        raise InputError(
            f"{table.rows[1].where}: a spec is of one GPU. Keep one row, or use the columns field and value."
        )
    [row] = table.rows
    return [_entry(row.path, row.line, name, text) for name, text in row.cells.items()]


def _entry(path: str, line: int, name: str, text: str) -> TableRow:
    return TableRow(path=path, line=line, cells={_fold_key(name): text})


def _without_comment(line: str) -> str:
    """Remove everything from the first `#` that is not within quotes."""
    return _QUOTED_TEXT_OR_COMMENT.sub(lambda match: match[1] or "", line)


def _fold_key(name: str) -> str:
    """Spell a dotted key in the standard way, so that `Scale.L2 bytes` becomes `scale.l2_bytes`."""
    return ".".join(fold_name(part) for part in name.split("."))


def _holds_text(key: str) -> bool:
    """Return whether a field holds a word or a list of words, and not a number."""
    return key in _LIST_KEYS or _KEY_TYPES.get(key) is str


class _EntryTable(UserTable):
    """A spec's entries as a table, in which all the numbers together show the decimal mark."""

    def texts_beside(self, column: str) -> list[str]:
        texts = []
        for entry in self.rows:
            texts += [text for key, text in entry.cells.items() if not _holds_text(key)]
        return texts


def _nest(entries: list[TableRow]) -> dict[str, _TomlValue]:
    """Build the dictionary that TOML would give, with a nested table for each dot in a key."""
    entry_table = _EntryTable(columns=(), rows=tuple(entries))
    document: dict[str, _TomlValue] = {}
    for entry in entries:
        [key] = entry.cells
        if entry.is_blank(key):
            continue
        key_parts = key.split(".")
        check_key(key_parts[0], _KEY_TYPES)
        *parent_names, last_name = key_parts
        parent = document
        for name in parent_names:
            if isinstance(parent, dict):
                parent = parent.setdefault(name, {})
        if not isinstance(parent, dict) or last_name in parent:
            raise InputError(f"{entry.where}: {key} is given twice. Keep one.")
        if _holds_text(key):
            parent[last_name] = _text_value(key, entry.cells[key])
        else:
            parent[last_name] = _number_value(entry_table, entry, key)
    return document


def _text_value(key: str, text: str) -> _TomlValue:
    """Read a word or a list of words, which may be written with TOML's quotes and brackets or without."""
    if text.startswith(("[", '"', "'")):
        with contextlib.suppress(ValueError, RecursionError):
            return tomllib.loads(f"value = {text}")["value"]
    if key in _LIST_KEYS:
        return [word.strip() for word in re.split("[,;]", text)]
    return text


def _number_value(entry_table: _EntryTable, entry: TableRow, key: str) -> float:
    if _KEY_TYPES.get(key) is int:
        return entry_table.count(entry, key)
    # A clock of `1.755` may well be 1755 MHz. Under a dotted key, such as a scale, it is read as decimals.
    may_be_thousands = "." not in key and re.fullmatch(r"[1-9]\.\d{3}", entry.cells[key])
    if may_be_thousands and not entry_table.marks_shown(key):
        raise entry.refuse(key, UNMISTAKABLE)
    return entry_table.number(entry, key)
