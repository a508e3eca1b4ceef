"""Scores forecasts and searches of a CUDA kernel against a table of its times."""

import csv
import json
import random
import subprocess
import sys
from dataclasses import dataclass
from statistics import mean

from scipy.stats import kendalltau

import tuner


@dataclass
class Row:
    config: dict
    time_us: float


def rank(source, gpu, rows):
    """Pairs of a measured time and its prediction, in the order of the ranking."""
    [kernel] = tuner.rank(source, gpu, candidates=[row.config for row in rows]).kernels
    times_us = {frozenset(row.config.items()): row.time_us for row in rows}
    return [(times_us[frozenset(own.config.items())], own) for own in kernel.candidates if own.time_us]


def scores(pairs):
    """The mean error, Kendall's tau, the coverage, and how much slower the first pick is than the best."""
    measured, predicted = zip(*((time_us, own.time_us) for time_us, own in pairs), strict=True)
    return (
        mean(abs(own.time_us / time_us - 1) for time_us, own in pairs),
        kendalltau(measured, predicted).statistic,
        mean(own.low_us <= time_us <= own.high_us for time_us, own in pairs),
        measured[0] / min(measured) - 1,
    )


def describe(pairs):
    return f"{len(pairs)} rows: " + "error {:.0%}, tau {:.2f}, coverage {:.0%}, first pick {:.1%}".format(
        *scores(pairs)
    )


def write_table(rows, path):
    with path.open("w", newline="") as file:
        header = [*rows[0].config, "status", "time_us"]
        csv.writer(file).writerows([header, *([*row.config.values(), "ok", row.time_us] for row in rows)])


def search_loss(source, gpu, rows, budget, folder):
    write_table(rows, table := folder / "table.csv")
    command = ["-m", "tuner", "run", source, "--gpu", gpu, "--replay", table, "--budget", budget, "--json"]
    printed = subprocess.check_output(
        [sys.executable, *map(str, command)], cwd=folder, stderr=subprocess.DEVNULL
    )
    return json.loads(printed)["kernels"][0]["best"]["time_us"] / min(row.time_us for row in rows) - 1


def random_loss(rows, budget):
    draw, times_us = random.Random(0), [row.time_us for row in rows]
    return mean(min(draw.sample(times_us, budget)) for _ in range(1000)) / min(times_us) - 1
