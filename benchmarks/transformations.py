"""Measures what transforming a kernel's code adds to the best that its constants give.

Needs a GPU. Each script is tuned by `tuner run --budget 50`, from a cold compile cache. The run times its
transformed kernel in turn with its best configuration, and their ratio is the gain. A kind of transformation
is credited with what its best move gained by itself, on that configuration.
"""

import json
import re
from collections import defaultdict
from pathlib import Path
from statistics import geometric_mean, median

from benchmarks.command_line import new_parser
from benchmarks.processes import cold_run, new_folder, results_folder
from collectors.records.transformations import split
from collectors.transforms.knobs import parts_of

NOTABLE_GAIN = 1.03


def kinds_of(transformations):
    """Return names such as `loop.num_stages`. What is set as a whole has its subject alone."""
    subjects_and_options = (parts_of(name)[::2] for name in transformations)
    return {
        subject if subject in ("order", "persistent") else f"{subject}.{option}"
        for subject, option in subjects_and_options
    }


def single_gains(kernel):
    """Return the gain of the best move of each kind, by itself on the kernel's best configuration."""
    gains = defaultdict(float)
    for trial in kernel["transformed_trials"]:
        config, transformations = split(trial["config"])
        kinds = {re.sub(r"\w+\.unmasked", "unmasked", kind) for kind in kinds_of(transformations)}
        if trial["time_us"] and len(kinds) == 1 and kernel["best"]["config"].items() <= config.items():
            [kind] = kinds
            gains[kind] = max(gains[kind], kernel["best"]["time_us"] / trial["time_us"])
    return gains


def gain_of(kernel):
    transformed = kernel["transformed"]
    return kernel["best"]["time_us"] / transformed["time_us"] if transformed else 1.0


def tune(script, folder):
    """Tune one script, and print a row for each launch. Return the run's seconds, and the launches."""
    done, wall_s = cold_run(script.resolve(), [], folder)
    kernels = [] if done.returncode else json.loads(done.stdout)["kernels"]
    kernels = [kernel for kernel in kernels if kernel["best"]]
    for kernel in kernels:
        kinds = sorted(kinds_of(kernel["transformed"]["transformations"])) if kernel["transformed"] else []
        outcome = f"{kernel['best']['time_us']:8.1f} us {gain_of(kernel):.2f}x"
        print(f"{kernel['name']:32}{wall_s:5.1f} s {outcome} {' '.join(kinds)}", flush=True)
    if not kernels:
        print(f"{script.stem}: not tuned", flush=True)
    return wall_s, kernels


def main():
    parser = new_parser(__doc__)
    parser.add_argument("scripts", nargs="+", type=Path)
    parser.add_argument("--keep", type=Path, help="a folder for each run's log and JSON")
    options = parser.parse_args()
    with results_folder(options.keep) as results:
        rows = [tune(script, new_folder(results, script.stem)) for script in options.scripts]
    kernels = [kernel for _, launches in rows for kernel in launches]
    gains_by_kind = defaultdict(list)
    for kernel in kernels:
        for kind, gain in single_gains(kernel).items():
            gains_by_kind[kind].append(gain)
    for kind, gains in sorted(gains_by_kind.items()):
        notable = sum(gain >= NOTABLE_GAIN for gain in gains)
        print(
            f"{kind:28} tried on {len(gains):2}, gains 3% or more on {notable:2}, at most {max(gains):.2f}x"
        )
    gain = geometric_mean(map(gain_of, kernels))
    print(
        f"{len(kernels)} launches: {gain:.3f}x, in a median of {median(wall_s for wall_s, _ in rows):.1f} s"
    )
