"""A rule: a decision tree that chooses a kernel's configuration at sizes that were never tuned.

A rule is for one family, which is the calls of a kernel that differ only in their sizes. A size is an integer
argument, a tensor's dimension, stride or count of elements, or an extent of the launch's grid. `tuner.rules`
builds a rule from the tuned shapes. This module holds the record, and applies it to a call in three steps:

1. Each axis, a size that varies freely, must be within the range that was tuned. Each tie, a size that
   followed the axes wherever the kernel was tuned, must still follow its formula.
2. The tree's splits lead from the axes to a leaf, which names an option: a configuration with its guards.
3. The sizes must pass those guards, which say where the configuration is known to give the right result.

If a step fails, the reason is called an objection, and the script's own configuration runs. Rules are stored
and exported as JSON under these field names, so a name must not change.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Annotated, Any

from msgspec import Meta, convert

from collectors.records.call_outline import CallOutline
from collectors.records.config import Config
from collectors.records.passed_constants import PassedConstants
from collectors.records.sizes import (
    ALIGNMENT,
    Formula,
    GridTerm,
    Sizes,
    with_element_counts,
    without_grid_factors,
)
from collectors.records.transformations import joined

_SIZE_NAME = re.compile(r"(grid\.)?\w+(\.shape\[\d+\]|\.stride\(\d+\)|\.numel\(\)|\[\d\])?")
"""Matches the name of a size, such as `M`, `x.shape[0]`, `x.stride(1)`, `x.numel()` or `grid[0]`."""


@dataclass(frozen=True)
class Bounds:
    """The values that one size may take. Both ends are included."""

    low: int
    high: int
    multiple_of: Annotated[int, Meta(ge=1)] = 1
    ragged: bool = False
    """Whether multiples of `ALIGNMENT` are left out. Triton compiles other code for those."""

    def description(self) -> str:
        """Describe the values, as in `a multiple of 16 in 1..512`."""
        interval = f"in {self.low}..{self.high}"
        if self.ragged:
            return f"no multiple of {ALIGNMENT} {interval}"
        if self.multiple_of > 1:
            return f"a multiple of {self.multiple_of} {interval}"
        return interval

    def objection(self, name: str, value: int) -> str | None:
        """Say why the size `name` may not have this value, or return None if it may."""
        if not self.low <= value <= self.high:
            return f"{name} = {value} is outside {self.low}..{self.high}"
        if self.ragged and value % ALIGNMENT == 0:
            return f"{name} = {value} is a multiple of {ALIGNMENT}"
        if value % self.multiple_of:
            return f"{name} = {value} is no multiple of {self.multiple_of}"
        return None


Region = Mapping[str, Bounds]
"""Bounds on each of several sizes, by name."""


def objection_to_sizes(region: Region, sizes: Sizes) -> str | None:
    """Say which size is the first to lie outside a region, or return None if all lie inside."""
    for name, bounds in region.items():
        if objection := bounds.objection(name, sizes[name]):
            return objection
    return None


@dataclass(frozen=True)
class Option:
    """A configuration that was measured and checked, with the sizes at which it may be used."""

    config: Config
    guards: Mapping[str, Bounds] = field(default_factory=dict)
    """The sizes at which analysis of the kernel's code shows the configuration to be right."""
    transformations: Config = field(default_factory=dict)
    """Changes to the kernel's code that made the configuration faster at all of its tuned shapes."""

    @property
    def variants(self) -> list[Config]:
        """All that may be launched for the option, with any transformations joined in."""
        return [self.config, joined(self.config, self.transformations)]

    def objection(self, sizes: Sizes) -> str | None:
        """Say which guard these sizes fail, or return None if they pass all."""
        return objection_to_sizes(self.guards, sizes)


