"""Whether a candidate's output is the baseline's, up to rounding."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import torch

CHUNK_ELEMENTS = 2**24
SAMPLE_ELEMENTS = 2**16
OUTLIER_MAGNITUDES = 1000.0
"""No element weighs more in a norm than this many typical ones."""
NOISE_MARGIN = 4.0
"""How far beyond the baseline's own run-to-run differences a candidate may lie."""
UPDATE_SHARE = 0.25
"""The largest error allowed in an update in place, as a share of the update itself."""


@dataclass(frozen=True)
class Difference:
    """The size of a difference, or a bound on it."""

    worst: float
    """Of any element, relative to its magnitude plus the tensor's typical one."""
    overall: float
    """The norm of the difference over the norm of the reference."""

    def at_least(self, other: "Difference", scale: float = 1.0) -> "Difference":
        return Difference(max(self.worst, scale * other.worst), max(self.overall, scale * other.overall))

    def within(self, bound: "Difference") -> bool:
        return self.worst <= bound.worst and self.overall <= bound.overall


EXACT = Difference(0.0, 0.0)
_BY_BITS = {
    "f64": Difference(1e-9, 1e-11),
    "f32": Difference(1e-3, 1e-4),
    "f16": Difference(1e-2, 2e-3),
    "bf16": Difference(6e-2, 1e-2),
    "f8": Difference(3e-1, 5e-2),
}
_NAMES = {torch.float64: "f64", torch.float32: "f32", torch.float16: "f16", torch.bfloat16: "bf16"}


def tolerance(dtype: Any, roundings: Iterable[str]) -> Difference:
    """Integers must be equal. Floats get the tolerance of the coarsest type that they passed through."""
    if not dtype.is_floating_point:
        return EXACT
    bounds = [_BY_BITS.get(name, _BY_BITS["f8"]) for name in (_NAMES.get(dtype, "f8"), *roundings)]
    return max(bounds, key=lambda bound: bound.worst)


def difference_between(got: Any, want: Any) -> Difference:
    """Compare two flat tensors. Infinities and NaNs, which include poison, must be in the same places."""
    if torch.equal(got.view(torch.uint8), want.view(torch.uint8)):
        return EXACT
    if not want.is_floating_point():
        return Difference(math.inf, math.inf)
    typical = _typical_magnitude(want)
    worst = error_squares = squares = 0.0
    for ours, theirs in zip(got.split(CHUNK_ELEMENTS), want.split(CHUNK_ELEMENTS), strict=True):
        ours, theirs = ours.double(), theirs.double()
        agree = (ours == theirs) | (ours.isnan() & theirs.isnan()) | (ours.isfinite() & theirs.isfinite())
        if not agree.all():
            return Difference(math.inf, math.inf)
        magnitude = _finite(theirs).abs()
        relative = (_finite(ours) - _finite(theirs)).abs() / (magnitude + typical)
        weight = magnitude.clamp(max=OUTLIER_MAGNITUDES * typical)
        worst = max(worst, float(relative.max()))
        error_squares += float((relative * (weight + typical)).square().sum())
        squares += float(weight.square().sum())
    return Difference(worst, math.sqrt(error_squares / (squares or typical**2)))


def _typical_magnitude(tensor: Any) -> float:
    """Twice the median of a sample of the nonzero elements. A mean would be ruled by fillers like -1e30."""
    for stride in (len(tensor) // SAMPLE_ELEMENTS | 1, 1):
        sample = _finite(tensor[::stride]).abs()
        if len(nonzero := sample[sample > 0]):
            return 2 * float(nonzero.median())
    return 1e-30


def _finite(tensor: Any) -> Any:
    return tensor.double().nan_to_num(0.0, 0.0, 0.0)
