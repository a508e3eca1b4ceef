"""Checks and times the solutions on this machine's GPU, as `tuner rank --budget` does.

Building an extension takes a minute, so all are first checked side by side. The right ones are then timed one
by one.
"""

import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from collectors.capture.find_script import find_script
from collectors.compile.parallel import usable_cores
from collectors.worker_pool import WorkerPool

CASES = Path(__file__).with_name("cases")
PROBLEM = "problem.py"


def solutions_in(folder):
    return sorted(file for file in folder.glob("*.py") if file.name != PROBLEM)


def measure_all(folders, output):
    """Write each solution's status, and the time of each that is right, to a JSON file."""
    files = [file for folder in folders for file in solutions_in(folder)]
    files.sort(key=lambda file: "load_inline" not in file.read_text())  # The slowest start first.
    scripts = {file: find_script(file, task=str(file.with_name(PROBLEM))) for file in files}
    with WorkerPool() as workers, ThreadPoolExecutor(usable_cores()) as threads:
        record = {"gpu": workers.machine().gpu_name, "solutions": {}}

        def check(file):
            reference = replace(find_script(file.with_name(PROBLEM)), model="Model")
            return workers.check_reference(scripts[file], reference)

        outcomes = dict(zip(files, threads.map(check, files), strict=True))
        for file, outcome in sorted(outcomes.items()):
            time_us = workers.check_reference(scripts[file], None).time_us if outcome.time_us else None
            name = f"{file.parent.name}/{file.stem}"
            record["solutions"][name] = {
                "status": outcome.status,
                "detail": outcome.detail,
                "time_us": time_us,
            }
            print(name, record["solutions"][name], flush=True)
            output.write_text(json.dumps(record, indent=1) + "\n")
