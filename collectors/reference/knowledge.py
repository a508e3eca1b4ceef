"""Keeps track of which elements of a tensor are known, when launches are emulated only in part.

The record is an attribute of the tensor's storage, so views share it. A storage with none is wholly known.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import torch

from collectors.runtime.arguments import Tensor
from perfmodel.emulation.tensor_memory import Bytes

_ATTRIBUTE = "partly_known"


@dataclass(frozen=True)
class PartlyKnown:
    """A storage of which only some bytes have the values that a GPU would give them."""

    known: Bytes
    """For each byte, nonzero if it is known."""
    expected_bytes: int = 0
    """How many bytes the whole of the last launch would have stored here, going by the part that ran."""


def record_of(tensor: Tensor) -> PartlyKnown | None:
    """Return what is known of a tensor's storage, or None if all of it is."""
    if tensor.layout != torch.strided:
        return None
    return getattr(tensor.untyped_storage(), _ATTRIBUTE, None)


def set_record(tensor: Tensor, record: PartlyKnown | None) -> None:
    setattr(tensor.untyped_storage(), _ATTRIBUTE, record)


def forget(tensors: Iterable[Tensor]) -> None:
    """Mark the whole storage of each tensor as unknown."""
    for tensor in tensors:
        if tensor.layout == torch.strided:
            set_record(tensor, PartlyKnown(np.zeros(tensor.untyped_storage().nbytes(), dtype=np.uint8)))


def known_elements(tensor: Tensor) -> Tensor | None:
    """Return a tensor of the same shape that says which elements are known, or None if all are."""
    record = record_of(tensor)
    if record is None or not tensor.numel():
        return None
    first_bytes = torch.from_numpy(record.known[:: tensor.itemsize] != 0)
    return first_bytes.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())
