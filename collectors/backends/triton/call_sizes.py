"""Reads the sizes of a Triton call, and makes the same call at other sizes, on tensors that take no memory.

`collectors.records.sizes.Sizes` says how sizes are named.
"""

import copy
import operator
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import torch

from collectors.backends.triton.grid_function import variables_of, with_variables
from collectors.records.sizes import Sizes, grid_factors
from collectors.runtime import triton_api
from collectors.runtime.arguments import Kwargs, Tensor, argument_sizes, plain, sized_tensor
from collectors.runtime.torch_api import storage_id
from collectors.runtime.triton_api import TensorDescriptor

if TYPE_CHECKING:
    from collectors.backends.triton.call import TritonCall


def run_time_arguments(call: "TritonCall") -> Kwargs:
    """Return the arguments that are neither `tl.constexpr` nor compiler options."""
    names = set(call.kernel.arg_names) - set(triton_api.constexpr_names(call.kernel))
    return {name: value for name, value in call.arguments.items() if name in names}


def integer_constants(call: "TritonCall") -> dict[str, int]:
    """Return the integers that the caller passes as a `tl.constexpr`."""
    names = triton_api.constexpr_names(call.kernel)
    return {name: value for name, value in call.arguments.items() if name in names and type(value) is int}


def _sized_values(call: "TritonCall") -> Kwargs:
    """Return the run-time arguments, and the variables of the grid function."""
    variables = {f"grid.{name}": value for name, value in variables_of(call.grid).items()}
    return run_time_arguments(call) | variables


def sizes_of(call: "TritonCall") -> dict[str, int]:
    """Return the sizes of a call's run-time arguments and of its grid."""
    sizes = argument_sizes(_sized_values(call))
    if not callable(call.grid):
        sizes |= {f"grid[{axis}]": operator.index(size) for axis, size in enumerate(call.grid)}
    return sizes


def grid_inputs(call: "TritonCall") -> dict[str, int]:
    """Return what the host may have divided by a block size: integers, dimensions and element counts."""
    values = plain(call.arguments | call.defaults)
    inputs = {name: int(values[name]) for name in call.kernel.arg_names if type(values.get(name)) is int}
    inputs |= {name: size for name, size in sizes_of(call).items() if ".shape[" in name}
    for name, value in call.arguments.items():
        if (tensor := sized_tensor(value)) is not None:
            inputs[f"{name}.numel()"] = tensor.numel()
    return inputs


def resized(call: "TritonCall", sizes: Sizes) -> "TritonCall":
    """Return the call at other sizes, which are as `without_grid_factors` gives them.

    Offsets stay, and so do the sets of tensors that share a storage.
    """
    changed = _resized_values(_sized_values(call), sizes)
    changed |= {name: sizes[name] for name in integer_constants(call) if name in sizes}
    arguments = {name: changed.get(name, value) for name, value in call.arguments.items()}
    call = replace(call, arguments=arguments)
    if callable(call.grid):
        grid = with_variables(call.grid, lambda name, value: changed.get(f"grid.{name}", value))
    else:
        factors = grid_factors(call.grid_terms, grid_inputs(call), {})
        grid = tuple(sizes[f"grid[{axis}]"] * factors[axis] for axis in range(len(call.grid)))
    return replace(call, grid=grid)


class _View(NamedTuple):
    """Where a tensor lies in its storage, in elements."""

    offset: int
    shape: list[int]
    strides: list[int]

    @property
    def end(self) -> int:
        axes = zip(self.shape, self.strides, strict=True)
        return self.offset + sum((size - 1) * stride for size, stride in axes) + 1


def _resized_view(name: str, tensor: Tensor, sizes: Sizes) -> _View:
    shape = [sizes.get(f"{name}.shape[{axis}]", size) for axis, size in enumerate(tensor.shape)]
    if f"{name}.numel()" in sizes:
        shape = _shape_with(sizes[f"{name}.numel()"], like=shape)
    usual = torch.empty(shape, device="meta").stride() if tensor.is_contiguous() else tensor.stride()
    strides = [sizes.get(f"{name}.stride({axis})", stride) for axis, stride in enumerate(usual)]
    return _View(tensor.storage_offset(), shape, strides)


def _shape_with(elements: int, like: list[int]) -> list[int]:
    """Return a shape of so many elements with as many dimensions as `like`, and its rows if those fit."""
    row = like[-1] if like[-1] and elements % like[-1] == 0 else elements
    return [*[1] * (len(like) - 2), elements // max(1, row), row]


def _resized_values(values: Mapping[str, Any], sizes: Sizes) -> Kwargs:
    """Return a new value for each integer, tensor and descriptor that has sizes."""
    tensors = {name: tensor for name, value in values.items() if (tensor := sized_tensor(value)) is not None}
    views = {name: _resized_view(name, tensor, sizes) for name, tensor in tensors.items()}
    needed_bytes: dict[int, int] = defaultdict(int)
    for name, tensor in tensors.items():
        storage = storage_id(tensor)
        needed_bytes[storage] = max(needed_bytes[storage], views[name].end * tensor.element_size())
    storages = {storage: torch.UntypedStorage(size, device="meta") for storage, size in needed_bytes.items()}

    changed: Kwargs = {name: sizes[name] for name in values if name in sizes}
    for name, tensor in tensors.items():
        empty = torch.empty(0, dtype=tensor.dtype, device="meta")
        changed[name] = empty.set_(storages[storage_id(tensor)], *views[name])
        if isinstance(values[name], TensorDescriptor):
            changed[name] = _covering(values[name], changed[name])
    return changed


def _covering(descriptor: TensorDescriptor, tensor: Tensor) -> TensorDescriptor:
    """Copy a descriptor so that it covers the whole of another tensor."""
    descriptor = copy.copy(descriptor)
    descriptor.base = tensor
    descriptor.shape = list(tensor.shape)
    descriptor.strides = list(tensor.stride())
    return descriptor
