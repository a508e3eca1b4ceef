"""Sets the model's demand on each pipeline against Nsight Compute's counters.

The kernels are 120 of the corpus's generated ones. Their counts on an H100 are kept in `datasets/counters`.
The comparison needs only the Triton that they were recorded with, 3.6.
"""

import csv
import subprocess
import sys
from collections import defaultdict

import numpy as np

from benchmarks import ROOT
from benchmarks.command_line import new_parser
from benchmarks.processes import python_command
from collectors.capture.find_script import find_script
from collectors.dataset.families import CORPUS
from collectors.measure.profile import find_profiler
from collectors.worker_pool import WorkerPool
from hardware_specs import load_gpu
from perfmodel.calibration import shipped
from perfmodel.program import Options
from perfmodel.workload import LINE_BYTES, SECTOR_BYTES
from surrogate.model.storage import shipped_model

TABLE = ROOT / "datasets/counters/H100.csv"
GENERATOR = CORPUS / "generated.py"
"""Given a tiling and a seed, it launches a kernel named `generated_TILING_SEED`."""
GENERATOR_ARGUMENTS = [(tiling, str(seed)) for seed in range(30) for tiling in ("1d", "rows", "2d", "3d")]
COUNTERS = {
    "time_ns": "gpu__time_duration.sum",
    "instructions": "smsp__inst_executed.sum",
    "special_instructions": "sm__inst_executed_pipe_xu.sum",
    "double_instructions": "sm__inst_executed_pipe_fp64.sum",
    "l1_wavefronts": "l1tex__data_pipe_lsu_wavefronts.sum",
    "shared_wavefronts": "l1tex__data_pipe_lsu_wavefronts_mem_shared.sum",
    "l1_load_sectors": "l1tex__t_sectors_pipe_lsu_mem_global_op_ld.sum",
    "l2_requests": "lts__t_requests_srcunit_tex.sum",
    "l2_read_sectors": "lts__t_sectors_srcunit_tex_op_read.sum",
    "l2_write_sectors": "lts__t_sectors_srcunit_tex_op_write.sum",
    "dram_read_bytes": "dram__bytes_read.sum",
    "dram_write_bytes": "dram__bytes_write.sum",
}
PEAKS_PER_NS = {
    "instructions": 1000,
    "special_instructions": 130,
    "shared_wavefronts": 260,
    "l1_wavefronts": 260,
    "l2_requests": 90,
    "l2_read_sectors": 240,
    "dram_read_bytes": 3000,
}
PADDING_SHARE = 1 / 20
"""This share of a pipeline's capacity is added to both counts, so that an idle pipeline hardly matters."""


def record():
    """Run the kernels under Nsight Compute, and write their counts to the table."""
    program = f"import runpy\nmain = runpy.run_path({str(GENERATOR)!r})['main']\n"
    program += f"for arguments in {GENERATOR_ARGUMENTS}: main(*arguments)"
    flags = ["--csv", "--print-units", "base", "--clock-control", "none", "-k", "regex:generated_"]
    flags += ["--metrics", ",".join(COUNTERS.values())]
    command = [find_profiler(), *flags, *python_command("-c", program)]
    log = subprocess.run(command, stdout=subprocess.PIPE, text=True).stdout
    counts_by_kernel = defaultdict(dict)
    for row in csv.DictReader(line for line in log.splitlines() if line.startswith('"')):
        counts_by_kernel[row["Kernel Name"]][row["Metric Name"]] = row["Metric Value"].replace(",", "")
    if not counts_by_kernel:
        sys.exit(log)
    TABLE.parent.mkdir(exist_ok=True)
    with TABLE.open("w") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["kernel", *COUNTERS])
        for kernel, counts in counts_by_kernel.items():
            writer.writerow([kernel, *map(counts.get, COUNTERS.values())])


def predicted_counts(kernels):
    """Return the model's value of each counter, as an array over the named kernels."""
    gpu = load_gpu(TABLE.stem)
    scripts = [find_script(GENERATOR, tuple(kernel.split("_")[1:])) for kernel in kernels]
    cases = []
    with WorkerPool() as workers:
        capture = workers.capture_all(scripts, gpu, on_gpu=False)
        analyses = capture.compiler.analyse_own(capture.launches)
        for launch, analysis in zip(capture.launches, analyses, strict=True):
            [build] = capture.compiler.build(launch, [{}])
            cases.append((analysis.workload, Options(), build.facts))
    demand = shipped_model().batch(cases, gpu).demand

    def total(name):
        return demand.programs * (getattr(demand.steady, name) + getattr(demand.unpipelined, name))

    shared_bytes = total("shared_bytes") + shipped().conflict_share * total("conflicted_bytes")
    shared_wavefronts = shared_bytes / LINE_BYTES
    return {
        "instructions": total("instructions"),
        "special_instructions": total("special_instructions"),
        "shared_wavefronts": shared_wavefronts,
        "l1_wavefronts": shared_wavefronts + total("l1_lines"),
        "l2_requests": total("l2_lines"),
        "l2_read_sectors": total("l2_read_bytes") / SECTOR_BYTES,
        "dram_read_bytes": demand.first_read_bytes + demand.unfilled_bytes,
    }


def compare():
    """Print each counter's mean error, and the three kernels on which it is worst."""
    with TABLE.open() as file:
        rows = list(csv.DictReader(file))
    kernels = [row["kernel"] for row in rows]
    times_ns = np.array([float(row["time_ns"]) for row in rows])
    for name, predicted in predicted_counts(kernels).items():
        counted = np.array([float(row[name]) for row in rows])
        padding = PADDING_SHARE * PEAKS_PER_NS[name] * times_ns
        ratios = (predicted + padding) / (counted + padding)
        log_errors = abs(np.log(ratios))
        worst = [f"{kernels[index]} {ratios[index]:.2f}x" for index in np.argsort(-log_errors)[:3]]
        print(f"{name:22}off by {np.expm1(log_errors.mean()):4.0%}; at worst {', '.join(worst)}")


def main():
    parser = new_parser(__doc__)
    parser.add_argument("--record", action="store_true", help="replace the counts. Needs an H100 and `ncu`.")
    if parser.parse_args().record:
        record()
    else:
        compare()
