"""Watches a call for what a rewrite may not do, whatever it computes."""

from collections.abc import Iterable
from typing import Any

from collectors.measure.guarded_copies import POISON
from collectors.runtime.arguments import storage_bytes
from collectors.runtime.torch_api import DispatchMode, nested_tensors, storage_id

_COPIES = ("clone", "copy_", "_to_copy", "constant_pad_nd", "cat", "stack", "_unsafe_view")
_FILLS = ("empty", "zeros", "ones", "full", "new_", "zero_", "fill_", "set_", "arange")
"""How the names of operators start that read no tensor's values."""


class RewriteGuard(DispatchMode):
    """It also poisons what the call leaves uninitialised."""

    def __init__(self, arguments: Iterable[Any], inputs: Iterable[Any]) -> None:
        super().__init__()
        self._known, self._inputs = set(map(storage_id, arguments)), set(map(storage_id, inputs))
        self._held: list[Any] = []
        """So that no address is used twice."""
        self.fault: str | None = None

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, name = function(*args, **(kwargs or {})), function.overloadpacket.__name__
        if function.is_view and name != "lift_fresh":
            return result
        given, made = nested_tensors((args, kwargs)), nested_tensors(result)
        if name.startswith(("empty", "new_empty")):
            storage_bytes(result).fill_(POISON)
        if not name.startswith((*_FILLS, "lift_fresh")):
            self.note_use(given)
            if self._inputs & set(map(storage_id, given)):
                if name not in _COPIES:
                    self.fault = self.fault or f"it hands its input to PyTorch's `{name}`"
                self._inputs |= set(map(storage_id, made))
        self._known |= set(map(storage_id, made))
        self._held += made
        return result

    def note_use(self, tensors: Iterable[Any]) -> None:
        if any(tensor.numel() and storage_id(tensor) not in self._known for tensor in tensors):
            self.fault = self.fault or "it keeps a tensor from one call to the next"
