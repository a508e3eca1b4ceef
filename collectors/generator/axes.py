"""Writes the index code of a random Triton kernel: its axes, their tiles, and its loop.

Each function adds lines to a `Draft`, the kernel being written. An *axis* is a dimension of the work, named
by a letter. For `x`, the kernel has the length `X`, the tunable tile size `XBLOCK`, the present indices `x`
and their mask `x_in`. An axis is covered in one of three ways: divided among the programs of the launch, held
whole in one tile, or, for the axis `r` only, by a loop.

A `layout` lists the axes of the kernel's tiles in order. With the layout `"xr"`, `x` is a column of indices
and `r` is a row, so that they broadcast to a matrix. The order of the random draws must not change, since the
dataset names each kernel by its seed.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from collectors.generator.draft import Axes, Draft, Tensor

# One entry of each is drawn, so a repeated entry is more likely.
_QUARTERS_OF_LENGTH = (4, 4, 4, 3, 5)
_ODD_REMAINDERS = (0, 0, 0, 0, 0, 0, 0, 0, 0, 3)


def declare_axes(draft: Draft, **rough_lengths: int) -> None:
    """Give each axis a length near the one given. Most stay as they are, and a few become odd."""
    for axis, rough_length in rough_lengths.items():
        length = max(rough_length, 2) * draft.rng.choice(_QUARTERS_OF_LENGTH) // 4
        length += draft.rng.choice(_ODD_REMAINDERS)
        draft.lengths[axis] = length
        draft.add_integer(length, name=axis.upper())


def tile_size(draft: Draft, axis: str) -> str:
    """Return the name of an axis's tunable tile size, which becomes a parameter at its first use."""
    name = f"{axis.upper()}BLOCK"
    if name not in draft.tiles:
        draft.tiles.append(name)
    return name


def divide_among_programs(draft: Draft, axes: Axes, layout: Axes) -> None:
    """Give each program one tile of the axes. The longest is first, as a grid's other two stop at 65,535."""
    longest_first = sorted(axes, key=lambda axis: -draft.lengths[axis])
    for grid_axis, axis in enumerate(longest_first):
        draft.grid.append(axis)
        size = tile_size(draft, axis)
        _write_indices(draft, axis, layout, start=f"tl.program_id({grid_axis}) * {size}", size=size)


def hold_whole(draft: Draft, axis: str, layout: Axes) -> str:
    """Cover an axis with one tile, and return that tile's size: the next power of two, which is not tuned."""
    size = str(1 << (draft.lengths[axis] - 1).bit_length())
    _write_indices(draft, axis, layout, start="0", size=size)
    return size


@contextmanager
def loop_over_r(draft: Draft, layout: Axes, uneven: bool = False) -> Iterator[None]:
    """Open a loop over the axis `r`: in tiles if `r` is in the layout, and else one index at a time.

    Within the loop, `live` masks the indices before the end. If the loop is `uneven`, each `x` loads an end
    of its own, as sequences of different lengths do.
    """
    if uneven:
        ends = Tensor(
            elements=draft.lengths["x"], dtype="int32", fill="uniform", limit=draft.lengths["r"] + 1
        )
        end = draft.let(f"tl.load({draft.add_tensor(ends)} + x, mask=x_in, other=0)")
        latest_end = f"tl.max({end})"
    else:
        end = "R"
        latest_end = "R"
    is_tiled = "r" in layout
    stride = tile_size(draft, "r") if is_tiled else "1"
    with draft.block(f"for step in range(0, {latest_end}, {stride}):"):
        if is_tiled:
            _write_indices(draft, "r", layout, start="step", size=stride)
        else:
            one_element_shape = (1,) * len(layout)
            draft.write(f"r = step + tl.zeros({one_element_shape}, tl.int32)")
            draft.write("r_in = r < R")
        draft.write(f"live = r < {end}")
        yield


def zero_tile(draft: Draft, shape: Sequence[str]) -> str:
    """Write a tile of zeros for a loop to accumulate in, and return its variable."""
    return draft.let(f"tl.zeros(({', '.join(shape)},), tl.{draft.domain})")


def _write_indices(draft: Draft, axis: str, layout: Axes, start: str, size: str) -> None:
    """Write the indices of one tile of an axis, shaped to broadcast in the layout, and their mask."""
    indices = f"{start} + tl.arange(0, {size})"
    if len(layout) > 1:
        subscripts = [":" if other_axis == axis else "None" for other_axis in layout]
        indices += f"[{', '.join(subscripts)}]"
    draft.write(f"{axis} = {indices}")
    draft.write(f"{axis}_in = {axis} < {axis.upper()}")
