"""Fits the engines' overheads on public runs of servers, and scores them with each GPU family left out.

Usage: python benchmarks/operators/fit_engines.py DATA [--write]

Needs pandas. A simulation is too slow to sit inside the fit, so that sees each run's mean step of each kind.
The scores come from whole simulations.
"""

import argparse
import json
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from server_runs import read_runs

from collectors.errors import InputError
from collectors.io.json_text import to_json
from surrogate.operators.engine import DEFAULTS, PARTS, SHIPPED, EngineModel, labels_of
from tuner.inference.host import Scheduling
from tuner.inference.server.serve import Deployment, engines_for, latencies_ms

RIDGE, TTFT_WEIGHT, SMOOTHING, ROUNDS = 3e-3, 0.3, 0.05, 2
AMD_RIDGE = RIDGE / 5
"""What one of its two families shows is then mostly taken for the vendor's, and carries over to others."""


def with_engines(runs):
    """Each run that fits in memory, with its engine."""
    tables = {}
    for gpu in dict.fromkeys(run.gpu for run in runs):
        shards = list(dict.fromkeys(run.shard for run in runs if run.gpu == gpu))
        tables[gpu] = dict(
            zip(shards, engines_for(shards, gpu, Scheduling(), EngineModel({}, {})), strict=True)
        )
    for run in runs:
        engine = replace(tables[run.gpu][run.shard], scheduling=Scheduling(run.engine))
        try:
            engine.check_room(run.load.longest_tokens)
        except InputError:
            continue
        yield run, engine


@dataclass
class Simulated:
    table: pd.DataFrame
    steps: torch.Tensor
    """For each run and each kind of step: the parts, the requests in it, and its share of their time."""


def simulate(cases, model):
    rows, steps = [], []
    for run, engine in cases:
        shard = engine.table.shard
        engine = replace(engine, overheads=model.overheads(run.engine, shard, run.gpu))
        [done] = Deployment(engine).simulate(run.load, limit=min(10 * run.load.concurrency, 1000))
        (ttft_ms, _), (tpot_ms, _) = latencies_ms([done])
        if run.source == "silicon_sample":  # Where it repeats a run of InferenceMAX's, it has the means.
            ttft_ms = np.mean([job.first_token - job.arrived for job in done.jobs]) / 1e3
            tpot_ms = (
                np.mean([(job.finished - job.first_token) / (job.output - 1) for job in done.jobs]) / 1e3
            )
        kinds = done.decoding, done.prefilling
        steps.append(
            [
                [*(own.entry[:-1] / own.weight), own.requests / own.weight / shard.dp, own.time_us]
                for own in kinds
            ]
        )
        rate = sum(job.output for job in done.jobs) / done.now_us * 1e6
        rows.append(
            {"source": run.source, "family": run.gpu.family, "vendor": run.gpu.vendor, "engine": run.engine}
            | {
                "ttft": ttft_ms / run.ttft_ms,
                "tpot": tpot_ms / run.tpot_ms,
                "throughput": rate / (run.tokens_per_s or np.nan),
            }
            | {"ttft_us": 1e3 * ttft_ms, "layers": shard.model.layers, "prompt": run.load.means[1]}
        )
    return Simulated(pd.DataFrame(rows), torch.tensor(np.array(steps)))


def times_us(logs, around):
    """The two kinds of step, and the front end, as `Engine` computes them."""
    values, count, table = logs.exp() * torch.tensor(list(DEFAULTS.values())), len(PARTS), around.table
    factors = torch.stack([values[:, :count], values[:, :count] * values[:, count : 2 * count]], 1)
    step, sequence, eager, request, token, late = values[:, 2 * count :].T
    device = (around.steps[..., :count] * factors).sum(2)
    eager = torch.stack([0 * eager, eager * torch.tensor(table.layers.to_numpy())], 1)
    steps = (device**8 + eager**8) ** (1 / 8) + step[:, None] + sequence[:, None] * around.steps[..., count]
    return steps, request + token * torch.tensor(table.prompt.to_numpy()) + late * steps[:, 0]


