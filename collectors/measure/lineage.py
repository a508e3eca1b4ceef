"""Tells a script's results from its inputs and intermediates, by following what each tensor was made from."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch

from collectors.backends.triton.call import TritonCall
from collectors.runtime.arguments import storage_bytes, tensors_in
from collectors.runtime.torch_api import DispatchMode, nested_tensors, schema_of, without_modes

_COPIES = ("_to_copy", "clone", "lift_fresh")
_FILLS = ("new_", "_like", "fill_", "zero_", "normal_", "uniform_", "random_")
"""Parts of the names of operators that take only a shape from their tensor."""


class Lineage(DispatchMode):
    """Notes on each storage that is computed the storages behind it. It is also a handler of launches."""

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, name = function(*args, **(kwargs or {})), function.overloadpacket.__name__
        inputs = nested_tensors((args, kwargs))
        moves_input = name in _COPIES and not any(_node(tensor).sources for tensor in inputs)
        if not (function.is_view or moves_input or any(part in name for part in _FILLS)):
            pairs = zip(schema_of(function).arguments, args, strict=False)
            written = [value for formal, value in pairs if formal.alias_info and formal.alias_info.is_write]
            _derive(nested_tensors((result, written)), inputs)
        return result

    def on_launch(self, call: TritonCall, proceed: Callable[[], Any]) -> Any:
        with without_modes():
            tensors = tensors_in(*call.arguments.values())
            before = [storage_bytes(tensor).clone() for tensor in tensors]
            compiled = proceed()
            kept = [torch.equal(old, storage_bytes(new)) for old, new in zip(before, tensors, strict=True)]
        read = [tensor for tensor, same in zip(tensors, kept, strict=True) if same]
        for tensor in (tensor for tensor, same in zip(tensors, kept, strict=True) if not same):
            _derive([tensor], [tensor, *read])
        return compiled


@dataclass(eq=False)
class _Node:
    """Stands for a storage, without keeping it alive."""

    sources: "set[_Node]" = field(default_factory=set)


def computed(tensors: Mapping[str, Any]) -> list[str]:
    """Those that are no input. Lone numbers, such as a largest error, count only if there is nothing else."""
    names = [name for name, tensor in tensors.items() if _node(tensor).sources]
    return [name for name in names if tensors[name].ndim] or names


def results(tensors: Mapping[str, Any]) -> list[str]:
    """The computed tensors from which no other one was made."""
    nodes = {name: _node(tensors[name]) for name in computed(tensors)}
    used = {source for node in set(nodes.values()) for source in _ancestors(node) - {node}}
    return [name for name, node in nodes.items() if node not in used] or list(nodes)


def _ancestors(node: _Node) -> set[_Node]:
    found, pending = set(), list(node.sources)
    while pending:
        if (source := pending.pop()) not in found:
            found.add(source)
            pending += source.sources
    return found


def _derive(outputs: Iterable[Any], inputs: Iterable[Any]) -> None:
    sources = set(map(_node, inputs))
    for output in outputs:
        _node(output).sources |= sources


def _node(tensor: Any) -> _Node:
    holder = tensor.untyped_storage() if tensor.layout == torch.strided else tensor
    node: _Node = vars(holder).setdefault("lineage", _Node())
    return node
