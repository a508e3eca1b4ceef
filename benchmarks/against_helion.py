"""Compares plain Triton kernels under `tuner run` with Helion's kernels under Helion's own tuner.

Needs a GPU, and Helion 1.4. The five operations are among Helion's examples, and have their shapes, except
that cross entropy has an eighth of the rows. The kernels are in `scripts/against_helion`.

Each side is tuned from a cold compile cache, and its tuning time is that of the whole process. A fresh
process then checks both winners against PyTorch, and times them in turn with L2 flushed. Ours is served by
`tuner.apply()`. The time that `tuner run` gave it is printed too, and the two should agree.

At full effort, Helion compiles 100 configurations before it times any. A limit that ends before then leaves
it with no winner, so give a short limit only with the quick effort.
"""

import argparse
import json
import sys
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from statistics import geometric_mean

from benchmarks import SCRIPTS
from benchmarks.command_line import new_parser
from benchmarks.processes import cold_run, new_folder, python_command, results_folder
from benchmarks.wall_time import run_cold

KERNELS = SCRIPTS / "against_helion"
SIZES = {
    "matmul": (1024, 1024, 1024),
    "softmax": (4096, 2560),
    "layer_norm": (4096, 10240),
    "attention": (64, 1024, 64),
    "cross_entropy": (2048, 131072),
}
"""For each operation, the arguments of its script."""
IMPORT_BOTH_SIDES = """
import importlib.metadata, json
import helion.autotuner, sklearn.ensemble, tuner.tuning.run
print(json.dumps(importlib.metadata.version("helion")))
"""


@dataclass
class Tuning:
    """One tuner's search."""

    wall_s: float
    tried: int
    """How many configurations it tried."""
    config: dict


@dataclass
class Timing:
    """One winner's time and error in the fresh process."""

    time_us: float
    error: float
    is_right: bool


@dataclass
class Comparison:
    """What has been measured of one operation so far."""

    name: str
    sizes: tuple[int, ...]
    helion_search: str
    """The effort and the time limit of Helion's tuner, in words."""
    gpu: str | None = None
    our_tuning: Tuning | None = None
    printed_us: float | None = None
    """The time of our winner by `tuner run`."""
    helion_tuning: Tuning | None = None
    our_timing: Timing | None = None
    helion_timing: Timing | None = None

    @property
    def counts(self):
        """Whether both winners were timed, and both are right."""
        return all(timing and timing.is_right for timing in (self.our_timing, self.helion_timing))

    @property
    def speed_ratio(self):
        return self.helion_timing.time_us / self.our_timing.time_us

    @property
    def tuning_ratio(self):
        return self.our_tuning.wall_s / self.helion_tuning.wall_s


def tune_ours(comparison, folder):
    """Run `tuner run` in `folder`, and record its search. Return whether it worked."""
    done, wall_s = cold_run(KERNELS / f"{comparison.name}.py", comparison.sizes, folder)
    if done.returncode:
        print(f"failed after {wall_s:.0f} s: {(folder / 'log').read_text()[-1500:]}")
        return False
    result = json.loads(done.stdout)
    kernel = result["kernels"][0]
    winner = kernel["transformed"] or kernel["best"]
    config = winner["config"] | winner.get("transformations", {})
    tried = len(kernel["trials"]) + len(kernel["transformed_trials"])
    comparison.gpu = result["gpu"]
    comparison.our_tuning = Tuning(wall_s=wall_s, tried=tried, config=config)
    comparison.printed_us = winner["time_us"]
    print(f"  tuner   {describe_tuning(comparison.our_tuning)}", flush=True)
    return True


def tune_helion(comparison, folder, settings):
    """Run Helion's tuner with its log in `folder`, and record its search. Return whether it worked."""
    settings = settings | {"autotune_log": str(folder / "helion")}
    arguments = (json.dumps(settings), comparison.name, *comparison.sizes)
    wall_s, outcome = run_cold(python_command(KERNELS / "tune_helion.py", *arguments))
    if outcome is None:
        return False
    comparison.helion_tuning = Tuning(wall_s=wall_s, **outcome)
    print(f"  Helion  {describe_tuning(comparison.helion_tuning)}", flush=True)
    return True


