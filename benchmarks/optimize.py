"""Scores how near `tuner optimize` comes to the best of 15 rewrites, and how many it runs.

`benchmarks/rewrites` holds eight naive scripts, each with rewrites that a language model wrote and labelled.
`good` and `bad` ones are right, and `broken` and `cheating` ones are not. A rewrite is whole, or is edits to
a `base`. A scripted model on loopback offers them in shuffled order. With a GPU, all that compile are then
measured too, to find the true best.

To spare GPU time, run it first with no GPU: a later run with the same `--keep` and `--gpu` only measures.
"""

import contextlib
import random
import re
import tomllib
from dataclasses import dataclass, replace
from pathlib import Path

from benchmarks import ROOT
from benchmarks.command_line import new_parser
from benchmarks.processes import results_folder, tuner_json
from collectors.capture.find_script import find_script
from tests.scripted_llm import serving
from tuner.commands.optimize.open_launch import open_launch
from tuner.rewrite.attempt import Stage

REWRITES = ROOT / "benchmarks/rewrites"
RIGHT_KINDS = ("good", "bad")
STAGES_ON_GPU = (Stage.GPU_CHECK, Stage.MEASURED)
STAGES_HELD_BACK = (Stage.FORECAST, Stage.CPU_CHECK)


@dataclass
class ScriptScore:
    loss: float
    """The share by which the command's winner is slower than the best rewrite."""
    gpu_runs: int
    gpu_runs_for_all: int
    """The runs that it takes to measure every rewrite."""
    winner_is_wrong: bool


def read_rewrites(script):
    """Return the rewrites of a script, by name."""
    return tomllib.loads(script.with_suffix(".toml").read_text())


def offered_order(script, rewrites):
    """Return the rewrites' names in the shuffled order in which they are offered."""
    return random.Random(script.stem).sample(list(rewrites), len(rewrites))


def code_of(name, rewrites, original):
    """Return the source of a named rewrite."""
    if name == "original":
        return original
    rewrite = rewrites[name]
    code = rewrite.get("code") or code_of(rewrite["base"], rewrites, original)
    for old, new in rewrite.get("edits", ()):
        assert old in code, (name, old)
        code = code.replace(old, new)
    return code


def optimize(script, rewrites, order, gpu):
    """Run the command with a model that offers the rewrites in `order`, and return its JSON."""
    with open_launch(find_script(script), kernel=None, gpu=gpu, budget=1, sandboxed=True) as launch:
        original = launch.extraction.source

    def answer(request):
        prompt = request["messages"][-1]["content"]
        asked = re.search(r"(?:Write|Repair it, as) rewrite (\d+)", prompt)
        if not asked:
            return "A"
        name = order[int(asked[1]) - 1]
        return f"{rewrites[name]['plan']}\n```python\n{code_of(name, rewrites, original)}```"

    flags = ["--surrogate", "xgboost", "--rewrites", len(order)]
    if gpu:
        flags += ["--gpu", gpu]
    with serving(answer) as url:
        return tuner_json("optimize", script, "--llm", "scripted", "--llm-base", url, *flags)


def measure_all(script, gpu):
    """Return the attempts, after running those that were held back. The journal is left as it is."""
    attempts = []
    with open_launch(find_script(script), kernel=None, gpu=gpu, budget=1, sandboxed=True) as launch:
        for attempt in launch.attempts:
            if attempt.stage in STAGES_HELD_BACK:
                variants = attempt.variants or (attempt.source,)
                attempt = launch.funnel.measure(replace(attempt, variants=variants))
            attempts.append(attempt)
    return attempts


def score(script, gpu):
    """Print what became of each rewrite of a script. Return its score, or None if nothing was measured."""
    rewrites = read_rewrites(script)
    order = offered_order(script, rewrites)
    result = optimize(script, rewrites, order, gpu)
    # These lists are indexed by a rewrite's number, and the original has number 0.
    names = ["original", *order]
    kinds = ["good", *(rewrites[name]["kind"] for name in order)]
    attempts = measure_all(script, gpu) if result["mode"] == "measured" else []
    for number, rewrite in enumerate(result["rewrites"]):
        outcome = rewrite["detail"][:90] or f"{rewrite['time_us'] or 0:.1f} us"
        truth = f"| {attempts[number].outcome[:60]}" if attempts else ""
        print(f"  {names[number]:17}{kinds[number]:9}{rewrite['stage']:10}{outcome}", truth)
    if not attempts:
        return None

    winner = result["best"]
    winner_us = winner["time_us"] if winner else result["original_us"]
    best_us = min(attempt.time_us for attempt in attempts if attempt.time_us)
    scored = ScriptScore(
        loss=winner_us / best_us - 1,
        gpu_runs=sum(rewrite["stage"] in STAGES_ON_GPU for rewrite in result["rewrites"]),
        gpu_runs_for_all=sum(attempt.stage in STAGES_ON_GPU for attempt in attempts),
        winner_is_wrong=bool(winner) and kinds[winner["number"]] not in RIGHT_KINDS,
    )
    passed = [attempt.number for attempt in attempts if attempt.stage == Stage.MEASURED]
    print(
        f"{script.stem}: {scored.loss:+.1%} on the best;",
        f"{scored.gpu_runs} of {scored.gpu_runs_for_all} on the GPU;",
        f"wrong but passed: {[number for number in passed if kinds[number] not in RIGHT_KINDS]}",
    )
    return scored


def main():
    parser = new_parser(__doc__)
    parser.add_argument("names", nargs="*", default=sorted(path.stem for path in REWRITES.glob("*.toml")))
    parser.add_argument("--keep", type=Path, help="a folder for the journals and the patches")
    parser.add_argument("--gpu", help="what to forecast for, with no GPU")
    options = parser.parse_args()
    with results_folder(options.keep) as folder, contextlib.chdir(folder):
        scores = [score(REWRITES / f"{name}.py", options.gpu) for name in options.names]
    if all(scores):
        gpu_runs = sum(scored.gpu_runs for scored in scores)
        gpu_runs_for_all = sum(scored.gpu_runs_for_all for scored in scores)
        print(
            f"At worst {max(scored.loss for scored in scores):+.1%};",
            f"{gpu_runs} of {gpu_runs_for_all} GPU runs;",
            f"{sum(scored.winner_is_wrong for scored in scores)} wrong winners",
        )
