"""A kernel as it is being written: its lines, and the arguments that they need."""

import math
import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Literal

Fill = Literal["normal", "uniform", "nearby", "permutation", "zeros"]

_HEADER = """import triton
import triton.language as tl


@triton.jit
def larger(first, second):
    return tl.maximum(first, second)


@triton.jit
"""


@dataclass(frozen=True)
class Tensor:
    elements: int
    dtype: str
    fill: Fill
    limit: int = 100
    """`uniform` integers lie below this. `nearby` ones lie this far above their own position at most."""


@dataclass
class Draft:
    """An axis is a letter. `x` holds its indices, `X` is its length, and `XBLOCK` is its tile."""

    rng: random.Random
    domain: str
    """The dtype of the arithmetic."""
    lengths: dict[str, int] = field(default_factory=dict)
    grid: list[str] = field(default_factory=list)
    """The axes that are divided among programs."""
    tiles: list[str] = field(default_factory=list)
    constants: dict[str, int] = field(default_factory=dict)
    integers: dict[str, int] = field(default_factory=dict)
    tensors: dict[str, Tensor] = field(default_factory=dict)
    _lines: list[str] = field(default_factory=list)
    _depth: int = 1

    @property
    def is_float(self) -> bool:
        return self.domain.startswith("float")

    def chance(self, share: float) -> bool:
        return self.rng.random() < share

    def power_of_two(self, low: int, high: int) -> int:
        return 1 << self.rng.randint(low.bit_length() - 1, max(low, high).bit_length() - 1)

    def write(self, line: str) -> None:
        self._lines.append("    " * self._depth + line)

    def let(self, expression: str) -> str:
        name = f"v{len(self._lines)}"
        self.write(f"{name} = {expression}")
        return name

    @contextmanager
    def block(self, header: str) -> Iterator[None]:
        self.write(header)
        self._depth += 1
        yield
        self._depth -= 1

    def tensor(self, tensor: Tensor) -> str:
        name = f"t{len(self.tensors)}"
        self.tensors[name] = tensor
        return name

    def number(self, value: int, name: str = "") -> str:
        """An argument that the compiler may or may not know."""
        name = name or f"n{len(self.constants) + len(self.integers)}"
        (self.constants if self.chance(0.35) else self.integers)[name] = value
        return name

    def elements(self, axes: Sequence[str]) -> int:
        return math.prod(self.lengths[axis] for axis in axes)

    def source(self, name: str) -> str:
        constants = (f"{own}: tl.constexpr" for own in (*self.constants, *self.tiles))
        parameters = ", ".join([*self.tensors, *self.integers, *constants])
        return "\n".join([f"{_HEADER}def {name}({parameters}):", *self._lines, ""])


def position(axes: Sequence[str]) -> str:
    """The offset in a dense tensor whose last axis is contiguous."""
    *outer, last = axes
    return f"({position(outer)} * {last.upper()} + {last})" if outer else last


def mask(axes: Sequence[str]) -> str:
    return " & ".join(f"{axis}_in" for axis in sorted(axes))
