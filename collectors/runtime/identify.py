"""Builds the `CallKey` of a live call. Nothing here reads a tensor's contents."""

import ast
import dataclasses
import hashlib
import re
from collections.abc import Collection, Hashable, Mapping, Sequence
from types import ModuleType
from typing import Any

import numpy as np
import torch

from collectors.backends.host.call import HostCall
from collectors.backends.triton.call import TritonCall
from collectors.backends.triton.call_sizes import run_time_arguments, sized_tensor
from collectors.backends.triton.inductor import is_generated
from collectors.backends.triton.launcher import Launcher
from collectors.records.call_key import CallKey
from collectors.runtime import triton_api
from collectors.runtime.arguments import as_tensor, tensors_in
from collectors.runtime.torch_api import storage_id
from collectors.runtime.triton_api import JITCallable, TensorDescriptor, TensorWrapper, constexpr
from collectors.source.imported_sources import sources_digest

ALIGNMENT_BYTES = 16
"""Triton compiles another binary for a pointer that is not a multiple of this."""
MAX_SMALL_STORAGE_BYTES = 2**31 - 1
"""On AMD, a binary for storages up to this size uses 32-bit offsets."""


def key_of(call: TritonCall | HostCall) -> CallKey:
    """It runs the call's heuristics and its grid function, but no hook."""
    if isinstance(call, HostCall):
        source = f"{_host_digest(call.function)} {call.function.__qualname__}"
        return _key("host", source, call.arguments, ())
    first = call.autotuner and call.autotuner.configs[0]
    arguments, grid = Launcher(call, {}, first).resolve(with_hooks=False)
    if first:
        chosen = first.all_kwargs().keys() - call.heuristics.keys()
        arguments = {name: value for name, value in arguments.items() if name not in chosen}
    # Where a configuration's hook sets the descriptors' blocks, they hold whatever the last launch left.
    blocks = not (first and any(listed.pre_hook for listed in call.autotuner.configs))
    kernel, constants = call.kernel, constant_names(call.wrapper) | (arguments.keys() - call.kernel.arg_names)
    source = _digest([call.name, _source_digest(kernel), triton_api.specialisation(kernel)])
    key = _key(triton_api.kind_of(call.wrapper), source, arguments, constants, blocks)
    # Inductor shortens its list once it has tuned, and its grid functions see nothing but the arguments.
    grid = () if callable(call.grid) and is_generated(kernel) else grid
    return dataclasses.replace(key, grid=grid, fixed_grid=not callable(call.grid))


def family_of(call: TritonCall | HostCall, key: CallKey) -> str:
    """A digest of what `key` holds, less all that `sizes_of` gives and all that is computed from that."""
    run_time, constants, blocks = run_time_arguments(call), set[str](), True
    if isinstance(call, TritonCall):
        constants = constant_names(call.wrapper)
        blocks = not (call.autotuner and any(listed.pre_hook for listed in call.autotuner.configs))

    def outline(name: str, value: Any) -> Hashable:
        if name in run_time and type(value) is int:
            return "int"
        if (tensor := sized_tensor(value)) is None:
            return traits(value, name in constants or name not in run_time, blocks)
        described = isinstance(value, TensorDescriptor) and traits(_format_of(value, blocks))
        aligned = tensor.data_ptr() % ALIGNMENT_BYTES == 0
        return str(tensor.dtype), tensor.dim(), tensor.is_contiguous(), aligned, described

    outlines = [(name, outline(name, call.arguments[name])) for name in sorted(call.arguments)]
    return f"{key.kind}:{_digest([key.source, outlines, key.shared_storage, key.fixed_grid])}"


def constant_names(wrapper: Any) -> set[str]:
    """The arguments whose very values matter, even as floats: `tl.constexpr`, and an autotuner's keys."""
    keys = wrapper.keys if isinstance(wrapper, triton_api.Autotuner) else ()
    return {*triton_api.constexpr_names(triton_api.unwrap(wrapper)[0]), *keys}


def _key(
    kind: str, source: str, arguments: Mapping[str, Any], constants: Collection[str], blocks: bool = True
) -> CallKey:
    found = {name: traits(value, name in constants, blocks) for name, value in sorted(arguments.items())}
    integers = {name: value for name, value in found.items() if type(value) is int and name not in constants}
    others = {name: repr(value) for name, value in found.items() if name not in integers}
    return CallKey(kind, source, others, integers, shared_storage(tensors_in(*map(arguments.get, found))))


