"""Kernel Tuner's cache files, and results in the T4 format. They hold no IR, so no model trains on them."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from collectors.dataset.rows import Row
from collectors.records.config import Config
from collectors.records.outcomes import Status

_FAILURES = {
    "CompilationFailedConfig": Status.COMPILE_ERROR,
    "RuntimeFailedConfig": Status.CRASH,
    "InvalidConfig": Status.OUT_OF_RESOURCES,
    "compile": Status.COMPILE_ERROR,
    "runtime": Status.CRASH,
    "constraints": Status.OUT_OF_RESOURCES,
    "correctness": Status.WRONG_RESULT,
    "timeout": Status.TIMEOUT,
}
_US_PER_UNIT = {"mil": 1e3, "ms": 1e3, "mic": 1.0, "us": 1.0, "sec": 1e6, "s": 1e6, "nan": 1e-3, "ns": 1e-3}
"""Microseconds in a time unit, keyed by its first three letters because files misspell `miliseconds`."""
_FAILED_TIME = 1e19
"""Older versions store a huge time in place of a failure."""


def read_cache(document: Mapping[str, Any], stem: str) -> list[Row]:
    kernel, size = str(document.get("kernel_name") or stem), document.get("problem_size", "")
    shape = " ".join(map(str, size)) if isinstance(size, list) else str(size)
    gpu = str(document.get("device_name") or "").strip()
    template = Row(source="kernel_tuner", family=kernel, kernel=kernel, shape=shape, gpu=gpu, method="warm")
    return [
        _outcome(
            replace(template, config=_config({name: entry[name] for name in document["tune_params_keys"]})),
            entry.get("time", entry.get("__error__")),
            entry.get("times") or (),
            _US_PER_UNIT["ms"],
        )
        for entry in document["cache"].values()
    ]


def read_t4(document: Mapping[str, Any], stem: str) -> list[Row]:
    us_per_unit = _US_PER_UNIT[document.get("metadata", {}).get("timeunit", "ms").lower()[:3]]
    template = Row(source="t4", family=stem, kernel=stem, shape="", gpu="", method="warm")
    rows = []
    for entry in document["results"]:
        runs = entry.get("times", {}).get("runtimes") or ()
        stated = [metric["value"] for metric in entry.get("measurements", ()) if metric["name"] == "time"]
        invalidity = entry.get("invalidity", "correct")
        time = invalidity if invalidity != "correct" else stated[0] if stated else statistics.mean(runs)
        rows.append(
            _outcome(replace(template, config=_config(entry["configuration"])), time, runs, us_per_unit)
        )
    return rows


def _config(values: Mapping[str, Any]) -> Config:
    return {name: value if isinstance(value, int | float) else str(value) for name, value in values.items()}


def _outcome(row: Row, time: object, runs: Sequence[float], us_per_unit: float) -> Row:
    if not isinstance(time, int | float) or not 0 < time < _FAILED_TIME:
        return replace(row, status=_FAILURES.get(str(time), Status.CRASH), detail=str(time), method="")
    if len(runs) < 2:
        return replace(row, time_us=time * us_per_unit)
    low, median, high = statistics.quantiles(runs, n=4, method="inclusive")
    return replace(row, time_us=median * us_per_unit, spread_us=(high - low) * us_per_unit)
