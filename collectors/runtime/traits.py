"""Reduces live arguments to their traits: what of them bears on a configuration's result and time.

A `CallKey` is made of traits, so they are the same in every process, and stored digests depend on their exact
form. Nothing here reads a tensor's contents.
"""

import ast
import dataclasses
import re
from collections.abc import Collection, Hashable, Mapping, Sequence
from types import ModuleType
from typing import Any

import numpy as np
import torch

from collectors.io.digests import value_digest
from collectors.records.call_key import ALIGNMENT_BYTES, CallKey, SharedStorage
from collectors.runtime import triton_api
from collectors.runtime.arguments import Tensor, as_tensor, sized_tensor, tensors_in
from collectors.runtime.torch_api import storage_id
from collectors.runtime.triton_api import JITCallable, TensorDescriptor, TensorWrapper, constexpr

MAX_SMALL_STORAGE_BYTES = 2**31 - 1
"""On AMD, a binary for storages up to this size uses 32-bit offsets."""


def key_from_arguments(
    kind: str,
    source: str,
    arguments: Mapping[str, Any],
    constants: Collection[str] = (),
    with_blocks: bool = True,
) -> CallKey:
    """Return a key with no grid. `constants` and `with_blocks` are as `traits` takes them."""
    names = sorted(arguments)
    integers = {}
    others = {}
    for name in names:
        described = traits(arguments[name], name in constants, with_blocks)
        if type(described) is int and name not in constants:
            integers[name] = described
        else:
            others[name] = repr(described)
    tensors = tensors_in(*(arguments[name] for name in names))
    return CallKey(kind, source, others, integers, shared_storage(tensors))


def family_digest(
    key: CallKey,
    arguments: Mapping[str, Any],
    run_time: Collection[str],
    constants: Collection[str] = (),
    with_blocks: bool = True,
) -> str:
    """Digest what a key holds but for the call's sizes. `run_time` names the run-time arguments."""

    def without_sizes(name: str, value: Any) -> Hashable:
        if name in run_time and type(value) is int:
            return "int"
        tensor = sized_tensor(value)
        if tensor is None:
            return traits(value, name in constants or name not in run_time, with_blocks)
        tile_format = isinstance(value, TensorDescriptor) and traits(_tile_format(value, with_blocks))
        return str(tensor.dtype), tensor.dim(), tensor.is_contiguous(), _is_aligned(tensor), tile_format

    described = [(name, without_sizes(name, arguments[name])) for name in sorted(arguments)]
    return f"{key.kind}:{value_digest([key.source, described, key.shared_storage, key.fixed_grid])}"


def traits(value: Any, constant: bool = False, with_blocks: bool = True) -> Hashable:
    """Return the traits of one argument.

    A float's value counts only if it is `constant`, and a descriptor's block shape only `with_blocks`.
    """
    if value is None or type(value) in (bool, int, str):
        return value  # type: ignore[no-any-return]
    value = as_tensor(value)
    if isinstance(value, torch.Tensor):
        return str(value.dtype), tuple(value.shape), value.stride(), *_specialisation(value)
    if isinstance(value, np.generic):
        return traits(value.item(), constant)
    if isinstance(value, float):
        return repr(value) if constant else "float"
    if isinstance(value, tuple | list | dict):
        items = value.items() if isinstance(value, dict) else value
        return tuple(traits(item, constant, with_blocks) for item in items)
    if isinstance(value, constexpr):
        return "constexpr", traits(value.value, constant=True)
    if isinstance(value, TensorDescriptor):
        return traits((value.base, value.shape, value.strides, *_tile_format(value, with_blocks)))
    if isinstance(value, TensorWrapper):
        return str(value.dtype), traits(value.base)
    if isinstance(value, JITCallable) and not value.__module__.startswith("triton."):
        return jit_source_digest(value)
    if callable(value) and hasattr(value, "__qualname__"):
        return _function_traits(value)
    if dataclasses.is_dataclass(value):
        return traits([getattr(value, field.name) for field in dataclasses.fields(value)], constant)
    return re.sub(r" at 0x\w+", "", repr(value))


def _function_traits(function: Any) -> Hashable:
    """Identify a function by its name. A lambda or a local function has none of its own, so add its code."""
    code = getattr(function, "__code__", None) if "<" in function.__qualname__ else None
    return function.__module__, function.__qualname__, code and (code.co_code, code.co_names)


def _tile_format(descriptor: TensorDescriptor, with_block: bool) -> tuple[object, ...]:
    """Return how a descriptor's tiles are padded and shaped, and in Gluon, how they are laid out."""
    layout = [repr(descriptor.layout)] if hasattr(descriptor, "layout") else []
    return getattr(descriptor, "padding", ""), with_block and descriptor.block_shape, *layout


def _specialisation(tensor: Tensor) -> tuple[object, ...]:
    """Return what Triton compiles another binary for, beside a tensor's dtype."""
    if is_large(tensor) and triton_api.specialises_on_storage_size():
        return _is_aligned(tensor), "large"
    return (_is_aligned(tensor),)


def _is_aligned(tensor: Tensor) -> bool:
    return bool(tensor.data_ptr() % ALIGNMENT_BYTES == 0)


def is_large(tensor: Tensor) -> bool:
    """Return whether a tensor's storage is too large for 32-bit offsets."""
    return bool(tensor.untyped_storage().nbytes() > MAX_SMALL_STORAGE_BYTES)


def shared_storage(tensors: Sequence[Tensor]) -> SharedStorage:
    """Return the pairs of tensors that lie in one storage."""
    if len(set(map(storage_id, tensors))) == len(tensors):
        return ()
    pairs = []
    spans_by_storage: dict[int, list[tuple[int, int, int]]] = {}
    for position, tensor in enumerate(tensors):
        if not tensor.numel():
            continue
        axes = zip(tensor.shape, tensor.stride(), strict=True)
        last_element = sum((size - 1) * stride for size, stride in axes)
        start = tensor.data_ptr()
        end = start + (last_element + 1) * tensor.element_size()
        spans = spans_by_storage.setdefault(storage_id(tensor), [])
        for other_position, other_start, other_end in spans:
            overlaps = start < other_end and other_start < end
            pairs.append((other_position, position, start - other_start if overlaps else None))
        spans.append((position, start, end))
    return tuple(pairs)


def jit_source_digest(function: JITCallable) -> str:
    """Digest a JIT function's syntax tree and the globals that it reads, other JIT functions among them."""
    digests = vars(function).setdefault("tuner_digests", {})
    if function.src not in digests:
        digests[function.src] = "recursion"  # What the function sees of itself, if it calls itself.
        tree = ast.parse(function.src)
        values = _globals_read(tree, function.get_capture_scope())
        digests[function.src] = value_digest([ast.unparse(tree), traits(values, constant=True)])
    return str(digests[function.src])


def _globals_read(tree: ast.Module, scope: Mapping[str, Any]) -> list[Any]:
    """Return the values of the globals that some code names, and of the modules' and classes' attributes."""
    nodes = list(ast.walk(tree))
    local_names = {
        node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
    }
    local_names.update(node.arg for node in nodes if isinstance(node, ast.arg))

    def value_of(node: ast.AST) -> Any:
        if isinstance(node, ast.Name) and node.id not in local_names:
            return scope.get(node.id)
        owner = value_of(node.value) if isinstance(node, ast.Attribute) else None
        if isinstance(node, ast.Attribute) and isinstance(owner, ModuleType | type):
            return getattr(owner, node.attr, None)
        return None

    values = map(value_of, nodes)
    return [value for value in values if value is not None and not isinstance(value, ModuleType)]
