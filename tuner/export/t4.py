"""Writes the trials of a `tuner run` in T4, the JSON results format that Kernel Tuner and KTT share.

A trial is one configuration that was tried on the GPU. Predictions are not trials, so a run with no GPU
gives an empty list of results.
"""

import json
from datetime import UTC, datetime

from collectors.records.outcomes import Status
from tuner.results import RunResult

_SCHEMA_VERSION = "1.0.0"
_US_PER_MS = 1000
_INVALIDITY = {
    Status.OK: "correct",
    Status.COMPILE_ERROR: "compile",
    Status.OUT_OF_RESOURCES: "compile",
    Status.WRONG_RESULT: "correctness",
    Status.CRASH: "runtime",
    Status.TIMEOUT: "timeout",
}
"""T4's word for each outcome of a trial."""


def as_t4(result: RunResult) -> str:
    """Return the text of a T4 file with every trial of every kernel."""
    timestamp = str(datetime.now(UTC))
    records = []
    for kernel in result.kernels:
        for trial in kernel.trials:
            times_ms = [trial.time_us / _US_PER_MS] if trial.time_us else []
            record = {
                "timestamp": timestamp,
                "kernel": f"{kernel.name}({kernel.signature})",
                "configuration": trial.config,
                "times": {"runtimes": times_ms},
                "invalidity": _INVALIDITY[trial.status],
                "correctness": int(trial.status == Status.OK),
                "measurements": [{"name": "time", "value": time_ms, "unit": "ms"} for time_ms in times_ms],
                "objectives": ["time"],
            }
            records.append(record)
    metadata = {"timeunit": "milliseconds", "gpu": result.gpu, "mode": result.mode}
    document = {"schema_version": _SCHEMA_VERSION, "metadata": metadata, "results": records}
    return json.dumps(document, indent=1) + "\n"
