"""Names a call by what its caller gives, before wrappers add to it. Winners are kept by that name."""

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from collectors.runtime import triton_api
from collectors.runtime.triton_api import Autotuner, Heuristics, TensorDescriptor, TensorWrapper


def kind_of(wrapper: Any) -> str:
    return (
        "autotuner"
        if isinstance(wrapper, Autotuner)
        else "heuristics"
        if isinstance(wrapper, Heuristics)
        else "kernel"
    )


def site_of(wrapper: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> str:
    """Covers the source, the tensors' dtypes and layouts, every constant and integer, and a fixed grid."""
    kernel = triton_api.innermost(wrapper)
    named, constants = (
        triton_api.named_arguments(kernel, args, kwargs),
        triton_api.constant_names(kernel),
    )
    parts = [
        (name, repr(value) if name in constants and type(value) is float else traits(value))
        for name, value in sorted(named.items())
    ]
    digest = hashlib.sha256(repr((triton_api.source_digest(kernel), parts)).encode()).hexdigest()
    return f"{kind_of(wrapper)}:{digest[:24]}"


def as_tensor(value: Any) -> Any:
    """Triton takes anything with `data_ptr` and `dtype` for a pointer. Give the view that it stands for."""
    if isinstance(value, torch.Tensor | TensorWrapper) or not hasattr(value, "data_ptr"):
        return value
    for held in getattr(value, "__dict__", {}).values():
        if isinstance(held, torch.Tensor) and isinstance(value.dtype, torch.dtype):
            storage = held.untyped_storage()
            first = (value.data_ptr() - storage.data_ptr()) // value.dtype.itemsize
            if 0 <= first < (elements := storage.nbytes() // value.dtype.itemsize):
                if held.data_ptr() == value.data_ptr() and held.dtype == value.dtype:
                    return held
                return held.new_empty(0, dtype=value.dtype).set_(storage, first, (elements - first,))
    return value


def traits(value: Any) -> Any:
    """What of an argument bears on whether a configuration is right, and how fast. It can be hashed."""
    if value is None or isinstance(value, int | str):
        return value
    if isinstance(value, torch.Tensor):
        return value.dtype, tuple(value.shape), value.stride()
    if isinstance(value, tuple | list):
        return tuple(map(traits, value))
    if isinstance(value, TensorDescriptor):
        return traits((value.base, value.shape, value.strides))
    if isinstance(value, TensorWrapper):
        return str(value.dtype), traits(value.base)
    if hasattr(value, "data_ptr") and (tensor := as_tensor(value)) is not value:
        return traits(tensor)
    if isinstance(value, triton_api.JITFunction):
        return triton_api.source_digest(value)
    if isinstance(value, dict):
        return traits(list(value.items()))
    if isinstance(value, float) or callable(value):
        return None
    return type(value).__name__ if " at 0x" in (text := str(value)) else text
