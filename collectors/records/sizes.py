"""The sizes of a call by name, and the formulas that tie one size, or a grid, to others."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from collectors.records.config import Config

Sizes = Mapping[str, int]
"""Numbers by names such as `M`, `a.shape[0]` and `a.stride(1)`.

`grid[0]` is an axis of a grid that the host computed, and `grid.n` a variable that a grid function reads.
"""
ALIGNMENT = 16
"""Triton compiles another binary for a size that is no multiple of this, often one with no vector loads."""


def cdiv(size: int, divisor: int) -> int:
    """Divide and round up, in integers."""
    return -(-size // divisor)


def is_of_grid(name: str) -> bool:
    """Return whether a size is an axis of the grid, or a variable of the grid function."""
    return name.startswith(("grid[", "grid."))


def rule_inputs(sizes: Sizes, grid_inputs: Sizes, script_grid: Sequence[int]) -> Sizes:
    """Return all the numbers that a rule may read of a call."""
    return {**grid_inputs, **sizes, "grid.programs": math.prod(script_grid)}


def dimensions_of_tensors(names: Iterable[str]) -> dict[str, list[str]]:
    """Return the names of each tensor's dimensions, such as `x.shape[0]`, among the names of some sizes."""
    dimensions: dict[str, list[str]] = {}
    for name in names:
        tensor, is_dimension, _ = name.partition(".shape[")
        if is_dimension:
            dimensions.setdefault(tensor, []).append(name)
    return dimensions


def with_element_counts(sizes: Sizes) -> dict[str, int]:
    """Return a call's sizes, and the product of each tensor's dimensions under a name such as `x.numel()`."""
    completed = dict(sizes)
    for tensor, dimensions in dimensions_of_tensors(sizes).items():
        completed[f"{tensor}.numel()"] = math.prod(sizes[name] for name in dimensions)
    return completed


def doublings_between(first: Sizes, second: Sizes) -> float:
    """Return how far apart two calls are: the doublings between the values of the size that differs most."""
    doublings = 0.0
    for name in first.keys() & second.keys():
        ratio = max(1, abs(first[name])) / max(1, abs(second[name]))
        doublings = max(doublings, abs(math.log2(ratio)))
    return doublings


@dataclass(frozen=True)
class Formula:
    """A size that follows others: `factor` times the product of `cdiv(size, divisor)`, plus `offset`."""

    factor: int
    terms: tuple[tuple[str, int], ...] = ()
    """The name of a size and a divisor, for each part of the product."""
    offset: int = 0

    def value(self, sizes: Sizes) -> int:
        product = math.prod(cdiv(sizes[name], divisor) for name, divisor in self.terms)
        return self.factor * product + self.offset

    def text(self, read: Callable[[str], str] = str, divide: str = "cdiv") -> str:
        """Write the formula as Python. `read` gives the code for a size, and `divide` names `cdiv`."""
        parts = []
        if self.factor != 1 or not self.terms:
            parts.append(str(self.factor))
        for name, divisor in self.terms:
            parts.append(read(name) if divisor == 1 else f"{divide}({read(name)}, {divisor})")
        product = " * ".join(parts)
        if not self.offset:
            return product
        sign = "-" if self.offset < 0 else "+"
        return f"{product} {sign} {abs(self.offset)}"


def with_tied(axes: Sizes, ties: Mapping[str, Formula]) -> dict[str, int]:
    """Compute all sizes from the independent `axes`. A formula reads only those, and the ties before it."""
    sizes = dict(axes)
    for name, formula in ties.items():
        sizes[name] = formula.value(sizes)
    return sizes


@dataclass(frozen=True)
class Scaling:
    """The powers of a constant by which a CUDA launch's grid, block and dynamic shared memory grow.

    A power of -1 for an axis of the grid means that the axis is halved when the constant is doubled.
    """

    constant: str
    grid: tuple[int, ...]
    block: tuple[int, ...]
    shared: int


@dataclass(frozen=True)
class GridTerm:
    """A factor `cdiv(size, constant)` of one axis of a grid that the host computed."""

    axis: int
    size: str
    constant: str
    block: int
    """The script's value of the constant."""


def grid_factors(terms: Sequence[GridTerm], inputs: Sizes, config: Config) -> list[int]:
    """Return the product of each axis's terms, with the block sizes of `config`, or else the script's."""
    factors = [1, 1, 1]
    for term in terms:
        block = int(config.get(term.constant, term.block))
        factors[term.axis] *= cdiv(inputs.get(term.size, 0), max(1, block))
    return factors


def without_grid_factors(sizes: Sizes, terms: Sequence[GridTerm]) -> dict[str, int]:
    """Divide each `grid[i]` among the sizes by its terms. An axis that they do not divide is left out."""
    reduced = dict(sizes)
    for axis, factor in enumerate(grid_factors(terms, sizes, {})):
        name = f"grid[{axis}]"
        if name not in reduced:
            continue
        programs = reduced.pop(name)
        if factor > 0 and programs % factor == 0:
            reduced[name] = programs // factor
    return reduced


def recomputed_grid(
    grid: Sequence[int], terms: Sequence[GridTerm], inputs: Sizes, config: Config
) -> tuple[int, ...]:
    """Return the grid for a configuration's block sizes. The terms must be factors of `grid`."""
    old_factors = grid_factors(terms, inputs, {})
    new_factors = grid_factors(terms, inputs, config)
    axes = zip(grid, old_factors, new_factors, strict=False)
    return tuple(programs // old * new for programs, old, new in axes)
