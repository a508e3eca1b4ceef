"""Tracks which tensors a script has on a GPU that is only faked, and how much memory they take at once.

On the fake GPU every tensor is really on the CPU. A storage that the script believes to be on the GPU gets
the attribute `on_gpu`.
"""

import weakref
from collections.abc import Iterable
from dataclasses import dataclass

import torch

from collectors.records.sizes import cdiv
from collectors.runtime.arguments import Tensor

GRANULE_BYTES = 512
"""PyTorch's allocator rounds each tensor up to a multiple of this."""


@dataclass
class _Usage:
    now_bytes: int = 0
    peak_bytes: int = 0

    def add(self, size_bytes: int) -> None:
        self.now_bytes += size_bytes
        self.peak_bytes = max(self.peak_bytes, self.now_bytes)


USAGE = _Usage()
"""The memory that this process's marked storages take."""


def is_on_gpu(tensor: Tensor) -> bool:
    return tensor.layout == torch.strided and hasattr(tensor.untyped_storage(), "on_gpu")


def mark_on_gpu(tensors: Iterable[Tensor]) -> None:
    for tensor in tensors:
        if tensor.layout == torch.strided and not tensor.is_meta:
            mark_storage(tensor.untyped_storage())


def mark_storage(storage: torch.UntypedStorage) -> None:
    """Count a storage as being on the GPU, until it is freed."""
    if hasattr(storage, "on_gpu"):
        return
    storage.on_gpu = True
    size_bytes = cdiv(storage.nbytes(), GRANULE_BYTES) * GRANULE_BYTES
    USAGE.add(size_bytes)
    weakref.finalize(storage, USAGE.add, -size_bytes).atexit = False
