"""Finds and replaces the tensors in a call's arguments.

A tensor may be an argument itself, lie in a tuple, or be wrapped in one of Triton's descriptors. A storage is
the block of memory behind a tensor, which several tensors may share.
"""

import copy
import inspect
from collections.abc import Callable, Iterable, Mapping
from types import CodeType
from typing import Any, TypeAlias

import torch

from collectors.records.config import Setting
from collectors.records.launch import TensorShapes
from collectors.runtime.torch_api import storage_id
from collectors.runtime.triton_api import TensorDescriptor, TensorWrapper

Tensor: TypeAlias = torch.Tensor
TensorMap = Callable[[Tensor], Any]
"""Gives what is to take a tensor's place."""
Args = tuple[Any, ...]
Kwargs = dict[str, Any]
"""The positional and the keyword arguments of a user's call, which may be anything."""


def map_tensors(value: Any, change: TensorMap) -> Any:
    """Copy one argument, with each tensor in it replaced."""
    if isinstance(value, torch.Tensor):
        return change(value)
    if isinstance(value, TensorDescriptor | TensorWrapper):
        wrapper = copy.copy(value)
        wrapper.base = change(wrapper.base)
        return wrapper
    if isinstance(value, tuple) and not isinstance(value, torch.Size):
        items = [map_tensors(item, change) for item in value]
        is_named_tuple = hasattr(value, "_fields")
        return type(value)(*items) if is_named_tuple else tuple(items)
    return value


def map_arguments(arguments: Mapping[str, Any], change: TensorMap) -> Kwargs:
    """Copy a call's arguments, with each tensor in them replaced."""
    return {name: map_tensors(as_tensor(value), change) for name, value in arguments.items()}


def tensors_in(*values: Any) -> list[Tensor]:
    """Return the tensors in some arguments, in order."""
    tensors: list[Tensor] = []
    map_tensors(tuple(map(as_tensor, values)), tensors.append)
    return tensors


def as_tensor(value: Any) -> Any:
    """Return the view of a tensor that a pointer-like object stands for. Other values are left alone.

    Triton takes anything with `data_ptr` and `dtype` for a pointer.
    """
    if isinstance(value, torch.Tensor | TensorWrapper) or not hasattr(value, "data_ptr"):
        return value
    for held in getattr(value, "__dict__", {}).values():
        if not (isinstance(held, torch.Tensor) and isinstance(value.dtype, torch.dtype)):
            continue
        storage = held.untyped_storage()
        first = (value.data_ptr() - storage.data_ptr()) // value.dtype.itemsize
        elements = storage.nbytes() // value.dtype.itemsize
        if not 0 <= first < elements:
            continue
        if held.data_ptr() == value.data_ptr() and held.dtype == value.dtype:
            return held
        return held.new_empty(0, dtype=value.dtype).set_(storage, first, (elements - first,))
    return value


def to_meta() -> TensorMap:
    """Return a function that gives tensors of the same layouts on the meta device, which take no memory."""

    def meta_storage(tensor: Tensor) -> torch.UntypedStorage:
        return torch.UntypedStorage(tensor.untyped_storage().nbytes(), device="meta")

    return onto_new_storages(meta_storage)


def to_copies() -> TensorMap:
    """Return a function that gives copies of tensors, in which those that shared a storage still do."""
    return onto_new_storages(lambda tensor: storage_bytes(tensor).clone().untyped_storage())


def onto_new_storages(storage_for: Callable[[Tensor], torch.UntypedStorage]) -> TensorMap:
    """Return a function that moves tensors to new storages, keeping their offsets and which share one."""
    new_storages: dict[int, torch.UntypedStorage] = {}

    def moved(tensor: Tensor) -> Tensor:
        old_id = storage_id(tensor)
        if old_id not in new_storages:
            new_storages[old_id] = storage_for(tensor)
        storage = new_storages[old_id]
        empty = torch.empty(0, dtype=tensor.dtype, device=storage.device)
        return empty.set_(storage, tensor.storage_offset(), tensor.shape, tensor.stride())

    return moved


def name_storages(arguments: Mapping[str, Any]) -> dict[int, tuple[str, Tensor]]:
    """Return, by `storage_id`, the name and the tensor of the first argument that lies in each storage."""
    storages: dict[int, tuple[str, Tensor]] = {}
    for name, value in arguments.items():
        for position, tensor in enumerate(tensors_in(value)):
            label = f"{name}[{position}]" if isinstance(value, tuple) else name
            storages.setdefault(storage_id(tensor), (label, tensor))
    return storages


def outer_names(inner: Mapping[str, Any], outer: Mapping[str, Any]) -> dict[str, str]:
    """Map the names of a kernel's buffers to those of its host function's arguments that hold them."""
    outer_storages = name_storages(outer)
    return {
        name: outer_storages[storage][0]
        for storage, (name, _) in name_storages(inner).items()
        if storage in outer_storages
    }


def storage_bytes(tensor: Tensor) -> Tensor:
    """Return the whole storage behind a tensor, as a tensor of bytes."""
    return torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(tensor.untyped_storage())


def dtype_name(tensor: Tensor) -> str:
    """Return a name such as `float16`."""
    return str(tensor.dtype).removeprefix("torch.")


def shapes_of(tensors: Iterable[Tensor]) -> TensorShapes:
    return tuple((dtype_name(tensor), tuple(tensor.shape)) for tensor in tensors)


def plain(values: Mapping[str, Any]) -> dict[str, Setting]:
    """Return the entries that are numbers, flags or text, taken out of any `tl.constexpr` or enum."""
    unwrapped = {name: getattr(value, "value", value) for name, value in values.items()}
    return {name: value for name, value in unwrapped.items() if type(value) in (bool, int, float, str)}


def sized_tensor(value: Any) -> Tensor | None:
    """Return the tensor that has an argument's sizes: itself, or the one that a descriptor covers whole."""
    if isinstance(value, TensorDescriptor):
        covers_all = (*value.shape, *value.strides) == (*value.base.shape, *value.base.stride())
        return value.base if covers_all else None
    value = as_tensor(value)
    return value if isinstance(value, torch.Tensor) else None


def argument_sizes(arguments: Mapping[str, Any]) -> dict[str, int]:
    """Return the integer arguments, each tensor's shape, and its strides if it is not contiguous."""
    sizes = {name: value for name, value in arguments.items() if type(value) is int}
    for name, value in arguments.items():
        tensor = sized_tensor(value)
        if tensor is None:
            continue
        sizes |= {f"{name}.shape[{axis}]": size for axis, size in enumerate(tensor.shape)}
        if not tensor.is_contiguous():
            sizes |= {f"{name}.stride({axis})": stride for axis, stride in enumerate(tensor.stride())}
    return sizes


def argument_names(code: CodeType) -> tuple[str, ...]:
    """Return the names of a Python function's parameters, with those of `*args` and `**kwargs`."""
    count = code.co_argcount + code.co_kwonlyargcount
    if code.co_flags & inspect.CO_VARARGS:
        count += 1
    if code.co_flags & inspect.CO_VARKEYWORDS:
        count += 1
    return code.co_varnames[:count]
