"""Compare predictions for the MI355X with AMD's public timings of tuned bf16 GEMMs.

Usage: python benchmarks/amd.py bf16_gemm.csv.gz    (aiter's tuning table: ROCm/aiter, MIT licence)

A row has the time of the fastest kernel that AMD found, but not its code or its tiles. So it is set against
the fastest forecast for the corpus's linear layer. The table does not tell an MI350X from an MI355X.

Some Triton rows ran default tiles that do not suit their shape. They show in the table itself: a product that
is at least as large on every side took under two thirds of the time.
"""

import csv
import gzip
import itertools
import random
import sys

import numpy as np

from collectors.capture.find_script import find_script
from collectors.dataset.families import CORPUS
from collectors.process.worker_pool import WorkerPool
from hardware_specs import load_gpu
from perfmodel.explain import speed_of_light_us
from surrogate.evaluation.scores import score
from tuner.search.prediction import best_compiled
from tuner.search.predictor import Predictor

SHAPES = 40
SPACE = {
    "BLOCK_M": (16, 64, 128, 256),
    "BLOCK_N": (16, 32, 64, 128, 256),
    "BLOCK_K": (64, 256),
    "num_warps": (4, 8),
    "num_stages": (2, 3),
}
CONFIGS = [dict(zip(SPACE, values, strict=True)) for values in itertools.product(*SPACE.values())]


def predict(workers, gpu, row):
    """The time, its interval, and the speed of light."""
    script = find_script(CORPUS / "linear_bias_act.py", (row["M"], row["N"], row["K"]))
    capture = workers.capture(script, gpu, on_gpu=False)
    pool = Predictor(capture.compiler, gpu).pool_of_rows(capture.launches[0], CONFIGS)
    best = best_compiled(pool, pool.candidates)
    workers.release()
    [forecast] = pool.model.forecast([pool.case(best)], gpu, "graph")
    return forecast.time_us, forecast.low_us, forecast.high_us, speed_of_light_us(pool.plan(best))


def is_untuned(row, rows):
    faster = (other for other in rows if 1.5 * float(other["us"]) < float(row["us"]))
    return any(all(int(other[side]) >= int(row[side]) for side in "MNK") for other in faster)


def report(title, chosen, logs):
    truth, tables = np.log([float(row["us"]) for row in chosen]), np.arange(len(chosen))
    ours, roofline = score(truth, logs[:, :3], tables), score(truth, logs[:, 3], tables)
    print(
        f"{title}, {len(chosen)} shapes: error {ours.error_pct:.1f}%,",
        f"median ratio {np.exp(np.median(logs[:, 0] - truth)):.2f},",
        f"coverage {ours.coverage_pct:.0f}%, width {ours.width:.1f};",
        f"roofline {roofline.error_pct:.1f}%",
    )


def main():
    with gzip.open(sys.argv[1], "rt") as file:
        rows = [row for row in csv.DictReader(file) if row["gfx"] == "gfx950" and float(row["us"]) > 0]
    with WorkerPool() as workers:
        for title, triton in (("Triton won", True), ("another kernel won", False)):
            chosen = random.Random(0).sample(
                [row for row in rows if (row["libtype"] == "triton") == triton], SHAPES
            )
            logs = np.log([predict(workers, load_gpu("MI355X"), row) for row in chosen])
            report(title, chosen, logs)
            tuned = [not is_untuned(row, rows) for row in chosen]
            report("  without the untuned", list(itertools.compress(chosen, tuned)), logs[tuned])


if __name__ == "__main__":
    main()
