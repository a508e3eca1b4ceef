"""Hardware counters for one launch, from Nsight Compute."""

import csv
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from collectors.errors import RunError
from collectors.imports import child_command
from collectors.io.json_text import to_json
from collectors.records.config import Config
from collectors.records.launch import Launch
from hardware_specs.encoding import decode_text

TIMEOUT_S = 600
METRICS = {
    "device_time_us": ("gpu__time_duration.sum", 1e-3),
    "instructions": ("smsp__inst_executed.sum", 1.0),
    "tensor_pct": ("sm__pipe_tensor_cycles_active.avg.pct_of_peak_sustained_elapsed", 1.0),
    "occupancy_pct": ("sm__warps_active.avg.pct_of_peak_sustained_active", 1.0),
    "l2_bytes": ("lts__t_sectors_srcunit_tex.sum", 32.0),
    "dram_bytes": ("dram__bytes.sum", 1.0),
}
"""Named as in `perfmodel.explain.demand_totals`, with the factor from the counter's base unit."""


def find_profiler() -> str:
    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "bin")
    if found := shutil.which("ncu") or shutil.which("ncu", path=toolkit):
        return found
    raise RunError(
        "--profile needs Nsight Compute, and `ncu` is not on the PATH. Install it, or drop the flag."
    )


def profile(launch: Launch, config: Config) -> dict[str, float]:
    """Run the script up to the launch, and profile that in `config` with cold caches."""
    with tempfile.TemporaryDirectory() as folder:
        log, request = Path(folder, "counters.csv"), to_json([launch, config])
        command = [
            *(find_profiler(), "--csv", "--print-units", "base", "--log-file", str(log)),
            *("--profile-from-start", "off", "--clock-control", "none"),
            *("--metrics", ",".join(metric for metric, _ in METRICS.values())),
            *child_command("collectors.measure.profiled_process", request),
        ]
        try:
            done = subprocess.run(
                command,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=TIMEOUT_S,
            )
        except subprocess.TimeoutExpired:
            raise RunError(f"Nsight Compute did not finish in {TIMEOUT_S} s. Try a smaller shape.") from None
        return read_counters(decode_text(log.read_bytes() if log.exists() else b""), decode_text(done.stderr))


def read_counters(log: str, errors: str = "") -> dict[str, float]:
    """A counter that this GPU lacks is left out."""
    rows = csv.DictReader(line for line in log.splitlines() if line.startswith('"'))
    values = {row.get("Metric Name"): (row.get("Metric Value") or "").replace(",", "") for row in rows}
    counters = {
        name: float(values[metric]) * factor
        for name, (metric, factor) in METRICS.items()
        if values.get(metric, "").replace(".", "", 1).isdigit()
    }
    if "ERR_NVGPUCTRPERM" in log:
        raise RunError(
            "this user may not read the GPU's counters. Ask for access (ERR_NVGPUCTRPERM), or use sudo."
        )
    if not counters:
        said = [line for line in log.splitlines() if "ERROR" in line] or errors.strip().splitlines()[-1:]
        raise RunError(f"Nsight Compute gave no counters: {said[0] if said else 'it said nothing'}")
    return counters
