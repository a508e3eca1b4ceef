"""Reads the sizes of a live call, and makes the same call at other sizes, on tensors that take no memory."""

import copy
import operator
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch

from collectors.backends.host.call import HostCall
from collectors.backends.triton.call import TritonCall
from collectors.backends.triton.grid_function import variables_of, with_variables
from collectors.records.sizes import Sizes, grid_factors
from collectors.runtime import triton_api
from collectors.runtime.arguments import as_tensor, plain
from collectors.runtime.torch_api import storage_id
from collectors.runtime.triton_api import TensorDescriptor


def sized_tensor(value: Any) -> Any:
    """The tensor that has an argument's sizes: itself, or the one that a descriptor covers whole. Or None."""
    if isinstance(value, TensorDescriptor):
        whole = (*value.shape, *value.strides) == (*value.base.shape, *value.base.stride())
        return value.base if whole else None
    return value if isinstance(value := as_tensor(value), torch.Tensor) else None


def run_time_arguments(call: TritonCall | HostCall) -> dict[str, Any]:
    if isinstance(call, HostCall):
        return call.arguments
    names = set(call.kernel.arg_names) - set(triton_api.constexpr_names(call.kernel))
    return {name: value for name, value in call.arguments.items() if name in names}


def sizes_of(call: TritonCall | HostCall) -> dict[str, int]:
    grid = call.grid if isinstance(call, TritonCall) else ()
    named = run_time_arguments(call) | {f"grid.{name}": value for name, value in variables_of(grid).items()}
    sizes = {name: value for name, value in named.items() if type(value) is int}
    for name, value in named.items():
        if (tensor := sized_tensor(value)) is not None:
            sizes |= {f"{name}.shape[{axis}]": size for axis, size in enumerate(tensor.shape)}
            strides = () if tensor.is_contiguous() else tensor.stride()
            sizes |= {f"{name}.stride({axis})": stride for axis, stride in enumerate(strides)}
    if not callable(grid):
        sizes |= {f"grid[{axis}]": operator.index(size) for axis, size in enumerate(grid)}
    return sizes


def grid_inputs(call: TritonCall) -> dict[str, int]:
    """What the host may have divided by a block size: integers, constants, dimensions and element counts."""
    integers = {name: value for name, value in plain(call.arguments).items() if type(value) is int}
    tensors = {name: sized_tensor(value) for name, value in call.arguments.items()}
    counts = {f"{name}.numel()": tensor.numel() for name, tensor in tensors.items() if tensor is not None}
    dimensions = {name: size for name, size in sizes_of(call).items() if ".shape[" in name}
    return {name: integers[name] for name in call.kernel.arg_names if name in integers} | dimensions | counts


def resized(call: TritonCall, sizes: Sizes) -> TritonCall:
    """`sizes` are as `without_grid_factors` gives them. Offsets, and which tensors share a storage, stay."""
    variables = {f"grid.{name}": value for name, value in variables_of(call.grid).items()}
    changed = _resize(run_time_arguments(call) | variables, sizes)
    call = replace(call, arguments={name: changed.get(name, value) for name, value in call.arguments.items()})
    if callable(call.grid):
        return replace(
            call, grid=with_variables(call.grid, lambda name, own: changed.get(f"grid.{name}", own))
        )
    factors = grid_factors(call.grid_terms, grid_inputs(call), {})
    return replace(call, grid=tuple(sizes[f"grid[{axis}]"] * factors[axis] for axis in range(len(call.grid))))


def _resize(named: Mapping[str, Any], sizes: Sizes) -> dict[str, Any]:
    tensors = {name: tensor for name, value in named.items() if (tensor := sized_tensor(value)) is not None}
    layouts, ends = {}, defaultdict[int, int](int)
    for name, tensor in tensors.items():
        shape = [sizes.get(f"{name}.shape[{axis}]", size) for axis, size in enumerate(tensor.shape)]
        dense = torch.empty(shape, device="meta").stride() if tensor.is_contiguous() else tensor.stride()
        strides = [sizes.get(f"{name}.stride({axis})", stride) for axis, stride in enumerate(dense)]
        layouts[name] = tensor.storage_offset(), shape, strides
        last = tensor.storage_offset() + sum(
            (size - 1) * step for size, step in zip(shape, strides, strict=True)
        )
        ends[storage_id(tensor)] = max(ends[storage_id(tensor)], (last + 1) * tensor.element_size())
    storages = {old: torch.UntypedStorage(end, device="meta") for old, end in ends.items()}
    changed: dict[str, Any] = {name: sizes[name] for name in named if name in sizes}
    for name, tensor in tensors.items():
        empty = torch.empty(0, dtype=tensor.dtype, device="meta")
        changed[name] = new = empty.set_(storages[storage_id(tensor)], *layouts[name])
        if isinstance(named[name], TensorDescriptor):
            changed[name] = descriptor = copy.copy(named[name])
            descriptor.base, descriptor.shape, descriptor.strides = new, list(new.shape), list(new.stride())
    return changed
