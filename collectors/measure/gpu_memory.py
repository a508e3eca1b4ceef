"""Frees the GPU's memory after a capture, and has the messages for when that memory runs out."""

import gc

import torch

from collectors.runtime.torch_api import without_modes

NO_ROOM = "the GPU has no room for copies of its tensors. Free some memory, or tune a smaller shape"
EXHAUSTED = (
    "the GPU ran out of memory. End other work on it, or tune a smaller shape. What was measured is saved."
)
LARGE_BYTES = 2**24
RELEASE_ABOVE_SHARE = 0.1
"""Storages of at least that size are freed, if the script holds more than this share of the GPU's memory."""


def free_bytes() -> int:
    """Return how much this process can still allocate on the GPU."""
    unreserved_bytes, _ = torch.cuda.mem_get_info()
    return int(unreserved_bytes + torch.cuda.memory_reserved() - torch.cuda.memory_allocated())


def release_large_tensors() -> None:
    """Empty the large tensors of a script that has ended. A GPU worker is about to make them all again."""
    total_bytes = torch.cuda.get_device_properties().total_memory
    if torch.cuda.memory_allocated() > RELEASE_ABOVE_SHARE * total_bytes:
        with without_modes():
            for tensor in filter(_is_plain_gpu_tensor, gc.get_objects()):
                storage = tensor.untyped_storage()
                if storage.resizable() and storage.nbytes() >= LARGE_BYTES:
                    storage.resize_(0)
    torch.cuda.empty_cache()


def _is_plain_gpu_tensor(value: torch.Tensor) -> bool:
    is_plain = type(value) in (torch.Tensor, torch.nn.Parameter) and value.layout == torch.strided
    return bool(is_plain and value.is_cuda)