@dataclass(frozen=True)
class Split:
    """An inner node of the decision tree, which tests one size. A leaf is an index into `Rule.options`."""

    size: str
    at_most: int | None
    """Values up to this go below. If None, multiples of `ALIGNMENT` go below, and other values above."""
    below: Any
    above: Any
    """Each is a `Split` or a leaf. To name that type, msgspec would need this module in `sys.modules`."""

    def is_above(self, size: int) -> bool:
        """Return whether a value of the tested size leads to the child `above`."""
        if self.at_most is None:
            return size % ALIGNMENT != 0
        return size > self.at_most

    def divide(self, region: Region) -> tuple[Region, Region]:
        """Divide the region that reaches this node into the part that goes below and the part above."""
        bounds = region[self.size]
        if self.at_most is None:
            below = replace(bounds, multiple_of=ALIGNMENT)
            above = replace(bounds, ragged=True)
        else:
            below = replace(bounds, high=self.at_most)
            above = replace(bounds, low=self.at_most + 1)
        return {**region, self.size: below}, {**region, self.size: above}


@dataclass(frozen=True)
class Pick:
    """A rule's answer for one call."""

    option: Option | None
    """None if the script's own choice is to run."""
    reason: str


@dataclass(frozen=True)
class Rule:
    """The choice of configuration for one family of calls, on one GPU."""

    kernel: str
    family: str
    """The digest of all that a call must share with the tuned ones: everything but its sizes."""
    gpu: str
    """The name of the GPU's spec."""
    device_name: str
    """The GPU's name as its driver gives it. Empty if the times were replayed, and the rule is never used."""
    triton_version: str
    axes: Mapping[str, Bounds]
    """The sizes that vary independently, and how far they may."""
    ties: Mapping[str, Formula]
    """What every other size must be. One that is in neither, such as a seed, may be anything."""
    options: tuple[Option, ...]
    tree: Split | int
    measured_at: tuple[Sizes, ...] = ()
    """The axes' values at the shapes that were tuned."""
    seen_at: tuple[Sizes, ...] = ()
    """All sizes of some calls that were seen, from which a later run widens the rule."""
    free_integers: tuple[str, ...] = ()
    """Arguments that steer no address and no loop."""
    grid_terms: tuple[GridTerm, ...] = ()
    """How the launch's grid depends on the block sizes, so that it can follow an option's."""
    baseline_config: Config | None = None
    """The listed configuration that the script would have chosen."""
    dtypes: Mapping[str, str] = field(default_factory=dict)
    """The dtype of each tensor argument."""
    constants: Config = field(default_factory=dict)
    """The constants that no option sets."""
    outline: CallOutline | None = None
    """A description of the call, from which exported code recognises it."""
    check_version: int = 0
    """The version of the check that the options' results passed. A rule with an older one is not used."""
    bitwise: bool = False
    """Whether the options give the very bits that the script's own configuration does."""
    max_ranks: int = 0
    """If not 0, the processes of a larger distributed job would not all get the same configuration."""
    size_constants: tuple[str, ...] = ()
    """The constants that follow the sizes, and are counted among them. `family` leaves their values out."""

    @staticmethod
    def from_json(value: object) -> "Rule":
        """Read a rule from parsed JSON. Raises ValueError unless it is whole and consistent."""
        rule = convert(value, Rule)
        rule = replace(rule, tree=_convert_children(rule.tree))
        _check_ties(rule)
        _check_leaves(rule)
        _check_names(rule)
        return rule

    @property
    def kind(self) -> str:
        """The kind of thing that is called, such as `autotuner`, `kernel`, `host` or `cuda`."""
        return self.family.partition(":")[0]

    def is_joined_with(self, constants: PassedConstants) -> bool:
        """Return whether the rule has size constants, and its family holds a call with `constants`."""
        return bool(self.size_constants) and constants.joined_family(self.size_constants) == self.family

    def regions(self) -> list[tuple[int, Region]]:
        """Return each leaf, with the sizes that reach it."""
        return list(_leaf_regions(self.tree, self.axes))

    def pick(self, sizes: Sizes) -> Pick:
        """Choose the option for a call's sizes, or none, and say why."""
        sizes = without_grid_factors(sizes, self.grid_terms)  # Keep the part that no block size affects.
        sizes = with_element_counts(sizes)
        if objection := self._objection_to_call(sizes):
            return Pick(option=None, reason=objection)
        leaf, region = self._descend(sizes)
        option = self.options[leaf]
        if objection := option.objection(sizes):
            reason = f"the rule's configuration is not known to be right here: {objection}"
            return Pick(option=None, reason=reason)
        conditions = [f"{name} = {sizes[name]} is {bounds.description()}" for name, bounds in region.items()]
        reason = ", and ".join(conditions) or "it differs from the tuned call only in a seed"
        return Pick(option=option, reason=reason)

    def _objection_to_call(self, sizes: Sizes) -> str | None:
        """Say how a call's sizes break a tie or leave the axes' range, or return None."""
        for name in (*self.axes, *self.ties):
            if name not in sizes:
                return f"{name} is not computed as it was where the kernel was tuned"
        for name, formula in self.ties.items():
            if sizes[name] != formula.value(sizes):
                return f"{name} is {sizes[name]}, and was {formula.text()} wherever it was tuned"
        return objection_to_sizes(self.axes, sizes)

    def _descend(self, sizes: Sizes) -> tuple[int, Region]:
        """Follow the tree from its root. Return the leaf that the sizes reach, and that leaf's region."""
        node = self.tree
        region = self.axes
        while isinstance(node, Split):
            region_below, region_above = node.divide(region)
            if node.is_above(sizes[node.size]):
                region = region_above
                node = node.above
            else:
                region = region_below
                node = node.below
        return node, region


