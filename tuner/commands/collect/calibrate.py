"""`tuner calibrate`: measures the local GPU, and writes a spec file with which others can predict for it.

A spec is the data that describes a GPU to the performance model. The new one extends a built-in spec, its
base: the GPU's own, or for an unknown GPU that of a related part, which it is said to borrow. The steps are:

1. Microbenchmarks measure the clock, latencies and bandwidths, which replace the base's figures.
2. A few families of the built-in corpus of kernels are timed in a sample of configurations.
3. A correction is fitted to the errors that the shipped model still makes on those timings.
"""

import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from collectors.dataset.rows import DatasetRow, read_rows
from collectors.errors import InputError, RunError
from collectors.io.atomic_write import check_writable, write_atomically
from collectors.records.machine import Machine
from collectors.worker_pool import WorkerPool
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
CONFIGS_PER_KERNEL = 40
MIN_TIMINGS = 50
"""The fewest that a correction is fitted to."""
_DIRECTLY_MEASURED_FIELDS = (
    "clock_mhz",
    "l2_bandwidth_gb_s",
    "l2_bytes_per_clock_per_sm",
    "atomic_sectors_per_clock",
    "alu_latency_clocks",
    "shared_latency_clocks",
    "l1_latency_clocks",
    "l2_latency_clocks",
    "dram_latency_clocks",
)
"""The fields of a spec that take the microbenchmark's figure of the same name."""


@dataclass(frozen=True)
class Calibrated:
    """A summary of one calibration. As JSON, it is the output of `--json`."""

    spec: str
    """The path of the file that was written."""
    gpu: str
    extends: str
    """The name of the base spec."""
    measured: Mapping[str, float]
    """The spec's fields that were measured."""
    rows: int
    """The number of timings that the correction was fitted to."""
    correction: GpuCorrection


def calibrate(out: Path, time_limit_s: float, report: Callable[[str], None]) -> Calibrated:
    """Measure this machine's GPU and write its spec to the new file `out`. `report` gets the progress."""
    deadline = time.monotonic() + time_limit_s
    if out.suffix.lower() != ".toml" or not out.parent.is_dir() or out.exists():
        raise InputError(f"--out is {out}. Give a new file that ends in .toml, in a folder that exists.")
    check_writable(out, "--out")
    with WorkerPool() as workers:
        machine = workers.machine()
        gpu = local_spec(machine)
        if not gpu:
            raise RunError("there is no GPU to calibrate. Run this on the machine that has it.")
        report(f"Measuring the latencies and rates of the {machine.gpu_name}.")
        figures = workers.microbenchmarks(gpu)
    # The kernels get at least half of the time, however long the microbenchmarks took.
    sweep_s = max(deadline - time.monotonic(), time_limit_s / 2)
    with tempfile.TemporaryDirectory() as folder:
        dataset = Path(folder)
        request = CollectRequest(dataset, families=FAMILIES, configs=CONFIGS_PER_KERNEL, time_limit_s=sweep_s)
        collect(request, report)
        rows = read_rows([dataset])
    return write_spec(out, machine, gpu, figures, rows)


def write_spec(
    out: Path, machine: Machine, gpu: GpuSpec, figures: Mapping[str, float], rows: Sequence[DatasetRow]
) -> Calibrated:
    """Write a spec from the microbenchmarks' `figures`, with a correction fitted to the timings in `rows`.

    `gpu` is the spec that the measurements were planned with: a built-in one, or one borrowed from it.
    """
    base = load_gpu(gpu.based_on or gpu.name)
    measured = _measured_fields(machine, gpu, base, figures)
    changed = changed_fields(gpu) | measured
    measured_spec = replace(base, name=gpu.name, based_on=base.name, **changed)  # type: ignore[arg-type]
    timed_samples = timed(samples_of(rows, [measured_spec]))
    samples = [sample for sample in timed_samples if sample.row.method == "cold"]
    if len(samples) < MIN_TIMINGS:
        raise RunError(
            f"only {len(samples)} timings had the GPU to themselves, and {MIN_TIMINGS} are needed. "
            "Stop other work on it, or raise --time-limit."
        )
    correction = fit_correction(samples, shipped_model())

    versions = f"driver {machine.driver_version}, Triton {machine.triton_version}"
    provenance = {
        "measured": list(measured),
        "sources": [f"tuner calibrate on {machine.gpu_name}, {versions}"],
        "calibration_rows": len(samples),
    }
    weights = {f"correction.{name}": weight for name, weight in correction.weights.items()}
    text = spec_text(base.name, changed | provenance | weights)
    write_atomically(out, text.encode(), "Choose another --out.")
    return Calibrated(
        spec=str(out),
        gpu=str(machine.gpu_name),
        extends=base.name,
        measured=measured,
        rows=len(samples),
        correction=correction,
    )


def _measured_fields(
    machine: Machine, gpu: GpuSpec, base: GpuSpec, figures: Mapping[str, float]
) -> dict[str, float]:
    """Turn the microbenchmarks' figures and the driver's counts into fields of a spec."""
    rates = {name: figures[name] for name in _DIRECTLY_MEASURED_FIELDS if figures.get(name, 0) > 0}
    rates["tensor_clock_mhz"] = base.tensor_clock_mhz * figures["clock_mhz"] / base.clock_mhz
    efficiency = figures["dram_efficiency"]  # The share of the data sheet's bandwidth that was reached.
    if gpu.based_on or efficiency > 1:  # That data sheet is of another part, so its bandwidth is what is off.
        rates["dram_bandwidth_gb_s"] = gpu.dram_bandwidth_gb_s * efficiency / base.dram_efficiency
    else:
        rates["dram_efficiency"] = efficiency
    rounded_rates = {name: float(f"{rate:.4g}") for name, rate in rates.items()}

    counts = {"sm_count": machine.sm_count}
    if gpu.based_on:
        counts["l2_bytes"] = gpu.l2_bytes
        counts["dram_bytes"] = gpu.dram_bytes
    known_counts = {name: count for name, count in counts.items() if count}
    return rounded_rates | known_counts
