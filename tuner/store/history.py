"""Reads what `--from` names: the measurements of earlier runs."""

import json
import math
from pathlib import Path

from collectors.errors import InputError
from collectors.io.text import read_text
from tuner.results import FORMAT
from tuner.store.database import DEFAULT_PATH, StoredTime, locate, read_times

MAX_BYTES = 64 * 2**20


def read_results(path: Path) -> list[StoredTime]:
    """From the output of `tuner run --json`, a result store, or a folder that holds one."""
    path = locate(path)
    if not path.is_file():
        raise InputError(f"{path} does not exist. Give a .tuner folder, or the output of `tuner run --json`.")
    found = read_times(path) if path.suffix == DEFAULT_PATH.suffix else _read_document(path)
    if not found:
        raise InputError(f"{path} holds no measured time. Run `tuner run` on a GPU first.")
    return found


def _read_document(path: Path) -> list[StoredTime]:
    text = read_text(path, "results", MAX_BYTES)
    try:
        document = json.loads(text)
        if document.get("format", FORMAT) > FORMAT:
            raise InputError(f"{path} comes from a newer tuner. Upgrade.")
        return [
            StoredTime(
                *(str(document["gpu"]), kernel["name"], kernel["signature"], dict(trial["config"]), time_us),
                forecast_us=max(0.0, float(trial.get("forecast_us") or 0.0)) or None,
                timing=str(document.get("timing", "cold")),
            )
            for kernel in document["kernels"]
            for trial in kernel["trials"]
            if trial["status"] == "ok" and 0 < (time_us := float(trial["time_us"])) < math.inf
        ]
    except InputError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise InputError(
            f"{path} is not the output of `tuner run --json`. Give that, or a .tuner folder."
        ) from None
