"""All that tuning leaves for serving, and the one function that chooses from it for a call.

A winner is for the very call that was tuned. A rule is for the other sizes of a family of calls. Serving and
`tuner pick` both ask `Tuned.choose`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

from collectors.records.config import Config
from collectors.records.launch_details import backend_of_kind
from collectors.records.marks import MarkedFunction
from collectors.records.served import CallIdentity, Served
from tuner.winners.rule import Rule
from tuner.winners.winner import CHECK_VERSION, Winner


def is_outdated(result: Winner | Rule) -> bool:
    """Return whether a result passed only an earlier release's weaker check."""
    return result.check_version < CHECK_VERSION


@dataclass(frozen=True)
class Needs:
    """The demands that the process which makes a call has on a result."""

    deterministic: bool = False
    world_size: int = 1
    """The number of ranks in the process's job."""

    def objection(self, result: Winner | Rule) -> str | None:
        """Say why a result may not be served to the process, if so."""
        if is_outdated(result):
            return "it was tuned by an earlier release, with a weaker check"
        if self.deterministic and not result.bitwise:
            return "torch is told to be deterministic, and the tuned configuration gives other bits"
        if 0 < result.max_ranks < self.world_size:
            return "an argument may be a rank, and the other ranks would not get the same configuration"
        return None


@dataclass(frozen=True)
class Tuned:
    """Winners and rules. Of several for one call or one family, the last counts."""

    winners: tuple[Winner, ...] = ()
    rules: tuple[Rule, ...] = ()
    predicted: tuple[Winner, ...] = ()
    """The picks of runs with no GPU. They are never served, and only a module exports them."""

    @staticmethod
    def joined(parts: "Sequence[Tuned]") -> "Tuned":
        """Return the results of all the parts, in order."""
        return Tuned(
            winners=tuple(winner for part in parts for winner in part.winners),
            rules=tuple(rule for part in parts for rule in part.rules),
            predicted=tuple(pick for part in parts for pick in part.predicted),
        )

    @property
    def results(self) -> tuple[Winner | Rule, ...]:
        return (*self.winners, *self.rules)

    @property
    def worth_serving(self) -> "Tuned":
        """The results that change what a program does. With none, it need not pay for any lookup."""
        return Tuned(tuple(winner for winner in self.winners if winner.is_worth_serving), self.rules)

    @property
    def marked_functions(self) -> list[MarkedFunction]:
        """The host functions that must be compiled anew, to ask for their winners."""
        return [winner.marked for winner in self.worth_serving.winners if winner.marked]

    def where(self, wanted: Callable[[Winner | Rule], object]) -> "Tuned":
        """Return the results for which `wanted` is true."""
        return Tuned(
            winners=tuple(filter(wanted, self.winners)),
            rules=tuple(filter(wanted, self.rules)),
            predicted=tuple(filter(wanted, self.predicted)),
        )

    def of_backend(self, backend: str) -> "Tuned":
        """Return the results for one backend's launches: `triton`, `host` or `cuda`."""
        return self.where(lambda result: backend_of_kind(result.kind) == backend)

    def without_rules(self) -> "Tuned":
        return Tuned(self.winners)

    def choose(
        self,
        call: CallIdentity,
        needs: Needs = Needs(),
        is_pruned: Callable[[Config], bool] | None = None,
    ) -> Served:
        """Choose what is launched for a call. The results must all be for the GPU that it is made on.

        `is_pruned` says whether the script rules a configuration out at this call's sizes.
        """
        if call.obstacle:
            return Served("script", call.obstacle)
        if winner := self._winners_by_call.get(call.call_digest) or self._winner_with_counters(call):
            return _from_winner(winner, needs)
        if rule := self._rule_for(call):
            return _from_rule(rule, call, needs, is_pruned)
        if call.family and call.family in self._tuned_families:
            return Served("script", "it was tuned only at other sizes, and has no rule")
        return Served("script", "no call with this code, these dtypes and these constants was tuned")

    def free_integers(self, kernel: str) -> set[str]:
        """Return the arguments that may be anything in every tuned call of a kernel with this name."""
        winners = [winner for winner in self.winners if winner.kernel == kernel]
        if winners and all(winner.counters for winner in winners):
            return set.intersection(*(set(winner.counters) for winner in winners))
        families = {result.family for result in self.results if result.kernel == kernel}
        if not families or not families <= self._rules_by_family.keys():
            return set()
        return set.intersection(*(set(self._rules_by_family[family].free_integers) for family in families))

    def _rule_for(self, call: CallIdentity) -> Rule | None:
        """Return a call's rule. One over all values of a size constant comes before one for one value."""
        for rule in reversed(self._joined_rules):
            if rule.kernel == call.kernel and rule.is_joined_with(call.passed_constants):
                return rule
        return self._rules_by_family.get(call.family)

    @cached_property
    def _joined_rules(self) -> list[Rule]:
        return [rule for rule in self.rules if rule.size_constants]

    def _winner_with_counters(self, call: CallIdentity) -> Winner | None:
        """Return the winner of a call that differed from this one only in counters, such as a step."""
        for winner in reversed(self.winners):
            if winner.counters and winner.family == call.family and winner.is_for_sizes(call.rule_inputs):
                return winner
        return None

    @cached_property
    def _winners_by_call(self) -> dict[str, Winner]:
        return {winner.site: winner for winner in self.winners}

    @cached_property
    def _rules_by_family(self) -> dict[str, Rule]:
        return {rule.family: rule for rule in self.rules}

    @cached_property
    def _tuned_families(self) -> set[str]:
        return {winner.family for winner in self.winners}


def _from_winner(winner: Winner, needs: Needs) -> Served:
    if objection := needs.objection(winner):
        return Served("script", objection)
    if winner.is_for_patch_only:
        return Served("script", "the function is so brief that the look-up would cost more than it saves")
    transformed = winner.transformed
    if transformed and needs.objection(winner.as_transformed()):
        transformed = None
    return Served(
        source="exact",
        reason="this call was tuned",
        config=transformed.config if transformed else winner.config,
        transformations=transformed.transformations if transformed else {},
        transformed_grid=transformed.grid if transformed else (),
        baseline_config=winner.baseline_config,
        grid_terms=winner.grid_terms,
        scalings=winner.scalings,
    )


def _from_rule(
    rule: Rule, call: CallIdentity, needs: Needs, is_pruned: Callable[[Config], bool] | None
) -> Served:
    if objection := needs.objection(rule):
        return Served("script", objection)
    pick = rule.pick({**call.rule_inputs, **call.passed_constants.as_sizes(rule.size_constants)})
    if not pick.option:
        return Served("script", pick.reason)
    if is_pruned and is_pruned(pick.option.config):
        return Served("script", "the script's own pruning rules out the rule's choice here")
    relies_on_bits = rule.bitwise and (needs.deterministic or needs.world_size > 1)
    return Served(
        source="rule",
        reason=pick.reason,
        config=pick.option.config,
        transformations={} if relies_on_bits else pick.option.transformations,
        baseline_config=rule.baseline_config,
        grid_terms=rule.grid_terms,
    )
