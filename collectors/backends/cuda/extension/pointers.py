"""Finds the tensor that an extension's host code took a pointer from.

A pointer comes from a tensor that Python passed in, or from one that the host code made with torch.
"""

import ctypes
import weakref
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import torch

from collectors.runtime.arguments import Args, Kwargs, Tensor, storage_bytes
from collectors.runtime.torch_api import DispatchMode, TorchOperator, nested_tensors, without_modes


@dataclass(frozen=True)
class _Layout:
    """How the last tensor that was seen in a storage lies in it."""

    dtype: torch.dtype
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class SeenTensors(DispatchMode):
    """The living storages that host code has met. As a mode, it meets those that torch makes."""

    def __init__(self) -> None:
        super().__init__()
        self._layouts: weakref.WeakKeyDictionary[Any, _Layout] = weakref.WeakKeyDictionary()

    def __torch_dispatch__(
        self, function: TorchOperator, types: object, args: Args = (), kwargs: Kwargs | None = None
    ) -> Any:
        result = function(*args, **(kwargs or {}))
        self.note(nested_tensors(result))
        return result

    def note(self, tensors: Iterable[Tensor]) -> None:
        with without_modes():
            for tensor in tensors:
                if tensor.layout == torch.strided:
                    layout = _Layout(tensor.dtype, tensor.storage_offset(), tensor.shape, tensor.stride())
                    self._layouts[tensor.untyped_storage()] = layout

    def tensor_at(self, address: int) -> Tensor | None:
        """Return the tensor that starts at an address, or else all of a storage from there on, or None."""
        for storage, layout in list(self._layouts.items()):
            offset_bytes = address - storage.data_ptr()
            if not 0 <= offset_bytes < storage.nbytes():
                continue
            dtype = torch.uint8 if offset_bytes % layout.dtype.itemsize else layout.dtype
            offset = offset_bytes // dtype.itemsize
            with without_modes():
                tensor = torch.empty(0, dtype=dtype, device=storage.device)
                if (dtype, offset) == (layout.dtype, layout.offset):
                    return tensor.set_(storage, offset, layout.shape, layout.strides)
                return tensor.set_(storage, offset, (storage.nbytes() // dtype.itemsize - offset,))
        return None

    def bytes_at(self, address: int, size_bytes: int) -> Tensor:
        """Return a view of some bytes of a tensor's, or else of the host's own memory."""
        tensor = self.tensor_at(address)
        with without_modes():
            if tensor is None:
                return torch.frombuffer((ctypes.c_char * size_bytes).from_address(address), dtype=torch.uint8)
            return storage_bytes(tensor).narrow(0, tensor.storage_offset() * tensor.itemsize, size_bytes)
