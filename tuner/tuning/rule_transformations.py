"""Gives a rule's configurations the transformations that won at the shapes which they serve."""

from collections.abc import Sequence
from dataclasses import replace

from collectors.records.config import Config
from collectors.transforms.passes import fit_all_sizes
from tuner.winners.rule import Option, Rule
from tuner.winners.winner import Winner


def with_transformations(rule: Rule, winners: Sequence[Winner]) -> Rule:
    """Transform each option for which all of its tuned shapes chose the same, and that holds at any size."""
    family = [winner for winner in winners if winner.family == rule.family]
    options = []
    for option in rule.options:
        served = [winner for winner in family if rule.pick(winner.sizes).option is option]
        chosen = [_chosen_for(option, winner) for winner in served]
        is_agreed = bool(chosen) and all(transformations == chosen[0] for transformations in chosen)
        options.append(replace(option, transformations=chosen[0] if is_agreed else {}))
    return replace(rule, options=tuple(options))


def _chosen_for(option: Option, winner: Winner) -> Config:
    transformed = winner.transformed
    if not transformed or transformed.config != option.config:
        return {}
    return transformed.transformations if fit_all_sizes(transformed.transformations) else {}
