"""Skips large float work when there is no GPU, since only shapes and integers matter to the model.

A skipped result is backed by address space that is never touched, so it takes no memory.
"""

import mmap
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import torch

from collectors.runtime.torch_api import DispatchMode, nested_tensors, python_kernel, schema_of, tree_map

LARGE_ELEMENTS = 2**22
LARGE_PRODUCT_ELEMENTS = 2**15
_PRODUCTS = ("mm", "convolution", "scaled_dot_product")
_FILLS = ("randn", "rand", "zeros", "ones", "full", "empty", "empty_strided")


class LazyArithmetic(DispatchMode):
    def __init__(self, modes: Callable[[], AbstractContextManager[None]]) -> None:
        """`modes` are the fake GPU's. Torch turns them off inside an operator, which may launch kernels."""
        super().__init__()
        self._modes = modes

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, function.overloadpacket.__name__
        if kernel := python_kernel(function):
            with self._modes():
                return kernel(*args, **kwargs)
        if function.is_view or not _is_large(name, args, kwargs):
            result = function(*args, **kwargs)
            if "empty" in name and not result.is_meta:
                result.untyped_storage().fill_(0)
            return result
        if name.endswith("_") and torch.Tag.inplace_view not in function.tags:
            return args[0] if isinstance(args[0], torch.Tensor) else None
        try:
            placed = {**kwargs, "device": "meta"} if "device" in kwargs else kwargs
            shapes = function(*tree_map(_to_meta, args), **tree_map(_to_meta, placed))
        except (NotImplementedError, RuntimeError):  # The result's shape depends on the data.
            return function(*args, **kwargs)
        if schema_of(function).is_mutable:
            return kwargs["out"] if "out" in kwargs else function(*args, **kwargs)
        return tree_map(_lazy_tensor, shapes)


def _is_large(name: str, args: Any, kwargs: dict[str, Any]) -> bool:
    if name in _FILLS or name.startswith("new_") or name == "randint":
        size = next((argument for argument in args if isinstance(argument, list | tuple)), ())
        floats = (kwargs.get("dtype") or torch.float32).is_floating_point and name != "randint"
        large = torch.Size(size).numel() > LARGE_ELEMENTS * (1 if floats else 16)
        return large and str(kwargs.get("device")) != "meta"
    product = any(word in name for word in _PRODUCTS)
    limit = LARGE_PRODUCT_ELEMENTS if product else LARGE_ELEMENTS
    tensors = nested_tensors((args, kwargs))
    return not any(tensor.is_meta for tensor in tensors) and any(
        tensor.numel() > (limit if tensor.is_floating_point() or product else 4 * limit) for tensor in tensors
    )


def _to_meta(value: Any) -> Any:
    if not isinstance(value, torch.Tensor):
        return value
    return torch.empty_strided(value.shape, value.stride(), dtype=value.dtype, device="meta")


def _lazy_tensor(shape: Any) -> Any:
    if not isinstance(shape, torch.Tensor):
        return shape
    result = torch.empty_strided(shape.shape, shape.stride(), dtype=shape.dtype, device="meta")
    if result.numel() <= LARGE_ELEMENTS // 4 and result.is_floating_point():
        # Small results may steer something, as a router's scores do, so they must not all be equal.
        return torch.empty_like(result, device="cpu").copy_(torch.randn(result.shape))
    storage = untouched_storage(result.untyped_storage().nbytes())
    return torch.empty(0, dtype=result.dtype).set_(storage, 0, result.shape, result.stride())


def untouched_storage(size_bytes: int) -> Any:
    no_reserve = getattr(mmap, "MAP_NORESERVE", 0x4000)
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | no_reserve
    space = mmap.mmap(-1, max(size_bytes, 16), flags)
    storage = torch.frombuffer(space, dtype=torch.uint8).untyped_storage()
    storage.not_computed = True
    return storage
