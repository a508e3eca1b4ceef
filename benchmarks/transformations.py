"""Measures what transforming a kernel's code adds to the best that its constants give.

Needs a GPU. Each script is tuned by `tuner run --budget 50`, from a cold compile cache. Its gain is that of
all its served kernels over the script's choices, divided by the same figure without the transformations. A
kind of transformation is credited with what its best move gained by itself, on the best configuration.

The second figure comes from the same run, unless transforming may have changed the choice of constants. That
is so if their search ran out of budget, or if a host function is tuned too. Then the script is tuned again
with `--constants-only`.

The default scripts did not steer the transformations: every third family of the corpus, and the operations of
`scripts/unseen_operations.py`, which need liger-kernel, fla-core and flag_gems.
"""

from collections import defaultdict
from pathlib import Path
from statistics import geometric_mean, median

from benchmarks import SCRIPTS
from benchmarks.command_line import new_parser
from benchmarks.libraries.live import gain_of, run_of, untransformed
from benchmarks.processes import cold_run, new_folder, results_folder
from benchmarks.scripts import unseen_operations
from collectors.dataset.families import CORPUS
from collectors.records.transformations import split
from tuner.results import Ending
from tuner.search.moves import kind_of

NOTABLE_GAIN = 1.03
HELD_OUT_FAMILIES = """linear_bias_act tf32_gemm int4_gemm descriptor_gemm fused_moe cross_attention
    paged_decode adam norm_backward router cumsum cache_scatter nchw_to_nhwc causal_conv1d nbody"""
"""No transformed kernel of these is in the corpus's dataset."""


def kinds_of(transformations):
    return {kind_of({name: value}) for name, value in transformations.items()}


def single_gains(kernel):
    """Return the gain of the best move of each kind, by itself on the kernel's best configuration."""
    gains = defaultdict(float)
    for trial in kernel["transformed_trials"]:
        config, transformations = split(trial["config"])
        kinds = kinds_of(transformations)
        if trial["time_us"] and len(kinds) == 1 and kernel["best"]["config"].items() <= config.items():
            [kind] = kinds
            gains[kind] = max(gains[kind], kernel["best"]["time_us"] / trial["time_us"])
    return gains


def tune(script, arguments, folder):
    """Tune one script and print its row. Return the run's seconds, its launches and its gain."""
    done, wall_s = cold_run(script, arguments, folder)
    run = run_of(done)
    kernels = [kernel for kernel in run["kernels"] if kernel["best"]]
    plain_run = untransformed(run)
    if any(kernel["ending"] == Ending.BUDGET or kernel["inside"] for kernel in kernels):
        again, _ = cold_run(script, arguments, new_folder(folder, "constants"), flags=["--constants-only"])
        plain_run = run_of(again)
    gain = gain_of(run) / gain_of(plain_run)
    winners = [kernel["transformed"] for kernel in kernels if kernel["transformed"]]
    kinds = sorted({kind for winner in winners for kind in kinds_of(winner["transformations"])})
    outcome = f"{len(kernels)} launches {gain_of(plain_run):.2f}x, and then {gain:.2f}x"
    print(f"{folder.name:22}{wall_s:5.1f} s {outcome}", *kinds, flush=True)
    return wall_s, kernels, gain


def held_out_scripts():
    """Return each default script with its arguments, by a name for it."""
    scripts = {name: (CORPUS / f"{name}.py", []) for name in HELD_OUT_FAMILIES.split()}
    return scripts | {name: (SCRIPTS / "unseen_operations.py", [name]) for name in unseen_operations.NAMES}


def main():
    parser = new_parser(__doc__)
    parser.add_argument("scripts", nargs="*", help="files, or the names of some of the default scripts")
    parser.add_argument("--keep", type=Path, help="a folder for each run's log and JSON")
    options = parser.parse_args()
    held_out = held_out_scripts()
    rows = []
    with results_folder(options.keep) as results:
        for name in options.scripts or held_out:
            script, arguments = held_out.get(name, (Path(name).resolve(), []))
            rows.append(tune(script, arguments, new_folder(results, Path(name).stem)))
    kernels = [kernel for _, launches, _ in rows for kernel in launches]
    gains_by_kind = defaultdict(list)
    for kernel in kernels:
        for kind, gain in single_gains(kernel).items():
            gains_by_kind[kind].append(gain)
    for kind, gains in sorted(gains_by_kind.items()):
        notable = sum(gain >= NOTABLE_GAIN for gain in gains)
        print(
            f"{kind:28} tried on {len(gains):2}, gains 3% or more on {notable:2}, at most {max(gains):.2f}x"
        )
    all_gains = [gain for _, _, gain in rows]
    median_s = median(wall_s for wall_s, _, _ in rows)
    print(f"{len(rows)} scripts: {geometric_mean(all_gains):.3f}x, and {min(all_gains):.3f}x at worst")
    print(f"a run takes a median of {median_s:.1f} s")
