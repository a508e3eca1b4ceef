"""Learns how compiling changes the forecasts of one kernel's configurations.

A rough forecast comes from the IR, and must guess at registers and instructions. Its shift is the logarithm
of the forecast from the binary, over the rough one. Configurations that lie close together shift alike, as
when all large tiles spill. So the compiled ones tell which of the others are not worth the wait.
"""

import numpy as np

from surrogate.arrays import Floats
from surrogate.model.gaussian_process import Prior, parameter_kernel

COMMON_VARIANCE = 0.1
OWN_VARIANCE = 0.03
"""Of the part of a shift that all configurations share, and that none do, in the units of the kernel."""
MAX_EXAMPLES = 100


def expected_shifts(
    coordinates: Floats, compiled_coordinates: Floats, shifts: Floats, prior: Prior
) -> Floats:
    """Return the shift at each row of `coordinates`, by kernel ridge regression on the latest compiles."""
    examples = compiled_coordinates[-MAX_EXAMPLES:]
    covariance = parameter_kernel(examples, examples, prior) + COMMON_VARIANCE
    weights = np.linalg.solve(covariance + OWN_VARIANCE * np.eye(len(examples)), shifts[-MAX_EXAMPLES:])
    expected: Floats = (parameter_kernel(coordinates, examples, prior) + COMMON_VARIANCE) @ weights
    return expected
