"""Frees the GPU's memory, and has the messages for when it runs out."""

import gc

import torch

from collectors.runtime.torch_api import without_modes

NO_ROOM = "the GPU has no room for copies of its tensors. Free some memory, or tune a smaller shape"
EXHAUSTED = (
    "the GPU ran out of memory. End other work on it, or tune a smaller shape. What was measured is saved."
)
LARGE_BYTES = 2**24
RELEASE_ABOVE_SHARE = 0.1


def release_large_tensors() -> None:
    """For a process that outlives its script. A worker is about to make all those tensors again."""
    if torch.cuda.memory_allocated() > RELEASE_ABOVE_SHARE * torch.cuda.get_device_properties().total_memory:
        with without_modes():
            for value in gc.get_objects():
                plain = type(value) in (torch.Tensor, torch.nn.Parameter) and value.layout == torch.strided
                storage = value.untyped_storage() if plain and value.is_cuda else None
                if storage is not None and storage.resizable() and storage.nbytes() >= LARGE_BYTES:
                    storage.resize_(0)
    torch.cuda.empty_cache()
