"""Decides whether a candidate's output is the baseline's, up to rounding.

Two errors are measured: the worst of any element, and that of the whole tensor's norm. Both are relative to
the tensor's typical magnitude as well as the element's own, so that values near zero do not fail on rounding,
and fillers such as -1e30 do not hide real errors.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import torch

from collectors.runtime.arguments import Tensor

CHUNK_ELEMENTS = 2**24
"""Tensors are compared in pieces of this size, since each piece is widened to 64 bits."""
SAMPLE_ELEMENTS = 2**16
OUTLIER_MAGNITUDES = 1000.0
"""No element weighs more in a norm than this many typical ones."""
ZERO_MAGNITUDE = 1e-30
"""The typical magnitude of a tensor that is all zeros."""
NOISE_MARGIN = 4.0
"""How far beyond the baseline's own run-to-run differences a candidate may lie."""
MAX_NOISE = 0.05
"""A baseline whose own results move by more than this shows nothing about a candidate."""
UPDATE_SHARE = 0.25
"""The largest error allowed in an update in place, as a share of the update itself."""


@dataclass(frozen=True)
class Difference:
    """The size of the difference between two tensors, or a bound on it."""

    worst: float
    """The largest error of any element, relative to its magnitude plus the tensor's typical one."""
    overall: float
    """The norm of the difference over the norm of the reference."""

    def at_least(self, other: "Difference", scale: float = 1.0) -> "Difference":
        """Return this bound, widened to hold `scale` times another difference."""
        return Difference(max(self.worst, scale * other.worst), max(self.overall, scale * other.overall))

    def within(self, bound: "Difference") -> bool:
        return self.worst <= bound.worst and self.overall <= bound.overall

    def describe(self) -> str:
        """Return the difference in words, to follow the name of a wrong tensor."""
        return f"is off by {self.overall:.2g} of its norm (worst element: {self.worst:.2g})"


EXACT = Difference(0.0, 0.0)
UNEQUAL = Difference(math.inf, math.inf)
_TOLERANCES = {
    "f64": Difference(1e-9, 1e-11),
    "f32": Difference(1e-3, 1e-4),
    "f16": Difference(1e-2, 2e-3),
    "bf16": Difference(6e-2, 1e-2),
    "f8": Difference(3e-1, 5e-2),
}
_TYPE_NAMES = {torch.float64: "f64", torch.float32: "f32", torch.float16: "f16", torch.bfloat16: "bf16"}


def tolerance(dtype: torch.dtype, roundings: Iterable[str]) -> Difference:
    """Return the bound for an output. `roundings` are the IR's names of the types that it passed through.

    Integers must be equal. Floats get the tolerance of the coarsest of those types.
    """
    if not dtype.is_floating_point:
        return EXACT
    names = [_TYPE_NAMES.get(dtype, "f8"), *roundings]
    bounds = [_TOLERANCES.get(name, _TOLERANCES["f8"]) for name in names]
    return max(bounds, key=lambda bound: bound.worst)


def difference_between(actual: Tensor, expected: Tensor) -> Difference:
    """Compare two flat tensors. Infinities and NaNs, which include poison, must be in the same places."""
    if actual.view(torch.uint8).equal(expected.view(torch.uint8)):  # A fake GPU replaces `torch.equal`.
        return EXACT
    if not expected.is_floating_point():
        return UNEQUAL
    typical = _typical_magnitude(expected)
    worst = 0.0
    error_squares = 0.0
    squares = 0.0
    chunks = zip(actual.split(CHUNK_ELEMENTS), expected.split(CHUNK_ELEMENTS), strict=True)
    for actual_chunk, expected_chunk in chunks:
        actual_values = actual_chunk.double()
        expected_values = expected_chunk.double()
        if not _special_values_agree(actual_values, expected_values):
            return UNEQUAL
        magnitude = _finite(expected_values).abs()
        relative = (_finite(actual_values) - _finite(expected_values)).abs() / (magnitude + typical)
        weight = magnitude.clamp(max=OUTLIER_MAGNITUDES * typical)
        worst = max(worst, float(relative.max()))
        error_squares += float((relative * (weight + typical)).square().sum())
        squares += float(weight.square().sum())
    return Difference(worst, math.sqrt(error_squares / (squares or typical**2)))


def _special_values_agree(actual: Tensor, expected: Tensor) -> bool:
    both_nan = actual.isnan() & expected.isnan()
    both_finite = actual.isfinite() & expected.isfinite()
    return bool(((actual == expected) | both_nan | both_finite).all())


def _typical_magnitude(tensor: Tensor) -> float:
    """Return twice the median of the nonzero elements: of a sample, or of all if the sample has none."""
    odd_stride = len(tensor) // SAMPLE_ELEMENTS | 1
    for stride in (odd_stride, 1):
        sample = _finite(tensor[::stride]).abs()
        nonzero = sample[sample > 0]
        if len(nonzero):
            return 2 * float(nonzero.median())
    return ZERO_MAGNITUDE


def _finite(tensor: Tensor) -> Tensor:
    """Return a tensor in 64 bits, with zeros for its infinities and NaNs."""
    return tensor.double().nan_to_num(0.0, 0.0, 0.0)
