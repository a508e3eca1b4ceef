"""Scores the shipped model of operators and transformers on runs that it was not fitted on.

Needs no GPU, but pandas and the public timings. `python -m fitting operators` gives the scores with each
family of GPUs left out of the fit.
"""

import json
import random
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import ROOT
from benchmarks.command_line import new_parser
from benchmarks.operators import sources
from benchmarks.processes import tuner_command
from hardware_specs import load_gpu
from perfmodel.operators.operator import Operator
from perfmodel.operators.transformer import Shard
from surrogate.model.storage import shipped_operator_model
from tuner.inference.batch import RequestBatch
from tuner.inference.host import Host
from tuner.inference.hugging_face import read_transformer
from tuner.inference.operator_tables import InferenceRequest, read_requests
from tuner.inference.whole_model import infer

B200_POWER_LIMIT_W = 1000


def mean_error(predicted, measured):
    return np.mean(np.abs(np.divide(predicted, measured) - 1))


def forecast_table(operator, gpu):
    """Return the shipped model's forecasts for an operator whose sizes are arrays, with a row for each."""
    return pd.DataFrame(shipped_operator_model().forecast_alike(operator, gpu))


def served_batch_row(folder, case):
    """Return the predicted times over the measured ones, for one of PipeWeave's runs of a whole model."""
    prefix = f"tp{case.TP}_" if case.TP > 1 else ""
    runs = pd.read_json(folder / f"e2e/real/e2e_{prefix}{case.Hardware}.jsonl", lines=True)
    measured_ms = 1e3 * runs[runs.run_name == f"{case.Model}-{case.Workload}"].median(numeric_only=True)
    shard = Shard(read_transformer(folder / f"config/{case.Model}.json"), tp=case.TP)
    batch = RequestBatch.of(read_requests(folder / f"workload/{case.Workload}.csv"), 0)
    [predicted] = infer([shard], batch, sources.gpu_named(case.Hardware), Host())
    return {
        "gpu": predicted.gpu,
        "tp": case.TP,
        "prefill": predicted.prefill_ms / measured_ms.prefill_latency,
        "step": predicted.decode_step_ms / measured_ms.median_decode_latency,
        "total": predicted.total_ms / measured_ms.total_latency,
        "pipeweave": case.pred_total_ms / measured_ms.total_latency,
        "covered": predicted.low_ms <= measured_ms.total_latency <= predicted.high_ms,
        "width": predicted.high_ms / predicted.low_ms,
    }


def report_served_batches(folder):
    cases = pd.read_csv(folder / "e2e/pipeweave_comparison.csv").itertuples()
    table = pd.DataFrame([served_batch_row(folder, case) for case in cases])
    means = table.groupby(["gpu", "tp"]).mean().round(2)
    print(f"\n{len(table)} served batches, predicted over measured\n", means)
    print({name: f"{mean_error(table[name], 1):.1%}" for name in ("prefill", "step", "total", "pipeweave")})
    print(f"coverage {table.covered.mean():.0%}, width {table.width.median():.2f}")


def predict_step(step, gpu, launch_us, scratch):
    """Return the time and the power of one of the steps that `measure.py` records."""
    (scratch / "config.json").write_text(json.dumps(step["config"]))
    decodes = step["phase"] == "decode"
    prompt_tokens = step["context"] - 1 if decodes else step["context"]
    batch = RequestBatch.of([InferenceRequest(prompt_tokens, 2)] * step["batch"], 0)
    host = Host(graphs=step["graphs"], launch_us=launch_us, step_us=0)
    [predicted] = infer([Shard(read_transformer(scratch))], batch, gpu, host)
    if decodes:
        return {"predicted_ms": predicted.decode_step_ms, "predicted_w": predicted.decode_power_w}
    return {"predicted_ms": predicted.prefill_ms, "predicted_w": predicted.prefill_power_w}


