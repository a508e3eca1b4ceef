"""Times compiles of random candidates, and fits the weights in `tuner/search/compile_time.py` to them.

Usage: TRITON_CACHE_DIR=$(mktemp -d) python benchmarks/compile_time.py SCRIPT...

It needs no GPU. The error is that of each script's compiles when the others' are fitted.
"""

import random
import sys
import time

import numpy as np
from scipy.optimize import least_squares

from collectors.capture.find_script import find_script
from collectors.compile.parallel import ParallelCompiler
from collectors.process.worker_pool import WorkerPool
from hardware_specs import load_gpu
from tuner.backends.registry import infer_space
from tuner.search.compile_time import compile_terms
from tuner.search.predictor import Predictor

TILINGS, CANDIDATES, TIMEOUT_S = 24, 12, 12


def timed_compiles(script, workers, gpu):
    """The seconds and the terms of some candidates from the faster half."""
    capture = workers.capture(find_script(script), gpu, on_gpu=False)
    launch, compiler = capture.launches[0], ParallelCompiler(capture.compiler.host, 1, TIMEOUT_S)
    pool = Predictor(compiler, gpu).pool(launch, infer_space(launch, compiler, gpu, {}, checked=True))
    known = [one for one in pool.offer_tilings(pool.space.tilings(TILINGS), "") if one.estimate]
    faster = sorted(known, key=lambda candidate: candidate.cost)[: len(known) // 2]
    for candidate in random.Random(0).sample(faster, min(CANDIDATES, len(faster))):
        began, plan = time.monotonic(), pool.plan(candidate)
        compiler.build(launch, [candidate.config])
        terms = compile_terms(plan.workload, candidate.estimate, plan.warps * gpu.warp_size)
        yield time.monotonic() - began, *terms
    compiler.close()
    workers.release()


def fit(rows):
    seconds, terms = rows[:, 0], rows[:, 1:]
    start = np.log(0.1 / (terms.mean(0) + 1e-9))
    return np.exp(least_squares(lambda logs: np.log(terms @ np.exp(logs) / seconds), start).x)


def main():
    with WorkerPool() as workers:
        tables = [np.array(list(timed_compiles(path, workers, load_gpu("H100")))) for path in sys.argv[1:]]
    errors = [
        np.log(table[:, 1:] @ fit(np.vstack([*tables[:at], *tables[at + 1 :]])) / table[:, 0])
        for at, table in enumerate(tables)
    ]
    print("weights:", ", ".join(f"{weight:.2g}" for weight in fit(np.vstack(tables))))
    print(f"{sum(map(len, tables))} compiles, off by a factor of {np.exp(np.concatenate(errors).std()):.2f}")


if __name__ == "__main__":
    main()
