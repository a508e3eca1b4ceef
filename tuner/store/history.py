"""Reads the measurements of past runs, which `--from` names in `tuner run` and `tuner predict`.

They give a new search its first candidates, and correct a prediction. They come from a store, which is the
SQLite file in a `.tuner` folder, or from the saved output of `tuner run --json`. A *signature* is the dtypes
and shapes of a call's tensors, and a *timing* is the way in which it was timed, such as with a `cold` cache.
"""

import json
import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from collectors.errors import InputError
from collectors.io.text import read_text
from tuner.results import FORMAT
from tuner.store.database import DEFAULT_PATH, StoredTime, locate, read_times

MAX_FILE_BYTES = 64 * 2**20

_JsonObject = Mapping[str, Any]
"""Parsed JSON that has not been checked. Any use of it may raise."""


def read_results(path: Path) -> list[StoredTime]:
    """Read the times in a run's JSON, a store, or a folder with a store. Raises InputError if it has none."""
    path = locate(path)
    if not path.is_file():
        raise InputError(f"{path} does not exist. Give a .tuner folder, or the output of `tuner run --json`.")
    is_store = path.suffix == DEFAULT_PATH.suffix
    times = read_times(path) if is_store else _read_run_json(path)
    if not times:
        raise InputError(f"{path} holds no measured time. Run `tuner run` on a GPU first.")
    return times


def _read_run_json(path: Path) -> list[StoredTime]:
    text = read_text(path, "results", MAX_FILE_BYTES)
    try:
        run = json.loads(text)
        if run.get("format", FORMAT) <= FORMAT:
            return [time for one_gpu in run.get("gpus", [run]) for time in _times_in(one_gpu)]
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise InputError(
            f"{path} is not the output of `tuner run --json`. Give that, or a .tuner folder."
        ) from None
    raise InputError(f"{path} comes from a newer tuner. Upgrade.")


def _times_in(run: _JsonObject) -> Iterator[StoredTime]:
    """Yield each configuration that worked and has a usable time."""
    for kernel in run["kernels"]:
        for trial in kernel["trials"]:
            if trial["status"] != "ok":
                continue
            time_us = float(trial["time_us"])
            if not 0 < time_us < math.inf:
                continue
            forecast_us = float(trial.get("forecast_us") or 0.0)
            yield StoredTime(
                gpu=str(run["gpu"]),
                kernel=kernel["name"],
                signature=kernel["signature"],
                config=dict(trial["config"]),
                time_us=time_us,
                forecast_us=forecast_us if forecast_us > 0 else None,
                timing=str(run.get("timing", "cold")),
            )
