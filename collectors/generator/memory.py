"""Writes the loads and stores of a random Triton kernel, each with a random dtype and pattern of addresses.

Each function adds lines to a `Draft`, the kernel being written, and each access gets a new tensor. `axes` are
the dimensions that an access runs over, such as `"xy"`, and a *value* is the name of a variable in the
kernel. A *pattern* maps the indices of those axes to an offset: dense, strided, gathered and so on.

Where one entry of a tuple is drawn, a repeated entry is more likely. The order of the random draws must not
change, since the dataset names each kernel by its seed.
"""

from collections.abc import Callable
from typing import NamedTuple

from collectors.generator.draft import Axes, Draft, Tensor, bounds_mask, dense_offset, weighted_choice

MAX_STRIDED_ELEMENTS = 2**26
MAX_INDICES = 2**22
"""The largest tensor of indices."""
_FLOAT_DTYPES = ("float32", "float32", "float16", "bfloat16", "bfloat16")
_INTEGER_DTYPES = ("int32", "int32", "int64", "int16", "int8", "uint8")

_STENCIL_SHARE = 0.08
_QUANTISED_SHARE = 0.06
"""The share of a float kernel's inputs that are stored as int8."""
# A store's kind is the first whose bound lies above one draw from 0 to 1. Otherwise it is dense.
_ATOMIC_BOUND = 0.12
_PERMUTED_BOUND = 0.22
_TRANSPOSED_BOUND = 0.32
_STRIDED_BOUND = 0.37


class Addresses(NamedTuple):
    """The elements of a tensor that one access touches."""

    offset: str
    """The code that computes their offsets."""
    elements: int
    """The size of a tensor that holds every such offset."""


_AddressPattern = Callable[[Draft, Axes], Addresses]


def _dense(draft: Draft, axes: Axes) -> Addresses:
    return Addresses(offset=dense_offset(axes), elements=draft.elements(axes))


def _transposed(draft: Draft, axes: Axes) -> Addresses:
    return _dense(draft, axes[::-1])


