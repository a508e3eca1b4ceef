"""Writes a random Triton kernel from a seed, for the corpus of kernels on which the models are trained.

`generate` draws a dtype, a size and an *outline*. An outline is a function that writes one kind of kernel
into a `Draft`, such as a map, a reduction or a scan, with about `elements` elements of work. It leaves the
loads, the arithmetic and the stores to further random draws. Every tile size gives the same result.

Axes are letters, and a string such as `"xr"` lists axes in order. `x` and `y` are mostly divided among the
programs, and `r` is the axis of the loop. A *value* is the name of a variable in the kernel. Where one entry
of a tuple is drawn, a repeated entry is more likely. The order of the random draws must not change, since the
dataset names each kernel by its seed.
"""

import random
from collections.abc import Callable, Sequence

from collectors.generator.arithmetic import chain, value_over
from collectors.generator.axes import (
    declare_axes,
    divide_among_programs,
    hold_whole,
    loop_over_r,
    tile_size,
    zero_tile,
)
from collectors.generator.draft import Axes, Draft, weighted_choice
from collectors.generator.memory import Addresses, store, update_atomically

_DTYPE_WEIGHTS = {"float32": 75, "int32": 17, "int64": 5, "float64": 3}
_SIZE_RANGE = 64
"""The ratio of the largest kernel's elements to the smallest's."""


# Outlines with the one tile XBLOCK.


def _map_1d(draft: Draft, elements: int) -> None:
    """Write an elementwise kernel with one to three outputs."""
    declare_axes(draft, x=elements)
    divide_among_programs(draft, "x", layout="x")
    value = value_over(draft, "x")
    for _ in range(draft.rng.choice((1, 1, 1, 2, 3))):
        value = chain(draft, [value])
        store(draft, "x", value)


def _total(draft: Draft, elements: int) -> None:
    """Write a sum of magnitudes, to which each program adds its part atomically."""
    declare_axes(draft, x=elements)
    divide_among_programs(draft, "x", layout="x")
    value = value_over(draft, "x")
    tile_sum = f"tl.sum(tl.where(x_in, tl.abs({value}), 0))"
    update_atomically(draft, Addresses(offset="0", elements=1), tile_sum)


