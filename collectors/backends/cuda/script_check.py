"""The check that a script gives to Kernel Tuner as `answer`, `atol` and `verify`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from collectors.blame import foreign_code


@dataclass(frozen=True)
class ScriptCheck:
    """A script's own test of a kernel's results: a function `verify`, or else closeness to `answer`."""

    arguments: Sequence[Any]
    """The arguments as the script gave them. Results are handed back in their types."""
    answer: Sequence[Any] | None
    atol: float
    verify: Callable[..., Any] | None

    def fault(self, values: Sequence[Any]) -> str | None:
        """Say why the script would refuse what a launch left in its arguments, or return None."""
        results = [_like(given, value) for given, value in zip(self.arguments, values, strict=False)]
        with foreign_code:
            if self.verify:
                is_right = self.verify(self.answer, results, atol=self.atol)
                return None if is_right else "the script's `verify` refuses its results"
            for index, (expected, result) in enumerate(zip(self.answer or (), results, strict=True)):
                if expected is None or result is None:
                    continue
                if not np.allclose(_flat(expected), _flat(result), atol=self.atol, equal_nan=True):
                    return f"argument {index} is not the script's `answer`, within an `atol` of {self.atol:g}"
        return None


def _like(given: Any, value: Any) -> Any:
    """Copy a result into the kind of array that the script gave. A number has no result."""
    if not torch.is_tensor(value):
        return None
    if torch.is_tensor(given):
        return value.to(given.device, copy=True)
    return value.cpu().numpy().copy().view(given.dtype).reshape(given.shape)


def _flat(array: Any) -> Any:
    """Return an array of torch's, CuPy's or numpy's as a flat one of numpy's."""
    if torch.is_tensor(array):
        return array.cpu().to(torch.promote_types(array.dtype, torch.float64)).numpy().ravel()
    return np.ravel(array.get() if hasattr(array, "get") else array)  # CuPy's arrays have `get`.
