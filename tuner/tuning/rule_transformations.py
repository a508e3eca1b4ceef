"""Gives a rule's configurations the transformations that won at the shapes which they serve.

The evidence on a transformation comes from the tuned shapes alone. So a rule gets only those whose condition
cannot come undone at another size.
"""

from collections.abc import Sequence
from dataclasses import replace

from collectors.records.config import Config
from collectors.transforms.passes import fit_all_sizes, reorder_accesses
from tuner.tuning.job import TunedJob
from tuner.winners.rule import Option, Rule


def with_transformations(rule: Rule, tuned_jobs: Sequence[TunedJob]) -> Rule:
    """Transform each option for which all of its tuned shapes chose the same."""
    family = [tuned for tuned in tuned_jobs if tuned.winner and tuned.launch.family == rule.family]
    options = []
    for option in rule.options:
        served = [tuned for tuned in family if rule.pick(tuned.launch.rule_inputs).option is option]
        chosen = [_chosen_for(option, tuned) for tuned in served]
        transformations = chosen[0] if chosen and chosen.count(chosen[0]) == len(chosen) else {}
        if reorder_accesses(transformations) and not any(_shows_all_code(tuned, rule) for tuned in served):
            transformations = {}
        options.append(replace(option, transformations=transformations))
    return replace(rule, options=tuple(options))


def _chosen_for(option: Option, tuned: TunedJob) -> Config:
    transformed = tuned.winner.transformed if tuned.winner else None
    if not transformed or transformed.config != option.config:
        return {}
    return transformed.transformations if fit_all_sizes(transformed.transformations) else {}


def _shows_all_code(tuned: TunedJob, rule: Rule) -> bool:
    """Return whether a shape's IR shows that no size of a rule makes the kernel's accesses depend on order.

    A size of 1, a size that is a constant, and a heuristic can each leave code out of the IR. And in a kernel
    that reads what it writes, the sizes decide which load meets which store.
    """
    launch = tuned.launch
    workload = tuned.job.analysis.workload
    if not workload or launch.derived or rule.size_constants:
        return False
    has_folded_size = any(launch.key.integers.get(name) == 1 for name in (*rule.axes, *_varying_ties(rule)))
    written = {access.buffer for access in workload.accesses if access.kind != "load"}
    read = {access.buffer for access in workload.accesses if access.kind == "load"}
    return not has_folded_size and "" not in written | read and written.isdisjoint(read)


def _varying_ties(rule: Rule) -> list[str]:
    return [name for name, formula in rule.ties.items() if formula.terms]
