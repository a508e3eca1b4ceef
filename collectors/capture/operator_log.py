"""Describes the PyTorch operators that a script would run on the GPU. It sits above the fake GPU."""

import contextlib
import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from collectors.fake_gpu import fake_cuda
from collectors.io.operator_tables import DTYPE_NAMES
from collectors.launch import format_shapes
from collectors.runtime.arguments import shapes_of
from collectors.runtime.torch_api import DispatchMode, nested_tensors, schema_of
from perfmodel.operators.operator import Operator

ATTENTION_BACKWARD_PASSES = 2.5
_PRODUCTS = {"mm": 0, "bmm": 0, "_scaled_mm": 0, "_int_mm": 0, "addmm": 1, "baddbmm": 1, "mv": 0, "addmv": 1}
"""With the place of the left operand."""
_ROWS = {"native_layer_norm": "layer_norm", "native_group_norm": "layer_norm"}
_ROWS |= dict.fromkeys(("_softmax", "_log_softmax", "_safe_softmax"), "softmax")
_STREAMS = frozenset(
    """_to_copy copy clone cat stack fill zero zeros zeros_like ones ones_like full full_like new_zeros
    new_full arange sum mean amax amin max min argmax argmin var std var_mean all any prod linalg_vector_norm
    tril triu flip roll repeat constant_pad_nd masked_fill native_dropout native_batch_norm mse_loss gelu silu
    _native_batch_norm_legit_no_training max_pool2d_with_indices avg_pool2d _adaptive_avg_pool2d leaky_relu
    hardtanh softplus elu mish new_ones hardswish glu""".split()  # noqa: SIM905
)
_GATHERS = ("embedding", "index", "index_select", "gather", "nll_loss_forward")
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
        if not (any(map(_on_gpu, inputs)) or (not inputs and self.asked_for_gpu)):
            return result
        mark_on_gpu(outputs)
        idle = self.quiet or function.is_view or any(word in name for word in _NO_WORK)
        if not idle and any(output.numel() for output in outputs or inputs):
            try:
                described = _describe(function, name, args, kwargs or {}, inputs, outputs or inputs[:1])
            except (LookupError, ArithmeticError, ValueError):  # A form that we do not know.
                described = None
            if described:
                self.operators.update(
                    {(f"{name}({format_shapes(shapes_of(inputs[:3]))})", described[0]): described[1]}
                )
            else:
                self.unmodelled[name] += 1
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
        fused = name == "rms_norm" and bool(args) and _on_gpu(args[0]) and args[0].numel() > 0
        if fused and not log.quiet:
            log.operators[
                f"{name}({format_shapes(shapes_of(args[:1]))})", _rows(name, args[0], args[0].shape[-1])
            ] += 1
        before, log.quiet, log.asked_for_gpu = (log.quiet, log.asked_for_gpu), log.quiet or fused, sent
        try:
            result = function(*args, **kwargs)
        finally:
            log.quiet, log.asked_for_gpu = before
        mark_on_gpu(nested_tensors(result) if sent else ())
        return result


def _names_gpu(place: Any) -> bool:
    if isinstance(place, torch.Tensor):
        return _on_gpu(place)
    return type(place) is int or (isinstance(place, str | torch.device) and str(place).startswith("cuda"))


def _on_gpu(tensor: Any) -> bool:
    return tensor.layout == torch.strided and hasattr(tensor.untyped_storage(), "on_gpu")


def mark_on_gpu(tensors: Any) -> None:
    for tensor in tensors:
        if tensor.layout == torch.strided and not tensor.is_meta:
            mark_storage(tensor.untyped_storage())


def mark_storage(storage: Any) -> None:
    storage.on_gpu = True


def _dtype(tensor: Any, multiplied: bool = False) -> str | None:
    dtype = DTYPE_NAMES.get(str(tensor.dtype).removeprefix("torch."))
    return "tf32" if multiplied and dtype == "fp32" and torch.backends.cuda.matmul.allow_tf32 else dtype


def _rows(op: str, tensor: Any, width: int) -> Operator:
    return Operator(op, _dtype(tensor) or "fp32", library="torch", m=tensor.numel() // width, n=width)


def _bytes(tensors: list[Any]) -> int:
    return sum(
        min(tensor.numel() * tensor.element_size(), tensor.untyped_storage().nbytes()) for tensor in tensors
    )


def _describe(
    function: Any, name: str, args: Any, kwargs: dict[str, Any], inputs: list[Any], outputs: list[Any]
) -> tuple[Operator, float] | None:
    """The operator, and how many calls of it this one is worth."""
    if name in _PRODUCTS and (dtype := _dtype(left := args[_PRODUCTS[name]], True)):
        batch, m, k = (1, *left.shape)[-3:]
        sizes = {"batch": batch, "m": m, "n": outputs[0].numel() // (batch * m), "k": max(k, 1)}
        return replace(Operator("bmm" if "b" in name[0] else "gemm", dtype), **sizes), 1
    if name.startswith("convolution"):
        return _convolution(name, args, outputs)
    if name.startswith("attention"):
        return _attention(function, name.endswith("backward"), args, kwargs)
    if name in _ROWS:
        width = args[0].shape[args[1]] if _ROWS[name] == "softmax" else args[0].numel() // outputs[1].numel()
        return _rows(_ROWS[name], args[0], width), 1
    streams = torch.Tag.pointwise in function.tags or name.startswith("_foreach") or "backward" in name
    if streams or name in _STREAMS or name in _GATHERS:
        written_bytes = _bytes(inputs[: len(args[0])] if name.startswith("_foreach") else outputs)
        read_bytes = written_bytes if name in _GATHERS else _bytes(inputs[name in ("copy", "fill", "zero") :])
        elements = max(1, (read_bytes + written_bytes) // 8)  # As a copy that moves as many bytes.
        return Operator("elementwise", "fp32", library="torch", n=elements), 1
    return None


def _convolution(name: str, args: Any, outputs: list[Any]) -> tuple[Operator, float] | None:
    """As the product of its patches and its filters."""
    backward = name.endswith("backward")
    result, weight, transposed = (args[0], args[2], args[7]) if backward else (outputs[0], args[1], args[6])
    groups, dtype = args[9 if backward else 8], _dtype(weight)
    if transposed or groups > 1 or not dtype:
        return None
    sizes = {"m": result.numel() // len(weight), "n": len(weight), "k": math.prod(weight.shape[1:])}
    dtype = "tf32" if dtype == "fp32" and torch.backends.cudnn.allow_tf32 else dtype
    return replace(Operator("gemm", dtype), **sizes), sum(args[10][:2]) if backward else 1


def _attention(
    function: Any, backward: bool, args: Any, kwargs: dict[str, Any]
) -> tuple[Operator, float] | None:
    named = (
        dict(zip((argument.name for argument in schema_of(function).arguments), args, strict=False)) | kwargs
    )
    (batch, heads, queries, width), (_, kv_heads, keys, _) = named["query"].shape, named["key"].shape
    if not (dtype := _dtype(named["query"])):
        return None
    operator = Operator(
        *("attention_decode" if queries == 1 else "attention_prefill", dtype),
        causal=queries == 1 or bool(named.get("is_causal")),
        batch=batch if queries == 1 else batch * queries / keys,
        tokens=keys,
        heads=heads,
        kv_heads=kv_heads,
        head_dim=width,
    )
    return operator, ATTENTION_BACKWARD_PASSES if backward else 1
