"""Sets the model's demand against Nsight Compute's counters, pipeline by pipeline, on generated kernels.

Usage: python benchmarks/counters.py [--record]

`--record` needs a GPU and `ncu`, and writes `datasets/counters/H100.csv`. The comparison needs only
the Triton that it was recorded with, 3.6.
"""

import csv
import io
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np

from collectors.capture.find_script import find_script
from collectors.dataset.families import CORPUS
from collectors.measure.profile import find_profiler
from collectors.process.worker_pool import WorkerPool
from hardware_specs import load_gpu
from perfmodel.calibration import shipped
from perfmodel.program import Options
from perfmodel.workload import LINE_BYTES, SECTOR_BYTES
from surrogate.model.storage import shipped_model

TABLE = Path(__file__).resolve().parents[1] / "datasets/counters/H100.csv"
SEEDS = [(tiling, str(seed)) for seed in range(30) for tiling in ("1d", "rows", "2d", "3d")]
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
PEAKS_PER_NS = {"instructions": 1000, "special_instructions": 130, "dram_read_bytes": 3000}
PEAKS_PER_NS |= dict.fromkeys(("shared_wavefronts", "l1_wavefronts"), 260)
PEAKS_PER_NS |= {"l2_requests": 90, "l2_read_sectors": 240}


def record():
    calls = f"import runpy\nmain = runpy.run_path({str(CORPUS / 'generated.py')!r})['main']\n"
    calls += f"for seed in {SEEDS}: main(*seed)"
    flags = ["--csv", "--print-units", "base", "--clock-control", "none", "-k", "regex:generated_"]
    command = [find_profiler(), *flags, "--metrics", ",".join(COUNTERS.values()), sys.executable, "-c", calls]
    log, kernels = subprocess.run(command, stdout=subprocess.PIPE, text=True).stdout, defaultdict(dict)
    for row in csv.DictReader(line for line in io.StringIO(log) if line.startswith('"')):
        kernels[row["Kernel Name"]][row["Metric Name"]] = row["Metric Value"].replace(",", "")
    if not kernels:
        sys.exit(log)
    TABLE.parent.mkdir(exist_ok=True)
    with TABLE.open("w") as file:
        rows = ([name, *map(values.get, COUNTERS.values())] for name, values in kernels.items())
        csv.writer(file, lineterminator="\n").writerows([["kernel", *COUNTERS], *rows])


def predicted(rows):
    gpu = load_gpu(TABLE.stem)
    with WorkerPool() as workers:
        scripts = [find_script(CORPUS / "generated.py", tuple(row["kernel"].split("_")[1:])) for row in rows]
        capture = workers.capture_all(scripts, gpu, on_gpu=False)
        workloads = [own.workload for own in capture.compiler.analyse_own(capture.launches)]
        facts = [capture.compiler.build(launch, [{}])[0].facts for launch in capture.launches]
    demand = (
        shipped_model().batch(list(zip(workloads, [Options()] * len(rows), facts, strict=True)), gpu).demand
    )

    def total(name):
        return demand.programs * (getattr(demand.steady, name) + getattr(demand.rest, name))

    shared = (total("shared_bytes") + shipped().conflict_share * total("conflicted_bytes")) / LINE_BYTES
    return {
        "instructions": total("instructions"),
        "special_instructions": total("special_instructions"),
        "shared_wavefronts": shared,
        "l1_wavefronts": shared + total("l1_lines"),
        "l2_requests": total("l2_lines"),
        "l2_read_sectors": total("l2_read_bytes") / SECTOR_BYTES,
        "dram_read_bytes": demand.first_read_bytes + demand.unfilled_bytes,
    }


def compare():
    """Both sides are padded by a twentieth of the pipeline's capacity, so that an idle one hardly counts."""
    with TABLE.open() as file:
        rows = list(csv.DictReader(file))
    times_ns = np.array([float(row["time_ns"]) for row in rows])
    for name, amounts in predicted(rows).items():
        counted, padding = np.array([float(row[name]) for row in rows]), PEAKS_PER_NS[name] * times_ns / 20
        errors = np.log((amounts + padding) / (counted + padding))
        worst = (f"{rows[at]['kernel']} {np.exp(errors[at]):.2f}x" for at in np.argsort(-abs(errors))[:3])
        print(f"{name:22}off by {np.expm1(abs(errors).mean()):4.0%}; at worst {', '.join(worst)}")


if __name__ == "__main__":
    record() if "--record" in sys.argv else compare()
