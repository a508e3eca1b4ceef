"""Finds and replaces the tensors in a kernel's arguments."""

import copy
from collections.abc import Callable, Mapping
from typing import Any

import torch

from collectors.records.config import Setting
from collectors.runtime.torch_api import storage_id
from collectors.runtime.triton_api import TensorDescriptor, TensorWrapper

TensorMap = Callable[[Any], Any]


def map_tensors(value: Any, change: TensorMap) -> Any:
    """Copy an argument with each tensor in it replaced."""
    if isinstance(value, torch.Tensor):
        return change(value)
    if isinstance(value, TensorDescriptor | TensorWrapper):
        value = copy.copy(value)
        value.base = change(value.base)
    elif isinstance(value, tuple) and not isinstance(value, torch.Size):
        items = [map_tensors(item, change) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else tuple(items)
    return value


def map_arguments(arguments: Mapping[str, Any], change: TensorMap) -> dict[str, Any]:
    return {name: map_tensors(as_tensor(value), change) for name, value in arguments.items()}


def tensors_in(*values: Any) -> list[Any]:
    found: list[Any] = []
    map_tensors(tuple(map(as_tensor, values)), found.append)
    return found


def as_tensor(value: Any) -> Any:
    """Triton takes anything with `data_ptr` and `dtype` for a pointer. Return the view that it stands for."""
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


def to_meta() -> TensorMap:
    return onto_new_storages(
        lambda tensor: torch.UntypedStorage(tensor.untyped_storage().nbytes(), device="meta")
    )


def to_copies() -> TensorMap:
    return onto_new_storages(lambda tensor: storage_bytes(tensor).clone().untyped_storage())


def onto_new_storages(storage_for: Callable[[Any], Any]) -> TensorMap:
    """A function that moves tensors to new storages, keeping their offsets and which share a storage."""
    storages: dict[int, Any] = {}

    def twin(tensor: Any) -> Any:
        if (old := storage_id(tensor)) not in storages:
            storages[old] = storage_for(tensor)
        empty = torch.empty(0, dtype=tensor.dtype, device=storages[old].device)
        return empty.set_(storages[old], tensor.storage_offset(), tensor.shape, tensor.stride())

    return twin


def name_storages(arguments: Mapping[str, Any]) -> dict[int, tuple[str, Any]]:
    """For each storage, by `storage_id`: the name of the first argument in it, and that argument's tensor."""
    found: dict[int, tuple[str, Any]] = {}
    for name, value in arguments.items():
        for position, tensor in enumerate(tensors_in(value)):
            label = f"{name}[{position}]" if isinstance(value, tuple) else name
            found.setdefault(storage_id(tensor), (label, tensor))
    return found


def outer_names(inner: Mapping[str, Any], outer: Mapping[str, Any]) -> dict[str, str]:
    """Map the names of a kernel's buffers to those of its host function's arguments that hold them."""
    given = name_storages(outer)
    return {
        name: given[storage][0] for storage, (name, _) in name_storages(inner).items() if storage in given
    }


def storage_bytes(tensor: Any) -> Any:
    """The whole storage behind a tensor, as a tensor of bytes."""
    return torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(tensor.untyped_storage())


def shapes_of(tensors: list[Any]) -> tuple[tuple[str, tuple[int, ...]], ...]:
    return tuple((str(tensor.dtype).removeprefix("torch."), tuple(tensor.shape)) for tensor in tensors)


def plain(values: Mapping[str, Any]) -> dict[str, Setting]:
    """The entries that are numbers, flags or text, out of any `tl.constexpr` or enum."""
    unwrapped = {name: getattr(value, "value", value) for name, value in values.items()}
    return {name: value for name, value in unwrapped.items() if type(value) in (bool, int, float, str)}
