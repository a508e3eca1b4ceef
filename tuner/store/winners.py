"""Reads stored winners and rules, and writes their JSON."""

import json
from collections.abc import Sequence
from pathlib import Path

from collectors.errors import InputError
from collectors.io.json_text import describe_fault, to_json
from collectors.io.text import read_text
from tuner.store.database import DEFAULT_PATH, locate, read_store
from tuner.winners.rule import Rule
from tuner.winners.tuned import Tuned, is_outdated
from tuner.winners.winner import Winner

FORMAT = 3
MAX_BYTES = 64 * 2**20


def read_tuned(results: Path | None, optional: bool = False) -> Tuned:
    """From a store, its folder, `as_json`'s output or a run's JSON. `optional` lets the default be absent.

    Raises InputError for a file that is missing, damaged or from a newer release.
    """
    path = locate(results or DEFAULT_PATH)
    if not path.is_file():
        if optional and not results:
            return Tuned()
        raise InputError(
            f"{path} does not exist. Run `tuner run` on a GPU first, "
            "or name a .tuner folder or an exported JSON file."
        )
    if path.suffix == DEFAULT_PATH.suffix:
        return read_store(path)
    text = read_text(path, "winners", MAX_BYTES)
    try:
        if (document := json.loads(text))["format"] <= FORMAT:
            rules = map(Rule.from_json, document.get("rules", ()))
            return Tuned(tuple(map(Winner.from_json, document["winners"])), tuple(rules))
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        cause = describe_fault(error)
        cure = "Give the output of `tuner export --format json`, or of this release's `tuner run --json`."
        raise InputError(
            f"{path} is not the output of a command that holds winners: {cause}. {cure}"
        ) from None
    raise InputError(f"{path} comes from a newer tuner. Upgrade.")


def outdated_notice(tuned: Tuned) -> str | None:
    """Return a message for the user, if any results passed only an earlier release's weaker check."""
    kernels = dict.fromkeys(result.kernel for result in tuned.results if is_outdated(result))
    if not kernels:
        return None
    names = ", ".join([*kernels][:3]) + (f" and {len(kernels) - 3} more" if len(kernels) > 3 else "")
    return (
        f"Results for {names} come from an earlier release with a weaker check, and are not used. "
        "Repeat the `tuner run` that made them, to check them again."
    )


def read_winners(results: Path | None) -> list[Winner]:
    return list(read_tuned(results).winners)


def as_json(winners: Sequence[Winner], rules: Sequence[Rule] = ()) -> str:
    return to_json({"format": FORMAT, "winners": winners, "rules": rules}, indent=1) + "\n"
