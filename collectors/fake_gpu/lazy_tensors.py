"""Skips torch's work on large tensors when a script runs on the fake GPU, whose tensors live on the CPU.

A script that was written for a GPU would take hours and too much memory here. But the performance model needs
only the tensors' shapes, and the integers that steer a kernel's addresses and loops. So an operator on large
tensors runs on torch's `meta` device, which works out the result's shape and computes nothing. The result is
then backed by address space that is never touched, so it takes no memory and reads as zeros. Integer tensors
are computed up to a larger size than floats are.
"""

import mmap
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, TypeAlias

import torch

from collectors.runtime.arguments import Args, Kwargs, Tensor
from collectors.runtime.torch_api import DispatchMode, nested_tensors, python_kernel, schema_of, tree_map

# An operator is skipped if it reads or makes a tensor with more elements than these.
_MAX_FLOAT_ELEMENTS = 2**22
_MAX_INTEGER_INPUT_ELEMENTS = 2**24
_MAX_NEW_INTEGER_ELEMENTS = 2**26
_MAX_PRODUCT_INPUT_ELEMENTS = 2**15
_MAX_RANDOM_ELEMENTS = 2**20
"""A skipped float result of up to this size is filled with random numbers."""

_PRODUCT_WORDS = ("mm", "convolution", "scaled_dot_product")
"""An operator with one of these in its name does much work for each element."""
_CREATING_OPERATORS = ("randn", "rand", "randint", "zeros", "ones", "full", "empty", "empty_strided")
_CONVOLUTIONS = {"convolution": slice(0, 2), "convolution_backward": slice(1, 3)}
"""The places of each one's input and weight among its tensors."""
_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}
"""By a tensor's number of dimensions."""
_LINUX_MAP_NORESERVE = 0x4000
_MIN_MAPPING_BYTES = 16

_TorchOperator: TypeAlias = Any
"""One overload of an operator, such as `torch.ops.aten.add.Tensor`. Its class is private to torch."""


class LazyArithmetic(DispatchMode):
    """The dispatch mode, a hook on every torch operator, that skips those on large tensors."""

    def __init__(self, fake_gpu_modes: Callable[[], AbstractContextManager[None]]) -> None:
        """Take the function that enters all the fake GPU's modes, this one among them."""
        super().__init__()
        self._fake_gpu_modes = fake_gpu_modes

    def __torch_dispatch__(
        self, operator: _TorchOperator, types: Sequence[type], args: Args = (), kwargs: Kwargs | None = None
    ) -> object:
        kwargs = kwargs or {}
        if implementation := python_kernel(operator):
            # A custom operator may launch kernels, and torch has turned the modes off for its duration.
            with self._fake_gpu_modes():
                return implementation(*args, **kwargs)
        return self.compute(operator, args, kwargs)

    def compute(self, operator: _TorchOperator, args: Args, kwargs: Kwargs) -> object:
        """Return the result of one of torch's own operators. A subclass may treat large tensors otherwise."""
        name = operator.overloadpacket.__name__
        if operator.is_view or not _is_large(name, args, kwargs):
            result = operator(*args, **kwargs)
            if "empty" in name and not result.is_meta:  # No kernel will fill it, and runs must repeat.
                result.untyped_storage().fill_(0)
            return result
        return _skip(operator, name, args, kwargs)


def untouched_storage(size_bytes: int) -> torch.UntypedStorage:
    """Return a storage of zeros that takes no memory until it is written.

    It has the attribute `not_computed`, by which readers know that its contents mean nothing.
    """
    no_reserve = getattr(mmap, "MAP_NORESERVE", _LINUX_MAP_NORESERVE)
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | no_reserve
    mapping = mmap.mmap(-1, max(size_bytes, _MIN_MAPPING_BYTES), flags)
    storage = torch.frombuffer(mapping, dtype=torch.uint8).untyped_storage()
    storage.not_computed = True
    return storage


