"""Tells a script's results from its inputs and intermediates, by following what each tensor was made from."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch

from collectors.runtime.arguments import storage_bytes, tensors_in
from collectors.runtime.call import Call
from collectors.runtime.torch_api import DispatchMode, nested_tensors, schema_of, without_modes

_COPIES = ("_to_copy", "clone", "lift_fresh")
_FILLS = ("new_", "_like", "fill_", "zero_", "normal_", "uniform_", "random_")
"""Parts of the names of operators that take only a shape from their tensor."""


class Lineage(DispatchMode):
    """Notes on each storage that is computed the storages behind it. It is also a handler of launches."""

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, name = function(*args, **(kwargs or {})), function.overloadpacket.__name__
        inputs = nested_tensors((args, kwargs))
        moves_input = name in _COPIES and not any(map(_sources, inputs))
        if not (function.is_view or moves_input or any(part in name for part in _FILLS)):
            pairs = zip(schema_of(function).arguments, args, strict=False)
            written = [value for formal, value in pairs if formal.alias_info and formal.alias_info.is_write]
            _derive(nested_tensors((result, written)), inputs)
        return result

    def on_launch(self, call: Call, proceed: Callable[[], Any]) -> Any:
        with without_modes():
            tensors = tensors_in(*call.arguments.values())
            before = [storage_bytes(tensor).clone() for tensor in tensors]
            compiled = proceed()
            kept = [torch.equal(old, storage_bytes(new)) for old, new in zip(before, tensors, strict=True)]
        read = [tensor for tensor, same in zip(tensors, kept, strict=True) if same]
        for tensor in (tensor for tensor, same in zip(tensors, kept, strict=True) if not same):
            _derive([tensor], [tensor, *read])
        return compiled


def computed(tensors: Mapping[str, Any]) -> list[str]:
    """Those that are no input. Lone numbers, such as a largest error, count only if there is nothing else."""
    names = [name for name, tensor in tensors.items() if _sources(tensor)]
    return [name for name in names if tensors[name].ndim] or names


def results(tensors: Mapping[str, Any]) -> list[str]:
    """The computed tensors from which no other one was made."""
    names = computed(tensors)
    marks = {name: _mark(tensors[name]) for name in names}
    used = {source for name in names for source in _sources(tensors[name]) if source is not marks[name]}
    return [name for name in names if marks[name] not in used] or names


def _derive(outputs: Iterable[Any], inputs: Iterable[Any]) -> None:
    sources = frozenset(mark for tensor in inputs for mark in (_mark(tensor), *_sources(tensor)))
    for output in outputs:
        _notes(output)["sources"] = sources | _sources(output)


def _notes(tensor: Any) -> Any:
    return vars(tensor.untyped_storage() if tensor.layout == torch.strided else tensor)


def _mark(tensor: Any) -> object:
    """Stands for its storage without keeping it alive."""
    return _notes(tensor).setdefault("mark", object())


def _sources(tensor: Any) -> frozenset[object]:
    return frozenset(_notes(tensor).get("sources", ()))
