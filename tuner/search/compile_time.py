"""Forecasts how long a candidate takes to compile. `benchmarks/compile_time.py` fits the weights."""

import numpy as np

from perfmodel.estimate import Estimate
from perfmodel.workload import Workload

WEIGHTS_S = (0.08, 8.3e-4, 0.078, 1.3e-4, 4.3e-8, 3.3e-6)
UNKNOWN_S = 0.5


def compile_terms(workload: Workload, estimate: Estimate, threads: int) -> tuple[float, ...]:
    """Register allocation grows as the square of the code, and of a thread's share of a tile."""
    operations = (*workload.arithmetic, *workload.accesses, *workload.exchanges)
    tile = max((operation.elements for operation in operations), default=0) / threads
    instructions = estimate.code_instructions
    return 1.0, len(operations), len(workload.dots), instructions, instructions**2, tile**2


def compile_s(workload: Workload, estimate: Estimate, threads: int) -> float:
    """On one core of the machine that the weights were fitted on."""
    if workload.threads:  # Its analysis has compiled it.
        return 0.0
    return float(np.dot(WEIGHTS_S, compile_terms(workload, estimate, threads)))
