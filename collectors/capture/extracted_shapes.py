"""The same call at other sizes. These are guesses: the original's own run says whether each makes sense."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import replace

from collectors.records.extraction import Argument, CallArguments, TensorSpec

MAX_FIXED, NEARBY = 16, 8
"""Sizes up to the first never change. One that is within the second of another keeps its distance."""


def _numbers(case: CallArguments) -> set[int]:
    values = (argument.value if type(argument.value) is list else [argument.value] for argument in case)
    return {value for value in itertools.chain(*values) if type(value) is int}


def _factors(case: CallArguments) -> dict[int, tuple[int, ...]]:
    """The lengths of flat tensors that are products of the call's numbers."""
    shapes = [argument.tensor.shape for argument in case if argument.tensor]
    numbers, flat = sorted(_numbers(case) - {0, 1}), {shape[0] for shape in shapes if len(shape) == 1}
    flat -= {length for shape in shapes if len(shape) > 1 for length in shape}
    products = (row for count in (4, 3, 2) for row in itertools.combinations_with_replacement(numbers, count))
    return {math.prod(row): row for row in products if math.prod(row) in flat}


def free_sizes(case: CallArguments) -> list[int]:
    """Equal sizes count as one."""
    factors, found = _factors(case), list[int]()
    lengths = {length for argument in case if argument.tensor for length in argument.tensor.shape}
    for size in sorted((lengths - factors.keys()).union(*factors.values())):
        if size > MAX_FIXED and not (found and size - found[-1] <= NEARBY):
            found.append(size)
    return found


def resized(case: CallArguments, sizes: Mapping[int, int]) -> CallArguments | None:
    """`sizes` maps free sizes to new ones. None if a tensor has gaps or overlaps another."""
    lengths = {length for argument in case if argument.tensor for length in argument.tensor.shape}
    new = {
        length: sizes[size] + length - size
        for size in sizes
        for length in (size, *lengths)
        if 0 <= length - size <= NEARBY
    }
    new |= {length: math.prod(new.get(own, own) for own in row) for length, row in _factors(case).items()}
    specs = {argument.tensor for argument in case if argument.tensor}
    layouts = {replace(spec, contents="") for spec in specs}
    if len({spec.storage for spec in layouts}) < len(layouts) or any(
        _relaid(own, {}) != own for own in specs
    ):
        return None
    for spec in specs:
        other = _relaid(spec, new)
        pairs = zip(
            (*spec.strides, math.prod(spec.shape)), (*other.strides, math.prod(other.shape)), strict=True
        )
        new = {old: fresh for old, fresh in pairs if old > MAX_FIXED} | new

    def changed(argument: Argument) -> Argument:
        if argument.tensor:
            return replace(argument, tensor=_relaid(argument.tensor, new))
        if type(argument.value) is list:
            return replace(argument, value=[changed(Argument("", value=own)).value for own in argument.value])
        return (
            replace(argument, value=new.get(argument.value, argument.value))
            if type(argument.value) is int
            else argument
        )

    return tuple(map(changed, case))


def _relaid(spec: TensorSpec, new: Mapping[int, int]) -> TensorSpec:
    """Dense, with its axes in the same order."""
    shape, strides, step = tuple(new.get(length, length) for length in spec.shape), list(spec.strides), 1
    for axis in sorted(range(len(shape)), key=spec.strides.__getitem__):
        if spec.strides[axis] and spec.shape[axis] > 1:
            strides[axis], step = step, step * shape[axis]
    return replace(spec, shape=shape, strides=tuple(strides))


def elements(case: CallArguments) -> int:
    return sum(math.prod(argument.tensor.shape) for argument in case if argument.tensor)
