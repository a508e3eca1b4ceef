"""Scores rules by replay: what a rule loses at the swept shapes that it was not tuned on.

Needs no GPU: `datasets/rules` keeps the tables of `rules-sweep`. Each family is tuned in two ways: `range`
gives `--range` 90 measurements, and `listed` gives 15 to each of six round shapes. At every other shape,
three rivals are compared with the table's best: the configuration that `tuner pick` names, the winner of the
nearest tuned shape, and the script's own configuration.
"""

import csv
import json
from collections import defaultdict
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

from benchmarks import ROOT
from benchmarks.command_line import new_parser
from benchmarks.configs import read_table
from benchmarks.processes import new_folder, results_folder, tuner_json
from benchmarks.rules.families import DEVELOPMENT, FAMILIES, HELD_OUT
from collectors.records.launch import ALL_KEPT
from collectors.records.sizes import doublings_between

TABLES = ROOT / "datasets/rules"
RANGE_BUDGET = 90
LISTED_BUDGET = 15
LISTED_SHAPES = 6
MODES = ("range", "listed")


class Rivals(NamedTuple):
    """The time of each rival at one shape, over the best time there."""

    rule: float
    nearest: float
    script: float


def table_name(shape):
    return shape.replace(" ", "-") + ".csv"


def split_sweep(sweep, folder):
    """Write a table to replay for each shape of a sweep, and return the shapes."""
    rows_by_shape = defaultdict(list)
    with sweep.open(newline="") as file:
        header, *rows = csv.reader(file)
    for shape, *cells in rows:
        rows_by_shape[shape].append(cells)
    for shape, rows in rows_by_shape.items():
        with (folder / table_name(shape)).open("w", newline="") as file:
            csv.writer(file).writerows([header[1:], *rows])
    return list(rows_by_shape)


def listed_shapes(shapes):
    """Return a few of the shapes whose sizes are all powers of two, evenly spread from first to last."""
    round_shapes = [shape for shape in shapes if all(int(word).bit_count() == 1 for word in shape.split())]
    step = (len(round_shapes) - 1) / (LISTED_SHAPES - 1)
    return list(dict.fromkeys(round_shapes[round(index * step)] for index in range(LISTED_SHAPES)))


def tune(family, mode, shapes, gpu, folder):
    """Tune a family by replay, and return the result at each shape that was tuned."""
    if mode == "range":
        flags = [f"--range={text}" for text in family.range_texts]
        flags += [
            "--budget",
            RANGE_BUDGET,
            "--args",
            family.arguments,
            "--replay",
            table_name(family.arguments),
        ]
    else:
        flags = ["--budget", LISTED_BUDGET]
        for shape in listed_shapes(shapes):
            flags += ["--args", shape, "--replay", table_name(shape)]
    result = tuner_json("run", family.script, "--gpu", gpu, *flags, cwd=folder)
    (folder / "run.json").write_text(json.dumps(result))
    return result["kernels"]


def pick_all(family, shapes, gpu, folder):
    """Return what would be served at each shape. One script runs many, but few enough that all are kept."""
    picks = []
    for first in range(0, len(shapes), ALL_KEPT):
        lines = ["import runpy", f"main = runpy.run_path({str(family.script)!r})['main']"]
        lines += [f"main({', '.join(shape.split())})" for shape in shapes[first : first + ALL_KEPT]]
        (folder / "shapes.py").write_text("\n".join(lines))
        picks += tuner_json("pick", "shapes.py", "--gpu", gpu, "--from", "run.json", cwd=folder)["kernels"]
    return picks


def slowdown(config, table):
    """Return a configuration's time over a table's best. One that does not work counts as the slowest."""
    times_us = [time_us for _, time_us in table if time_us]
    matching_us = [time_us for row, time_us in table if time_us and row.items() <= config.items()]
    return min(matching_us, default=max(times_us)) / min(times_us)


def score(family, mode, sweep, gpu, folder):
    """Return the rivals' slowdowns at each shape of a sweep that was not tuned."""
    shapes = split_sweep(sweep, folder)
    tuned = tune(family, mode, shapes, gpu, folder)
    scores = {}
    for shape, pick in zip(shapes, pick_all(family, shapes, gpu, folder), strict=True):
        if pick["source"] == "exact":
            continue
        table = read_table(folder / table_name(shape))
        nearest = min(tuned, key=lambda kernel: doublings_between(kernel["sizes"], pick["sizes"]))
        scores[shape] = Rivals(
            rule=slowdown(pick["config"], table),
            nearest=slowdown(nearest["best"]["config"], table),
            script=slowdown(nearest["baseline"]["config"], table),
        )
    return scores


def summary(scores):
    """Describe each rival's mean and worst loss, and the most that the rule loses to the script."""
    parts = [f"{len(scores)} shapes"]
    for rival, ratios in zip(Rivals._fields, zip(*scores, strict=True), strict=True):
        parts.append(f"{rival} {geometric_mean(ratios) - 1:.1%}, worst {max(ratios) - 1:.1%}")
    parts.append(f"rule against script at worst {max(each.rule / each.script for each in scores) - 1:+.1%}")
    return "; ".join(parts)


def main():
    parser = new_parser(__doc__)
    parser.add_argument("names", nargs="*", help="of the families (default: the held-out ones)")
    parser.add_argument("--development", action="store_true", help="default to those that steered the rules")
    parser.add_argument("--tables", type=Path, default=TABLES, help="the folder that `rules-sweep` wrote")
    parser.add_argument("--gpu", default="H100", help="on which the tables were swept")
    parser.add_argument("--mode", choices=MODES, help="tune only in this way")
    parser.add_argument("--keep", type=Path, help="a folder for each run's store and JSON")
    parser.add_argument("--verbose", action="store_true", help="print the losses at each shape")
    options = parser.parse_args()
    names = options.names or list(DEVELOPMENT if options.development else HELD_OUT)
    with results_folder(options.keep) as results:
        for mode in [options.mode] if options.mode else MODES:
            all_scores = []
            for name in names:
                folder = new_folder(results, f"{name}-{mode}")
                scores = score(FAMILIES[name], mode, options.tables / f"{name}.csv", options.gpu, folder)
                if options.verbose:
                    for shape, rivals in scores.items():
                        print(f"  {shape:>12}", *(f"{ratio - 1:7.1%}" for ratio in rivals))
                print(f"{name}, {mode}: {summary(list(scores.values()))}", flush=True)
                all_scores += scores.values()
            print(f"all, {mode}: {summary(all_scores)}")
