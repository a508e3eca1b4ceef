"""A user's spec file: TOML, a spreadsheet, or lines typed by hand that TOML would refuse."""

import contextlib
import re
import tomllib
from pathlib import Path
from typing import Any

from collectors.errors import InputError
from collectors.io.tables import (
    MAX_TITLE_LINES,
    UNMISTAKABLE,
    TableRow,
    UserTable,
    check_table,
    fold,
    read_table,
)
from hardware_specs import GpuSpec, SpecError, load_gpu
from hardware_specs.checks import FIELD_TYPES, check_key
from hardware_specs.files import NotToml, read_toml
from hardware_specs.spec import TENSOR_DTYPES

MAX_ROWS = 1000
_KINDS = {**FIELD_TYPES, "extends": str, "format": int, "scale": dict}
_LISTS = [name for name, kind in FIELD_TYPES.items() if kind == tuple[str, ...]]
_RATES = [f"tensor_flops_per_clock.{dtype}" for dtype in TENSOR_DTYPES]
_COLUMNS = ["field", "value", *_KINDS, *_RATES, *(f"scale.{name}" for name in (*FIELD_TYPES, *_RATES))]


def read_gpu(name_or_path: str | Path) -> GpuSpec:
    """Like `load_gpu`, but a spec file may also be a spreadsheet or loose text. Raises SpecError."""
    return load_gpu(name_or_path, _read)


def _read(path: Path) -> dict[str, Any]:
    try:
        return read_toml(path)
    except NotToml as not_toml:
        try:
            cells = _typed_cells(path) or (path.suffix.lower() != ".toml" and _sheet_cells(path))
            if not cells:
                raise not_toml
            return _nested(cells)
        except InputError as error:
            raise SpecError(str(error)) from None


def _sheet_cells(path: Path) -> list[TableRow]:
    """Read a spreadsheet that has the columns `field` and `value`, or a column for each field."""
    table = read_table(path, _COLUMNS, MAX_ROWS)
    if {"field", "value"} <= set(table.columns):
        return [
            TableRow(row.path, row.line, {_key(row.cells["field"]): row.cells["value"]}) for row in table.rows
        ]
    row, *others = table.rows
    if others:
        raise InputError(
            f"{others[0].where}: a spec is of one GPU. Keep one row, or use the columns field and value."
        )
    return [TableRow(row.path, row.line, {_key(name): text}) for name, text in row.cells.items()]


def _typed_cells(path: Path) -> list[TableRow]:
    """Parse lines such as `SM count = 1.024`, below any title. Empty if another kind of line follows."""
    cells, prefix = list[TableRow](), ""
    for number, line in enumerate(check_table(path, MAX_ROWS), 1):
        line = re.sub(r"""("[^"]*"|'[^']*')|#.*""", lambda found: found[1] or "", line).strip()
        pair = re.fullmatch(r"(\w[\w .-]*?)\s*[=:]\s*(.+)", line)
        if heading := re.fullmatch(r"\[([\w .]+)\]", line):
            prefix = f"{heading[1]}."
        elif pair and (cells or prefix or "=" in line or _key(pair[1]) in _KINDS):
            cells.append(TableRow(str(path), number, {_key(prefix + pair[1]): pair[2]}))
        elif line and (cells or number > MAX_TITLE_LINES):
            return []
    return cells


def _key(text: str) -> str:
    return ".".join(map(fold, text.split(".")))


class _Fields(UserTable):
    """A spec's values, one to a row. They are read as one column, less its words and lists."""

    def texts_beside(self, column: str) -> list[str]:
        return [text for row in self.rows for key, text in row.cells.items() if not _is_text(key)]


def _is_text(key: str) -> bool:
    return key in _LISTS or _KINDS.get(key) is str


def _nested(cells: list[TableRow]) -> dict[str, Any]:
    """Build nested tables from rows that each have one cell, named by its dotted key."""
    numbers = _Fields((), tuple(cells))
    nested: dict[str, Any] = {}
    for row in cells:
        [key] = row.cells
        if row.is_blank(key):
            continue
        *parents, last = parts = key.split(".")
        check_key(parts[0], _KINDS)
        table = nested
        for parent in parents:
            table = table.setdefault(parent, {}) if isinstance(table, dict) else table
        if not isinstance(table, dict) or last in table:
            raise InputError(f"{row.where}: {key} is given twice. Keep one.")
        table[last] = _value(numbers, row, key)
    return nested


def _value(numbers: UserTable, row: TableRow, key: str) -> Any:
    text = row.cells[key]
    if _is_text(key):
        with contextlib.suppress(ValueError, RecursionError):
            if text.startswith(("[", '"', "'")):
                return tomllib.loads(f"value = {text}")["value"]
        return [part.strip() for part in re.split("[,;]", text)] if key in _LISTS else text
    if _KINDS.get(key) is int:
        return numbers.count(row, key)
    if not numbers.marks_shown(key) and re.fullmatch(r"[1-9]\.\d{3}", text) and "." not in key:
        raise row.refuse(key, UNMISTAKABLE)
    return numbers.number(row, key)
