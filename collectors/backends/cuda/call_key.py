"""Identifies a launch of a CUDA or HIP kernel from the arguments as the script gave them.

Capture and serving both come here. It imports no torch, since a program that uses CuPy may have none.
"""

from collections.abc import Hashable, Mapping, Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from collectors.backends.cuda.source import Variant, declaration, headers_of, names_in
from collectors.errors import NotCovered
from collectors.io.digests import text_digest
from collectors.records.call_key import ALIGNMENT_BYTES, CallKey, SharedStorage

NUMBERS = (bool, int, float, complex, np.number, np.bool_, type(None))
"""The types of the arguments that are passed by value. None is a null pointer."""
SYMBOL = "@"
"""Stands before the name of a kernel's own variable, to tell it from a parameter."""


class ArrayLayout(NamedTuple):
    """Where the elements of an array lie. It may be CuPy's, numpy's or torch's."""

    address: int
    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    """In elements."""
    item_bytes: int

    @property
    def end_address(self) -> int:
        if 0 in self.shape:
            return self.address
        last = sum((size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True))
        return self.address + (last + 1) * self.item_bytes

    def overlaps(self, other: "ArrayLayout") -> bool:
        return max(self.address, other.address) < min(self.end_address, other.end_address)


def layout_of(array: Any, described: str) -> ArrayLayout:
    """Read an array's layout. For any other object, raise NotCovered, naming it as `described`."""
    if hasattr(array, "data_ptr"):
        dtype = str(array.dtype).removeprefix("torch.")
        return ArrayLayout(array.data_ptr(), dtype, tuple(array.shape), array.stride(), array.itemsize)
    if not is_array(array):
        kind = type(array).__name__
        raise NotCovered(f"the argument {described} is a {kind}. Only arrays and numbers are covered.")
    address = array.ctypes.data if isinstance(array, np.ndarray) else array.data.ptr
    strides = tuple(stride // array.itemsize for stride in array.strides)
    return ArrayLayout(address, array.dtype.name, array.shape, strides, array.itemsize)


def is_array(value: Any) -> bool:
    """Return whether a value is an array of numbers, whose layout can be read."""
    return hasattr(value, "data_ptr") or (hasattr(value, "__dlpack__") and value.dtype.kind in "biufc")


def as_number(value: Any) -> np.generic:
    """Return a number in the type in which CuPy passes it."""
    return np.asarray(0 if value is None else value)[()]  # type: ignore[return-value]


def parameter_names(variant: Variant, count: int) -> list[str]:
    """Return the names of a kernel's parameters, or numbered ones if its source does not show them."""
    declared = declaration(variant.source, variant.name)
    return names_in(declared and declared[2], count, "argument")


def source_digest(variant: Variant) -> str:
    """Digest all of a launch but its grid and its arguments: the code, headers, options and block."""
    headers = list(headers_of(variant.source, variant.options).values())
    options = [option for option in variant.options if not option.startswith("-I")]
    return text_digest(
        repr((variant.source, variant.name, options, headers, variant.block, variant.shared_bytes))
    )


def key_of(source: str, grid: tuple[int, ...], arguments: Mapping[str, Any], kernel: str) -> CallKey:
    """Build a launch's key. `source` is from `source_digest`, and `kernel` is named in an error."""
    integers = {}
    others = {}
    layouts = []
    for name, value in arguments.items():
        if not isinstance(value, NUMBERS):
            layouts.append(layout_of(value, f"{name} of {kernel}"))
            others[name] = repr(_array_traits(layouts[-1]))
        elif isinstance(number := as_number(value), np.integer):
            integers[name] = int(number)
        else:
            others[name] = repr("float" if isinstance(number, np.floating) else number.item())
    return CallKey("cuda", source, others, integers, overlapping_pairs(layouts), grid)


def overlapping_pairs(layouts: Sequence[ArrayLayout]) -> SharedStorage:
    """Return the positions of each two arrays that overlap, and the bytes between their starts."""
    return tuple(
        (first, second, layouts[second].address - layouts[first].address)
        for first, second in combinations(range(len(layouts)), 2)
        if layouts[first].overlaps(layouts[second])
    )


def _array_traits(layout: ArrayLayout) -> Hashable:
    return f"torch.{layout.dtype}", layout.shape, layout.strides, layout.address % ALIGNMENT_BYTES == 0


def overlap_in_part(arguments: Sequence[Any]) -> bool:
    """Return whether two arrays share some of their memory. The check's copies of them would share none."""
    arrays = [value for value in arguments if not isinstance(value, NUMBERS) and is_array(value)]
    layouts = [layout_of(array, "") for array in arrays]
    return any(
        first.overlaps(second) and (first.address, first.end_address) != (second.address, second.end_address)
        for first, second in combinations(layouts, 2)
    )
