"""Times `tuner run --budget 50` on held-out operations of three libraries, and takes its gain.

It needs a GPU, liger-kernel, fla-core and flag_gems. Each operation runs with a cold compile cache. The gain
is over the library's own choice, from the run's last timings, in which both take turns. A launch for which no
winner is served gains nothing.
"""

import json
import statistics
from pathlib import Path

from benchmarks import SCRIPTS
from benchmarks.command_line import new_parser
from benchmarks.processes import cold_run, new_folder, results_folder
from benchmarks.scripts.held_out_operations import NAMES

FAILED_RUN = {"kernels": [], "winners": []}


def totals_us(run):
    """Return an operation's time with the library's own choices, and with the stored winners."""
    servable = [winner for winner in run["winners"] if not winner["is_for_patch_only"]]
    stored = {(winner["kernel"], winner["signature"]) for winner in servable}
    hosts = {kernel["inside"] for kernel in run["kernels"]}
    served_hosts = hosts & {
        winner["kernel"] for winner in servable if winner["time_us"] != winner["baseline_us"]
    }
    library_us = 0.0
    served_us = 0.0
    for kernel in run["kernels"]:
        # A host function stands for its kernels if it is served.
        if (
            not kernel["baseline"]
            or kernel["inside"] in served_hosts
            or kernel["name"] in hosts - served_hosts
        ):
            continue
        is_stored = (kernel["name"], kernel["signature"]) in stored
        served = (kernel["transformed"] or kernel["best"]) if is_stored else kernel["baseline"]
        library_us += kernel["calls"] * kernel["baseline"]["time_us"]
        served_us += kernel["calls"] * served["time_us"]
    return library_us, served_us


def run_of(done):
    return FAILED_RUN if done.returncode else json.loads(done.stdout)


def gain_of(run):
    library_us, served_us = totals_us(run)
    return library_us / served_us if served_us else 1.0


def untransformed(run):
    """Return a run as if each kernel's best plain configuration were served."""
    return run | {"kernels": [kernel | {"transformed": None} for kernel in run["kernels"]]}


def tune(name, folder):
    """Tune one operation and print its row. Return its seconds, its gain, and its constants' gain."""
    done, wall_s = cold_run(SCRIPTS / "held_out_operations.py", [name], folder)
    run = run_of(done)
    library_us, served_us = totals_us(run)
    gain = gain_of(run)
    outcome = f"{library_us:8.1f} to {served_us:8.1f} us, {gain:.2f}x" if served_us else "not tuned"
    print(f"{name:20}{wall_s:5.1f} s {len(run['kernels']):2} launches {outcome}", flush=True)
    return wall_s, gain, gain_of(untransformed(run))


def main():
    parser = new_parser(__doc__)
    parser.add_argument("names", nargs="*", default=NAMES, help="of the operations. The default is all.")
    parser.add_argument("--keep", type=Path, help="a folder for each run's log and JSON")
    options = parser.parse_args()
    with results_folder(options.keep) as results:
        rows = [tune(name, new_folder(results, name)) for name in options.names]
    walls_s, gains, plain_gains = zip(*rows, strict=True)
    print(f"wall time: median {statistics.median(walls_s):.1f} s, longest {max(walls_s):.1f} s")
    print(f"gain: median {statistics.median(gains):.2f}x, mean {statistics.geometric_mean(gains):.2f}x")
    print(f"without the transformations: mean {statistics.geometric_mean(plain_gains):.2f}x")