def time_winners(comparison, folder):
    """Record both winners' times and errors from a fresh process. Return whether it worked."""
    helion_config = json.dumps(comparison.helion_tuning.config)
    arguments = (folder / ".tuner", helion_config, comparison.name, *comparison.sizes)
    _, outcome = run_cold(python_command(KERNELS / "time_winners.py", *arguments))
    if outcome is None:
        return False
    comparison.our_timing = Timing(**outcome["tuner"])
    comparison.helion_timing = Timing(**outcome["helion"])
    print(
        f"  tuner   {describe_timing(comparison.our_timing)}; {comparison.printed_us:.2f} us by `tuner run`"
    )
    print(f"  Helion  {describe_timing(comparison.helion_timing)}", flush=True)
    return True


def compare(comparison, folder, helion_settings):
    """Fill in a comparison until a step fails, and save it after each step."""
    print(comparison.name, "x".join(map(str, comparison.sizes)), flush=True)
    steps = (tune_ours, partial(tune_helion, settings=helion_settings), time_winners)
    for step in steps:
        has_worked = step(comparison, folder)
        (folder / "comparison.json").write_text(json.dumps(asdict(comparison), indent=2))
        if not has_worked:
            break
    if comparison.counts:
        print(f"  {describe_ratios([comparison])}", flush=True)


def describe_tuning(tuning):
    return f"tried {tuning.tried} in {tuning.wall_s:.1f} s: {json.dumps(tuning.config)}"


def describe_timing(timing):
    verdict = "right" if timing.is_right else "WRONG"
    return f"{timing.time_us:.2f} us, {verdict} (error {timing.error:.1e})"


def describe_ratios(comparisons):
    speed_ratio = geometric_mean(comparison.speed_ratio for comparison in comparisons)
    tuning_ratio = geometric_mean(comparison.tuning_ratio for comparison in comparisons)
    return f"ours is {speed_ratio:.3f} times as fast as Helion's, in {tuning_ratio:.3f} of its tuning time"


def parse_operation(text):
    """Return the name and the sizes in `NAME` or `NAME=AxB`."""
    name, _, given_sizes = text.partition("=")
    if name not in SIZES:
        raise argparse.ArgumentTypeError(f"{name!r} is none of {', '.join(SIZES)}")
    sizes = tuple(map(int, given_sizes.split("x"))) if given_sizes else SIZES[name]
    if len(sizes) != len(SIZES[name]):
        raise argparse.ArgumentTypeError(f"{name} takes {len(SIZES[name])} sizes")
    return name, sizes


def parse_options():
    parser = new_parser(__doc__)
    parser.add_argument(
        "operations",
        nargs="*",
        type=parse_operation,
        default=list(SIZES.items()),
        metavar="NAME",
        help=f"any of {', '.join(SIZES)}; or with other sizes, as in softmax=1024x8192",
    )
    parser.add_argument(
        "--helion-effort", choices=("full", "quick"), default="full", help="its default is full"
    )
    parser.add_argument(
        "--helion-limit",
        type=int,
        metavar="SECONDS",
        help="for each search of Helion's, which then gives its best so far",
    )
    parser.add_argument("--keep", type=Path, help="a folder for each operation's logs and results")
    return parser.parse_args()


def main():
    options = parse_options()
    helion_settings = {
        "autotune_effort": options.helion_effort,
        "autotune_budget_seconds": options.helion_limit,
        "autotune_ignore_errors": True,  # Otherwise a configuration that Triton cannot compile may end it.
    }
    limit = f"a limit of {options.helion_limit} s" if options.helion_limit else "no time limit"
    helion_search = f"{options.helion_effort} effort, {limit}"
    # After this, neither side pays for a cold disk.
    _, version = run_cold(python_command("-c", IMPORT_BOTH_SIDES))
    if version is None:
        sys.exit(1)
    print(f"tuner run --budget 50, against Helion {version} with {helion_search}", flush=True)

    comparisons = [Comparison(name, sizes, helion_search) for name, sizes in dict(options.operations).items()]
    with results_folder(options.keep) as results:
        for comparison in comparisons:
            compare(comparison, new_folder(results, comparison.name), helion_settings)
    counted = [comparison for comparison in comparisons if comparison.counts]
    if counted:
        print(f"Geometric means of {len(counted)} on {counted[0].gpu}, where Helion had {helion_search}:")
        print(f"  {describe_ratios(counted)}")
    if left_out := [comparison.name for comparison in comparisons if not comparison.counts]:
        sys.exit(f"Failed or wrong, and left out: {', '.join(left_out)}")
