"""`tuner calibrate`: measures the local GPU, and writes a spec file that others can predict with."""

import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from collectors.dataset.rows import Row, read_rows
from collectors.errors import InputError, RunError
from collectors.io.atomic_write import check_writable, write_atomically
from collectors.process.worker_pool import WorkerPool
from collectors.records.machine import Machine
from hardware_specs import GpuSpec, load_gpu
from hardware_specs.files import spec_text
from surrogate.model.storage import shipped_model
from surrogate.training.gpu_correction import GpuCorrection, fit_correction
from surrogate.training.samples import samples_of, timed
from tuner.borrowed_spec import changed_fields
from tuner.commands.collect.collect import collect
from tuner.commands.collect.request import CollectRequest
from tuner.target import local_spec

FAMILIES = (
    "adam",
    "rms_norm",
    "gemv",
    "nbody",
    "stencil",
    "batched_gemm",
    "linear_bias_act",
    "window_attention",
)
CONFIGS = 40
MIN_ROWS = 50
_COPIED = (
    *("clock_mhz", "l2_bandwidth_gb_s", "l2_bytes_per_clock_per_sm", "atomic_sectors_per_clock"),
    *(f"{level}_latency_clocks" for level in ("alu", "shared", "l1", "l2", "dram")),
)


@dataclass(frozen=True)
class Calibrated:
    spec: str
    gpu: str
    extends: str
    measured: Mapping[str, float]
    """The spec's fields that were measured."""
    rows: int
    correction: GpuCorrection


def calibrate(out: Path, time_limit_s: float, report: Callable[[str], None]) -> Calibrated:
    deadline = time.monotonic() + time_limit_s
    if out.suffix.lower() != ".toml" or not out.parent.is_dir() or out.exists():
        raise InputError(f"--out is {out}. Give a new file that ends in .toml, in a folder that exists.")
    check_writable(out, "--out")
    with WorkerPool() as workers:
        machine = workers.machine()
        if not (gpu := local_spec(machine)):
            raise RunError("there is no GPU to calibrate. Run this on the machine that has it.")
        report(f"Measuring the latencies and rates of the {machine.gpu_name}.")
        figures = workers.microbenchmarks(gpu)
    with tempfile.TemporaryDirectory() as folder:
        left_s = max(deadline - time.monotonic(), time_limit_s / 2)
        collect(CollectRequest(Path(folder), families=FAMILIES, configs=CONFIGS, time_limit_s=left_s), report)
        rows = read_rows([Path(folder)])
    return write_spec(out, machine, gpu, figures, rows)


def write_spec(
    out: Path, machine: Machine, gpu: GpuSpec, figures: Mapping[str, float], rows: Sequence[Row]
) -> Calibrated:
    """`gpu` is the spec that the measurements were planned with: a built-in one, or one borrowed from it."""
    base = load_gpu(gpu.based_on or gpu.name)
    measured = _measured_fields(machine, gpu, base, figures)
    changed = changed_fields(gpu) | measured
    spec = replace(base, name=gpu.name, based_on=base.name, **changed)  # type: ignore[arg-type]
    samples = [sample for sample in timed(samples_of(rows, [spec])) if sample.row.method == "cold"]
    if len(samples) < MIN_ROWS:
        raise RunError(
            f"only {len(samples)} timings had the GPU to themselves, and {MIN_ROWS} are needed. "
            "Stop other work on it, or raise --time-limit."
        )
    correction = fit_correction(samples, shipped_model())
    versions = f"driver {machine.driver_version}, Triton {machine.triton_version}"
    origin = f"tuner calibrate on {machine.gpu_name}, {versions}"
    fields = {"measured": list(measured), "sources": [origin], "calibration_rows": len(samples)}
    fields |= {f"correction.{name}": weight for name, weight in correction.weights.items()}
    write_atomically(out, spec_text(base.name, changed | fields).encode(), "Choose another --out.")
    return Calibrated(str(out), str(machine.gpu_name), base.name, measured, len(samples), correction)


def _measured_fields(
    machine: Machine, gpu: GpuSpec, base: GpuSpec, figures: Mapping[str, float]
) -> dict[str, float]:
    fields = {name: figures[name] for name in _COPIED if figures.get(name, 0) > 0}
    fields["tensor_clock_mhz"] = base.tensor_clock_mhz * figures["clock_mhz"] / base.clock_mhz
    efficiency = figures["dram_efficiency"]
    if gpu.based_on or efficiency > 1:  # The data sheet's bandwidth is that of another part.
        fields["dram_bandwidth_gb_s"] = gpu.dram_bandwidth_gb_s * efficiency / base.dram_efficiency
    else:
        fields["dram_efficiency"] = efficiency
    counts = {"sm_count": machine.sm_count}
    if gpu.based_on:
        counts |= {"l2_bytes": gpu.l2_bytes, "dram_bytes": gpu.dram_bytes}
    rounded = {name: float(f"{value:.4g}") for name, value in fields.items()}
    return rounded | {name: count for name, count in counts.items() if count}
