"""Describes the storage behind a tensor as a `Buffer`, which is what the performance model reads."""

from dataclasses import replace

import numpy as np
import torch

from collectors.runtime.arguments import Tensor, storage_bytes
from perfmodel.program import Buffer

MAX_INTEGER_BYTES = 64 * 2**20
"""Integer buffers above this size are taken for data, and their contents are not kept."""


def buffer_of(name: str, tensor: Tensor, with_contents: bool) -> Buffer:
    """Describe a tensor's storage. `with_contents` copies integers, which may steer addresses and loops.

    On a fake GPU, a storage has an attribute that says why its contents cannot be trusted.
    """
    storage = tensor.untyped_storage()
    buffer = Buffer(
        name,
        storage.nbytes(),
        element=element_name(tensor.dtype),
        row_elements=tensor.shape[-1] if tensor.dim() else 1,
    )
    is_data = tensor.is_floating_point() or buffer.size_bytes > MAX_INTEGER_BYTES
    if is_data or not with_contents or hasattr(storage, "not_computed"):
        return buffer
    contents = storage_bytes(tensor).cpu().numpy().copy()
    never_filled = hasattr(storage, "passed_to_skipped_launch") and not contents.any()
    return buffer if never_filled else replace(buffer, contents=contents)


def with_repeated_contents(buffer: Buffer, original: Buffer) -> Buffer:
    """Fill a buffer with the contents of one of another size, cut short or repeated, if those are known."""
    if original.contents is None or buffer.size_bytes > MAX_INTEGER_BYTES:
        return buffer
    return replace(buffer, contents=np.resize(original.contents, buffer.size_bytes))


def note_skipped_launch(tensors: list[Tensor]) -> None:
    """Note that a kernel which did not run might have filled these tensors."""
    for tensor in tensors:
        tensor.untyped_storage().passed_to_skipped_launch = True


def element_name(dtype: torch.dtype) -> str:
    """Return the name that Triton's IR has for a dtype of torch's."""
    if dtype == torch.bool:
        return "i1"
    if dtype == torch.bfloat16:
        return "bf16"
    letter = "f" if dtype.is_floating_point else "i"
    return f"{letter}{8 * dtype.itemsize}"
