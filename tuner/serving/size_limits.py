"""Works out, from a kernel's winners and rules, the sizes outside which none of them can be served.

Each size is limited by itself, so a call within all the limits may still be a miss.
"""

from functools import reduce

from collectors.records.served import SizeLimit
from collectors.records.sizes import is_of_grid
from tuner.winners.rule import Rule
from tuner.winners.tuned import Tuned
from tuner.winners.winner import Winner


def size_limits(tuned: Tuned) -> dict[str, SizeLimit] | None:
    """Return a limit for each size that all the results limit, or None if there is no result."""
    all_limits = [*map(_limits_of_winner, tuned.winners), *map(_limits_of_rule, tuned.rules)]
    if not all_limits:
        return None
    shared_names = [name for name in all_limits[0] if all(name in limits for limits in all_limits)]
    return {name: reduce(SizeLimit.joined, (limits[name] for limits in all_limits)) for name in shared_names}


def _limits_of_winner(winner: Winner) -> dict[str, SizeLimit]:
    fixed = {name: size for name, size in winner.sizes.items() if name not in winner.counters}
    return {name: SizeLimit(values=frozenset([size])) for name, size in fixed.items()}


def _limits_of_rule(rule: Rule) -> dict[str, SizeLimit]:
    """Return the ranges of a rule's axes, and the values of the sizes that are tied to a constant."""
    limits = {name: SizeLimit(span=range(bounds.low, bounds.high + 1)) for name, bounds in rule.axes.items()}
    for name, formula in rule.ties.items():
        if not formula.terms:
            limits[name] = SizeLimit(values=frozenset([formula.value({})]))
    if rule.grid_terms:  # The rule then speaks of the grid divided by those terms.
        return {name: limit for name, limit in limits.items() if not is_of_grid(name)}
    return limits
