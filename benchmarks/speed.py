"""Times the commands that need no GPU, and takes their peak memory.

Each runs on two cores and from cold caches. The default is `examples/matmul.py` with 1,272 candidates.
"""

import csv
import os
import random
import re
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from benchmarks import ROOT
from benchmarks.command_line import new_parser
from benchmarks.configs import all_configs, read_table
from benchmarks.processes import tuner_command, with_compile_cache

SPACE = {
    "BLOCK_M": (16, 32, 64, 128, 256),
    "BLOCK_N": (16, 32, 64, 128, 256),
    "BLOCK_K": (32, 64, 128),
    "GROUP_M": (1, 8),
    "num_warps": (2, 4, 8),
    "num_stages": (2, 3, 4, 5),
}
DEFAULT_CANDIDATES = 1272
MEMORY_POLL_S = 0.5


def tree_bytes(pid):
    """Return the memory of a process and its descendants. Pages that they share are counted once."""
    try:
        proportional = re.search(r"Pss:\s+(\d+) kB", Path(f"/proc/{pid}/smaps_rollup").read_text())
        children = []
        for listing in Path(f"/proc/{pid}/task").glob("*/children"):
            children += listing.read_text().split()
    except OSError:  # It has ended.
        return 0
    process_bytes = 1024 * int(proportional[1]) if proportional else 0
    return process_bytes + sum(map(tree_bytes, children))


def report(title, *arguments):
    """Run `tuner ARGUMENTS`, and print its time and its peak memory."""
    with tempfile.TemporaryDirectory() as folder:
        began = time.monotonic()
        process = subprocess.Popen(
            tuner_command(*arguments), cwd=folder, env=with_compile_cache(folder), stdout=subprocess.DEVNULL
        )
        peak_bytes = 0
        while process.returncode is None:
            with suppress(subprocess.TimeoutExpired):
                process.wait(MEMORY_POLL_S)
            peak_bytes = max(peak_bytes, tree_bytes(process.pid))
        failure = " FAILED" if process.returncode else ""
        print(f"{title:32} {time.monotonic() - began:6.2f} s {peak_bytes / 1e9:5.2f} GB{failure}", flush=True)


def report_ranking(script, configs):
    with tempfile.NamedTemporaryFile("w", suffix=".csv", newline="") as file:
        writer = csv.DictWriter(file, list(SPACE))
        writer.writeheader()
        writer.writerows(configs)
        file.flush()
        report(f"rank {len(configs):,}", "rank", script, "--gpu", "H100", "--candidates", file.name)


def tenfold(configs):
    """Return ten versions of each configuration, which differ in GROUP_M."""
    return [{**config, "GROUP_M": config["GROUP_M"] + 16 * step} for config in configs for step in range(10)]


def main():
    parser = new_parser(__doc__)
    parser.add_argument(
        "script",
        nargs="?",
        type=Path,
        default=ROOT / "examples/matmul.py",
        help="a matmul that takes M, N and K, and has a GROUP_M",
    )
    parser.add_argument("table", nargs="?", type=Path, help="a CSV file of its times, whose rows are ranked")
    options = parser.parse_args()
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    script = options.script.resolve()
    if options.table:
        configs = [config for config, _ in read_table(options.table)]
    else:
        configs = random.Random(0).sample(all_configs(SPACE), DEFAULT_CANDIDATES)
    report("--help", "--help")
    report("predict", "predict", script, "--gpu", "H100")
    report("predict, 40 GB of tensors", "predict", script, "--gpu", "H100", "--", 81920, 81920, 81920)
    report_ranking(script, configs)
    report_ranking(script, tenfold(configs))
