"""Generated kernels' tiles, loops, reductions and scans. Any tile size gives the same result."""

import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from collectors.generator.arithmetic import chain, value_over
from collectors.generator.draft import Draft, Tensor
from collectors.generator.memory import store, update

_DOMAINS = {"float32": 75, "int32": 17, "int64": 5, "float64": 3}


def _declare(draft: Draft, **lengths: int) -> None:
    """Most lengths are multiples of 16, and some of those are no power of two."""
    for axis, length in lengths.items():
        length = max(length, 2) * draft.rng.choice((4, 4, 4, 3, 5)) // 4 + draft.rng.choice((0,) * 9 + (3,))
        draft.lengths[axis] = length
        draft.number(length, axis.upper())


def _index(draft: Draft, axis: str, layout: Sequence[str], start: str, tile: str, end: str = "") -> None:
    spread = f"[{', '.join(':' if own == axis else 'None' for own in layout)}]" * (len(layout) > 1)
    draft.write(f"{axis} = {start} + tl.arange(0, {tile}){spread}")
    draft.write(f"{axis}_in = {axis} < {end or axis.upper()}")


def _tile(draft: Draft, axis: str) -> str:
    if (name := f"{axis.upper()}BLOCK") not in draft.tiles:
        draft.tiles.append(name)
    return name


def _across_programs(draft: Draft, axes: Sequence[str], layout: Sequence[str]) -> None:
    """The longest axis comes first, as a grid's other two are limited to 65,535."""
    for number, axis in enumerate(sorted(axes, key=lambda axis: -draft.lengths[axis])):
        draft.grid.append(axis)
        _index(draft, axis, layout, f"tl.program_id({number}) * {_tile(draft, axis)}", _tile(draft, axis))


def _whole(draft: Draft, axis: str, layout: Sequence[str]) -> str:
    """Returns the tile, which holds all of the axis."""
    tile = str(1 << (draft.lengths[axis] - 1).bit_length())
    _index(draft, axis, layout, "0", tile)
    return tile


@contextmanager
def _loop(draft: Draft, layout: Sequence[str], uneven: bool = False) -> Iterator[None]:
    """Over `r`: in tiles if it is in the layout, else one at a time. If uneven, each `x` has its own end."""
    end = stop = "R"
    if uneven:
        ends = draft.tensor(Tensor(draft.lengths["x"], "int32", "uniform", draft.lengths["r"] + 1))
        end = draft.let(f"tl.load({ends} + x, mask=x_in, other=0)")
        stop = f"tl.max({end})"
    with draft.block(f"for step in range(0, {stop}, {_tile(draft, 'r') if 'r' in layout else 1}):"):
        if "r" in layout:
            _index(draft, "r", layout, "step", "RBLOCK")
        else:
            draft.write(f"r = step + tl.zeros({(1,) * len(layout)}, tl.int32)")
            draft.write("r_in = r < R")
        draft.write(f"live = r < {end}")
        yield


def _zeros(draft: Draft, tiles: Sequence[str]) -> str:
    return draft.let(f"tl.zeros(({', '.join(tiles)},), tl.{draft.domain})")


def _reduce(draft: Draft, layout: Sequence[str], spans: Sequence[Sequence[str]], uneven: bool = False) -> str:
    """Reduces over `r`, either in each iteration or once after the loop."""
    function, combine = draft.rng.choice([("sum", "{} + {}")] * 2 + [("max", "tl.maximum({}, {})")])
    reduction, eager = f"tl.{function}({{}}, {layout.index('r')}, keep_dims=True)", draft.chance(0.55)
    total = _zeros(draft, ["1" if eager and axis == "r" else _tile(draft, axis) for axis in layout])
    with _loop(draft, layout, uneven):
        value = f"tl.where(live, {value_over(draft, *spans)}, 0)"
        draft.write(f"{total} = {combine.format(total, reduction.format(value) if eager else value)}")
    result = total if eager else draft.let(reduction.format(total))
    return draft.let(f"{result} / R") if draft.is_float and function == "sum" else result


def _map(draft: Draft, elements: int) -> None:
    _declare(draft, x=elements)
    _across_programs(draft, "x", "x")
    value = value_over(draft, "x")
    for _ in range(draft.rng.choice((1, 1, 1, 2, 3))):
        store(draft, "x", value := chain(draft, [value]))


def _total(draft: Draft, elements: int) -> None:
    _declare(draft, x=elements)
    _across_programs(draft, "x", "x")
    update(draft, "0", 1, f"tl.sum(tl.where(x_in, tl.abs({value_over(draft, 'x')}), 0))")


