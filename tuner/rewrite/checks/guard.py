"""Watches the PyTorch operators in a call of a rewritten kernel, for ways to look fast without being so.

A rewrite must do its work in its own kernels, and anew on every call. So it may not hand its inputs to
PyTorch's operators, other than to copy them, and it may not use a tensor left from an earlier call. These
faults would not show in its results.
"""

from collections.abc import Iterable
from typing import Any

import torch

from collectors.measure.storage_copy import POISON
from collectors.runtime.arguments import storage_bytes
from collectors.runtime.torch_api import DispatchMode, nested_tensors, storage_id

_COPIES = ("clone", "copy_", "_to_copy", "constant_pad_nd", "cat", "stack", "_unsafe_view")
"""The operators that only move values. They may be given an input, and their result counts as one."""
_NEW_FROM_PYTHON = "lift_fresh"
"""The operator behind `torch.tensor`. It counts as a view, but its storage is new."""
_UNINITIALISED_PREFIXES = ("empty", "new_empty")
_NON_READING_PREFIXES = ("empty", "zeros", "ones", "full", "new_", "zero_", "fill_", "set_", "arange")
"""How the names of operators start that read no tensor's values."""


class RewriteGuard(DispatchMode):
    """A dispatch mode for one call. It also poisons uninitialised memory, so that reading that shows."""

    def __init__(self, arguments: Iterable[torch.Tensor], inputs: Iterable[torch.Tensor]) -> None:
        super().__init__()
        self.fault: str | None = None
        """The first thing that the call did which a rewrite may not."""
        self._known_storages = set(map(storage_id, arguments))
        """The storages of the arguments, and of the tensors that were made during this call."""
        self._input_storages = set(map(storage_id, inputs))
        self._made_tensors: list[torch.Tensor] = []
        """These are kept alive, so that no storage's id is used twice."""

    def __torch_dispatch__(self, operator: Any, types: object, args: Any = (), kwargs: Any = None) -> object:
        result = operator(*args, **(kwargs or {}))
        name = operator.overloadpacket.__name__
        if operator.is_view and name != _NEW_FROM_PYTHON:
            return result
        operands = nested_tensors((args, kwargs))
        results = nested_tensors(result)
        if name.startswith(_UNINITIALISED_PREFIXES):
            storage_bytes(result).fill_(POISON)
        if not name.startswith((*_NON_READING_PREFIXES, _NEW_FROM_PYTHON)):
            self.note_use(operands)
            if any(storage_id(operand) in self._input_storages for operand in operands):
                if name not in _COPIES:
                    self._note_fault(f"it hands its input to PyTorch's `{name}`")
                self._input_storages.update(map(storage_id, results))
        self._known_storages.update(map(storage_id, results))
        self._made_tensors += results
        return result

    def note_use(self, tensors: Iterable[torch.Tensor]) -> None:
        """Record a fault if an operator or a kernel is given a tensor from before this call."""
        if any(tensor.numel() and storage_id(tensor) not in self._known_storages for tensor in tensors):
            self._note_fault("it keeps a tensor from one call to the next")

    def _note_fault(self, fault: str) -> None:
        self.fault = self.fault or fault
