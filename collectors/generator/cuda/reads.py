"""The ways in which a generated CUDA kernel reads a value, at a point `row`, `column` and a `step`.

The code may use the macros of `kernels.py`, and the point's place in its block's tile: `down` and `across`.
"""

import math
import random
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

STAGED_STEPS = 8
"""How many steps' data a block copies to shared memory at a time."""
TABLE_ENTRIES = (2**8, 2**14, 2**20, 2**24)


@dataclass(frozen=True)
class Sizes:
    height: int
    width: int
    steps: int

    @property
    def points(self) -> int:
        return self.height * self.width

    @property
    def window_side(self) -> int:
        """The side of the smallest square that has a place for each step."""
        return math.isqrt(self.steps - 1) + 1


@dataclass(frozen=True)
class Read:
    """The code and the arrays of one way to read."""

    value: str
    """An expression for the value."""
    elements: int
    """The length of the array of floats that is read."""
    key_arrays: Mapping[str, str] = field(default_factory=dict)
    """By its name, the entry in the problem file of each array of indices."""
    is_constant: bool = False
    """Whether the array lies in constant memory."""
    prologue: str = ""
    """Statements for the start of the kernel."""
    staging: str = ""
    """Statements that fill shared memory, once for every `STAGED_STEPS` steps."""

    @property
    def uses_shared_memory(self) -> bool:
        return bool(self.prologue)


def planes(name: str, sizes: Sizes, rng: random.Random) -> Read:
    return Read(f"{name}[(step * height + row) * width + column]", sizes.points * sizes.steps)


def transposed_planes(name: str, sizes: Sizes, rng: random.Random) -> Read:
    return Read(f"{name}[(step * width + column) * height + row]", sizes.points * sizes.steps)


def structures(name: str, sizes: Sizes, rng: random.Random) -> Read:
    return Read(f"{name}[(row * width + column) * STEPS + step]", sizes.points * sizes.steps)


def by_row(name: str, sizes: Sizes, rng: random.Random) -> Read:
    return Read(f"{name}[row * STEPS + step]", sizes.height * sizes.steps)


def by_column(name: str, sizes: Sizes, rng: random.Random) -> Read:
    place = rng.choice(("step * width + column", "column * STEPS + step"))
    return Read(f"{name}[{place}]", sizes.width * sizes.steps)


def by_step(name: str, sizes: Sizes, rng: random.Random) -> Read:
    return Read(f"{name}[step]", sizes.steps, is_constant=rng.random() < 0.7)


def window(name: str, sizes: Sizes, rng: random.Random) -> Read:
    side = sizes.window_side
    value = f"{name}[(row + step / {side}) * (width + {side}) + column + step % {side}]"
    return Read(value, (sizes.height + side) * (sizes.width + side))


def gather(name: str, sizes: Sizes, rng: random.Random) -> Read:
    entries = rng.choice(TABLE_ENTRIES)
    scatter = rng.choice((16, 1024, entries))
    keys = f"(index + index * 7919 % {scatter + 1}) % {entries}"
    return Read(
        value=f"{name}[{name}_keys[row * width + column] + step]",
        elements=entries + sizes.steps,
        key_arrays={f"{name}_keys": f'{{ type = "int32", shape = [{sizes.points}], value = "{keys}" }}'},
    )


def staged_window(name: str, sizes: Sizes, rng: random.Random) -> Read:
    side = sizes.window_side
    prologue = f"""
    __shared__ float {name}_halo[BLOCK_HEIGHT + {side}][BLOCK_WIDTH + {side} + PADDING];
    for (int down = threadIdx.y; down < BLOCK_HEIGHT + {side}; down += THREADS_Y)
        for (int across = threadIdx.x; across < BLOCK_WIDTH + {side}; across += THREADS_X)
            if (top + down < height + {side} && left + across < width + {side})
                {name}_halo[down][across] = {name}[(top + down) * (width + {side}) + left + across];
    __syncthreads();"""
    return Read(
        value=f"{name}_halo[down + step / {side}][across + step % {side}]",
        elements=(sizes.height + side) * (sizes.width + side),
        prologue=prologue,
    )


def staged_by_row(name: str, sizes: Sizes, rng: random.Random) -> Read:
    return _staged_lines(name, sizes.height * sizes.steps, rng, "BLOCK_HEIGHT", "top", "height", "down")


def staged_by_column(name: str, sizes: Sizes, rng: random.Random) -> Read:
    return _staged_lines(name, sizes.width * sizes.steps, rng, "BLOCK_WIDTH", "left", "width", "across")


def _staged_lines(
    name: str, elements: int, rng: random.Random, count: str, first: str, limit: str, place: str
) -> Read:
    """Stage a few steps of each of the block's rows or columns.

    The last four arguments are code for those.
    """
    if rng.random() < 0.5:
        shape = f"[{count}][{STAGED_STEPS} + PADDING]"
        cell = "[{line}][{step}]"
    else:
        shape = f"[{STAGED_STEPS}][{count} + PADDING]"
        cell = "[{step}][{line}]"
    staged = cell.format(line="line", step="ahead")
    staging = f"""
        for (int at = THREAD; at < {count} * {STAGED_STEPS}; at += THREADS_X * THREADS_Y) {{
            const int line = at / {STAGED_STEPS}, ahead = at % {STAGED_STEPS};
            if ({first} + line < {limit} && first_step + ahead < STEPS)
                {name}_tile{staged} = {name}[({first} + line) * STEPS + first_step + ahead];
        }}"""
    return Read(
        value=f"{name}_tile{cell.format(line=place, step='step - first_step')}",
        elements=elements,
        prologue=f"\n    __shared__ float {name}_tile{shape};",
        staging=staging,
    )


ReadMaker = Callable[[str, Sizes, random.Random], Read]
STREAMING: tuple[ReadMaker, ...] = (planes, planes, planes, transposed_planes, structures, gather)
"""The reads that bring new data at each point and step."""
REUSING: tuple[ReadMaker, ...] = (
    by_row,
    by_column,
    by_step,
    window,
    window,
    gather,
    staged_window,
    staged_window,
    staged_by_row,
    staged_by_column,
)
