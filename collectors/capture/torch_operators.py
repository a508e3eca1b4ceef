"""What each of PyTorch's operators runs on a GPU, as library operators."""

import math
from dataclasses import replace
from typing import Any

import torch

from collectors.records.dtypes import DTYPE_NAMES
from collectors.runtime.torch_api import schema_of
from perfmodel.operators.operator import Operator

Kernels = list[tuple[Operator, float]]
"""Each with the number of its calls that the operator is worth."""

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
_TWO_PASSES = ("native_batch_norm", "native_batch_norm_backward", "native_layer_norm_backward")
"""They read their inputs once more, for sums over the batch."""
_GATHERS = ("embedding", "index", "index_select", "gather", "nll_loss_forward")


def _dtype(tensor: Any, multiplied: bool = False) -> str | None:
    dtype = DTYPE_NAMES.get(str(tensor.dtype).removeprefix("torch."))
    return "tf32" if multiplied and dtype == "fp32" and torch.backends.cuda.matmul.allow_tf32 else dtype


def row_operator(op: str, tensor: Any, width: int) -> Operator:
    return Operator(op, _dtype(tensor) or "fp32", library="torch", m=tensor.numel() // width, n=width)


def _bytes(tensors: list[Any]) -> int:
    return sum(
        min(tensor.numel() * tensor.element_size(), tensor.untyped_storage().nbytes()) for tensor in tensors
    )


def _stream(moved_bytes: float) -> tuple[Operator, float]:
    """As a copy that moves as many bytes."""
    return Operator("elementwise", "fp32", library="torch", n=max(1, int(moved_bytes) // 8)), 1


def describe(
    function: Any, name: str, args: Any, kwargs: dict[str, Any], inputs: list[Any], outputs: list[Any]
) -> Kernels:
    """Empty if it is not modelled."""
    if name in _PRODUCTS and (dtype := _dtype(left := args[_PRODUCTS[name]], True)):
        batch, m, k = (1, *left.shape)[-3:]
        sizes = {"batch": batch, "m": m, "n": outputs[0].numel() // (batch * m), "k": max(k, 1)}
        return [(replace(Operator("bmm" if "b" in name[0] else "gemm", dtype), **sizes), 1)]
    if name.startswith("convolution"):
        return _convolution(name.endswith("backward"), args, outputs)
    if name.startswith("attention"):
        return _attention(function, name.endswith("backward"), args, kwargs)
    if name in _ROWS:
        width = args[0].shape[args[1]] if _ROWS[name] == "softmax" else args[0].numel() // outputs[1].numel()
        return [(row_operator(_ROWS[name], args[0], width), 1)]
    if name.startswith("_fused_"):  # An optimizer, which rewrites all but the gradients.
        return [_stream(2 * _bytes(inputs) - _bytes(args[1]))]
    streams = torch.Tag.pointwise in function.tags or name.startswith("_foreach") or "backward" in name
    if not (streams or name in _STREAMS or name in _GATHERS):
        return []
    in_place = name.startswith("_foreach") and name != "_foreach_norm"
    written_bytes = _bytes(inputs[: len(args[0])] if in_place else outputs)
    read_bytes = written_bytes if name in _GATHERS else _bytes(inputs[name in ("copy", "fill", "zero") :])
    statistics = name in _TWO_PASSES and (name != "native_batch_norm" or args[5])
    if statistics and "batch_norm" in name and _lacks_cudnn(image := args[0]):
        sums = Operator("channel_sum", library="torch", m=image.shape[1], n=image.numel() // image.shape[1])
        return [(replace(sums, inputs=2), 2)] if "backward" in name else [(sums, 1), _stream(2 * read_bytes)]
    return [_stream(read_bytes + written_bytes), *[_stream(read_bytes)] * statistics]


def _lacks_cudnn(image: Any) -> bool:
    """Whether its batch norm takes PyTorch's kernel for channels first, which is far slower."""
    return bool(image.dtype == torch.bfloat16 and image.dim() > 2 and image.is_contiguous())


def _convolution(backward: bool, args: Any, outputs: list[Any]) -> Kernels:
    """As products of patches and filters. Patches overlap, so those along one axis are read as one."""
    result, image, weight = args[:3] if backward else (outputs[0], *args[:2])
    transposed, groups = args[6 + backward], args[8 + backward]
    result, image = (image, result) if transposed else (result, image)
    dtype = "tf32" if _dtype(weight) == "fp32" and torch.backends.cudnn.allow_tf32 else _dtype(weight)
    passes = list(args[10][:2]) if backward else [True, False]
    if weight.shape[1] == 1 < groups or not dtype:
        return [_stream(_bytes([result, image]))] * sum(passes) if dtype else []
    pixels, filters, depth = result.numel() / len(weight), len(weight) / groups, math.prod(weight.shape[1:])
    sizes = math.ceil(pixels / weight.shape[-1]), filters * weight.shape[-1], depth
    orders = [(0, 2, 1) if backward else (0, 1, 2), (1, 2, 0)]
    kernels: Kernels = [
        (
            Operator(
                "bmm" if groups > 1 else "gemm", dtype, batch=groups, m=sizes[m], n=sizes[n], k=sizes[k]
            ),
            1,
        )
        for (m, n, k), wanted in zip(orders, passes, strict=True)
        if wanted
    ]
    # Tensor cores want the channels last, so cuDNN transposes any other layout in and out.
    transposes = dtype != "fp32" and image.stride(1) != 1
    return kernels + [_stream(2 * _bytes([own])) for own in (image, result)] * len(kernels) * transposes


def _attention(function: Any, backward: bool, args: Any, kwargs: dict[str, Any]) -> Kernels:
    named = (
        dict(zip((argument.name for argument in schema_of(function).arguments), args, strict=False)) | kwargs
    )
    (batch, heads, queries, width), (_, kv_heads, keys, _) = named["query"].shape, named["key"].shape
    if not (dtype := _dtype(named["query"])):
        return []
    operator = Operator(
        *("attention_decode" if queries == 1 else "attention_prefill", dtype),
        causal=queries == 1 or bool(named.get("is_causal")),
        batch=batch if queries == 1 else batch * queries / keys,
        tokens=keys,
        heads=heads,
        kv_heads=kv_heads,
        head_dim=width,
    )
    return [(operator, ATTENTION_BACKWARD_PASSES if backward else 1)]
