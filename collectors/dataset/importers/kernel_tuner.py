"""Imports the two JSON formats in which Kernel Tuner, an autotuner for CUDA kernels, stores its timings.

One is its own cache file. The other is T4, a format for results that several autotuners share. Both hold a
time or a failure for each configuration. Neither holds the kernel's code, so no model is trained on these
rows. In both readers, `stem` is the file's name without its suffixes, which stands in for a kernel's name.
"""

import statistics
from collections.abc import Sequence
from dataclasses import replace

from collectors.dataset.rows import DatasetRow
from collectors.io.json_text import JsonObject
from collectors.records.config import Config
from collectors.records.outcomes import Status

_FAILURE_STATUSES = {
    # A cache file's words.
    "CompilationFailedConfig": Status.COMPILE_ERROR,
    "RuntimeFailedConfig": Status.CRASH,
    "InvalidConfig": Status.OUT_OF_RESOURCES,
    # T4's words.
    "compile": Status.COMPILE_ERROR,
    "runtime": Status.CRASH,
    "constraints": Status.OUT_OF_RESOURCES,
    "correctness": Status.WRONG_RESULT,
    "timeout": Status.TIMEOUT,
}
_US_PER_UNIT = {"mil": 1e3, "ms": 1e3, "mic": 1.0, "us": 1.0, "sec": 1e6, "s": 1e6, "nan": 1e-3, "ns": 1e-3}
"""Microseconds in a time unit, keyed by its first three letters because files misspell `miliseconds`."""
_FAILED_TIME = 1e19
"""Older versions of Kernel Tuner store a time above this in place of a failure."""


def read_cache(document: JsonObject, stem: str) -> list[DatasetRow]:
    """Return a row for each entry of a cache file, whose times are in milliseconds."""
    kernel = str(document.get("kernel_name") or stem)
    problem_size = document.get("problem_size", "")
    shape = " ".join(map(str, problem_size)) if isinstance(problem_size, list) else str(problem_size)
    gpu = str(document.get("device_name") or "").strip()
    template = DatasetRow(
        source="kernel_tuner", family=kernel, kernel=kernel, shape=shape, gpu=gpu, method="warm"
    )
    rows = []
    for entry in document["cache"].values():
        config = _config({name: entry[name] for name in document["tune_params_keys"]})
        time_or_failure = entry.get("time", entry.get("__error__"))
        run_times = entry.get("times") or ()
        rows.append(
            _with_outcome(replace(template, config=config), time_or_failure, run_times, _US_PER_UNIT["ms"])
        )
    return rows


def read_t4(document: JsonObject, stem: str) -> list[DatasetRow]:
    """Return a row for each result in a T4 file. The file does not name the GPU, so that is left empty."""
    unit = document.get("metadata", {}).get("timeunit", "ms")
    us_per_unit = _US_PER_UNIT[unit.lower()[:3]]
    template = DatasetRow(source="t4", family=stem, kernel=stem, shape="", gpu="", method="warm")
    rows = []
    for entry in document["results"]:
        run_times = entry.get("times", {}).get("runtimes") or ()
        time_or_failure = _t4_time_or_failure(entry, run_times)
        row = replace(template, config=_config(entry["configuration"]))
        rows.append(_with_outcome(row, time_or_failure, run_times, us_per_unit))
    return rows


def _t4_time_or_failure(entry: JsonObject, run_times: Sequence[float]) -> object:
    """Return a result's word for its failure, or else the time that it states, or else its runs' mean."""
    stated_times = [metric["value"] for metric in entry.get("measurements", ()) if metric["name"] == "time"]
    invalidity = entry.get("invalidity", "correct")
    if invalidity != "correct":
        return invalidity
    if stated_times:
        return stated_times[0]
    return statistics.mean(run_times)


def _config(values: JsonObject) -> Config:
    """Return a configuration in which any value that is not a number has become text."""
    return {name: value if isinstance(value, int | float) else str(value) for name, value in values.items()}


def _with_outcome(
    row: DatasetRow, time_or_failure: object, run_times: Sequence[float], us_per_unit: float
) -> DatasetRow:
    """Return the row with its failure or its time.

    Given the times of several runs, the row gets their median and interquartile range, as our own rows do.
    """
    if not isinstance(time_or_failure, int | float) or not 0 < time_or_failure < _FAILED_TIME:
        failure = str(time_or_failure)
        return replace(row, status=_FAILURE_STATUSES.get(failure, Status.CRASH), detail=failure, method="")
    if len(run_times) < 2:
        return replace(row, time_us=time_or_failure * us_per_unit)
    lower_quartile, median, upper_quartile = statistics.quantiles(run_times, n=4, method="inclusive")
    spread = upper_quartile - lower_quartile
    return replace(row, time_us=median * us_per_unit, spread_us=spread * us_per_unit)
