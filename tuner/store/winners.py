"""Reads winners and rules from wherever the user keeps them, and writes them as JSON.

A winner is the best configuration for one exact call of a kernel. A rule chooses a configuration by a call's
sizes. `tuner run` saves both in a store, which is the SQLite file in a `.tuner` folder, and lists them in its
`--json` output. `tuner export --format json` writes a file of them to deploy. All three can be read here.
"""

import json
from collections.abc import Sequence
from pathlib import Path

from collectors.errors import InputError
from collectors.io.json_text import JsonObject, describe_fault, to_json
from collectors.io.text import read_text
from tuner.store.database import DEFAULT_PATH, locate, read_store
from tuner.winners.rule import Rule
from tuner.winners.tuned import Tuned, is_outdated
from tuner.winners.winner import Winner

FORMAT = 3
"""The version of the exported JSON. Every older version is still read."""
MAX_FILE_BYTES = 64 * 2**20
MAX_KERNELS_NAMED = 3


def read_tuned(results: Path | None, optional: bool = False) -> Tuned:
    """Read the winners and rules in a store, its folder, or a JSON file. None stands for `./.tuner`.

    Raises InputError for a file that is missing, damaged or from a newer release. With `optional`, a missing
    `./.tuner` only means that nothing has been tuned.
    """
    path = locate(results or DEFAULT_PATH)
    if not path.is_file():
        if optional and not results:
            return Tuned()
        raise InputError(
            f"{path} does not exist. Run `tuner run` on a GPU first, "
            "or name a .tuner folder or an exported JSON file."
        )
    is_store = path.suffix == DEFAULT_PATH.suffix
    return read_store(path) if is_store else _read_json(path)


def _read_json(path: Path) -> Tuned:
    text = read_text(path, "winners", MAX_FILE_BYTES)
    try:
        document = json.loads(text)
        if document["format"] <= FORMAT:
            return Tuned.joined([_results_in(part) for part in document.get("gpus", [document])])
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        cause = describe_fault(error)
        cure = "Give the output of `tuner export --format json`, or of this release's `tuner run --json`."
        raise InputError(
            f"{path} is not the output of a command that holds winners: {cause}. {cure}"
        ) from None
    raise InputError(f"{path} comes from a newer tuner. Upgrade.")


def _results_in(document: JsonObject) -> Tuned:
    """Read an export, or one GPU's part of a run's JSON."""
    return Tuned(
        winners=tuple(map(Winner.from_json, document["winners"])),
        rules=tuple(map(Rule.from_json, document.get("rules", ()))),
        predicted=tuple(map(Winner.from_json, document.get("predicted", ()))),
    )


def read_winners(results: Path | None) -> list[Winner]:
    """Read as `read_tuned` does, and return only the winners."""
    return list(read_tuned(results).winners)


def outdated_notice(tuned: Tuned) -> str | None:
    """Return a message for the user, if any results passed only an earlier release's weaker check."""
    kernels = list(dict.fromkeys(result.kernel for result in tuned.results if is_outdated(result)))
    if not kernels:
        return None
    names = ", ".join(kernels[:MAX_KERNELS_NAMED])
    if len(kernels) > MAX_KERNELS_NAMED:
        names += f" and {len(kernels) - MAX_KERNELS_NAMED} more"
    return (
        f"Results for {names} come from an earlier release with a weaker check, and are not used. "
        "Repeat the `tuner run` that made them, to check them again."
    )


def as_json(winners: Sequence[Winner], rules: Sequence[Rule] = ()) -> str:
    """Return the text of a file that `read_tuned` can read."""
    return to_json({"format": FORMAT, "winners": winners, "rules": rules}, indent=1) + "\n"
