"""Reads stored winners, and writes their JSON."""

import json
from collections.abc import Sequence
from pathlib import Path

from collectors.errors import InputError
from collectors.io.json_text import to_json
from collectors.io.text import read_text
from collectors.winner import Winner
from tuner.store.database import DEFAULT_PATH, locate, stored_winners

FORMAT = 1
MAX_BYTES = 64 * 2**20


def read_winners(results: Path | None, optional: bool = False) -> list[Winner]:
    """From a store, its folder, or `as_json`'s output. `optional` lets the default store be absent.

    Raises InputError for a file that is missing, damaged or from a newer release.
    """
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
        if (document := json.loads(text))["format"] <= FORMAT:
            return list(map(Winner.from_json, document["winners"]))
    except (ValueError, LookupError, TypeError, RecursionError):
        raise InputError(f"{path} is not the output of `tuner export --format json`.") from None
    raise InputError(f"{path} comes from a newer tuner. Upgrade.")


def as_json(winners: Sequence[Winner]) -> str:
    return to_json({"format": FORMAT, "winners": winners}, indent=1) + "\n"
