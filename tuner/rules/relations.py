"""Finds which of a call's sizes vary independently, and a formula for each of the others."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from collectors.records.sizes import Formula, Sizes, is_of_grid, with_tied
from perfmodel.analysis.integers import Array

MAX_FACTORS = 3
BLOCKS = tuple(2**power for power in range(1, 15))
ENOUGH_SHAPES = 4
"""With fewer, a formula with two free numbers would fit sizes that have nothing to do with each other."""

Columns = Mapping[str, tuple[int, ...]]
"""Each size's value at each shape."""


@dataclass(frozen=True)
class Relations:
    axes: tuple[str, ...]
    ties: Mapping[str, Formula]

    def on_axes(self, sizes: Sizes) -> dict[str, int]:
        return {name: sizes[name] for name in self.axes}

    def complete(self, axes: Sizes) -> dict[str, int]:
        return with_tied(axes, self.ties)

    def complete_along(self, axes: Sizes, axis: str, values: Array) -> dict[str, Array | int]:
        """Compute all sizes for many values of one axis at once. A size that follows it is an array."""
        sizes: dict[str, Array | int] = {**axes, axis: values}
        for name, formula in self.ties.items():
            product: Array | int = 1
            for term, divisor in formula.terms:
                rounded_up = (sizes[term] + divisor - 1) // divisor
                product = product * rounded_up
            sizes[name] = formula.factor * product + formula.offset
        return sizes


def find_relations(shapes: Sequence[Sizes]) -> Relations:
    """Over the sizes that all `shapes` have. A wrong formula only keeps a rule from being served."""
    names = [name for name in shapes[0] if all(name in shape for shape in shapes)]
    columns = {name: tuple(shape[name] for shape in shapes) for name in names}
    fixed = {name: Formula(column[0]) for name, column in columns.items() if len(set(column)) == 1}
    equals: dict[tuple[int, ...], list[str]] = {}
    for name in sorted(columns.keys() - fixed.keys(), key=lambda name: (is_of_grid(name), names.index(name))):
        equals.setdefault(columns[name], []).append(name)

    def prominence(group: list[str]) -> tuple[int, bool, int]:
        """A length is an argument and a dimension of several tensors. A count of its tiles is not."""
        own = [name for name in group if not is_of_grid(name)]
        return len(own), any(map(str.isidentifier, own)), -max(columns[group[0]]) * bool(own)

    axes = [group[0] for group in sorted(equals.values(), key=prominence, reverse=True)]
    computed: dict[str, Formula] = {}
    for name in axes[::-1]:
        others = {other: columns[other] for other in axes if other != name}
        if formula := _formula(name, columns[name], others):
            axes.remove(name)
            computed = {name: formula} | computed
    copies = {name: Formula(1, ((group[0], 1),)) for group in equals.values() for name in group[1:]}
    return Relations(tuple(sorted(axes, key=names.index)), fixed | computed | copies)


def _formula(name: str, wanted: tuple[int, ...], others: Columns) -> Formula | None:
    shapes = [{other: column[row] for other, column in others.items()} for row in range(len(wanted))]
    ample = len(set(wanted)) >= ENOUGH_SHAPES or is_of_grid(name)
    guesses = _guesses(wanted, shapes, ample) if others else ()
    return next((guess for guess in guesses if tuple(map(guess.value, shapes)) == wanted), None)


def _guesses(wanted: tuple[int, ...], shapes: Sequence[Sizes], ample: bool) -> Iterator[Formula]:
    """Formulas that fit the shape at which the size is largest, simplest first."""
    (least, small), (most, large) = (
        pick(zip(wanted, shapes, strict=True), key=lambda row: row[0]) for pick in (min, max)
    )

    def scaled(*terms: tuple[str, int]) -> Formula:
        return Formula(most // (Formula(1, terms).value(large) or 1), terms)

    for count in range(1, MAX_FACTORS + 1):
        for factors in itertools.combinations_with_replacement(large, count):
            yield scaled(*((size, 1) for size in factors))
    for size, value in large.items():
        for divisor in (*BLOCKS, max(1, round(value / (most or 1)))):
            yield Formula(1, ((size, divisor),))
        yield Formula(1, ((size, 1),), 1)  # Offsets of sequences.
    for size in large if ample else ():
        for block in BLOCKS:
            yield scaled((size, block))
            yield from (scaled((size, block), (other, 1)) for other in large)
        slope = (most - least) // (large[size] - small[size] or 1)
        yield Formula(slope, ((size, 1),), most - slope * large[size])
