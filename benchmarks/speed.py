"""Time the commands that need no GPU, on two cores and from cold caches, and take their peak memory.

Usage: python benchmarks/speed.py [MATMUL.py CANDIDATES.csv]

The default is examples/matmul.py with 1,272 candidates. The script takes M, N and K, and has a GROUP_M.
"""

import csv
import itertools
import os
import random
import re
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

EXAMPLE = Path(__file__).parents[1] / "examples" / "matmul.py"
SIDES = (16, 32, 64, 128, 256)
SPACE = {
    "BLOCK_M": SIDES,
    "BLOCK_N": SIDES,
    "BLOCK_K": SIDES[1:4],
    "GROUP_M": (1, 8),
    "num_warps": (2, 4, 8),
    "num_stages": (2, 3, 4, 5),
}


def tree_bytes(pid):
    """Pages that processes share are counted once."""
    with suppress(OSError, TypeError):
        own = 1024 * int(re.search(r"Pss:\s+(\d+)", Path(f"/proc/{pid}/smaps_rollup").read_text())[1])
        lists = Path(f"/proc/{pid}/task").glob("*/children")
        return own + sum(tree_bytes(child) for listing in lists for child in listing.read_text().split())
    return 0


def report(title, *arguments, poll_s=0.5):
    with tempfile.TemporaryDirectory() as folder:
        command, began, peak_bytes = (
            [sys.executable, "-m", "tuner", *map(str, arguments)],
            time.monotonic(),
            0,
        )
        environment = {**os.environ, "TRITON_CACHE_DIR": folder}
        process = subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.DEVNULL)
        while process.returncode is None:
            with suppress(subprocess.TimeoutExpired):
                process.wait(poll_s)
            peak_bytes = max(peak_bytes, tree_bytes(process.pid))
        failure = " FAILED" * bool(process.returncode)
        print(f"{title:32} {time.monotonic() - began:6.2f} s {peak_bytes / 1e9:5.2f} GB{failure}", flush=True)


def candidates():
    if len(sys.argv) > 2:
        with open(sys.argv[2], newline="") as file:
            return [{name: int(row[name]) for name in SPACE} for row in csv.DictReader(file)]
    every = [dict(zip(SPACE, values, strict=True)) for values in itertools.product(*SPACE.values())]
    return random.Random(0).sample(every, 1272)


def main():
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    script, few = Path(sys.argv[1]).resolve() if sys.argv[1:] else EXAMPLE, candidates()
    many = [{**row, "GROUP_M": row["GROUP_M"] + 16 * step} for row in few for step in range(10)]
    report("--help", "--help")
    report("predict", "predict", script, "--gpu", "H100")
    report("predict, 40 GB of tensors", "predict", script, "--gpu", "H100", "--", *[81920] * 3)
    for rows in (few, many):
        with tempfile.NamedTemporaryFile("w", suffix=".csv", newline="") as file:
            csv.writer(file).writerows([SPACE, *(row.values() for row in rows)])
            file.flush()
            report(f"rank {len(rows):,}", "rank", script, "--gpu", "H100", "--candidates", file.name)


if __name__ == "__main__":
    main()