def _recurrence(draft: Draft, elements: int) -> None:
    steps = draft.power_of_two(4, 256)
    _declare(draft, x=elements // steps, r=steps)
    _across_programs(draft, "x", "x")
    state, every_step = _zeros(draft, ["XBLOCK"]), draft.chance(0.4)
    with _loop(draft, "x", uneven=not every_step and draft.chance(0.5)):
        decay = "* 0.5" if draft.is_float else "* 3"
        draft.write(f"{state} = tl.where(live, {state} {decay} + {value_over(draft, 'rx')}, {state})")
        if every_step:
            store(draft, "rx", state)
    store(draft, "x", state)


def _rows(draft: Draft, elements: int, widest: int) -> str:
    width = draft.power_of_two(16, widest)
    _declare(draft, x=elements // width, y=width)
    _across_programs(draft, "x", "xy")
    return _whole(draft, "y", "xy")


def _row_function(draft: Draft, elements: int) -> None:
    """Reductions and scans of rows that are held in registers."""
    _rows(draft, elements, 1024)
    value = value_over(draft, "xy")
    for _ in range(draft.rng.randint(1, 3)):
        scale = " / Y" * draft.is_float
        forms = (f"tl.sum({{}}, 1, keep_dims=True){scale}", "tl.max({}, 1, keep_dims=True)")
        form = draft.rng.choice((*forms, *forms, f"tl.cumsum({{}}, 1){scale}"))
        value = chain(draft, [value, draft.let(form.format(f"tl.where(y_in, {value}, 0)"))])
    store(draft, "xy", value)


def _sort(draft: Draft, elements: int) -> None:
    _rows(draft, elements // 2, 128)
    store(draft, "xy", draft.let(f"tl.sort(tl.where(y_in, {value_over(draft, 'xy')}, 0), 1)"))


def _state_space(draft: Draft, elements: int) -> None:
    """A matrix of state, which takes an outer product and is read out at each step."""
    steps = draft.power_of_two(8, 256)
    state = _zeros(draft, ["XBLOCK", _rows(draft, 4 * elements // steps, 128)])
    _declare(draft, r=steps)
    with _loop(draft, "xy"):
        draft.write(f"{state} = {state} {'* 0.5' * draft.is_float} + {value_over(draft, 'rx', 'ry')}")
        store(draft, "rx", draft.let(f"tl.sum(tl.where(y_in, {state}, 0), 1, keep_dims=True)"))


def _matrix(draft: Draft, elements: int) -> Sequence[str]:
    """Returns the order of the axes in memory."""
    width = draft.power_of_two(64, min(16384, elements // 64))
    _declare(draft, x=elements // width, r=width)
    return "xr" if draft.chance(0.75) else "rx"


def _map_2d(draft: Draft, elements: int) -> None:
    order = _matrix(draft, elements)
    _across_programs(draft, "xr", "xr")
    store(draft, order, value_over(draft, order))


def _reduce_2d(draft: Draft, elements: int) -> None:
    order = _matrix(draft, elements)
    _across_programs(draft, "x", "xr")
    total = _reduce(draft, "xr", [order], uneven=draft.chance(0.35))
    if draft.chance(0.7):
        store(draft, "x", total)
        return
    with _loop(draft, "xr"):
        store(draft, order, chain(draft, [value_over(draft, order), total]))


def _scan(draft: Draft, elements: int) -> None:
    order = _matrix(draft, elements)
    _across_programs(draft, "x", "xr")
    carried = _zeros(draft, ["XBLOCK", "1"])
    with _loop(draft, "xr"):
        value = draft.let(f"tl.where(live, {value_over(draft, order)}, 0)")
        if draft.chance(0.7):
            store(draft, order, draft.let(f"{carried} + tl.cumsum({value}, 1)"))
            draft.write(f"{carried} += tl.sum({value}, 1, keep_dims=True)")
        else:
            store(draft, order, draft.let(f"tl.maximum({carried}, tl.associative_scan({value}, 1, larger))"))
            draft.write(f"{carried} = tl.maximum({carried}, tl.max({value}, 1, keep_dims=True))")


def _cube(draft: Draft, elements: int) -> Sequence[str]:
    """Returns the order of the tile's axes."""
    depth = draft.power_of_two(16, min(512, elements // 256))
    width = draft.power_of_two(16, int((elements // depth) ** 0.5))
    _declare(draft, x=elements // depth // width, y=width, r=depth)
    return draft.rng.choice(("xyr", "xyr", "xry", "rxy"))


def _pairwise(draft: Draft, elements: int) -> None:
    """Two matrices are broadcast against each other and reduced, as in a product or a distance."""
    layout = _cube(draft, 16 * elements)
    _across_programs(draft, "xy", layout)
    store(draft, "xy", _reduce(draft, layout, ["xr", draft.rng.choice(("yr", "ry"))]))


def _reduce_3d(draft: Draft, elements: int) -> None:
    layout = _cube(draft, elements)
    _across_programs(draft, "xy", layout)
    store(draft, "xy", _reduce(draft, layout, [draft.rng.choice(("xyr", "xry")), "xr"]))


def _map_3d(draft: Draft, elements: int) -> None:
    layout = _cube(draft, elements)
    _across_programs(draft, "xyr", layout)
    store(draft, layout, value_over(draft, *draft.rng.choice((["xyr"], ["xry"], ["xr", "yr"]))))


OUTLINES: dict[str, Sequence[Callable[[Draft, int], None]]] = {
    "1d": (_map, _map, _map, _total, _recurrence, _recurrence),
    "rows": (_row_function, _row_function, _row_function, _sort, _state_space),
    "2d": (_map_2d, _reduce_2d, _reduce_2d, _scan),
    "3d": (_pairwise, _pairwise, _pairwise, _reduce_3d, _map_3d),
}
"""By the tiles that they have, and so by the space that they are swept over."""


def generate(tiling: str, seed: int, max_elements: int = 2**25) -> Draft:
    rng = random.Random(f"{tiling} {seed}")
    draft = Draft(rng, rng.choices(list(_DOMAINS), list(_DOMAINS.values()))[0])
    rng.choice(OUTLINES[tiling])(draft, draft.power_of_two(max_elements >> 6, max_elements))
    return draft