def fit(cases, around, start, kept):
    """`around` was simulated with `start`. Each GPU family of each source weighs by the root of its rows."""
    own_labels = [labels_of(run.engine, engine.table.shard, run.gpu) for run, engine in cases]
    labels = sorted({label for own in own_labels for label in own})
    design = torch.tensor([[label in own for label in labels] for own in own_labels], dtype=torch.float64)
    before = torch.tensor(
        [start.effects.get(label, [0.0] * len(DEFAULTS)) for label in labels], dtype=torch.float64
    )
    (old_steps, old_front), table = times_us(design @ before, around), around.table
    shares = around.steps[..., -1] / around.steps[..., -1].sum(1, keepdim=True)
    weights = torch.tensor(
        (kept / np.sqrt(table.groupby(["source", "family"]).ttft.transform("size"))).to_numpy()
    )
    tpot, ttft, ttft_us = (torch.tensor(table[name].to_numpy()) for name in ("tpot", "ttft", "ttft_us"))
    ridges = torch.tensor([AMD_RIDGE if label == "amd" else RIDGE for label in labels], dtype=torch.float64)
    effects = torch.zeros_like(before, requires_grad=True)
    optimiser = torch.optim.LBFGS([effects], max_iter=300, line_search_fn="strong_wolfe")

    def loss():
        steps, front = times_us(design @ effects, around)
        first = ((ttft_us - old_front).clamp(min=0) * (steps / old_steps)[:, 1] + front) / ttft_us
        errors = torch.stack([tpot * (shares * steps / old_steps).sum(1), ttft * first]).log()
        robust = torch.log1p((errors**2 + SMOOTHING**2).sqrt() * 2) / 2
        total = (robust[0] + TTFT_WEIGHT * robust[1]) @ weights / weights.sum() + (ridges @ effects**2).sum()
        optimiser.zero_grad()
        total.backward()
        return total

    optimiser.step(loss)
    seen = design[torch.tensor(kept.to_numpy())].any(0)
    return EngineModel(
        {
            label: effects[at].detach().numpy().round(3).tolist()
            for at, label in enumerate(labels)
            if seen[at]
        },
        {},
    )


def errors(table, by):
    columns = (table[["tpot", "throughput", "ttft"]] - 1).abs().assign(median_ttft=(table.ttft - 1).abs())
    kinds = {"tpot": "mean", "throughput": "mean", "ttft": "mean", "median_ttft": "median"}
    return (
        (100 * columns.groupby([table[name] for name in by]).agg(kinds))
        .round(1)
        .assign(runs=table.groupby(by).size())
    )


def half_widths(table):
    """From the one source that states how each run was set up."""
    table = table[table.source == "inferencemax"]
    return [round(float(np.quantile(abs(np.log(table[name])), 0.9)), 3) for name in ("tpot", "ttft")]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--write", action="store_true")
    options = parser.parse_args()
    runs = read_runs(options.data)
    cases, model = list(with_engines(runs)), EngineModel({}, {})
    around = simulate(cases, model)
    for _ in range(ROUNDS):
        model = fit(cases, around, model, around.table.ttft > 0)
        around = simulate(cases, model)
    left_out = []
    for family in around.table.family.unique():
        without = fit(cases, around, model, around.table.family != family)
        left_out.append(simulate([case for case in cases if case[0].gpu.family == family], without).table)
    left_out = pd.concat(left_out, ignore_index=True)
    print(f"{len(cases)} runs; {len(runs) - len(cases)} more are predicted not to fit. Errors in %.")
    print("\nFitted on all\n", errors(around.table, ["source", "vendor"]))
    for by in (["source", "family"], ["source", "vendor"]):
        print("\nEach family left out\n", errors(left_out, by))
    model = replace(
        model, half_widths={"measured": half_widths(around.table), "other": half_widths(left_out)}
    )
    print("\nHalf-widths", model.half_widths)
    if options.write:
        effects = ",\n".join(f"{json.dumps(label)}: {values}" for label, values in model.effects.items())
        SHIPPED.write_text(to_json(replace(model, effects={})).replace("{}", f"{{\n{effects}\n}}") + "\n")


if __name__ == "__main__":
    main()
