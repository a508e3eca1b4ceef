"""Which tensors a script has on the GPU that is absent, and how much memory they take at once."""

import weakref
from dataclasses import dataclass
from typing import Any

import torch

GRANULE_BYTES = 512
"""PyTorch's allocator rounds each tensor up to this."""


@dataclass
class _Usage:
    now_bytes: int = 0
    peak_bytes: int = 0

    def add(self, size_bytes: int) -> None:
        self.now_bytes += size_bytes
        self.peak_bytes = max(self.peak_bytes, self.now_bytes)


USAGE = _Usage()


def is_on_gpu(tensor: Any) -> bool:
    return tensor.layout == torch.strided and hasattr(tensor.untyped_storage(), "on_gpu")


def mark_on_gpu(tensors: Any) -> None:
    for tensor in tensors:
        if tensor.layout == torch.strided and not tensor.is_meta:
            mark_storage(tensor.untyped_storage())


def mark_storage(storage: Any) -> None:
    if not hasattr(storage, "on_gpu"):
        storage.on_gpu, size_bytes = True, -(-storage.nbytes() // GRANULE_BYTES) * GRANULE_BYTES
        USAGE.add(size_bytes)
        weakref.finalize(storage, USAGE.add, -size_bytes).atexit = False
