"""The stage of a run that derives and stores a rule for each family of launches that has a winner.

A family is the launches of one kernel that differ only in their sizes. A winner is served only to the very
call that was tuned. A rule picks a configuration for the family's other sizes too.
"""

import time
from collections.abc import Sequence

from tuner.backends.registry import backend_of
from tuner.tuning.context import RunContext
from tuner.tuning.families import families_of
from tuner.tuning.family_results import FamilyResults
from tuner.tuning.job import TunedJob
from tuner.tuning.launch_store import rule_key
from tuner.tuning.rule_builder import build_rule
from tuner.tuning.rule_transformations import with_transformations
from tuner.winners.rule import Rule

GRACE_S = 5.0
"""How long after the time limit a rule is still begun."""


def make_rules(tuned_jobs: Sequence[TunedJob], context: RunContext, deadline: float) -> tuple[Rule, ...]:
    """Make and store the rules. A family that gets none loses its earlier rule, unless the time was up."""
    families = []
    for family in _families_with_winners(tuned_jobs, context):
        if family.relations.axes and time.monotonic() > deadline + GRACE_S:
            context.warn(
                f"The time was up before {family.launch.kernel} had a rule. The same command resumes."
            )
        else:
            families.append(family)
    if not families:
        return ()
    context.observer.stage("deriving a rule for other sizes")
    built = context.capture.compiler.turns.map(lambda family: build_rule(family, context), families)
    rules = [rule and with_transformations(rule, tuned_jobs) for rule in built]
    for family, rule in zip(families, rules, strict=True):
        context.store.save_rule(rule_key(family.launch, context), rule)
    return tuple(rule for rule in rules if rule)


def _families_with_winners(tuned_jobs: Sequence[TunedJob], context: RunContext) -> list[FamilyResults]:
    """Gather the results of each family in which this run has a winner, and whose backend has rules."""
    choices = [
        tuned.choice
        for tuned in tuned_jobs
        if tuned.choice and tuned.winner and backend_of(tuned.launch).has_rules
    ]
    won = {choice.search.pool.launch.family for choice in choices}
    families = [members for family, members in families_of(context.capture.launches).items() if family in won]
    free_integers = context.capture.compiler.free_integers([members[0] for members in families])
    results = []
    for members, free in zip(families, free_integers, strict=True):
        of_family = [choice for choice in choices if choice.search.pool.launch.family == members[0].family]
        results.append(FamilyResults(of_family, members, free, context))
    return results
