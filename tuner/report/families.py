"""Groups a run's launches into families, for the HTML report's view of how time changes with shape.

A family is the launches of one kernel that differ only in their sizes. It may have a rule: a decision tree
over the sizes, each of whose leaves holds a configuration. The report labels the leaves A, B, C and so on.
"""

from dataclasses import dataclass
from string import ascii_uppercase

from collectors.records.sizes import with_element_counts
from tuner.formatting import format_region, format_variant
from tuner.results import KernelResult, RunResult
from tuner.rules.relations import find_relations
from tuner.winners.rule import Rule, objection_to_sizes


def leaf_letter(leaf: int) -> str:
    """Return the label of a rule's leaf, which is the same in the charts and in the tables."""
    return ascii_uppercase[leaf]


@dataclass(frozen=True)
class FamilyView:
    """A family, as the page's template and its charts read it."""

    kernels: tuple[KernelResult, ...]
    """The launches. Each has a best time."""
    axes: tuple[str, ...]
    """The names of the sizes that vary independently."""
    rule: Rule | None

    @property
    def choices(self) -> list[tuple[str, str, str]]:
        """The rows of the rule's table: each leaf's letter, the sizes that it serves, its configuration."""
        if not self.rule:
            return []
        rows = []
        for leaf, region in self.rule.regions():
            option = self.rule.options[leaf]
            choice = format_variant(option.config, option.transformations)
            rows.append((leaf_letter(leaf), format_region(region, option), choice))
        return rows

    def leaf_of(self, kernel: KernelResult) -> int | None:
        """Return the leaf that a launch's sizes reach, or None if no rule covers them."""
        if not self.rule:
            return None
        for leaf, region in self.rule.regions():
            if not objection_to_sizes(region, with_element_counts(kernel.sizes)):
                return leaf
        return None


def families_in(result: RunResult) -> list[FamilyView]:
    """Return the families in which some size varies, in the order of their first launches."""
    kernels_by_family: dict[str, list[KernelResult]] = {}
    for kernel in result.kernels:
        if kernel.best and kernel.best.time_us:
            kernels_by_family.setdefault(kernel.family, []).append(kernel)
    views = []
    for family, kernels in kernels_by_family.items():
        rule = next((rule for rule in result.rules if rule.family == family), None)
        axes = tuple(rule.axes) if rule else find_relations([kernel.sizes for kernel in kernels]).axes
        if axes:
            views.append(FamilyView(kernels=tuple(kernels), axes=axes, rule=rule))
    return views