def _leaf_regions(node: Split | int, region: Region) -> Iterator[tuple[int, Region]]:
    if isinstance(node, int):
        yield node, region
        return
    region_below, region_above = node.divide(region)
    yield from _leaf_regions(node.below, region_below)
    yield from _leaf_regions(node.above, region_above)


def _nodes(tree: Split | int) -> Iterator[Split | int]:
    yield tree
    if isinstance(tree, Split):
        yield from _nodes(tree.below)
        yield from _nodes(tree.above)


def _convert_children(node: Split | int) -> Split | int:
    """Turn the nodes below a split from parsed JSON into records, which msgspec cannot do for an `Any`."""
    if isinstance(node, int):
        return node
    below = _convert_children(convert(node.below, Split | int))
    above = _convert_children(convert(node.above, Split | int))
    return replace(node, below=below, above=above)


def _check_ties(rule: Rule) -> None:
    """Raise ValueError unless each formula uses only axes and the ties before it, and positive divisors."""
    known_sizes = set(rule.axes)
    for name, formula in rule.ties.items():
        if not all(size in known_sizes and divisor > 0 for size, divisor in formula.terms):
            raise ValueError(f"the formula for {name} cannot be computed")
        known_sizes.add(name)


def _check_leaves(rule: Rule) -> None:
    for node in _nodes(rule.tree):
        if isinstance(node, int) and not 0 <= node < len(rule.options):
            raise ValueError("the tree names an option that is missing")


def _check_names(rule: Rule) -> None:
    """Raise ValueError for a name that could be code, or for a test of a size that is no axis.

    `tuner export` writes these names into Python source.
    """
    identifiers = [rule.kernel, *rule.dtypes, *rule.dtypes.values(), *rule.constants]
    tested_sizes = {node.size for node in _nodes(rule.tree) if isinstance(node, Split)}
    for option in rule.options:
        identifiers.extend(option.config)
        tested_sizes.update(option.guards)
    are_sizes = all(_SIZE_NAME.fullmatch(name) for name in (*rule.axes, *rule.ties))
    are_identifiers = all(name.isidentifier() for name in identifiers)
    if not (are_sizes and are_identifiers and tested_sizes <= rule.axes.keys()):
        raise ValueError("a name is not that of a size or an argument")