def _strided(draft: Draft, axes: Axes) -> Addresses:
    """Touch every so many elements."""
    largest_stride = max(1, MAX_STRIDED_ELEMENTS // draft.elements(axes))
    stride = min(draft.rng.choice((2, 2, 3, 4, 8, 32)), largest_stride)
    offset = f"{dense_offset(axes)} * {draft.add_integer(stride)}"
    return Addresses(offset=offset, elements=draft.elements(axes) * stride)


def _wrapped(draft: Draft, axes: Axes) -> Addresses:
    """Go round a shorter tensor again and again."""
    period = draft.power_of_two(16, 2**18) + draft.rng.choice((0, 0, 5, 48))
    return Addresses(offset=f"{dense_offset(axes)} % {draft.add_integer(period)}", elements=period)


def _repeated(draft: Draft, axes: Axes) -> Addresses:
    """Touch each element several times in a row, as with a scale that a group shares."""
    repeats = draft.rng.choice((2, 3, 8, 32, 49, 128))
    offset = f"{dense_offset(axes)} // {draft.add_integer(repeats)}"
    return Addresses(offset=offset, elements=draft.elements(axes) // repeats + 1)


def _down_columns(draft: Draft, axes: Axes) -> Addresses:
    """Treat the tensor as a matrix, and go down its columns."""
    rows = draft.rng.choice((2, 3, 8, 24, 64, 512))
    columns = draft.elements(axes) // rows + 1
    rows_argument = draft.add_integer(rows)
    columns_argument = draft.add_integer(columns)
    position = dense_offset(axes)
    offset = f"{position} % {rows_argument} * {columns_argument} + {position} // {rows_argument}"
    return Addresses(offset=offset, elements=rows * columns)


def _gathered(draft: Draft, axes: Axes) -> Addresses:
    """Touch whole rows, or single elements, at indices that are loaded from another tensor."""
    by_element = len(axes) == 1 or draft.chance(0.4)
    indexed_axes = axes if by_element and draft.elements(axes) <= MAX_INDICES else axes[:1]
    row_axes = axes[len(indexed_axes) :]  # With none, a row is one element.
    index_count = draft.elements(indexed_axes)
    if index_count > MAX_INDICES:
        return _hashed(draft, axes)

    if draft.chance(0.3):
        reach = draft.power_of_two(4, 1024)
        row_count = index_count + reach
        indices = Tensor(elements=index_count, dtype="int32", fill="nearby", limit=reach)
    else:
        most_rows = 8 * index_count // max(1, len(row_axes) * 4)
        row_count = draft.power_of_two(16, most_rows)
        dtype = draft.rng.choice(("int32", "int64"))
        indices = Tensor(elements=index_count, dtype=dtype, fill="uniform", limit=row_count)
    row = _load_indices(draft, indexed_axes, indices)
    if not row_axes:
        return Addresses(offset=row, elements=row_count)
    row_width = draft.elements(row_axes)
    offset = f"{row} * {draft.add_integer(row_width)} + {dense_offset(row_axes)}"
    return Addresses(offset=offset, elements=row_count * row_width)


def _hashed(draft: Draft, axes: Axes) -> Addresses:
    """Scatter over a table by a multiplicative hash of the position."""
    size = draft.power_of_two(256, draft.elements(axes))
    return Addresses(offset=f"(({dense_offset(axes)} * 1103515245 >> 6) & {size - 1})", elements=size)


def _resampled(draft: Draft, axes: Axes) -> Addresses:
    """Compute a coordinate in floats, scaled and shifted, as in resizing or warping an image."""
    scale = draft.rng.choice((0.37, 0.5, 1.0, 1.0, 1.7))
    reach = draft.rng.choice((0.0, 3.0, 40.0, 3000.0))
    size = int(draft.elements(axes) * scale) + 1
    position = dense_offset(axes)
    if draft.chance(0.4):
        shifts = draft.add_tensor(Tensor(elements=draft.elements(axes), dtype="float32", fill="normal"))
        shift = f"tl.load({shifts} + {position}, mask={bounds_mask(axes)}, other=0)"
    else:
        shift = f"tl.sin({position} * 0.001)"
    coordinate = draft.let(f"tl.floor({position} * {scale} + {reach} * {shift}).to(tl.int32)")
    return Addresses(offset=f"tl.minimum(tl.maximum({coordinate}, 0), {size - 1})", elements=size)


def _permuted_rows(draft: Draft, axes: Axes) -> Addresses:
    """Move each row to the place that a loaded permutation gives, so that no element is touched twice."""
    row_axis = axes[0]
    permutation = Tensor(elements=draft.lengths[row_axis], dtype="int32", fill="permutation")
    new_row = _load_indices(draft, axes[:1], permutation)
    row_width = draft.add_integer(draft.elements(axes[1:]))
    offset = f"{dense_offset(axes)} + ({new_row} - {row_axis}) * {row_width}"
    return Addresses(offset=offset, elements=draft.elements(axes))


_LOAD_PATTERN_WEIGHTS: dict[_AddressPattern, int] = {
    _dense: 22,
    _transposed: 3,
    _strided: 2,
    _wrapped: 1,
    _repeated: 2,
    _down_columns: 1,
    _gathered: 5,
    _hashed: 1,
    _resampled: 3,
}
_ATOMIC_PATTERNS = (_dense, _wrapped, _repeated, _gathered, _hashed)


def load(draft: Draft, axes: Axes) -> list[str]:
    """Load a new input tensor, and return its values: one, or for a stencil one at each of a few shifts."""
    pattern = weighted_choice(draft.rng, _LOAD_PATTERN_WEIGHTS)
    addresses = pattern(draft, axes)
    shifts = _stencil_shifts(draft, axes) if draft.chance(_STENCIL_SHARE) else [0]
    is_quantised = draft.is_float and draft.chance(_QUANTISED_SHARE)
    dtype = "int8" if is_quantised else _storage_dtype(draft)
    tensor = Tensor(
        elements=addresses.elements + max(shifts),
        dtype=dtype,
        fill="normal" if "float" in dtype else "uniform",
        limit=4 if draft.is_float else 100,  # A float kernel's values must stay small.
    )
    pointers = draft.let(f"{draft.add_tensor(tensor)} + {addresses.offset}")
    return [
        draft.let(f"tl.load({pointers} + {shift}, mask={bounds_mask(axes)}, other=0).to(tl.{draft.domain})")
        for shift in shifts
    ]


def store(draft: Draft, axes: Axes, value: str) -> None:
    """Write a value to a new output tensor. Only an atomic may touch an element more than once."""
    draw = draft.rng.random()
    if draw < _ATOMIC_BOUND:
        pattern = draft.rng.choice(_ATOMIC_PATTERNS)
        update_atomically(draft, pattern(draft, axes), value, mask=bounds_mask(axes))
        return
    if draw < _PERMUTED_BOUND and draft.lengths[axes[0]] <= MAX_INDICES:
        addresses = _permuted_rows(draft, axes)
    elif draw < _TRANSPOSED_BOUND:
        addresses = _transposed(draft, axes)
    elif draw < _STRIDED_BOUND:
        addresses = _strided(draft, axes)
    else:
        addresses = _dense(draft, axes)
    output = draft.add_tensor(Tensor(elements=addresses.elements, dtype=_storage_dtype(draft), fill="zeros"))
    draft.write(f"tl.store({output} + {addresses.offset}, {value}, mask={bounds_mask(axes)})")


def update_atomically(draft: Draft, addresses: Addresses, value: str, mask: str = "None") -> None:
    """Combine a value into a new output tensor, with an atomic add, or for integers also a max or an xor."""
    output = draft.add_tensor(Tensor(elements=addresses.elements, dtype=draft.domain, fill="zeros"))
    # Tiles' sums that all go to one element give the same result for every tile size only if they are added.
    must_add = draft.is_float or addresses.offset == "0"
    function = "add" if must_add else draft.rng.choice(("add", "max", "xor"))
    ordering = draft.rng.choice(("relaxed", "acq_rel"))
    draft.write(
        f'tl.atomic_{function}({output} + {addresses.offset}, {value}, mask={mask}, sem="{ordering}")'
    )


def _load_indices(draft: Draft, axes: Axes, indices: Tensor) -> str:
    """Load a new dense tensor of indices, and return its value."""
    pointer = draft.add_tensor(indices)
    return draft.let(f"tl.load({pointer} + {dense_offset(axes)}, mask={bounds_mask(axes)}, other=0)")


def _stencil_shifts(draft: Draft, axes: Axes) -> list[int]:
    """Draw the distances to a few neighbours, in the same row and in the next two."""
    row_width = draft.lengths[axes[-1]] if len(axes) > 1 else 512
    neighbours = (0, 1, 2, 3, row_width, row_width + 1, 2 * row_width)
    count = draft.rng.randint(2, 5)
    return sorted(draft.rng.sample(neighbours, count))


def _storage_dtype(draft: Draft) -> str:
    """Draw the dtype of a tensor in memory, which may differ from that of the arithmetic."""
    if draft.domain == "float64":
        return "float64"
    return draft.rng.choice(_FLOAT_DTYPES if draft.is_float else _INTEGER_DTYPES)
