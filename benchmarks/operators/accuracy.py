"""Every figure for operators and models. Only the first table fits anything; the rest use the shipped model.

Usage: python benchmarks/operators/accuracy.py DATA [--shipped] [--measured FILE.json]

Needs pandas. `--shipped` skips the first table, and `--measured` is from `measure.py`.
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import sources
from fit import leave_each_family_out

from hardware_specs import load_gpu
from perfmodel.operators.operator import Operator
from perfmodel.operators.transformer import Shard
from surrogate.model.storage import shipped_operator_model
from tuner.inference.batch import RequestBatch
from tuner.inference.host import Host
from tuner.inference.hugging_face import read_transformer
from tuner.inference.operator_tables import InferenceRequest, read_requests
from tuner.inference.whole_model import infer

EXAMPLES = Path(__file__).parents[2] / "examples"


def error(predicted, measured):
    return f"{np.mean(np.abs(np.divide(predicted, measured) - 1)):.1%}"


def served_models(folder):
    rows = []
    for case in pd.read_csv(folder / "e2e/pipeweave_comparison.csv").itertuples():
        runs = pd.read_json(
            folder / f"e2e/real/e2e_{f'tp{case.TP}_' * (case.TP > 1)}{case.Hardware}.jsonl", lines=True
        )
        real = 1e3 * runs[runs.run_name == f"{case.Model}-{case.Workload}"].median(numeric_only=True)
        shard = Shard(read_transformer(folder / f"config/{case.Model}.json"), case.TP)
        batch = RequestBatch.of(read_requests(folder / f"workload/{case.Workload}.csv"), 0)
        [ours] = infer([shard], batch, sources.gpu_named(case.Hardware), Host())
        rows.append(
            {"gpu": ours.gpu, "tp": case.TP, "prefill": ours.prefill_ms / real.prefill_latency}
            | {
                "step": ours.decode_step_ms / real.median_decode_latency,
                "total": ours.total_ms / real.total_latency,
            }
            | {"pipeweave": case.pred_total_ms / real.total_latency}
            | {
                "covered": ours.low_ms <= real.total_latency <= ours.high_ms,
                "width": ours.high_ms / ours.low_ms,
            }
        )
    table = pd.DataFrame(rows)
    print(
        f"\n{len(table)} served batches, predicted over measured\n",
        table.groupby(["gpu", "tp"]).mean().round(2),
    )
    print({name: error(table[name], 1) for name in ("prefill", "step", "total", "pipeweave")})
    print(f"coverage {table.covered.mean():.0%}, width {table.width.median():.2f}")


def own_transformers(path, scratch):
    measured, rows = json.loads(path.read_text()), []
    gpu = load_gpu(measured["gpu"])
    for case in measured["steps"]:
        (scratch / "config.json").write_text(json.dumps(case["config"]))
        decodes = case["phase"] == "decode"
        batch = RequestBatch.of([InferenceRequest(case["context"] - decodes, 2)] * case["batch"], 0)
        [ours] = infer(
            [Shard(read_transformer(scratch))], batch, gpu, Host(case["graphs"], measured["launch_us"], 0)
        )
        time_ms, power_w = (
            (ours.decode_step_ms, ours.decode_power_w) if decodes else (ours.prefill_ms, ours.prefill_power_w)
        )
        rows.append(case | {"predicted_ms": time_ms, "predicted_w": power_w})
    table = pd.DataFrame(rows).drop(columns="config")
    print(f"\nTransformers on the {gpu.name}\n", table.round(2).to_string())
    constant = min(error(power_w, table.power_w).zfill(6) for power_w in table.power_w).lstrip("0")
    print(
        "time",
        error(table.predicted_ms, table.time_ms),
        "power",
        error(table.predicted_w, table.power_w),
        end="; ",
    )
    print("the best constant power", constant)
    products = pd.DataFrame(measured["products"])
    operator = Operator("gemm", m=products.m.to_numpy(), n=products.n.to_numpy(), k=products.k.to_numpy())
    ours = pd.DataFrame(shipped_operator_model().forecast_alike(operator, gpu))
    covered = products.time_us.between(ours.low_us, ours.high_us).mean()
    print(f"{len(ours)} random products: {error(ours.time_us, products.time_us)}, coverage {covered:.0%}")


def power_on_another_gpu(folder):
    parts = []
    for phase in ("context", "generation"):
        for rows, series in sources.attention(
            pd.read_parquet(folder / f"{phase}_attention_perf.parquet"), phase, "B200"
        ):
            ours = pd.DataFrame(shipped_operator_model().forecast_alike(series.operator, series.gpu))
            parts.append(
                pd.DataFrame({"ours": ours.wanted_power_w.clip(upper=1000), "real": rows.power.to_numpy()})
            )
    table = pd.concat(parts).dropna()
    print(f"\nPower of attention on the B200: {error(table.ours, table.real)}", end="; ")
    print("a constant", error(table.real.median(), table.real))


def ceiling(folder):
    print("\nRank correlation of the distance to the ceiling with what tuning then gained")
    for path in sorted(folder.glob("*.csv")):
        series = sources.first_product(rows := pd.read_csv(path), path.stem)
        ours = pd.DataFrame(shipped_operator_model().forecast_alike(series.operator, series.gpu))
        gains = rows.avg_duration / rows.optimal_duration
        correlation = (rows.avg_duration / ours.ceiling_us).corr(gains, "spearman")
        print(f"{path.stem}: {correlation:.2f}, on {len(rows)} rows")


def speed(scratch):
    chance = random.Random(0)
    rows = (f"gemm,{','.join(str(chance.randint(1, 16384)) for _ in 'mnk')},bf16\n" for _ in range(10_000))
    (scratch / "ops.csv").write_text("op,m,n,k,dtype\n" + "".join(rows))
    files = EXAMPLES / "llama-8b.json", "--workload", EXAMPLES / "requests.csv"
    for name, arguments in {
        "10,000 operators": ["ops", scratch / "ops.csv", "--gpu", "H100"],
        "compare, on every GPU": ["compare", *files],
        "one server": ["model", *files, "--gpu", "H100", "--concurrency", "64"],
        "plans, on every GPU": ["compare", *files, "--rate=20", "--max-ttft-ms=300", "--max-tpot-ms=25"],
    }.items():
        began = time.monotonic()
        subprocess.run([sys.executable, "-m", "tuner", *arguments, "--json"], check=True, capture_output=True)
        print(f"{name}: {time.monotonic() - began:.1f} s")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--shipped", action="store_true")
    parser.add_argument("--measured", type=Path, default=Path(__file__).with_name("measured-H200.json"))
    options = parser.parse_args()
    if not options.shipped:
        leave_each_family_out(options.data, write=False)
    with tempfile.TemporaryDirectory() as scratch:
        served_models(options.data / "pipeweave")
        own_transformers(options.measured, Path(scratch))
        power_on_another_gpu(options.data / "aiconfigurator/b200_sxm_power")
        ceiling(options.data / "pipeweave/moe_tuned")
        speed(Path(scratch))


if __name__ == "__main__":
    main()
