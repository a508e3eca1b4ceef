"""Tells a script's results from its inputs and intermediates, by following what each tensor was made from.

While a reference script runs, each torch operator and each kernel adds edges to a graph of storages. An input
is a storage with no sources. A result is a computed storage from which no other was made.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch

from collectors.backends.backend import LiveCall
from collectors.runtime.arguments import Args, Kwargs, Tensor, storage_bytes, tensors_in
from collectors.runtime.torch_api import (
    DispatchMode,
    TorchOperator,
    nested_tensors,
    without_modes,
    written_tensors,
)

_COPIES = ("_to_copy", "clone", "lift_fresh")
"""Operators whose result is still an input, if their argument is one."""
_FILLS = ("new_", "_like", "fill_", "zero_", "normal_", "uniform_", "random_")
"""Parts of the names of operators that take only a shape from their tensor."""


@dataclass(eq=False)
class _Node:
    """Stands for a storage in the graph, without keeping the storage alive."""

    sources: "set[_Node]" = field(default_factory=set)


class Lineage(DispatchMode):
    """A mode of torch's that builds the graph. Its `on_launch` does the same for kernels."""

    def __torch_dispatch__(
        self, function: TorchOperator, types: object, args: Args = (), kwargs: Kwargs | None = None
    ) -> Any:
        result = function(*args, **(kwargs or {}))
        name = function.overloadpacket.__name__
        inputs = nested_tensors((args, kwargs))
        moves_input = name in _COPIES and not any(_node(tensor).sources for tensor in inputs)
        if not (function.is_view or moves_input or any(part in name for part in _FILLS)):
            _derive([*nested_tensors(result), *written_tensors(function, args, kwargs or {})], inputs)
        return result

    def on_launch(self, call: LiveCall, proceed: Callable[[], Any]) -> Any:
        """Make a launch. Each tensor that it changes is made from itself and from those that it leaves."""
        unchanged = []
        changed = []
        with without_modes():
            tensors = tensors_in(*call.arguments.values())
            contents_before = [storage_bytes(tensor).clone() for tensor in tensors]
            compiled = proceed()
            for tensor, before in zip(tensors, contents_before, strict=True):
                if before.equal(storage_bytes(tensor)):
                    unchanged.append(tensor)
                else:
                    changed.append(tensor)
        for tensor in changed:
            _derive([tensor], [tensor, *unchanged])
        return compiled


def computed(tensors: Mapping[str, Tensor]) -> list[str]:
    """Return the names that are no input. Lone numbers, such as an error, count only if nothing else does."""
    names = [name for name, tensor in tensors.items() if _node(tensor).sources]
    return [name for name in names if tensors[name].ndim] or names


def results(tensors: Mapping[str, Tensor]) -> list[str]:
    """Return the names of the computed tensors that were not used to compute another."""
    nodes = {name: _node(tensors[name]) for name in computed(tensors)}
    used = {source for node in set(nodes.values()) for source in _ancestors(node) - {node}}
    return [name for name, node in nodes.items() if node not in used] or list(nodes)


def _ancestors(node: _Node) -> set[_Node]:
    ancestors = set()
    pending = list(node.sources)
    while pending:
        source = pending.pop()
        if source not in ancestors:
            ancestors.add(source)
            pending += source.sources
    return ancestors


def _derive(outputs: Iterable[Tensor], inputs: Iterable[Tensor]) -> None:
    """Note that each output was made from all the inputs."""
    sources = set(map(_node, inputs))
    for output in outputs:
        _node(output).sources |= sources


def _node(tensor: Tensor) -> _Node:
    """Return a tensor's node, which is kept as an attribute of its storage.

    A sparse tensor has no storage.
    """
    holder = tensor.untyped_storage() if tensor.layout == torch.strided else tensor
    node: _Node = vars(holder).setdefault("lineage", _Node())
    return node