def _recurrence(draft: Draft, elements: int) -> None:
    """Write a state for each `x` that is scaled and added to at every step of a loop."""
    steps = draft.power_of_two(4, 256)
    declare_axes(draft, x=elements // steps, r=steps)
    divide_among_programs(draft, "x", layout="x")
    state = zero_tile(draft, ["XBLOCK"])
    stores_every_step = draft.chance(0.4)
    uneven = not stores_every_step and draft.chance(0.5)
    with loop_over_r(draft, layout="x", uneven=uneven):
        factor = 0.5 if draft.is_float else 3
        value = value_over(draft, "rx")
        draft.write(f"{state} = tl.where(live, {state} * {factor} + {value}, {state})")
        if stores_every_step:
            store(draft, "rx", state)
    store(draft, "x", state)


# Outlines in which a program holds XBLOCK whole rows in its registers.


def _declare_rows(draft: Draft, elements: int, max_width: int) -> str:
    """Declare the rows `x` and their columns `y`, and return the size of the tile that holds a row."""
    width = draft.power_of_two(16, max_width)
    declare_axes(draft, x=elements // width, y=width)
    divide_among_programs(draft, "x", layout="xy")
    return hold_whole(draft, "y", layout="xy")


def _row_function(draft: Draft, elements: int) -> None:
    """Write reductions or scans of each row that are combined with the row again, as in a softmax."""
    _declare_rows(draft, elements, max_width=1024)
    value = value_over(draft, "xy")
    averaging = " / Y" if draft.is_float else ""
    for _ in range(draft.rng.randint(1, 3)):
        row = f"tl.where(y_in, {value}, 0)"
        row_sum = f"tl.sum({row}, 1, keep_dims=True){averaging}"
        row_max = f"tl.max({row}, 1, keep_dims=True)"
        running_sum = f"tl.cumsum({row}, 1){averaging}"
        statistic = draft.let(draft.rng.choice((row_sum, row_max, row_sum, row_max, running_sum)))
        value = chain(draft, [value, statistic])
    store(draft, "xy", value)


def _sort_rows(draft: Draft, elements: int) -> None:
    _declare_rows(draft, elements // 2, max_width=128)
    value = value_over(draft, "xy")
    sorted_rows = draft.let(f"tl.sort(tl.where(y_in, {value}, 0), 1)")
    store(draft, "xy", sorted_rows)


def _state_space(draft: Draft, elements: int) -> None:
    """Write a matrix of state that takes in a column and a row at each step, and is then read out."""
    steps = draft.power_of_two(8, 256)
    row_tile_size = _declare_rows(draft, 4 * elements // steps, max_width=128)
    state = zero_tile(draft, ["XBLOCK", row_tile_size])
    declare_axes(draft, r=steps)
    with loop_over_r(draft, layout="xy"):
        decay = "* 0.5" if draft.is_float else ""
        value = value_over(draft, "rx", "ry")
        draft.write(f"{state} = {state} {decay} + {value}")
        readout = draft.let(f"tl.sum(tl.where(y_in, {state}, 0), 1, keep_dims=True)")
        store(draft, "rx", readout)


# Outlines with the tiles XBLOCK and RBLOCK.


def _declare_matrix(draft: Draft, elements: int) -> Axes:
    """Declare the axes `x` and `r`, and return their order in memory."""
    width = draft.power_of_two(64, min(16384, elements // 64))
    declare_axes(draft, x=elements // width, r=width)
    return "xr" if draft.chance(0.75) else "rx"


def _reduce_over_r(draft: Draft, layout: Axes, input_axes: Sequence[Axes], uneven: bool = False) -> str:
    """Write a loop that takes the sum or the maximum along `r`, and return the result.

    Either each iteration reduces its own tile, or a whole tile is accumulated and reduced after the loop.
    """
    function = draft.rng.choice(("sum", "sum", "max"))
    reduces_in_loop = draft.chance(0.55)

    def reduced(tile: str) -> str:
        return f"tl.{function}({tile}, {layout.index('r')}, keep_dims=True)"

    shape = ["1" if reduces_in_loop and axis == "r" else tile_size(draft, axis) for axis in layout]
    accumulator = zero_tile(draft, shape)
    with loop_over_r(draft, layout, uneven):
        term = f"tl.where(live, {value_over(draft, *input_axes)}, 0)"
        if reduces_in_loop:
            term = reduced(term)
        if function == "sum":
            draft.write(f"{accumulator} = {accumulator} + {term}")
        else:
            draft.write(f"{accumulator} = tl.maximum({accumulator}, {term})")
    result = accumulator if reduces_in_loop else draft.let(reduced(accumulator))
    if draft.is_float and function == "sum":
        return draft.let(f"{result} / R")  # The mean stays small.
    return result


def _map_2d(draft: Draft, elements: int) -> None:
    memory_order = _declare_matrix(draft, elements)
    divide_among_programs(draft, "xr", layout="xr")
    store(draft, memory_order, value_over(draft, memory_order))


def _reduce_2d(draft: Draft, elements: int) -> None:
    """Write a reduction of each row, which is stored, or is used in a second pass as in a normalisation."""
    memory_order = _declare_matrix(draft, elements)
    divide_among_programs(draft, "x", layout="xr")
    row_result = _reduce_over_r(draft, layout="xr", input_axes=[memory_order], uneven=draft.chance(0.35))
    if draft.chance(0.7):
        store(draft, "x", row_result)
        return
    with loop_over_r(draft, layout="xr"):
        value = value_over(draft, memory_order)
        store(draft, memory_order, chain(draft, [value, row_result]))


def _scan(draft: Draft, elements: int) -> None:
    """Write a running sum or maximum along each row, which is carried from one tile to the next."""
    memory_order = _declare_matrix(draft, elements)
    divide_among_programs(draft, "x", layout="xr")
    carried = zero_tile(draft, ["XBLOCK", "1"])
    with loop_over_r(draft, layout="xr"):
        value = draft.let(f"tl.where(live, {value_over(draft, memory_order)}, 0)")
        if draft.chance(0.7):
            running_sum = draft.let(f"{carried} + tl.cumsum({value}, 1)")
            store(draft, memory_order, running_sum)
            draft.write(f"{carried} += tl.sum({value}, 1, keep_dims=True)")
        else:
            running_max = draft.let(f"tl.maximum({carried}, tl.associative_scan({value}, 1, larger))")
            store(draft, memory_order, running_max)
            draft.write(f"{carried} = tl.maximum({carried}, tl.max({value}, 1, keep_dims=True))")


# Outlines with the tiles XBLOCK, YBLOCK and RBLOCK.


def _declare_cube(draft: Draft, elements: int) -> Axes:
    """Declare the axes `x`, `y` and `r`, and return their order in a tile."""
    depth = draft.power_of_two(16, min(512, elements // 256))
    width = draft.power_of_two(16, int((elements // depth) ** 0.5))
    declare_axes(draft, x=elements // depth // width, y=width, r=depth)
    return draft.rng.choice(("xyr", "xyr", "xry", "rxy"))


def _pairwise(draft: Draft, elements: int) -> None:
    """Write two matrices that are broadcast against each other and reduced, as in a product or a distance."""
    layout = _declare_cube(draft, 16 * elements)
    divide_among_programs(draft, "xy", layout)
    second_matrix = draft.rng.choice(("yr", "ry"))
    store(draft, "xy", _reduce_over_r(draft, layout, input_axes=["xr", second_matrix]))


def _reduce_3d(draft: Draft, elements: int) -> None:
    """Write a batch of matrices, each combined with a vector and reduced."""
    layout = _declare_cube(draft, elements)
    divide_among_programs(draft, "xy", layout)
    matrices = draft.rng.choice(("xyr", "xry"))
    store(draft, "xy", _reduce_over_r(draft, layout, input_axes=[matrices, "xr"]))


def _map_3d(draft: Draft, elements: int) -> None:
    layout = _declare_cube(draft, elements)
    divide_among_programs(draft, "xyr", layout)
    input_axes = draft.rng.choice((["xyr"], ["xry"], ["xr", "yr"]))
    store(draft, layout, value_over(draft, *input_axes))


OUTLINES: dict[str, Sequence[Callable[[Draft, int], None]]] = {
    "1d": (_map_1d, _map_1d, _map_1d, _total, _recurrence, _recurrence),
    "rows": (_row_function, _row_function, _row_function, _sort_rows, _state_space),
    "2d": (_map_2d, _reduce_2d, _reduce_2d, _scan),
    "3d": (_pairwise, _pairwise, _pairwise, _reduce_3d, _map_3d),
}
"""The outlines of each tiling. Kernels of one tiling have the same tile sizes, and are swept alike."""


def generate(tiling: str, seed: int, max_elements: int = 2**25) -> Draft:
    """Return the kernel of a seed. `tiling` is a key of `OUTLINES`."""
    rng = random.Random(f"{tiling} {seed}")
    draft = Draft(rng=rng, domain=weighted_choice(rng, _DTYPE_WEIGHTS))
    write_outline = rng.choice(OUTLINES[tiling])
    elements = draft.power_of_two(max_elements // _SIZE_RANGE, max_elements)
    write_outline(draft, elements)
    return draft
