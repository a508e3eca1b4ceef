"""How near `tuner optimize` comes to the best of 15 rewrites, and how few of them it sends to the GPU.

Usage: python benchmarks/optimize.py [--keep FOLDER] [--gpu NAME] [NAME...]

`rewrites/` holds eight naive scripts, each with rewrites that a language model wrote and labelled. `good` and
`bad` ones are right, and `broken` and `cheating` ones are not. One is whole, or is edits to a `base`. They
are served in shuffled order from loopback. With a GPU, all that compile are then measured too.
To spare GPU time, run it first with no GPU: a later run with the same `--keep` and `--gpu` only measures.
"""

import argparse
import contextlib
import json
import random
import re
import subprocess
import sys
import tempfile
import tomllib
from dataclasses import replace
from pathlib import Path

from collectors.capture.find_script import find_script
from tests.scripted_llm import serving
from tuner.commands.optimize.open_launch import open_launch
from tuner.rewrite.attempt import Stage

FOLDER = Path(__file__).resolve().with_name("rewrites")
ON_GPU, RIGHT = (Stage.GPU_CHECK, Stage.MEASURED), ("good", "bad")


def code_of(name, rewrites, original):
    if name == "original":
        return original
    rewrite = rewrites[name]
    code = rewrite.get("code") or code_of(rewrite["base"], rewrites, original)
    for old, new in rewrite.get("edits", ()):
        assert old in code, (name, old)
        code = code.replace(old, new)
    return code


def optimize(script, rewrites, gpu):
    """The command's JSON, and the rewrite behind each number."""
    order = random.Random(script.stem).sample(list(rewrites), len(rewrites))
    with open_launch(find_script(script), None, gpu, 1, sandboxed=True) as launch:
        original = launch.extraction.source

    def answer(request):
        if not (
            asked := re.search(r"(?:Write|Repair it, as) rewrite (\d+)", request["messages"][-1]["content"])
        ):
            return "A"
        name = order[int(asked[1]) - 1]
        return f"{rewrites[name]['plan']}\n```python\n{code_of(name, rewrites, original)}```"

    with serving(answer) as url:
        flags = [
            "--llm",
            "scripted",
            "--llm-base",
            url,
            "--surrogate",
            "xgboost",
            "--rewrites",
            str(len(order)),
            *(("--gpu", gpu) if gpu else ()),
        ]
        printed = subprocess.check_output(
            [sys.executable, "-m", "tuner", "optimize", script, "--json", *flags]
        )
    return json.loads(printed), ["original", *order]


def measure_all(script, gpu):
    """The attempts, with each that has a binary of its own run on the GPU. The journal is left as it is."""
    with open_launch(find_script(script), None, gpu, 1, sandboxed=True) as launch:
        waiting = (Stage.FORECAST, Stage.CPU_CHECK)
        return [
            launch.funnel.measure(replace(own, variants=own.variants or (own.source,)))
            if own.stage in waiting
            else own
            for own in launch.attempts
        ]


def score(script, gpu):
    rewrites = tomllib.loads(script.with_suffix(".toml").read_text())
    result, names = optimize(script, rewrites, gpu)
    kinds = [rewrites.get(name, {"kind": "good"})["kind"] for name in names]
    truth = measure_all(script, gpu) if result["mode"] == "measured" else [None] * len(names)
    for own, name, kind, true in zip(result["rewrites"], names, kinds, truth, strict=False):
        outcome = own["detail"][:90] or f"{own['time_us'] or 0:.1f} us"
        print(f"  {name:17}{kind:9}{own['stage']:10}{outcome}", f"| {true.outcome[:60]}" if true else "")
    if result["mode"] != "measured":
        return None
    best_us = min(own.time_us for own in truth if own.time_us)
    passed = [own.number for own in truth if own.stage == Stage.MEASURED and kinds[own.number] not in RIGHT]
    loss = (result["best"] or {"time_us": result["original_us"]})["time_us"] / best_us - 1
    sent, needed = (
        sum(own["stage"] in ON_GPU for own in result["rewrites"]),
        sum(own.stage in ON_GPU for own in truth),
    )
    print(
        f"{script.stem}: {loss:+.1%} on the best; {sent} of {needed} on the GPU; wrong but passed: {passed}"
    )
    return loss, sent, needed, bool(result["best"]) and kinds[result["best"]["number"]] not in RIGHT


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=sorted(path.stem for path in FOLDER.glob("*.toml")))
    parser.add_argument("--keep", type=Path, help="for the journals and the patches")
    parser.add_argument("--gpu", help="what to forecast for, with no GPU")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary, contextlib.chdir(options.keep or temporary):
        rows = [row for name in options.names if (row := score(FOLDER / f"{name}.py", options.gpu))]
    if rows:
        losses, sent, needed, wrong = zip(*rows, strict=True)
        print(
            f"At worst {max(losses):+.1%}; {sum(sent)} of {sum(needed)} GPU runs; {sum(wrong)} wrong winners"
        )


if __name__ == "__main__":
    main()
