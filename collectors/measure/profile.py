"""Reads hardware counters for one launch, by running its script under Nsight Compute."""

import csv
import os
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

from collectors.errors import RunError
from collectors.imports import child_command
from collectors.io.json_text import to_json
from collectors.records.config import Config
from collectors.records.launch import Launch
from hardware_specs.encoding import decode_text

TIMEOUT_S = 600


class Metric(NamedTuple):
    """A counter of Nsight Compute's."""

    name: str
    factor: float = 1.0
    """From the counter's base unit to ours."""


METRICS = {
    "device_time_us": Metric("gpu__time_duration.sum", 1e-3),
    "instructions": Metric("smsp__inst_executed.sum"),
    "tensor_pct": Metric("sm__pipe_tensor_cycles_active.avg.pct_of_peak_sustained_elapsed"),
    "occupancy_pct": Metric("sm__warps_active.avg.pct_of_peak_sustained_active"),
    "l2_bytes": Metric("lts__t_sectors_srcunit_tex.sum", 32.0),
    "dram_bytes": Metric("dram__bytes.sum"),
}
"""By the names that the performance model has for the same quantities."""


def find_profiler() -> str:
    """Return the path of `ncu`, from the PATH or the CUDA toolkit. Raises RunError if there is none."""
    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "bin")
    profiler = shutil.which("ncu") or shutil.which("ncu", path=toolkit)
    if not profiler:
        raise RunError(
            "--profile needs Nsight Compute, and `ncu` is not on the PATH. Install it, or drop the flag."
        )
    return profiler


def profile(launch: Launch, config: Config) -> dict[str, float]:
    """Run the script up to the launch, and profile that in `config` with cold caches."""
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "counters.csv")
        command = [find_profiler(), "--csv", "--print-units", "base", "--log-file", str(log)]
        command += ["--profile-from-start", "off", "--clock-control", "none"]
        command += ["--metrics", ",".join(metric.name for metric in METRICS.values())]
        command += child_command("collectors.measure.profiled_process", to_json([launch, config]))
        try:
            done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=TIMEOUT_S)
        except subprocess.TimeoutExpired:
            raise RunError(f"Nsight Compute did not finish in {TIMEOUT_S} s. Try a smaller shape.") from None
        return read_counters(decode_text(log.read_bytes() if log.exists() else b""), decode_text(done.stderr))


def read_counters(log: str, errors: str = "") -> dict[str, float]:
    """Read the profiler's log, leaving out any counter that the GPU lacks. `errors` is its standard error."""
    if "ERR_NVGPUCTRPERM" in log:
        raise RunError(
            "this user may not read the GPU's counters. Ask for access (ERR_NVGPUCTRPERM), or use sudo."
        )
    rows = csv.DictReader(line for line in log.splitlines() if line.startswith('"'))
    texts = {row.get("Metric Name"): (row.get("Metric Value") or "").replace(",", "") for row in rows}
    counters = {}
    for name, metric in METRICS.items():
        text = texts.get(metric.name, "")
        if text.replace(".", "", 1).isdigit():
            counters[name] = float(text) * metric.factor
    if not counters:
        messages = [line for line in log.splitlines() if "ERROR" in line] or errors.strip().splitlines()[-1:]
        raise RunError(f"Nsight Compute gave no counters: {messages[0] if messages else 'it said nothing'}")
    return counters
