"""What a user gets from `tuner run --budget 50` on the sealed operations: its wall time, and its gain.

Usage: python benchmarks/libraries/sealed_live.py [--keep FOLDER] [NAME...]

Needs a GPU, liger-kernel, fla-core and flag_gems. Each operation runs with a cold compile cache. The gain is
over the library's own choice, from the run's last timings, in which both take turns. A launch for which no
winner is stored gains nothing.
"""

import argparse
import json
import statistics
import tempfile
from pathlib import Path

from sealed_operations import NAMES

from benchmarks.cold_run import cold_run

SCRIPT = Path(__file__).resolve().with_name("sealed_operations.py")


def tune(name, folder):
    """Return the run's JSON, which is None if it failed, and the seconds that the whole process took."""
    done, wall_s = cold_run(SCRIPT, [name], folder)
    return None if done.returncode else json.loads(done.stdout), wall_s


def totals_us(run):
    """With the library's own choices, and with the stored winners."""
    stored = {(winner["kernel"], winner["signature"]) for winner in run["winners"]}
    own_us = served_us = 0.0
    for kernel in (kernel for kernel in run["kernels"] if kernel["baseline"] and not kernel["inside"]):
        served = "best" if (kernel["name"], kernel["signature"]) in stored else "baseline"
        own_us += kernel["calls"] * kernel["baseline"]["time_us"]
        served_us += kernel["calls"] * kernel[served]["time_us"]
    return own_us, served_us


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=NAMES)
    parser.add_argument("--keep", type=Path, help="for each run's log and JSON")
    options, walls_s, gains = parser.parse_args(), [], []
    with tempfile.TemporaryDirectory() as temporary:
        for name in options.names:
            (folder := (options.keep or Path(temporary)).resolve() / name).mkdir(parents=True)
            run, wall_s = tune(name, folder)
            own_us, served_us = totals_us(run) if run else (0.0, 0.0)
            walls_s.append(wall_s)
            gains.append(own_us / served_us if served_us else 1.0)
            outcome = f"{own_us:8.1f} to {served_us:8.1f} us, {gains[-1]:.2f}x" if served_us else "not tuned"
            launches = len(run["kernels"]) if run else 0
            print(f"{name:20}{wall_s:5.1f} s {launches:2} launches {outcome}", flush=True)
    print(f"wall time: median {statistics.median(walls_s):.1f} s, longest {max(walls_s):.1f} s")
    print(f"gain: median {statistics.median(gains):.2f}x, mean {statistics.geometric_mean(gains):.2f}x")


if __name__ == "__main__":
    main()
