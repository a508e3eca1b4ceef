"""A run's trials in T4, the results format that Kernel Tuner and KTT share."""

import json
from datetime import UTC, datetime

from collectors.records.outcomes import Status
from tuner.results import RunResult

_INVALIDITY = {
    Status.OK: "correct",
    Status.COMPILE_ERROR: "compile",
    Status.OUT_OF_RESOURCES: "compile",
    Status.WRONG_RESULT: "correctness",
    Status.CRASH: "runtime",
    Status.TIMEOUT: "timeout",
}


def as_t4(result: RunResult) -> str:
    """Predictions are no results, so a run with no GPU gives none."""
    now = str(datetime.now(UTC))
    results = [
        {
            "timestamp": now,
            "kernel": f"{kernel.name}({kernel.signature})",
            "configuration": trial.config,
            "times": {"runtimes": times_ms},
            "invalidity": _INVALIDITY[trial.status],
            "correctness": int(trial.status == Status.OK),
            "measurements": [{"name": "time", "value": time_ms, "unit": "ms"} for time_ms in times_ms],
            "objectives": ["time"],
        }
        for kernel in result.kernels
        for trial in kernel.trials
        for times_ms in [[trial.time_us / 1000] if trial.time_us else []]
    ]
    metadata = {"timeunit": "milliseconds", "gpu": result.gpu, "mode": result.mode}
    return json.dumps({"schema_version": "1.0.0", "metadata": metadata, "results": results}, indent=1) + "\n"
