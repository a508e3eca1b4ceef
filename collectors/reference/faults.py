"""Says how a candidate's result differs from a reference's, if it does so by more than is allowed.

A model's output is held to KernelBench's test of each element, since its scores are reported. That test has
an absolute term, which lets through anything for results as small as a softmax's. So a result that is far off
as a whole is wrong too. A plain script's result is held to the same tolerance by its norm.
"""

from collections.abc import Callable, Sequence

import torch

from collectors.measure.comparison import EXACT, Difference, difference_between, tolerance
from collectors.runtime.arguments import Tensor

TOLERANCES = {torch.float64: 1e-4, torch.float32: 1e-4, torch.float16: 1e-2, torch.bfloat16: 1e-2}
"""KernelBench's tolerances, each both relative and absolute."""
FAR_OFF = 0.05
"""An error of this share of a tensor's norm is no rounding."""
ROUNDING_SHARE = 0.1
"""Another order of additions moves a result by less than this share of a type's tolerance."""
NOISE = 1e-6
"""A result whose elements are this small on average may be a zero with its rounding errors."""

Test = Callable[[Tensor, Tensor, torch.dtype], bool]
"""Takes two flat tensors of one type, and the type of the reference's result. It says whether they agree."""


def passes_kernelbench(actual: Tensor, expected: Tensor, dtype: torch.dtype) -> bool:
    if dtype not in TOLERANCES:
        return passes_by_norm(actual, expected, dtype)
    bound = TOLERANCES[dtype]
    if not torch.isclose(actual, expected, rtol=bound, atol=bound, equal_nan=True).all():
        return False
    is_noise = not expected.nan_to_num(0.0, 0.0, 0.0).abs().mean(dtype=torch.float64) > NOISE
    return is_noise or difference_between(actual, expected).overall <= FAR_OFF


def passes_by_norm(actual: Tensor, expected: Tensor, dtype: torch.dtype) -> bool:
    bound = tolerance(dtype, ())
    if dtype != torch.float64:
        bound = bound.at_least(Difference(0.0, TOLERANCES.get(dtype, 0.0)))
    return difference_between(actual, expected).within(bound)


def may_pass_kernelbench(actual: Tensor, expected: Tensor, dtype: torch.dtype) -> bool:
    """Also accept a difference that may be only the CPU's rounding, where a GPU's would pass."""
    rounding = EXACT.at_least(tolerance(dtype, ()), scale=ROUNDING_SHARE)
    is_rounding = difference_between(actual, expected).within(rounding)
    return is_rounding or passes_kernelbench(actual, expected, dtype)


def fault_of(test: Test, name: str, actual: Sequence[Tensor], expected: Sequence[Tensor]) -> str | None:
    """Judge a result by a test. The two sequences have its tensor for each set of inputs."""
    if len(actual) > 1 and _are_equal(*actual) and not _are_equal(*expected):
        return f"`{name}` ignores the input"
    for tensor, wanted in zip(actual, expected, strict=True):
        if fault := shape_fault(name, tensor, wanted):
            return fault
        pair = _comparable(tensor.to(wanted.device), wanted)
        if not test(*pair, wanted.dtype.to_real()):
            return f"`{name}` {_describe_difference(*pair)}"
    return None


def shape_fault(name: str, actual: Tensor, expected: Tensor) -> str | None:
    if actual.shape == expected.shape:
        return None
    return f"`{name}` has the shape {list(actual.shape)}, and the reference's has {list(expected.shape)}"


def _describe_difference(actual: Tensor, expected: Tensor) -> str:
    if not expected.is_floating_point():
        return f"is off in {int((actual != expected).sum()):,} of {len(actual):,} elements"
    if (actual.isnan() & ~expected.isnan()).any():
        return "has elements that are NaN, or that were never written"
    return difference_between(actual, expected).describe()


def _comparable(actual: Tensor, expected: Tensor) -> tuple[Tensor, Tensor]:
    """Return both tensors flat and real, in a type that holds the values of each."""
    dtype = expected.dtype
    if actual.is_complex() or expected.is_complex():
        dtype = torch.complex128
    elif actual.dtype != expected.dtype:
        dtype = torch.float64 if actual.is_floating_point() or expected.is_floating_point() else torch.int64

    def converted(tensor: Tensor) -> Tensor:
        return tensor.to(dtype).resolve_conj().resolve_neg().flatten().contiguous().view(dtype.to_real())

    return converted(actual), converted(expected)


def _are_equal(first: Tensor, second: Tensor) -> bool:
    return bool(first.shape == second.shape and first.equal(second))
