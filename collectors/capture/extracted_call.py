"""Loads the function of an extracted launch, and makes arguments to call it with.

`tuner optimize` lifts a kernel launch out of a script as a module with one launching function, and checks
rewrites of that module. A case describes the arguments of one call. Its tensors are allocated here, and
filled with random floats. Integers often steer addresses, so they are taken from the script's own values.
"""

import math
import runpy
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from collectors.blame import foreign_code
from collectors.capture.extracted_shapes import free_sizes
from collectors.records.extraction import Argument, CallArguments, Extraction, TensorSpec, tensor_specs
from collectors.records.sizes import cdiv

LaunchingFunction = Callable[..., object]
"""The function of an extraction or of a rewrite. It takes a case's arguments by position."""
Integers = NDArray[np.integer[Any]]

_FLOAT32_BYTES = 4
_RANDOM_INTEGER_LIMIT = 100
"""Integer tensors whose values were not saved get random ones below this."""
_SEED_LIMIT = 2**31


@dataclass(frozen=True)
class Draw:
    """A way to choose the values of a case's tensors."""

    positive: bool = False
    """Whether floats are kept above 0.1, for kernels that take logarithms or roots."""
    shuffled: bool = False
    """Whether the script's integers change places. Integers that are in rising order always stay so."""
    scale: float = 1.0
    """The factor by which floats are multiplied."""


@foreign_code
def load_function(path: str, extraction: Extraction) -> LaunchingFunction:
    """Run the module at `path`, which may import the script's modules, and return its launching function."""
    sys.path.insert(0, extraction.import_folder)
    module_globals = runpy.run_path(path, run_name=Path(path).stem)
    function: LaunchingFunction = module_globals[extraction.function]
    return function


def call_once(path: str, extraction: Extraction) -> Callable[[], object]:
    """Return a function that makes the first case's call, for a capture with no GPU. Floats are not set."""
    function = load_function(path, extraction)
    case = extraction.cases[0]
    arguments = allocate(case)
    fill(arguments, case, extraction, Draw(), with_random_values=False)
    return lambda: function(*arguments.values())


def allocate(case: CallArguments) -> dict[str, object]:
    """Return a case's arguments by name. Tensors are not filled, and keep their strides and aliases."""
    specs = tensor_specs(case)
    storages = {}
    for number in {spec.storage for spec in specs}:
        size_bytes = max(_end_byte(spec) for spec in specs if spec.storage == number)
        storages[number] = torch.empty(cdiv(size_bytes, _FLOAT32_BYTES), device="cuda")
    return {argument.name: _value_of(argument, storages) for argument in case}


def _end_byte(spec: TensorSpec) -> int:
    """Return the offset in its storage just past a tensor's last element."""
    last_index = sum((length - 1) * stride for length, stride in zip(spec.shape, spec.strides, strict=True))
    element_bytes = int(getattr(torch, spec.dtype).itemsize)
    return (spec.offset + max(0, last_index + 1)) * element_bytes


def _value_of(argument: Argument, storages: Mapping[int, torch.Tensor]) -> object:
    if spec := argument.tensor:
        tensor = torch.empty(0, dtype=getattr(torch, spec.dtype), device="cuda")
        return tensor.set_(storages[spec.storage].untyped_storage(), spec.offset, spec.shape, spec.strides)
    if argument.dtype:
        return getattr(torch, argument.dtype)
    return _with_tuples(argument.value)


def _with_tuples(value: object) -> object:
    """Turn lists back into tuples, which is what kernels take. JSON does not tell the two apart."""
    if type(value) is list:
        return tuple(map(_with_tuples, value))
    return value


def fill(
    arguments: Mapping[str, object],
    case: CallArguments,
    extraction: Extraction,
    draw: Draw,
    with_random_values: bool = True,
) -> None:
    """Put new values in the tensors that `allocate` made for a case.

    Outputs get random values too, so an element shows if a rewrite skips it or assumes it to be zero.
    Without `with_random_values`, only the tensors whose integers were saved are filled.
    """
    with np.load(extraction.contents_file) as saved_integers:
        for argument in case:
            spec = argument.tensor
            if not spec:
                continue
            target = _without_broadcasts(arguments[argument.name], spec)
            if spec.contents:
                new_sizes = _new_sizes(case, extraction)
                values = _integers(saved_integers[spec.contents], spec, new_sizes, draw)
                target.copy_(torch.from_numpy(values)[tuple(map(slice, target.shape))])
            elif with_random_values:
                target.copy_(_random_values(target, draw))


def _without_broadcasts(tensor: torch.Tensor, spec: TensorSpec) -> torch.Tensor:
    """Return a view that can be written to, in which each axis with a stride of 0 has one element."""
    axes = zip(spec.shape, spec.strides, strict=True)
    shape = [length if stride else min(length, 1) for length, stride in axes]
    return tensor.as_strided(shape, spec.strides, spec.offset)


def _random_values(target: torch.Tensor, draw: Draw) -> torch.Tensor:
    shape = list(target.shape)
    if not target.is_floating_point():
        limit = 2 if target.dtype == torch.bool else _RANDOM_INTEGER_LIMIT
        return torch.randint(limit, shape, device="cuda")
    values = torch.randn(shape, device="cuda")
    if draw.positive:
        values = 0.1 + values.abs() / 3
    return draw.scale * values


def _new_sizes(case: CallArguments, extraction: Extraction) -> dict[int, int]:
    """Return what each free size of the script's first case is in `case`. A script's own case gives none."""
    if case in extraction.cases:
        return {}
    script_case = extraction.cases[0]
    free = free_sizes(script_case)
    new_by_old: dict[int, int] = {}
    for old, new in zip(script_case, case, strict=True):
        if old.tensor and new.tensor:
            pairs = list(zip(old.tensor.shape, new.tensor.shape, strict=True))
        else:
            pairs = [(old.value, new.value)]
        new_by_old |= {old_size: new_size for old_size, new_size in pairs if old_size in free}
    return new_by_old


def _integers(saved: Integers, spec: TensorSpec, new_sizes: Mapping[int, int], draw: Draw) -> Integers:
    """Return the values for an integer tensor, made from those that the script had in it."""
    values = saved.ravel()
    is_sorted = bool((values[1:] >= values[:-1]).all())
    if new_sizes:
        values = _resampled(values, math.prod(spec.shape), new_sizes, is_sorted)
    if draw.shuffled and not is_sorted:
        seed = int(torch.randint(_SEED_LIMIT, (1,)))
        values = np.random.default_rng(seed).permutation(values)
    return np.array(values).reshape(spec.shape)


def _resampled(saved: Integers, count: int, new_sizes: Mapping[int, int], is_sorted: bool) -> Integers:
    """Return `count` evenly spaced samples of the saved values, for a case with other sizes.

    Values whose largest is in the upper half of a size are taken for indices, and are scaled with that size.
    If they were like a permutation, they are replaced by their ranks, so that they stay distinct.
    """
    sample_indices = np.linspace(0, len(saved) - 1, count).round().astype(np.int64)
    values = saved[sample_indices]
    largest = int(saved.max())
    indexed_sizes = [size for size in new_sizes if size // 2 <= largest <= size]
    if not indexed_sizes:
        return values
    old_size = min(indexed_sizes)
    new_size = new_sizes[old_size]
    values = (values.astype(np.int64) * new_size // old_size).astype(saved.dtype)
    is_like_permutation = largest < 2 * len(saved) and len(np.unique(saved)) == len(saved)
    if is_like_permutation and not is_sorted and count <= new_size:
        return values.argsort().argsort().astype(saved.dtype)
    return values
