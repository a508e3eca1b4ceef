"""The state of a random Triton kernel while it is being written: its lines, and the arguments that they need.

The other modules of `collectors.generator` add to a `Draft`, and pass pieces of its code around as strings.

An *axis* is one dimension of the kernel's work, and is named by a letter. For the axis `x`, the kernel has:

- `X`, the axis's length;
- `XBLOCK`, the tunable size of its tile, which is the part that is handled at once;
- `x`, the indices of the present tile, and `x_in`, the mask of those that are in bounds.
"""

import math
import random
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Literal, TypeVar

Axes = Sequence[str]
"""Axes in order, usually as one string such as `"xy"`."""
Fill = Literal["normal", "uniform", "nearby", "permutation", "zeros"]
"""How the launching script fills a tensor. Outputs are `zeros`."""
_Choice = TypeVar("_Choice")

_CONSTANT_SHARE = 0.35
_INDENT = "    "
_HEADER = """import triton
import triton.language as tl


@triton.jit
def larger(first, second):
    return tl.maximum(first, second)


@triton.jit
"""


@dataclass(frozen=True)
class Tensor:
    """The description of a flat tensor that the launching script must allocate for the kernel."""

    elements: int
    dtype: str
    fill: Fill
    limit: int = 100
    """`uniform` integers lie below this. `nearby` ones lie less than this far above their own position."""


@dataclass
class Draft:
    """A kernel's code so far, with all that is needed to launch it."""

    rng: random.Random
    """The source of every random choice."""
    domain: str
    """The dtype of the arithmetic. Loaded values are converted to it."""
    lengths: dict[str, int] = field(default_factory=dict)
    """The length of each axis."""
    grid: list[str] = field(default_factory=list)
    """The axes that are divided among programs, in the order of the launch's grid."""
    tiles: list[str] = field(default_factory=list)
    """The names of the tunable tile sizes."""
    constants: dict[str, int] = field(default_factory=dict)
    """The integer arguments that the compiler knows."""
    integers: dict[str, int] = field(default_factory=dict)
    """The integer arguments that are known only at run time."""
    tensors: dict[str, Tensor] = field(default_factory=dict)
    _lines: list[str] = field(default_factory=list)
    _indent_level: int = 1

    @property
    def is_float(self) -> bool:
        return self.domain.startswith("float")

    def elements(self, axes: Axes) -> int:
        """Return the number of elements of a dense tensor over the axes."""
        return math.prod(self.lengths[axis] for axis in axes)

    def chance(self, probability: float) -> bool:
        """Draw True with the given probability."""
        return self.rng.random() < probability

    def power_of_two(self, low: int, high: int) -> int:
        """Draw a power of two from `low` up to `high`, or `low` itself if `high` is smaller."""
        lowest_exponent = low.bit_length() - 1
        highest_exponent = max(low, high).bit_length() - 1
        return 1 << self.rng.randint(lowest_exponent, highest_exponent)

    def write(self, line: str) -> None:
        """Add a line to the kernel's body."""
        self._lines.append(_INDENT * self._indent_level + line)

    def let(self, expression: str) -> str:
        """Add a line that assigns an expression to a new variable, and return the variable's name."""
        name = f"v{len(self._lines)}"
        self.write(f"{name} = {expression}")
        return name

    @contextmanager
    def block(self, header: str) -> Iterator[None]:
        """Add a header such as a `for` line, and indent the lines that are added within this context."""
        self.write(header)
        self._indent_level += 1
        yield
        self._indent_level -= 1

    def add_tensor(self, tensor: Tensor) -> str:
        """Add a pointer argument, and return its name."""
        name = f"t{len(self.tensors)}"
        self.tensors[name] = tensor
        return name

    def add_integer(self, value: int, name: str = "") -> str:
        """Add an integer argument, which at random is a compile-time constant, and return its name."""
        name = name or f"n{len(self.constants) + len(self.integers)}"
        if self.chance(_CONSTANT_SHARE):
            self.constants[name] = value
        else:
            self.integers[name] = value
        return name

    def source(self, name: str) -> str:
        """Return the text of a Python module that defines the kernel under `name`."""
        constants = [f"{constant}: tl.constexpr" for constant in (*self.constants, *self.tiles)]
        parameters = ", ".join([*self.tensors, *self.integers, *constants])
        return "\n".join([f"{_HEADER}def {name}({parameters}):", *self._lines, ""])


def weighted_choice(rng: random.Random, weights: Mapping[_Choice, int]) -> _Choice:
    """Draw one of a mapping's keys, with a probability in proportion to its value."""
    [choice] = rng.choices(list(weights), list(weights.values()))
    return choice


def dense_offset(axes: Axes) -> str:
    """Return the code for an element's offset in a dense tensor whose last axis is contiguous."""
    *outer_axes, last_axis = axes
    if not outer_axes:
        return last_axis
    return f"({dense_offset(outer_axes)} * {last_axis.upper()} + {last_axis})"


def bounds_mask(axes: Axes) -> str:
    """Return the code for the mask of the elements that are in bounds on all the axes."""
    return " & ".join(f"{axis}_in" for axis in sorted(axes))
