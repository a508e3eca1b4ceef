"""Times compiles of random candidates, and fits the forecast of compile time to them.

It prints the weights for `tuner/search/compile_time.py`, which forecasts a compile as a weighted sum of
terms. The error is that of each script's compiles when the others' are fitted. No GPU is needed. Run it with
an empty cache: `TRITON_CACHE_DIR=$(mktemp -d)`.
"""

import random
import time

import numpy as np
from scipy.optimize import least_squares

from benchmarks.command_line import new_parser
from collectors.capture.find_script import find_script
from collectors.compile.parallel import ParallelCompiler
from collectors.worker_pool import WorkerPool
from hardware_specs import load_gpu
from tuner.backends.registry import infer_space
from tuner.search.compile_time import compile_terms
from tuner.search.predictor import Predictor

TILINGS_FORECAST = 24
CANDIDATES_COMPILED = 12
COMPILE_TIMEOUT_S = 12


def time_compiles(script, workers, gpu):
    """Compile some candidates from the faster half. Return an array with each one's seconds and terms."""
    capture = workers.capture(find_script(script), gpu, on_gpu=False)
    launch = capture.launches[0]
    compiler = ParallelCompiler(capture.compiler.host, workers=1, timeout_s=COMPILE_TIMEOUT_S)
    pool = Predictor(compiler, gpu).pool(launch, infer_space(launch, compiler, gpu, {}, checked=True))
    offered = pool.offer_tilings(pool.space.tilings(TILINGS_FORECAST), "")
    ranked = sorted(
        (candidate for candidate in offered if candidate.estimate), key=lambda candidate: candidate.cost
    )
    faster_half = ranked[: len(ranked) // 2]
    rows = []
    for candidate in random.Random(0).sample(faster_half, min(CANDIDATES_COMPILED, len(faster_half))):
        began = time.monotonic()
        plan = pool.plan(candidate)
        compiler.build(launch, [candidate.config])
        terms = compile_terms(plan.workload, candidate.estimate, plan.warps * gpu.warp_size)
        rows.append((time.monotonic() - began, *terms))
    compiler.close()
    workers.release()
    return np.array(rows)


def log_errors(rows, weights):
    seconds = rows[:, 0]
    terms = rows[:, 1:]
    return np.log(terms @ weights / seconds)


def fit_weights(rows):
    """Return positive weights, by least squares on the logarithms. At the start each term adds 0.1 s."""
    start = np.log(0.1 / (rows[:, 1:].mean(axis=0) + 1e-9))
    solution = least_squares(lambda log_weights: log_errors(rows, np.exp(log_weights)), start)
    return np.exp(solution.x)


def main():
    parser = new_parser(__doc__)
    parser.add_argument("scripts", nargs="+", help="two or more, each with a Triton kernel")
    scripts = parser.parse_args().scripts
    if len(scripts) < 2:
        parser.error("give at least two scripts")
    with WorkerPool() as workers:
        tables = [time_compiles(script, workers, load_gpu("H100")) for script in scripts]
    held_out_errors = []
    for table in tables:
        others = np.vstack([other for other in tables if other is not table])
        held_out_errors.extend(log_errors(table, fit_weights(others)))
    print("weights:", ", ".join(f"{weight:.2g}" for weight in fit_weights(np.vstack(tables))))
    print(f"{len(held_out_errors)} compiles, off by a factor of {np.exp(np.std(held_out_errors)):.2f}")