def report_transformers(measured, scratch):
    gpu = load_gpu(measured["gpu"])
    rows = [step | predict_step(step, gpu, measured["launch_us"], scratch) for step in measured["steps"]]
    table = pd.DataFrame(rows).drop(columns="config")
    print(f"\nTransformers on the {gpu.name}\n", table.round(2).to_string())
    constant_error = min(mean_error(power_w, table.power_w) for power_w in table.power_w)
    print(
        f"time {mean_error(table.predicted_ms, table.time_ms):.1%}",
        f"power {mean_error(table.predicted_w, table.power_w):.1%};",
        f"the best constant power {constant_error:.1%}",
    )


def report_products(measured):
    products = pd.DataFrame(measured["products"])
    operator = Operator("gemm", m=products.m.to_numpy(), n=products.n.to_numpy(), k=products.k.to_numpy())
    forecasts = forecast_table(operator, load_gpu(measured["gpu"]))
    error = mean_error(forecasts.time_us, products.time_us)
    coverage = products.time_us.between(forecasts.low_us, forecasts.high_us).mean()
    print(f"{len(products)} random products: {error:.1%}, coverage {coverage:.0%}")


def report_power_of_attention(folder):
    parts = []
    for phase in ("context", "generation"):
        all_rows = pd.read_parquet(folder / f"{phase}_attention_perf.parquet")
        for rows, series in sources.attention(all_rows, phase, "B200"):
            wanted_w = forecast_table(series.operator, series.gpu).wanted_power_w
            predicted_w = wanted_w.clip(upper=B200_POWER_LIMIT_W)
            parts.append(pd.DataFrame({"predicted_w": predicted_w, "measured_w": rows.power.to_numpy()}))
    table = pd.concat(parts).dropna()
    print(
        f"\nPower of attention on the B200: {mean_error(table.predicted_w, table.measured_w):.1%};",
        f"a constant {mean_error(table.measured_w.median(), table.measured_w):.1%}",
    )


def report_ceiling(folder):
    """Print whether a kernel that is far from the forecast best time, its ceiling, gained from tuning."""
    print("\nRank correlation of the distance to the ceiling with what tuning then gained")
    for path in sorted(folder.glob("*.csv")):
        rows = pd.read_csv(path)
        series = sources.first_expert_product(rows, path.stem)
        distances = rows.avg_duration / forecast_table(series.operator, series.gpu).ceiling_us
        gains = rows.avg_duration / rows.optimal_duration
        print(f"{path.stem}: {distances.corr(gains, 'spearman'):.2f}, on {len(rows)} rows")


def report_speed(scratch):
    generator = random.Random(0)
    lines = ["op,m,n,k,dtype\n"]
    for _ in range(10_000):
        m, n, k = (generator.randint(1, 16384) for _ in range(3))
        lines.append(f"gemm,{m},{n},{k},bf16\n")
    (scratch / "ops.csv").write_text("".join(lines))
    files = (ROOT / "examples/llama-8b.json", "--workload", ROOT / "examples/requests.csv")
    commands = {
        "10,000 operators": ["ops", scratch / "ops.csv", "--gpu", "H100"],
        "compare, on every GPU": ["compare", *files],
        "one server": ["model", *files, "--gpu", "H100", "--concurrency", "64"],
        "plans, on every GPU": ["compare", *files, "--rate=20", "--max-ttft-ms=300", "--max-tpot-ms=25"],
    }
    for title, arguments in commands.items():
        began = time.monotonic()
        subprocess.run(tuner_command(*arguments, "--json"), check=True, capture_output=True)
        print(f"{title}: {time.monotonic() - began:.1f} s")


def main():
    parser = new_parser(__doc__)
    parser.add_argument("data", type=Path, help="$DATA, the folder of public timings")
    parser.add_argument(
        "--measured",
        type=Path,
        default=Path(__file__).with_name("measured-H200.json"),
        help="from `python -m benchmarks measure-transformers`",
    )
    options = parser.parse_args()
    measured = json.loads(options.measured.read_text())
    with tempfile.TemporaryDirectory() as scratch:
        report_served_batches(options.data / "pipeweave")
        report_transformers(measured, Path(scratch))
        report_products(measured)
        report_power_of_attention(options.data / "aiconfigurator/b200_sxm_power")
        report_ceiling(options.data / "pipeweave/moe_tuned")
        report_speed(Path(scratch))
