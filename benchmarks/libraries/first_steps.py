"""Times a model's first training steps, when served and with stock autotuning.

Needs a GPU and fla-core. The model has another sequence length at each step. It is tuned on some lengths and
then run on others, each time with empty compile caches.
"""

import json
import subprocess
import tempfile
import time
from pathlib import Path

from benchmarks import SCRIPTS
from benchmarks.command_line import new_parser
from benchmarks.processes import python_command, results_folder, tuner_command, with_compile_cache

SCRIPT = SCRIPTS / "varying_lengths.py"
BUDGET = 80
TUNING_STEPS = 6
"""For each of the seeds 1 and 2, from which the script draws its lengths."""
TRAINING_SEED = 0
TRAINING_STEPS = 20


def run_cold(command, folder):
    """Return the Unix time at which a command began, and what it printed."""
    with tempfile.TemporaryDirectory() as cache:
        began = time.time()
        return began, subprocess.check_output(command, cwd=folder, env=with_compile_cache(cache), text=True)


def tune(folder, time_limit):
    flags = ("--json", "--budget", BUDGET, "--time-limit", time_limit, "--range", "SEED=1..2")
    began, printed = run_cold(tuner_command("run", SCRIPT, *flags, "--", "{SEED}", TUNING_STEPS), folder)
    (folder / "run.json").write_text(printed)
    print(f"{len(json.loads(printed)['rules'])} rules in {time.time() - began:.0f} s")


def train(title, command, folder):
    began, printed = run_cold(command, folder)
    result = json.loads(printed.splitlines()[-1])
    print(
        f"{title}: first steps after {result['first_steps_at'] - began:.1f} s,",
        f"then {result['step_ms']:.2f} ms a step; mean loss {result['loss']:.4f}",
    )


def main():
    parser = new_parser(__doc__)
    parser.add_argument("--keep", type=Path, help="a folder for the store and the run's JSON")
    parser.add_argument("--time-limit", default="300", metavar="SECONDS")
    options = parser.parse_args()
    arguments = (TRAINING_SEED, TRAINING_STEPS)
    with results_folder(options.keep) as folder:
        tune(folder, options.time_limit)
        train("stock", python_command(SCRIPT, *arguments), folder)
        train("served", tuner_command("exec", "--stats", SCRIPT, "--", *arguments), folder)
