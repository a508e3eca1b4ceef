"""The launches of one kernel that differ only in their sizes, for the report's view across shapes."""

from dataclasses import dataclass
from string import ascii_uppercase

from collectors.records.config import Config
from tuner.formatting import format_region
from tuner.results import KernelResult, RunResult
from tuner.rules.relations import find_relations
from tuner.winners.rule import Option, Rule


@dataclass(frozen=True)
class FamilyView:
    kernels: tuple[KernelResult, ...]
    """Each has a best time."""
    axes: tuple[str, ...]
    """The sizes that vary independently."""
    rule: Rule | None

    @property
    def choices(self) -> list[tuple[str, str, Config]]:
        """For each leaf of the rule: its letter, the sizes that it serves and its configuration."""
        rule = self.rule
        return [
            (ascii_uppercase[leaf], format_region(spans, rule.options[leaf]), rule.options[leaf].config)
            for leaf, spans in (rule.regions() if rule else ())
            if rule
        ]

    def leaf_of(self, kernel: KernelResult) -> int | None:
        regions = self.rule.regions() if self.rule else ()
        return next((leaf for leaf, spans in regions if not Option({}, spans).objection(kernel.sizes)), None)


def families_in(result: RunResult) -> list[FamilyView]:
    timed = [kernel for kernel in result.kernels if kernel.best and kernel.best.time_us]
    families = []
    for name in dict.fromkeys(kernel.family for kernel in timed):
        kernels = tuple(kernel for kernel in timed if kernel.family == name)
        rule = next((rule for rule in result.rules if rule.family == name), None)
        axes = tuple(rule.axes) if rule else find_relations([kernel.sizes for kernel in kernels]).axes
        families += [FamilyView(kernels, axes, rule)] if axes else []
    return families
