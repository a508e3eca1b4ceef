"""Describes the PyTorch operators that a script would run on the GPU. It sits above the fake GPU."""

import contextlib
from collections import Counter
from collections.abc import Iterator
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from collectors.capture.gpu_allocations import is_on_gpu, mark_on_gpu
from collectors.capture.torch_operators import describe, row_operator
from collectors.fake_gpu import fake_cuda
from collectors.records.launch import format_shapes
from collectors.runtime.arguments import shapes_of
from collectors.runtime.torch_api import DispatchMode, nested_tensors
from perfmodel.operators.operator import Operator

_NO_WORK = (
    "empty",
    "rand",
    "uniform",
    "normal",
    "view",
    "_local_scalar",
    "lift",
    "set",
    "resize",
    "scalar_tensor",
)
"""Allocating, reading a number, and drawing the random data that sets a script up."""


class OperatorLog(DispatchMode):
    """Every tensor is on the CPU here, so those that the script sent to the GPU are marked."""

    def __init__(self) -> None:
        super().__init__()
        self.operators: Counter[tuple[str, Operator]] = Counter()
        self.unmodelled: Counter[str] = Counter()
        self.quiet = self.asked_for_gpu = False

    def forget(self) -> None:
        self.operators.clear()
        self.unmodelled.clear()

    @contextlib.contextmanager
    def listening(self) -> Iterator[None]:
        with _Placement(self), self:
            yield

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, name = function(*args, **(kwargs or {})), function.overloadpacket.__name__.rstrip("_")
        name = "attention" + "_backward" * ("backward" in name) if "flash_attention" in name else name
        inputs, outputs = nested_tensors((args, kwargs)), nested_tensors(result)
        if not (any(map(is_on_gpu, inputs)) or (not inputs and self.asked_for_gpu)):
            return result
        mark_on_gpu(outputs)
        idle = self.quiet or function.is_view or any(word in name for word in _NO_WORK)
        if not idle and any(output.numel() for output in outputs or inputs):
            try:
                described = describe(function, name, args, kwargs or {}, inputs, outputs or inputs[:1])
            except (LookupError, ArithmeticError, ValueError):  # A form that we do not know.
                described = []
            for operator, calls in described:
                self.operators.update({(f"{name}({format_shapes(shapes_of(inputs[:3]))})", operator): calls})
            self.unmodelled.update([name] * (not described))
        return result


class _Placement(TorchFunctionMode):
    def __init__(self, log: OperatorLog) -> None:
        super().__init__()
        self._log = log

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if torch.compiler.is_dynamo_compiling():
            return function(*args, **(kwargs or {}))
        log, kwargs, name = self._log, kwargs or {}, getattr(function, "__name__", "")
        places = [*args[1:], kwargs.get("device")] if name == "to" else [kwargs.get("device")]
        sent = name == "cuda" or any(map(_names_gpu, places))
        sent |= not kwargs.get("device") and not nested_tensors(args) and fake_cuda.DEFAULTS.on_gpu
        # On the CPU it is several operators.
        fused = name == "rms_norm" and bool(args) and is_on_gpu(args[0]) and args[0].numel() > 0
        if fused and not log.quiet:
            log.operators[
                f"{name}({format_shapes(shapes_of(args[:1]))})",
                row_operator(name, args[0], args[0].shape[-1]),
            ] += 1
        before, log.quiet, log.asked_for_gpu = (log.quiet, log.asked_for_gpu), log.quiet or fused, sent
        try:
            result = _as_on_a_gpu(function, name, args, kwargs)
        finally:
            log.quiet, log.asked_for_gpu = before
        mark_on_gpu(nested_tensors(result) if sent else ())
        return result


def _as_on_a_gpu(function: Any, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
    """The CPU has no fused kernel for dropout, alone or inside attention."""
    if name == "scaled_dot_product_attention":
        args = (*args[:4], 0.0, *args[5:]) if args[4:] else args
        kwargs = kwargs | {"dropout_p": 0.0} if "dropout_p" in kwargs else kwargs
    elif (
        function is torch.nn.functional.dropout
        and kwargs["training"]
        and 0 < kwargs["p"] < 1
        and not kwargs["inplace"]
    ):
        return torch.native_dropout(args[0], kwargs["p"], True)[0]
    return function(*args, **kwargs)


def _names_gpu(place: Any) -> bool:
    if isinstance(place, torch.Tensor):
        return is_on_gpu(place)
    return type(place) is int or (isinstance(place, str | torch.device) and str(place).startswith("cuda"))
