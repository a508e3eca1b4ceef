"""Chooses a configuration for a kernel at sizes that were never tuned."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Annotated, Any

from msgspec import Meta, convert

from collectors.records.call_outline import CallOutline
from collectors.records.config import Config
from collectors.records.sizes import ALIGNMENT, Formula, GridTerm, Sizes, without_grid_factors

_SIZE_NAME = re.compile(r"(grid\.)?\w+(\.shape\[\d+\]|\.stride\(\d+\)|\[\d\])?")


@dataclass(frozen=True)
class Bounds:
    low: int
    high: int
    multiple_of: Annotated[int, Meta(ge=1)] = 1
    ragged: bool = False
    """Whether multiples of `ALIGNMENT` are left out."""

    def description(self) -> str:
        kind = f"a multiple of {self.multiple_of} " * (self.multiple_of > 1)
        return f"{f'no multiple of {ALIGNMENT} ' if self.ragged else kind}in {self.low}..{self.high}"

    def objection(self, name: str, value: int) -> str | None:
        if not self.low <= value <= self.high:
            return f"{name} = {value} is outside {self.low}..{self.high}"
        if self.ragged and value % ALIGNMENT == 0:
            return f"{name} = {value} is a multiple of {ALIGNMENT}"
        return f"{name} = {value} is no multiple of {self.multiple_of}" if value % self.multiple_of else None


@dataclass(frozen=True)
class Option:
    """A configuration that was measured and checked, and the sizes at which the IR shows it to be right."""

    config: Config
    guards: Mapping[str, Bounds] = field(default_factory=dict)

    def objection(self, sizes: Sizes) -> str | None:
        return next(
            filter(None, (own.objection(name, sizes[name]) for name, own in self.guards.items())), None
        )


@dataclass(frozen=True)
class Split:
    """A node of a decision tree. A leaf is an index into `Rule.options`."""

    size: str
    at_most: int | None
    """If None, multiples of `ALIGNMENT` go below, and other sizes above."""
    below: Any
    above: Any
    """Each is a `Split` or a leaf. Naming the type would need this module in `sys.modules`."""

    def is_above(self, size: int) -> bool:
        return bool(size % ALIGNMENT) if self.at_most is None else size > self.at_most

    def sides(self, spans: Mapping[str, Bounds]) -> list[tuple[Any, dict[str, Bounds]]]:
        """Each child, with the sizes that reach it."""
        span = spans[self.size]
        if self.at_most is None:
            below, above = replace(span, multiple_of=ALIGNMENT), replace(span, ragged=True)
        else:
            below, above = replace(span, high=self.at_most), replace(span, low=self.at_most + 1)
        return [(self.below, {**spans, self.size: below}), (self.above, {**spans, self.size: above})]


@dataclass(frozen=True)
class Pick:
    option: Option | None
    """None if the script's own choice is to run."""
    reason: str


@dataclass(frozen=True)
class Rule:
    kernel: str
    family: str
    """The digest of all that a call must share with the tuned ones: everything but its sizes."""
    gpu: str
    device_name: str
    """As in a `Winner`."""
    triton_version: str
    axes: Mapping[str, Bounds]
    """The sizes that vary independently, and how far they may."""
    ties: Mapping[str, Formula]
    """What every other size must be. One that is in neither, such as a seed, may be anything."""
    options: tuple[Option, ...]
    tree: Split | int
    measured_at: tuple[Sizes, ...] = ()
    seen_at: tuple[Sizes, ...] = ()
    """All sizes of some calls that were seen, from which a later run widens the rule."""
    free_integers: tuple[str, ...] = ()
    """Arguments that steer no address and no loop."""
    grid_terms: tuple[GridTerm, ...] = ()
    baseline_config: Config | None = None
    dtypes: Mapping[str, str] = field(default_factory=dict)
    constants: Config = field(default_factory=dict)
    """The constants that no option sets."""
    outline: CallOutline | None = None
    check_version: int = 0
    bitwise: bool = False
    max_ranks: int = 0
    """These four are as in a `Winner`."""

    @staticmethod
    def from_json(value: Any) -> "Rule":
        """Raises ValueError unless it is whole. Names end up in exported code, so they are checked too."""
        rule = convert(value, Rule)
        rule = replace(rule, tree=_whole(rule.tree))
        known = set(rule.axes)
        for name, formula in rule.ties.items():
            if not all(size in known and divisor > 0 for size, divisor in formula.terms):
                raise ValueError(f"the formula for {name} cannot be computed")
            known.add(name)
        tested = {name for option in rule.options for name in option.guards}
        for node in _nodes(rule.tree):
            if isinstance(node, int) and not 0 <= node < len(rule.options):
                raise ValueError("the tree names an option that is missing")
            tested |= set() if isinstance(node, int) else {node.size}
        words = [rule.kernel, *rule.dtypes, *rule.dtypes.values(), *rule.constants]
        words += [name for option in rule.options for name in option.config]
        named = all(map(_SIZE_NAME.fullmatch, known)) and all(map(str.isidentifier, words))
        if not (named and tested <= rule.axes.keys()):
            raise ValueError("a name is not that of a size or an argument")
        return rule

    @property
    def kind(self) -> str:
        """See `CallKey.kind`."""
        return self.family.partition(":")[0]

    def regions(self) -> list[tuple[int, Mapping[str, Bounds]]]:
        """Each leaf, with the sizes that reach it."""

        def below(node: Split | int, spans: Mapping[str, Bounds]) -> list[tuple[int, Mapping[str, Bounds]]]:
            if isinstance(node, int):
                return [(node, spans)]
            return [region for side in node.sides(spans) for region in below(*side)]

        return below(self.tree, self.axes)

    def pick(self, sizes: Sizes) -> Pick:
        if objection := self._objection(sizes := without_grid_factors(sizes, self.grid_terms)):
            return Pick(None, objection)
        node, spans = self.tree, dict(self.axes)
        while isinstance(node, Split):
            node, spans = node.sides(spans)[node.is_above(sizes[node.size])]
        if objection := self.options[node].objection(sizes):
            return Pick(None, f"the rule's configuration is not known to be right here: {objection}")
        inside = (f"{name} = {sizes[name]} is {span.description()}" for name, span in spans.items())
        return Pick(
            self.options[node], ", and ".join(inside) or "it differs from the tuned call only in a seed"
        )

    def _objection(self, sizes: Sizes) -> str | None:
        if missing := [name for name in (*self.axes, *self.ties) if name not in sizes]:
            return f"{missing[0]} is not computed as it was where the kernel was tuned"
        for name, formula in self.ties.items():
            if sizes[name] != formula.value(sizes):
                return f"{name} is {sizes[name]}, and was {formula.text()} wherever it was tuned"
        return Option({}, self.axes).objection(sizes)


def _whole(node: Split | int) -> Split | int:
    if isinstance(node, int):
        return node
    below, above = (_whole(convert(side, Split | int)) for side in (node.below, node.above))
    return replace(node, below=below, above=above)


def _nodes(tree: Split | int) -> Iterator[Split | int]:
    yield tree
    if isinstance(tree, Split):
        yield from _nodes(tree.below)
        yield from _nodes(tree.above)