def created_elements(name: str, args: Args) -> int | None:
    """Return the size of the tensor that an operator makes from a shape, or None for any other operator."""
    if name not in _CREATING_OPERATORS and not name.startswith("new_"):
        return None
    shape = next((argument for argument in args if isinstance(argument, list | tuple)), ())
    return int(torch.Size(shape).numel())


def _is_large(name: str, args: Args, kwargs: Kwargs) -> bool:
    """Return whether an operator's call is to be skipped. One on the `meta` device costs nothing anyway."""
    if (elements := created_elements(name, args)) is not None:
        dtype = kwargs.get("dtype") or torch.float32
        makes_floats = dtype.is_floating_point and name != "randint"
        limit = _MAX_FLOAT_ELEMENTS if makes_floats else _MAX_NEW_INTEGER_ELEMENTS
        return elements > limit and str(kwargs.get("device")) != "meta"

    is_product = any(word in name for word in _PRODUCT_WORDS)
    has_large_input = False
    for tensor in nested_tensors((args, kwargs)):
        if tensor.is_meta:
            return False
        if is_product:
            limit = _MAX_PRODUCT_INPUT_ELEMENTS
        elif tensor.is_floating_point():
            limit = _MAX_FLOAT_ELEMENTS
        else:
            limit = _MAX_INTEGER_INPUT_ELEMENTS
        has_large_input = has_large_input or tensor.numel() > limit
    return has_large_input


def _skip(operator: _TorchOperator, name: str, args: Args, kwargs: Kwargs) -> object:
    """Return a result of the right shapes without computing it. If that is not possible, compute it."""
    only_overwrites_values = name.endswith("_") and torch.Tag.inplace_view not in operator.tags
    if only_overwrites_values:
        return args[0] if isinstance(args[0], torch.Tensor) else None
    meta_kwargs = {**kwargs, "device": "meta"} if "device" in kwargs else kwargs
    try:
        meta_result = operator(*tree_map(_to_meta, args), **tree_map(_to_meta, meta_kwargs))
    except (NotImplementedError, RuntimeError):  # The result's shape depends on the data.
        return operator(*args, **kwargs)
    if schema_of(operator).is_mutable:
        return kwargs["out"] if "out" in kwargs else operator(*args, **kwargs)
    if name in _CONVOLUTIONS and any(map(_is_channels_last, nested_tensors(args)[_CONVOLUTIONS[name]])):
        meta_result = tree_map(
            _to_channels_last, meta_result
        )  # As cuDNN does, and the `meta` device does not.
    return tree_map(_from_meta, meta_result)


def _is_channels_last(tensor: Tensor) -> bool:
    layout = _CHANNELS_LAST.get(tensor.dim())
    return bool(layout and tensor.is_contiguous(memory_format=layout) and not tensor.is_contiguous())


def _to_channels_last(value: object) -> object:
    if isinstance(value, torch.Tensor) and value.dim() in _CHANNELS_LAST:
        return value.contiguous(memory_format=_CHANNELS_LAST[value.dim()])
    return value


def _meta_like(tensor: Tensor) -> Tensor:
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta")


def _to_meta(value: object) -> object:
    """Replace a tensor by one of the same layout that has no data. Other values pass through."""
    return _meta_like(value) if isinstance(value, torch.Tensor) else value


def _from_meta(value: object) -> object:
    """Replace a tensor by one of the same layout on the CPU, with made-up data. Other values pass through."""
    if not isinstance(value, torch.Tensor):
        return value
    layout = _meta_like(value)
    if layout.numel() <= _MAX_RANDOM_ELEMENTS and layout.is_floating_point():
        # Small results may steer something, as a router's scores do, so they must not all be equal.
        return torch.empty_like(layout, device="cpu").copy_(torch.randn(layout.shape))
    storage = untouched_storage(layout.untyped_storage().nbytes())
    return torch.empty(0, dtype=layout.dtype).set_(storage, 0, layout.shape, layout.stride())
