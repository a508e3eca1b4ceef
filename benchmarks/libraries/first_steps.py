"""How soon an FLA model with varying lengths has made its first steps, served and with stock autotuning.

Usage: python benchmarks/libraries/first_steps.py [--keep FOLDER] [--time-limit SECONDS]

Needs a GPU and fla-core. The model is tuned on some lengths and then run on others, each time with empty
compile caches.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SCRIPT, TUNER = Path(__file__).resolve().with_name("varying_lengths.py"), ("-m", "tuner")


def from_cold(folder, *arguments):
    """When it began, and what it printed."""
    with tempfile.TemporaryDirectory() as cache:
        command, began = [sys.executable, *map(str, arguments)], time.time()
        environment = os.environ | {"TRITON_CACHE_DIR": cache}
        return began, subprocess.check_output(command, cwd=folder, env=environment, text=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", type=Path, help="for the store and the run's JSON")
    parser.add_argument("--time-limit", default="300")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        (folder := options.keep or Path(temporary)).mkdir(parents=True, exist_ok=True)
        flags = ("--json", "--budget", 80, "--time-limit", options.time_limit, "--range", "SEED=1..2")
        began, printed = from_cold(folder, *TUNER, "run", SCRIPT, *flags, "--", "{SEED}", 6)
        (folder / "run.json").write_text(printed)
        print(f"{len(json.loads(printed)['rules'])} rules in {time.time() - began:.0f} s")
        for name, command in (("stock", [SCRIPT]), ("served", [*TUNER, "exec", "--stats", SCRIPT, "--"])):
            began, printed = from_cold(folder, *command, 0, 20)
            done = json.loads(printed.splitlines()[-1])
            first, steady = f"{done['first_steps_at'] - began:.1f} s", f"{done['step_ms']:.2f} ms"
            print(f"{name}: first steps after {first}, then {steady} a step; mean loss {done['loss']:.4f}")


if __name__ == "__main__":
    main()
