"""All that tuning leaves for serving, and what that chooses for a call."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from collectors.records.config import Config
from collectors.records.sizes import GridTerm, Sizes
from tuner.winners.rule import Rule
from tuner.winners.winner import CHECK_VERSION, Winner

Source = Literal["exact", "rule", "script"]


@dataclass(frozen=True)
class Served:
    source: Source
    reason: str
    config: Config | None = None
    """None if the script's own choice runs."""
    baseline_config: Config | None = None
    """The listed configuration that the script would have chosen."""
    grid_terms: tuple[GridTerm, ...] = ()

    @staticmethod
    def exactly(winner: Winner) -> "Served":
        return Served(
            "exact", "this call was tuned", winner.config, winner.baseline_config, winner.grid_terms
        )


def is_outdated(result: Winner | Rule) -> bool:
    """Return whether a result passed only an earlier release's weaker check."""
    return result.check_version < CHECK_VERSION


@dataclass(frozen=True)
class Needs:
    """What the process that makes a call asks of a result."""

    deterministic: bool = False
    world_size: int = 1

    def objection(self, result: Winner | Rule) -> str | None:
        if is_outdated(result):
            return "it was tuned by an earlier release, with a weaker check"
        if self.deterministic and not result.bitwise:
            return "torch is told to be deterministic, and the tuned configuration gives other bits"
        if 0 < result.max_ranks < self.world_size:
            return "an argument may be a rank, and the other ranks would not get the same configuration"
        return None


@dataclass(frozen=True)
class Tuned:
    winners: tuple[Winner, ...] = ()
    rules: tuple[Rule, ...] = ()

    @property
    def results(self) -> tuple[Winner | Rule, ...]:
        return (*self.winners, *self.rules)

    def where(self, wanted: Callable[[Winner | Rule], object]) -> "Tuned":
        return Tuned(tuple(filter(wanted, self.winners)), tuple(filter(wanted, self.rules)))

    def choose(self, site: str, family: str, sizes: Sizes, needs: Needs = Needs()) -> Served:
        """Among results for one GPU. `sizes` are the call's `rule_inputs`."""
        if winner := self._winners.get(site):
            return Served("script", reason) if (reason := needs.objection(winner)) else Served.exactly(winner)
        if rule := self._rules.get(family):
            if reason := needs.objection(rule):
                return Served("script", reason)
            pick = rule.pick(sizes)
            if pick.option:
                return Served("rule", pick.reason, pick.option.config, rule.baseline_config, rule.grid_terms)
            return Served("script", pick.reason)
        if family and any(winner.family == family for winner in self._winners.values()):
            return Served("script", "it was tuned only at other sizes, and has no rule")
        return Served("script", "no call with this code, these dtypes and these constants was tuned")

    def free_integers(self, kernel: str) -> set[str]:
        """The arguments that may be anything in every tuned call of a kernel with this name."""
        families = {result.family for result in self.results if result.kernel == kernel}
        free = [
            set(self._rules[family].free_integers if family in self._rules else ()) for family in families
        ]
        return set.intersection(*free) if free else set()

    @cached_property
    def _winners(self) -> dict[str, Winner]:
        return {winner.site: winner for winner in self.winners}

    @cached_property
    def _rules(self) -> dict[str, Rule]:
        return {rule.family: rule for rule in self.rules}
