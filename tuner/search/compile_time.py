"""Forecasts how long a configuration of a kernel takes to compile, so that a search can weigh the wait.

The forecast is linear in a few terms of the kernel's IR. `fitting/compile_time.py` fits the weights.
"""

import numpy as np

from perfmodel.estimate import Estimate
from perfmodel.workload import Workload

WEIGHTS_S = (0.08, 8.3e-4, 0.078, 1.3e-4, 4.3e-8, 3.3e-6)
"""The seconds for one unit of each of `compile_terms`, on one core of the machine they were fitted on."""
UNKNOWN_S = 0.5
"""The forecast for a kernel whose IR the model cannot follow."""


def compile_terms(workload: Workload, estimate: Estimate, threads: int) -> tuple[float, ...]:
    """Return the terms that compile time is linear in. `threads` is the number in one program.

    The last two are squares, since register allocation grows as the square of the code's length, and of a
    thread's share of the largest tile.
    """
    operations = (*workload.arithmetic, *workload.accesses, *workload.exchanges)
    elements_per_thread = max((operation.elements for operation in operations), default=0) / threads
    instructions = estimate.code_instructions
    return 1.0, len(operations), len(workload.dots), instructions, instructions**2, elements_per_thread**2


def compile_s(workload: Workload, estimate: Estimate, threads: int) -> float:
    """Return the forecast seconds that one core still needs to compile an analysed configuration."""
    if workload.threads:  # The analysis of per-thread code has compiled it already.
        return 0.0
    return float(np.dot(WEIGHTS_S, compile_terms(workload, estimate, threads)))
