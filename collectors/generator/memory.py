"""Loads and stores, each with a random dtype and pattern of addresses."""

from collections.abc import Callable, Sequence

from collectors.generator.draft import Draft, Tensor, mask, position

MAX_ELEMENTS = 2**26
MAX_INDICES = 2**22
FLOATS = ("float32", "float32", "float16", "bfloat16", "bfloat16")
INTEGERS = ("int32", "int32", "int64", "int16", "int8", "uint8")

Pattern = Callable[[Draft, Sequence[str]], tuple[str, int]]
"""Gives an offset, and the number of elements that it stays below."""


def _dense(draft: Draft, axes: Sequence[str]) -> tuple[str, int]:
    return position(axes), draft.elements(axes)


def _transposed(draft: Draft, axes: Sequence[str]) -> tuple[str, int]:
    return _dense(draft, axes[::-1])


def _strided(draft: Draft, axes: Sequence[str]) -> tuple[str, int]:
    stride = max(1, min(draft.rng.choice((2, 2, 3, 4, 8, 32)), MAX_ELEMENTS // draft.elements(axes)))
    return f"{position(axes)} * {draft.number(stride)}", draft.elements(axes) * stride


def _wrapped(draft: Draft, axes: Sequence[str]) -> tuple[str, int]:
    period = draft.power_of_two(16, 2**18) + draft.rng.choice((0, 0, 5, 48))
    return f"{position(axes)} % {draft.number(period)}", period


def _repeated(draft: Draft, axes: Sequence[str]) -> tuple[str, int]:
    repeats = draft.rng.choice((2, 3, 8, 32, 49, 128))
    return f"{position(axes)} // {draft.number(repeats)}", draft.elements(axes) // repeats + 1


def _reindexed(draft: Draft, axes: Sequence[str]) -> tuple[str, int]:
    """Reads the tensor as a matrix, down its columns."""
    rows = draft.rng.choice((2, 3, 8, 24, 64, 512))
    columns, divisor, at = draft.elements(axes) // rows + 1, draft.number(rows), position(axes)
    return f"{at} % {divisor} * {draft.number(columns)} + {at} // {divisor}", rows * columns


def _indices(draft: Draft, axes: Sequence[str], tensor: Tensor) -> str:
    return draft.let(f"tl.load({draft.tensor(tensor)} + {position(axes)}, mask={mask(axes)}, other=0)")


def _gathered(draft: Draft, axes: Sequence[str]) -> tuple[str, int]:
    """Whole rows, or single elements, at loaded indices."""
    by_element = len(axes) == 1 or draft.chance(0.4)
    outer = axes if by_element and draft.elements(axes) <= MAX_INDICES else axes[:1]
    inner, count = axes[len(outer) :], draft.elements(outer)
    if count > MAX_INDICES:
        return _hashed(draft, axes)
    if draft.chance(0.3):
        reach = draft.power_of_two(4, 1024)
        tensor, rows = Tensor(count, "int32", "nearby", reach), count + reach
    else:
        rows = draft.power_of_two(16, 8 * count // max(1, len(inner) * 4))
        tensor = Tensor(count, draft.rng.choice(("int32", "int64")), "uniform", rows)
    row, width = _indices(draft, outer, tensor), draft.elements(inner)
    return f"{row} * {draft.number(width)} + {position(inner)}" if inner else row, rows * width


def _hashed(draft: Draft, axes: Sequence[str]) -> tuple[str, int]:
    size = draft.power_of_two(256, draft.elements(axes))
    return f"(({position(axes)} * 1103515245 >> 6) & {size - 1})", size


def _resampled(draft: Draft, axes: Sequence[str]) -> tuple[str, int]:
    """A coordinate in floats, as in resizing or warping an image."""
    scale, at = draft.rng.choice((0.37, 0.5, 1.0, 1.0, 1.7)), position(axes)
    size, reach = int(draft.elements(axes) * scale) + 1, draft.rng.choice((0.0, 3.0, 40.0, 3000.0))
    shift = f"tl.sin({at} * 0.001)"
    if draft.chance(0.4):
        flow = draft.tensor(Tensor(draft.elements(axes), "float32", "normal"))
        shift = f"tl.load({flow} + {at}, mask={mask(axes)}, other=0)"
    coordinate = draft.let(f"tl.floor({at} * {scale} + {reach} * {shift}).to(tl.int32)")
    return f"tl.minimum(tl.maximum({coordinate}, 0), {size - 1})", size


_LOADS: dict[Pattern, int] = {
    _dense: 22,
    _transposed: 3,
    _strided: 2,
    _wrapped: 1,
    _repeated: 2,
    _reindexed: 1,
    _gathered: 5,
    _hashed: 1,
    _resampled: 3,
}


def _dtype(draft: Draft) -> str:
    return (
        "float64" if draft.domain == "float64" else draft.rng.choice(FLOATS if draft.is_float else INTEGERS)
    )


def load(draft: Draft, axes: Sequence[str]) -> list[str]:
    """One tensor's values. A stencil loads it several times."""
    [pattern] = draft.rng.choices(list(_LOADS), list(_LOADS.values()))
    (offset, size), shifts = pattern(draft, axes), [0]
    if draft.chance(0.08):
        pitch = draft.lengths[axes[-1]] if len(axes) > 1 else 512
        shifts = sorted(draft.rng.sample((0, 1, 2, 3, pitch, pitch + 1, 2 * pitch), draft.rng.randint(2, 5)))
    dtype = "int8" if draft.is_float and draft.chance(0.06) else _dtype(draft)
    fill = Tensor(
        size + shifts[-1], dtype, "normal" if "float" in dtype else "uniform", 4 if draft.is_float else 100
    )
    start = draft.let(f"{draft.tensor(fill)} + {offset}")
    return [
        draft.let(f"tl.load({start} + {by}, mask={mask(axes)}, other=0).to(tl.{draft.domain})")
        for by in shifts
    ]


def store(draft: Draft, axes: Sequence[str], value: str) -> None:
    count, choice = draft.elements(axes), draft.rng.random()
    if choice < 0.12:
        _atomic(draft, axes, value)
        return
    if choice < 0.22 and draft.lengths[axes[0]] <= MAX_INDICES:
        row = _indices(draft, axes[:1], Tensor(draft.lengths[axes[0]], "int32", "permutation"))
        offset = f"{position(axes)} + ({row} - {axes[0]}) * {draft.number(draft.elements(axes[1:]))}"
    else:
        offset, count = (_transposed if choice < 0.32 else _strided if choice < 0.37 else _dense)(draft, axes)
    target = draft.tensor(Tensor(count, _dtype(draft), "zeros"))
    draft.write(f"tl.store({target} + {offset}, {value}, mask={mask(axes)})")


def _atomic(draft: Draft, axes: Sequence[str], value: str) -> None:
    offset, count = draft.rng.choice((_dense, _wrapped, _repeated, _gathered, _hashed))(draft, axes)
    update(draft, offset, count, value, mask(axes))


def update(draft: Draft, offset: str, count: int, value: str, where: str = "None") -> None:
    target = draft.tensor(Tensor(count, draft.domain, "zeros"))
    function = "add" if draft.is_float or offset == "0" else draft.rng.choice(("add", "max", "xor"))
    order = draft.rng.choice(("relaxed", "acq_rel"))
    draft.write(f'tl.atomic_{function}({target} + {offset}, {value}, mask={where}, sem="{order}")')
