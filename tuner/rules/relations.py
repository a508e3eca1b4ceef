"""Finds which of a call's sizes vary independently, and a formula for each of the others.

A call has dozens of sizes: its integer arguments, the dimensions and strides of its tensors, and its grid.
Across the shapes of one kernel, most are fixed or follow from a few. Those few are the axes, and a formula
for another size is a tie. Ties are found by trying simple formulas until one fits all the shapes.

A wrong tie does no harm. A rule is served only to calls that meet all its ties, so it is just served less.
`coincidences.py` tests the doubtful ones.
"""

import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from collectors.records.sizes import Formula, Sizes, is_of_grid, with_element_counts, with_tied
from perfmodel.analysis.integers import Array

MAX_FACTORS = 3
"""The most sizes that a formula multiplies."""
BLOCKS = tuple(2**power for power in range(1, 15))
"""The divisors that are tried, for a size that counts the tiles of another."""
ENOUGH_SHAPES = 4
"""With fewer, a formula with two free numbers would fit sizes that have nothing to do with each other."""

_Column = tuple[int, ...]
"""One size's value at each shape."""


@dataclass(frozen=True)
class Relations:
    """The independent sizes of a kernel's calls, and how all the other sizes follow from those."""

    axes: tuple[str, ...]
    ties: Mapping[str, Formula]
    """In order: a formula reads only the axes, and the ties before it."""

    @property
    def computed(self) -> list[str]:
        """The tied sizes that are neither fixed nor always equal to another."""
        ties = self.ties.items()
        return [name for name, formula in ties if formula.terms and formula != _copy_of(formula.terms[0][0])]

    def on_axes(self, sizes: Sizes) -> dict[str, int]:
        """Return only the independent ones of a call's sizes."""
        sizes = with_element_counts(sizes)
        return {name: sizes[name] for name in self.axes}

    def complete(self, axes: Sizes) -> dict[str, int]:
        """Compute all of a call's sizes from the independent ones."""
        return with_tied(axes, self.ties)

    def complete_along(self, axes: Sizes, axis: str, values: Array) -> dict[str, Array | int]:
        """Compute all sizes for many values of one axis at once. Sizes that follow that axis are arrays."""
        sizes: dict[str, Array | int] = {**axes, axis: values}
        for name, formula in self.ties.items():
            product: Array | int = 1
            for term, divisor in formula.terms:
                rounded_up = (sizes[term] + divisor - 1) // divisor
                product = product * rounded_up
            sizes[name] = formula.factor * product + formula.offset
        return sizes


def find_relations(shapes: Sequence[Sizes], independent: Collection[str] = ()) -> Relations:
    """Find the axes and the ties among the sizes that all of `shapes` have. `independent` ones stay axes."""
    names = [name for name in shapes[0] if all(name in shape for shape in shapes)]
    columns = {name: tuple(shape[name] for shape in shapes) for name in names}
    fixed = {name: Formula(column[0]) for name, column in columns.items() if len(set(column)) == 1}

    # Of sizes that are always equal, the first stands for the others. A size of the grid comes last.
    equal_sizes: dict[_Column, list[str]] = {}
    for name in sorted((name for name in names if name not in fixed), key=is_of_grid):
        equal_sizes.setdefault(columns[name], []).append(name)
    copies = {}
    for first, *others in equal_sizes.values():
        for name in others:
            copies[name] = _copy_of(first)

    # Every group starts as an axis. From the least prominent on, each is tied to the others if possible.
    groups = sorted(
        equal_sizes.values(), key=lambda group: _prominence(group, columns[group[0]]), reverse=True
    )
    axes = [group[0] for group in groups]
    computed: dict[str, Formula] = {}
    for name in axes[::-1]:
        if name in independent:
            continue
        other_axes = {other: columns[other] for other in axes if other != name}
        if formula := _formula(name, columns[name], other_axes):
            axes.remove(name)
            computed = {name: formula} | computed  # An earlier formula may read this size.
    return Relations(axes=tuple(sorted(axes, key=names.index)), ties=fixed | computed | copies)


def _copy_of(name: str) -> Formula:
    return Formula(1, ((name, 1),))


def _prominence(equal_names: Sequence[str], column: _Column) -> tuple[int, bool, int]:
    """Rank a group of equal sizes by how much it looks like an axis.

    A length is a dimension of several tensors, is passed as an argument, and is smaller than the strides and
    products that follow from it. A count of its tiles shows only in the grid.
    """
    outside_grid = [name for name in equal_names if not is_of_grid(name)]
    is_argument = any(name.isidentifier() for name in outside_grid)
    smallness = -max(column) if outside_grid else 0
    return len(outside_grid), is_argument, smallness


def _formula(name: str, wanted: _Column, others: Mapping[str, _Column]) -> Formula | None:
    """Return the simplest formula of the `others` that gives a size at every shape, or None."""
    if not others:
        return None
    shapes = [dict(zip(others, row, strict=True)) for row in zip(*others.values(), strict=True)]
    guesses = _simple_guesses(wanted, shapes)
    if len(set(wanted)) >= ENOUGH_SHAPES or is_of_grid(name):
        guesses = itertools.chain(guesses, _bold_guesses(wanted, shapes))
    for guess in guesses:
        if tuple(guess.value(shape) for shape in shapes) == wanted:
            return guess
    return None


def _simple_guesses(wanted: _Column, shapes: Sequence[Sizes]) -> Iterator[Formula]:
    """Yield formulas with one free number: multiples of products, counts of tiles, and a size plus one."""
    largest = max(wanted)
    largest_shape = shapes[wanted.index(largest)]
    for count in range(1, MAX_FACTORS + 1):
        products = [
            _scaled_to(largest, largest_shape, terms=tuple((name, 1) for name in factors))
            for factors in itertools.combinations_with_replacement(largest_shape, count)
        ]
        # Several may fit. A product of different sizes is likelier than a square, and so is a small factor.
        yield from sorted(products, key=lambda product: (-len(set(product.terms)), product.factor))
    for name, value in largest_shape.items():
        apparent_divisor = max(1, round(value / (largest or 1)))
        for divisor in (*BLOCKS, apparent_divisor):
            yield Formula(1, ((name, divisor),))
        yield Formula(1, ((name, 1),), offset=1)  # As the offsets of sequences are one more than those.


def _bold_guesses(wanted: _Column, shapes: Sequence[Sizes]) -> Iterator[Formula]:
    """Yield formulas with two free numbers: multiples of counts of tiles, and straight lines."""
    smallest = min(wanted)
    largest = max(wanted)
    smallest_shape = shapes[wanted.index(smallest)]
    largest_shape = shapes[wanted.index(largest)]
    for name in largest_shape:
        for block in BLOCKS:
            yield _scaled_to(largest, largest_shape, terms=((name, block),))
            for other in largest_shape:
                yield _scaled_to(largest, largest_shape, terms=((name, block), (other, 1)))
        slope = (largest - smallest) // (largest_shape[name] - smallest_shape[name] or 1)
        yield Formula(slope, ((name, 1),), offset=largest - slope * largest_shape[name])


def _scaled_to(value: int, shape: Sizes, terms: tuple[tuple[str, int], ...]) -> Formula:
    """Return the product of some terms, with the factor that would make it `value` at one shape."""
    unscaled = Formula(1, terms).value(shape)
    return Formula(value // (unscaled or 1), terms)
