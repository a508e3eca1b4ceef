"""Compares forecasts for the MI355X with AMD's public timings of tuned bf16 GEMMs.

The table is aiter's (ROCm/aiter, MIT licence). A row has the time of the fastest kernel that AMD found, but
not its code or its tiles. So it is set against the fastest forecast for the corpus's linear layer. The table
does not tell an MI350X from an MI355X.

Some Triton rows ran default tiles that do not suit their shape. They show in the table itself: a product that
is at least as large on every side took under two thirds of the time. Those rows are called untuned.
"""

import csv
import gzip
import itertools
import random

import numpy as np

from benchmarks.command_line import new_parser
from benchmarks.configs import all_configs
from collectors.capture.find_script import find_script
from collectors.dataset.families import CORPUS
from collectors.worker_pool import WorkerPool
from hardware_specs import load_gpu
from perfmodel.explain import speed_of_light_us
from surrogate.evaluation.scores import score
from tuner.search.prediction import best_compiled
from tuner.search.predictor import Predictor

UNTUNED_SLOWDOWN = 1.5
SPACE = {
    "BLOCK_M": (16, 64, 128, 256),
    "BLOCK_N": (16, 32, 64, 128, 256),
    "BLOCK_K": (64, 256),
    "num_warps": (4, 8),
    "num_stages": (2, 3),
}


def predict_us(workers, gpu, row):
    """Return the best configuration's time, the two ends of its interval, and the roofline's time."""
    script = find_script(CORPUS / "linear_bias_act.py", (row["M"], row["N"], row["K"]))
    capture = workers.capture(script, gpu, on_gpu=False)
    pool = Predictor(capture.compiler, gpu).pool_of_rows(capture.launches[0], all_configs(SPACE))
    best = best_compiled(pool, pool.candidates)
    workers.release()
    [forecast] = pool.model.forecast([pool.case(best)], gpu, "graph")
    return forecast.time_us, forecast.low_us, forecast.high_us, speed_of_light_us(pool.plan(best))


def is_untuned(row, all_rows):
    for other in all_rows:
        is_much_faster = UNTUNED_SLOWDOWN * float(other["us"]) < float(row["us"])
        if is_much_faster and all(int(other[side]) >= int(row[side]) for side in "MNK"):
            return True
    return False


def report(title, rows, log_predictions):
    """Print the scores. Each row of `log_predictions` holds the logarithms of what `predict_us` returns."""
    log_measured = np.log([float(row["us"]) for row in rows])
    table_numbers = np.arange(len(rows))
    model = score(log_measured, log_predictions[:, :3], table_numbers)
    roofline = score(log_measured, log_predictions[:, 3], table_numbers)
    median_ratio = np.exp(np.median(log_predictions[:, 0] - log_measured))
    print(
        f"{title}, {len(rows)} shapes: error {model.error_pct:.1f}%,",
        f"median ratio {median_ratio:.2f},",
        f"coverage {model.coverage_pct:.0f}%, width {model.width:.1f};",
        f"roofline {roofline.error_pct:.1f}%",
    )


def main():
    parser = new_parser(__doc__)
    parser.add_argument("table", help="$DATA/aiter/bf16_gemm.csv.gz")
    parser.add_argument("--shapes", type=int, default=40, help="of each kind")
    options = parser.parse_args()
    with gzip.open(options.table, "rt") as file:
        rows = [row for row in csv.DictReader(file) if row["gfx"] == "gfx950" and float(row["us"]) > 0]
    groups = {
        "Triton won": [row for row in rows if row["libtype"] == "triton"],
        "another kernel won": [row for row in rows if row["libtype"] != "triton"],
    }
    gpu = load_gpu("MI355X")
    with WorkerPool() as workers:
        for title, group in groups.items():
            sample = random.Random(0).sample(group, options.shapes)
            log_predictions = np.log([predict_us(workers, gpu, row) for row in sample])
            report(title, sample, log_predictions)
            is_tuned = [not is_untuned(row, rows) for row in sample]
            tuned_rows = list(itertools.compress(sample, is_tuned))
            report("  without the untuned", tuned_rows, log_predictions[is_tuned])
