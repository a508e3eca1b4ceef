"""Describes the same call at other sizes, so that `tuner optimize` can check a rewritten kernel on them.

A case is the arguments of one call: tensor layouts and plain numbers. Nothing says which of its numbers
belong together, so that is guessed from their values:

- Equal numbers are one size, and change together.
- A length just above another, such as `rows + 1`, keeps its distance from it.
- A flat tensor whose length is a product of the call's numbers stays that product.
- A number that equals a tensor's stride or element count follows that.

The sizes that remain are "free". A guess may be wrong, so the original kernel is run on each new case first.
"""

import itertools
import math
from collections.abc import Mapping
from dataclasses import replace

from collectors.records.extraction import Argument, CallArguments, TensorSpec, tensor_specs

MAX_FIXED_SIZE = 16
"""Sizes up to this never change."""
MAX_MARGIN = 8
"""A length that is at most this far above a free size keeps its distance from it."""
_FACTOR_COUNTS = (4, 3, 2)
"""The numbers of factors that a flat tensor's length may have. The last that fits is taken."""


def free_sizes(case: CallArguments) -> list[int]:
    """Return the sizes of a case that can change independently, in rising order."""
    factors_by_length = _flat_length_factors(case)
    sizes = _axis_lengths(case) - factors_by_length.keys()
    for factors in factors_by_length.values():
        sizes.update(factors)
    free: list[int] = []
    for size in sorted(sizes):
        follows_previous = bool(free) and size - free[-1] <= MAX_MARGIN
        if size > MAX_FIXED_SIZE and not follows_previous:
            free.append(size)
    return free


def resized(case: CallArguments, sizes: Mapping[int, int]) -> CallArguments | None:
    """Return a case with free sizes changed, from each key of `sizes` to its value.

    Return None if a tensor has gaps or overlaps another, since its new layout cannot then be guessed.
    """
    specs = set(tensor_specs(case))
    layouts = {replace(spec, contents="") for spec in specs}
    has_overlap = len({layout.storage for layout in layouts}) < len(layouts)
    has_gaps = any(_dense_layout(spec, {}) != spec for spec in specs)
    if has_overlap or has_gaps:
        return None

    new_by_old = _new_lengths(case, sizes)
    for spec in specs:
        new_spec = _dense_layout(spec, new_by_old)
        pairs = zip(_strides_and_count(spec), _strides_and_count(new_spec), strict=True)
        followers = {old: new for old, new in pairs if old > MAX_FIXED_SIZE}
        new_by_old = followers | new_by_old
    return tuple(_resized_argument(argument, new_by_old) for argument in case)


def element_count(case: CallArguments) -> int:
    """Return the number of elements in all of a case's tensors."""
    return sum(math.prod(spec.shape) for spec in tensor_specs(case))


def _axis_lengths(case: CallArguments) -> set[int]:
    return {length for spec in tensor_specs(case) for length in spec.shape}


def _integer_arguments(case: CallArguments) -> set[int]:
    """Return the integers that are arguments, or are in lists that are."""
    integers: set[int] = set()
    for argument in case:
        values = argument.value if type(argument.value) is list else [argument.value]
        integers.update(value for value in values if type(value) is int)
    return integers


def _flat_length_factors(case: CallArguments) -> dict[int, tuple[int, ...]]:
    """Return the lengths that only flat tensors have and that are products of arguments, with the factors."""
    shapes = [spec.shape for spec in tensor_specs(case)]
    flat_lengths = {shape[0] for shape in shapes if len(shape) == 1}
    for shape in shapes:
        if len(shape) > 1:
            flat_lengths -= set(shape)
    numbers = sorted(_integer_arguments(case) - {0, 1})
    factors_by_length = {}
    for count in _FACTOR_COUNTS:
        for factors in itertools.combinations_with_replacement(numbers, count):
            if math.prod(factors) in flat_lengths:
                factors_by_length[math.prod(factors)] = factors
    return factors_by_length


def _new_lengths(case: CallArguments, sizes: Mapping[int, int]) -> dict[int, int]:
    """Extend a change of free sizes to the lengths just above them, and to the products of them."""
    new_by_old = {}
    for old_size, new_size in sizes.items():
        for length in (old_size, *_axis_lengths(case)):
            margin = length - old_size
            if 0 <= margin <= MAX_MARGIN:
                new_by_old[length] = new_size + margin
    new_products = {}
    for length, factors in _flat_length_factors(case).items():
        new_products[length] = math.prod(new_by_old.get(factor, factor) for factor in factors)
    return new_by_old | new_products


def _strides_and_count(spec: TensorSpec) -> tuple[int, ...]:
    return (*spec.strides, math.prod(spec.shape))


def _resized_argument(argument: Argument, new_by_old: Mapping[int, int]) -> Argument:
    if argument.tensor:
        return replace(argument, tensor=_dense_layout(argument.tensor, new_by_old))
    return replace(argument, value=_resized_value(argument.value, new_by_old))


def _resized_value(value: object, new_by_old: Mapping[int, int]) -> object:
    if type(value) is list:
        return [_resized_value(item, new_by_old) for item in value]
    if type(value) is int:
        return new_by_old.get(value, value)
    return value


def _dense_layout(spec: TensorSpec, new_by_old: Mapping[int, int]) -> TensorSpec:
    """Return a tensor with new lengths and no gaps. Its axes keep their order in memory."""
    shape = tuple(new_by_old.get(length, length) for length in spec.shape)
    strides = list(spec.strides)
    next_stride = 1
    for axis in sorted(range(len(shape)), key=lambda axis: spec.strides[axis]):
        is_broadcast = spec.strides[axis] == 0
        if not is_broadcast and spec.shape[axis] > 1:
            strides[axis] = next_stride
            next_stride *= shape[axis]
    return replace(spec, shape=shape, strides=tuple(strides))
