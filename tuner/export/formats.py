"""Winners as text that other tools read."""

import csv
import io
import json
import re
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path

from msgspec import convert

from collectors.errors import InputError
from collectors.io.json_text import to_json
from collectors.io.text import read_text
from collectors.winner import Winner
from tuner.formatting import triton_config
from tuner.store.database import DEFAULT_PATH, locate, stored_winners

FORMAT = 1
MAX_BYTES = 64 * 2**20
_COLUMNS = ("kernel", "signature", "scalars", "gpu", "triton_version", "timing", "time_us", "baseline_us")


def read_winners(results: Path | None, optional: bool = False) -> list[Winner]:
    """From a store, its folder, or `as_json`'s output. `optional` lets the default store be absent."""
    path = locate(results or DEFAULT_PATH)
    if not path.is_file():
        if optional and not results:
            return []
        raise InputError(
            f"{path} does not exist. Run `tuner run` first, or name a .tuner folder or an exported JSON file."
        )
    if path.suffix == DEFAULT_PATH.suffix:
        return stored_winners(path)
    text = read_text(path, "winners", MAX_BYTES)
    try:
        document = json.loads(text)
        if document["format"] <= FORMAT:
            return [_checked(convert(winner, Winner)) for winner in document["winners"]]
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise InputError(f"{path} is not the output of `tuner export --format json`.") from None
    raise InputError(f"{path} comes from a newer tuner. Upgrade.")


def _checked(winner: Winner) -> Winner:
    texts = [getattr(winner, field.name) for field in fields(Winner) if field.type is str]
    if not all(isinstance(text, str) for text in texts) or min(winner.time_us, winner.baseline_us or 1) <= 0:
        raise ValueError(winner)
    return winner


def as_json(winners: Sequence[Winner]) -> str:
    return to_json({"format": FORMAT, "winners": winners}, indent=1) + "\n"


def as_csv(winners: Sequence[Winner]) -> str:
    names, text = list(dict.fromkeys(name for winner in winners for name in winner.config)), io.StringIO()
    rows: list[Sequence[object]] = [[*_COLUMNS, "checked", *names]]
    rows += (
        [
            *(getattr(winner, name) for name in _COLUMNS),
            bool(winner.device_name),
            *map(winner.config.get, names),
        ]
        for winner in winners
    )
    csv.writer(text, lineterminator="\n").writerows(map(_inert, row) for row in rows)
    return text.getvalue()


def _inert(cell: object) -> object:
    """A spreadsheet would take it for a formula, even after what it alone takes for the end of a cell."""
    return re.sub(r"""(^|[;\t\r\n])(?=[\s"]*[=+@-])""", r"\1'", cell) if isinstance(cell, str) else cell


def as_configs(winners: Sequence[Winner]) -> str:
    """Python source: a dictionary from each kernel's name to a list for its autotuner."""
    lines = ["import triton", "", "CONFIGS = {"]
    for name in dict.fromkeys(winner.kernel for winner in winners):
        own = dict.fromkeys(triton_config(winner.config) for winner in winners if winner.kernel == name)
        lines += [f"    {json.dumps(name)}: [", *(f"        {entry}," for entry in own), "    ],"]
    return "\n".join([*lines, "}", ""])
