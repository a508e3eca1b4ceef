"""The sizes of a call by name, and the formulas that tie one size, or a grid, to others."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

Sizes = Mapping[str, int]
"""By names such as `M`, `a.shape[0]` and `a.stride(1)`.

`grid[0]` is an axis of a grid that the host computed, and `grid.n` a variable that a grid function reads.
"""
ALIGNMENT = 16
"""Triton compiles another binary for a size that is no multiple of this, often one with no vector loads."""


def cdiv(size: int, divisor: int) -> int:
    return -(-size // divisor)


def is_of_grid(name: str) -> bool:
    return name.startswith(("grid[", "grid."))


def rule_inputs(sizes: Sizes, grid_inputs: Sizes, own_grid: Sequence[int]) -> Sizes:
    """All that a rule may read of a call."""
    return {**grid_inputs, **sizes, "grid.programs": math.prod(own_grid)}


def doublings_between(one: Sizes, other: Sizes) -> float:
    """Of the size that differs most."""
    pairs = ((value, other[name]) for name, value in one.items() if name in other)
    return max((abs(math.log2(max(1, abs(a)) / max(1, abs(b)))) for a, b in pairs), default=0.0)


@dataclass(frozen=True)
class Formula:
    """`factor` times the product of each term's `cdiv(size, divisor)`, plus `offset`."""

    factor: int
    terms: tuple[tuple[str, int], ...] = ()
    offset: int = 0

    def value(self, sizes: Sizes) -> int:
        return self.factor * math.prod(cdiv(sizes[name], by) for name, by in self.terms) + self.offset

    def text(self, read: Callable[[str], str] = str, divide: str = "cdiv") -> str:
        parts = [read(name) if by == 1 else f"{divide}({read(name)}, {by})" for name, by in self.terms]
        product = " * ".join([str(self.factor)] * (self.factor != 1 or not parts) + parts)
        return f"{product} {'+-'[self.offset < 0]} {abs(self.offset)}" if self.offset else product


def with_tied(axes: Sizes, ties: Mapping[str, Formula]) -> dict[str, int]:
    """All sizes, from the independent ones. A formula reads only those, and the ties before it."""
    sizes = dict(axes)
    for name, formula in ties.items():
        sizes[name] = formula.value(sizes)
    return sizes


@dataclass(frozen=True)
class GridTerm:
    """An axis of the host's grid has the factor `cdiv(size, block)`, where `block` is this constant."""

    axis: int
    size: str
    constant: str
    block: int
    """The script's own value."""


def grid_factors(terms: Sequence[GridTerm], inputs: Sizes, config: Mapping[str, Any]) -> list[int]:
    """For each axis, the product of its terms, with any block sizes that `config` has."""
    factors = [1, 1, 1]
    for term in terms:
        factors[term.axis] *= cdiv(inputs.get(term.size, 0), max(1, config.get(term.constant, term.block)))
    return factors


def without_grid_factors(sizes: Sizes, terms: Sequence[GridTerm]) -> dict[str, int]:
    """With each `grid[i]` divided by its terms, or left out if they do not divide it."""
    reduced = dict(sizes)
    for axis, factor in enumerate(grid_factors(terms, sizes, {})):
        if (name := f"grid[{axis}]") in reduced:
            size = reduced.pop(name)
            reduced |= {name: size // factor} if factor > 0 and size % factor == 0 else {}
    return reduced


def recomputed_grid(
    grid: Sequence[int], terms: Sequence[GridTerm], inputs: Sizes, config: Mapping[str, Any]
) -> tuple[int, ...]:
    """The grid for a configuration's block sizes. `grid` must have the terms as factors."""
    factors = zip(grid, grid_factors(terms, inputs, {}), grid_factors(terms, inputs, config), strict=False)
    return tuple(size // own * new for size, own, new in factors)
