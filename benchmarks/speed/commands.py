"""Times the commands, each as a whole process."""

import os
import re
import subprocess
import time
from contextlib import suppress
from glob import glob
from pathlib import Path
from typing import NamedTuple

from benchmarks.processes import tuner_command

COMMANDS = {
    "--help": "--help",
    "gpus": "gpus",
    "doctor": "doctor",
    "predict": "predict script.py --gpu H100",
    "check": "check script.py --gpu H100",
    "explain": "explain script.py --gpu H100",
    "rank": "rank script.py --gpu H100 --kernel {kernel} --candidates candidates.csv --compile-seconds 5",
    "rank FILE...": "rank solutions/*.py --reference problems/0.py --gpu H100",
    "suite": "suite problems solutions --gpu H100",
    "run": "run script.py --gpu H100 --kernel {kernel}",
    "run --replay": "run script.py --gpu H100 --kernel {kernel} --replay times.csv --budget 10",
    "pick": "pick script.py --gpu H100",
    "show": "show",
    "export": "export --format python",
    "exec": "exec no_gpu.py",
    "ops": "ops operators.csv --gpu H100",
    "headroom": "headroom operators.csv --gpu H100",
    "model": "model config.json --gpu H200 --tp {gpus_per_model} --workload batch.csv",
    "model --rate": "model config.json --gpu H200 --tp {gpus_per_model} --workload requests.csv --rate 8",
    "compare": "compare config.json --workload batch.csv --prices prices.csv",
    "compare --rate": "compare config.json --workload requests.csv --prices prices.csv --rate 8",
    "collect": "collect script.py --kernel {kernel} --compile-for H100 --configs 4 --out collected",
    "import": "import kernel_tuner.json --out imported",
    "train": "train dataset --no-corpus --out model.zip",
    "evaluate": "evaluate dataset --no-corpus --folds 2",
}
"""By the title of their row. Those that read the store come after `run --replay`, which fills it."""
MEMORY_POLL_S = 0.5


class Cost(NamedTuple):
    wall_s: float
    cpu_s: float
    peak_bytes: int


def time_command(line, size, folder, environment):
    """Run a command, and return its cost. Raises RuntimeError if it fails."""
    words = []
    for word in line.format(**vars(size)).split():
        words += sorted(glob(word, root_dir=folder)) if "*" in word else [word]
    log = folder / "output.log"
    before = os.times()
    began_s = time.monotonic()
    with log.open("w") as output:
        process = subprocess.Popen(
            tuner_command(*words), cwd=folder, env=environment, stdout=output, stderr=output
        )
    peak_bytes = 0
    while process.returncode is None:
        with suppress(subprocess.TimeoutExpired):
            process.wait(MEMORY_POLL_S)
        peak_bytes = max(peak_bytes, tree_bytes(process.pid))
    wall_s = time.monotonic() - began_s
    after = os.times()
    if process.returncode and words[0] != "doctor":  # It fails where there is no GPU.
        raise RuntimeError(f"tuner {' '.join(words)} failed:\n{log.read_text()}")
    cpu_s = after.children_user + after.children_system - before.children_user - before.children_system
    return Cost(wall_s, cpu_s, peak_bytes)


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