def traits(value: Any, constant: bool = False, blocks: bool = True) -> Hashable:
    """What of one argument bears on a configuration's result and time. It is the same in every process."""
    if value is None or type(value) in (bool, int, str):
        return value  # type: ignore[no-any-return]
    if isinstance(value := as_tensor(value), torch.Tensor):
        return str(value.dtype), tuple(value.shape), value.stride(), *_specialisation(value)
    if isinstance(value, np.generic):
        return traits(value.item(), constant)
    if isinstance(value, float):
        return repr(value) if constant else "float"
    if isinstance(value, tuple | list | dict):
        items = value.items() if isinstance(value, dict) else value
        return tuple(traits(item, constant, blocks) for item in items)
    if isinstance(value, constexpr):
        return "constexpr", traits(value.value, constant=True)
    if isinstance(value, TensorDescriptor):
        return traits((value.base, value.shape, value.strides, *_format_of(value, blocks)))
    if isinstance(value, TensorWrapper):
        return str(value.dtype), traits(value.base)
    if isinstance(value, JITCallable) and not value.__module__.startswith("triton."):
        return _source_digest(value)
    if callable(value) and hasattr(value, "__qualname__"):
        code = getattr(value, "__code__", None) if "<" in value.__qualname__ else None  # A lambda, or local.
        return value.__module__, value.__qualname__, code and (code.co_code, code.co_names)
    if dataclasses.is_dataclass(value):
        return traits([getattr(value, field.name) for field in dataclasses.fields(value)], constant)
    return re.sub(r" at 0x\w+", "", repr(value))


def _format_of(descriptor: TensorDescriptor, with_block: bool) -> tuple[object, ...]:
    """Return how a descriptor's tiles are padded and shaped, and in Gluon, how they are laid out."""
    layout = [repr(descriptor.layout)] if hasattr(descriptor, "layout") else []
    return getattr(descriptor, "padding", ""), with_block and descriptor.block_shape, *layout


def _specialisation(tensor: Any) -> tuple[object, ...]:
    """Return what Triton compiles another binary for, beside a tensor's dtype."""
    aligned = tensor.data_ptr() % ALIGNMENT_BYTES == 0
    return (aligned, "large") if is_large(tensor) and triton_api.specialises_on_storage_size() else (aligned,)


def is_large(tensor: Any) -> bool:
    return bool(tensor.untyped_storage().nbytes() > MAX_SMALL_STORAGE_BYTES)


def shared_storage(tensors: Sequence[Any]) -> tuple[tuple[int, int, int | None], ...]:
    """See `CallKey.shared_storage`."""
    pairs, by_storage = [], dict[int, list[tuple[int, int, int]]]()
    for position, tensor in enumerate(tensors):
        if tensor.numel():
            last = sum(
                (size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True)
            )
            start, earlier = tensor.data_ptr(), by_storage.setdefault(storage_id(tensor), [])
            end = start + (last + 1) * tensor.element_size()
            for other, low, high in earlier:
                pairs.append((other, position, start - low if start < high and low < end else None))
            earlier.append((position, start, end))
    return tuple(pairs)


def _source_digest(function: Any) -> str:
    """Of a JIT function's syntax tree, and of the globals that it reads, other JIT functions among them."""
    known = vars(function).setdefault("tuner_digests", {})
    if function.src not in known:
        known[function.src] = "recursion"
        nodes, scope = list(ast.walk(tree := ast.parse(function.src))), function.get_capture_scope()
        local = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
        local.update(node.arg for node in nodes if isinstance(node, ast.arg))

        def look_up(node: ast.AST) -> Any:
            if isinstance(node, ast.Attribute) and isinstance(
                owner := look_up(node.value), ModuleType | type
            ):
                return getattr(owner, node.attr, None)
            return scope.get(node.id) if isinstance(node, ast.Name) and node.id not in local else None

        used = [value for value in map(look_up, nodes) if value is not None]
        values = [value for value in used if not isinstance(value, ModuleType)]
        known[function.src] = _digest([ast.unparse(tree), traits(values, constant=True)])
    return str(known[function.src])


def _host_digest(function: Any) -> str:
    """A host function may call anything in its file, and in the modules that this imports."""
    file = function.__code__.co_filename
    return sources_digest(file, function.__globals__.get("__package__") or "") or _digest(
        function.__code__.co_code
    )


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:24]
