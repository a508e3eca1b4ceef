"""The search loop: propose, forecast, compile the promising, measure the best of those, and learn."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from collectors.devices.device import Device
from collectors.launch import Config, Measurement
from surrogate.online import Prior
from tuner.results import Decision, Ending, Trial
from tuner.search.advisor import Advisor
from tuner.search.memory import Memory
from tuner.search.policy import Outlook, Policy, Prospect
from tuner.search.pool import Candidate, Pool
from tuner.search.proposers import Proposer

LISTED_SHARE = 0.2
"""Of the budget, at most, goes to finding what the script's own autotuner would pick."""
MOST_REJECTIONS = 200
COMPILE_BATCH = 4
"""Fixed, rather than the number of cores, so that a replay means the same on every machine."""
AHEAD_SHARE = 0.03
"""Spare cores compile candidates that are worth at least this share of the leader."""


@dataclass(frozen=True)
class Strategy:
    prior: Prior = field(default_factory=Prior)
    least_gain: float = 0.002
    """The search stops once all other candidates together are expected to gain less."""
    budget_worth_s: float = 15.0
    """What is left of the budget is priced at this, so that a scarce measurement waits for more compiles."""


class Search:
    """With `repeatable`, the choices depend on nothing but the results: not on cores, nor on timing."""

    def __init__(
        self,
        pool: Pool,
        proposers: Sequence[Proposer],
        device: Device,
        on_trial: Callable[[Trial], None],
        repeatable: bool,
        memory: Memory = Memory(),  # noqa: B008
        strategy: Strategy = Strategy(),
        advisor: Advisor | None = None,
    ) -> None:
        self.pool, self.device, self._proposers, self._on_trial = pool, device, proposers, on_trial
        self._repeatable, self._strategy, self._advisor = repeatable, strategy, advisor
        self._policy = Policy(pool, memory, strategy.prior, advisor)
        self._tried: dict[Candidate, Trial] = {}
        self._decisions: list[Decision] = []
        self._waited_s = 0.0
        self.ending = Ending.BUDGET

    @property
    def trials(self) -> list[Trial]:
        return list(self._tried.values())

    @property
    def spent(self) -> int:
        return sum(trial.status.ran for trial in self._tried.values())

    def best(self, among: Sequence[Config] | None = None) -> list[Trial]:
        """The trials that worked, best first."""
        working = (each for each in self.trials if each.cost and (among is None or each.config in among))
        return sorted(working, key=lambda trial: trial.cost or math.inf)

    def outlook(self) -> Outlook:
        return self._policy.outlook(self._tried)

    def decisions(self) -> list[Decision]:
        """Those made so far, in order, and then why each other candidate is not measured."""
        outlook = self.outlook()
        left = (replace(each, dropped=self.ending.reason) for each in outlook.prospects)
        return [
            *self._decisions,
            *(_decision(each, "dropped", str(each.dropped)) for each in (*left, *outlook.dropped)),
        ]

    def resume(self, earlier: Sequence[Trial], budget: int) -> None:
        """Take over the trials of an earlier run, as far as the budget goes."""
        for trial, candidate in zip(earlier, self.pool.add([each.config for each in earlier]), strict=True):
            if self.spent < budget:
                self._tried[candidate] = replace(trial, config=candidate.config)
        self.pool.compile([candidate for candidate, trial in self._tried.items() if trial.cost])

    def run(self, own: Sequence[Config], budget: int, deadline: float = math.inf) -> None:
        """`own` holds the script's configurations, starting with the one that has already run."""
        pool = self.pool
        listed = pool.add(own)
        if self._advisor and not self._repeatable:  # It thinks while the first candidates are analysed.
            self._advisor.consult(self._tried, listed, patient=False)
        pool.deadline = time.monotonic() + (deadline - time.monotonic()) / 2
        for proposer in self._proposers:
            proposer.start(pool)
        pool.deadline = deadline
        self._measure_own(listed, budget)
        while not (ending := self._advance(budget)):
            pass
        self.ending = ending
        pool.compiler.abandon()
        pool.deadline = math.inf

    def measure(self, candidates: Sequence[Candidate], reason: str) -> None:
        """Measure candidates that the policy did not choose."""
        self.pool.compile([each for each in candidates if not each.build])
        self._try([Prospect(each, None, 0.0, 0.0) for each in candidates], reason)

    def amend(self, trial: Trial, outcome: Measurement) -> None:
        """Record that a trial which had passed has failed since."""
        blank = Trial(trial.config, outcome.status, detail=outcome.detail, forecast_us=trial.forecast_us)
        failed = replace(blank, proposer=trial.proposer, reason=trial.reason, chance=trial.chance)
        self._tried[self.pool.add([trial.config])[0]] = failed
        self._on_trial(failed)

    def _measure_own(self, own: list[Candidate], budget: int) -> None:
        allowance, configs = max(1, int(budget * LISTED_SHARE)), [each.config for each in own]
        queue = [*own[:1], *sorted(own[1:], key=lambda each: each.cost)]
        for position, candidate in enumerate(queue):
            late = time.monotonic() > self.pool.deadline and position
            if late or len(self.best(configs)) >= allowance or self.spent >= budget:
                return
            if candidate not in self._tried:
                ahead = [*queue[position:allowance], *self._unbuilt(self._by_worth(self.outlook(), budget))]
                self.pool.compile([candidate], ahead)
                self._try([Prospect(candidate, None, 0.0, 0.0)], "the script lists it")

    def _advance(self, budget: int) -> Ending | None:
        """Compile or measure something, or else say why the search is over."""
        if self.spent >= budget:
            return Ending.BUDGET
        if time.monotonic() > self.pool.deadline:
            return Ending.TIME
        if len(self._tried) - self.spent >= MOST_REJECTIONS:
            return Ending.REJECTIONS
        outlook = self._look(budget)
        ranking = self._by_worth(outlook, budget)
        settled = not ranking or outlook.gain_left < self._strategy.least_gain
        # A search waits for a language model only if it must repeat, or before its last step.
        patient = self._repeatable or settled or self.spent == budget - 1
        if self._advisor and self._advisor.consult(
            self._tried, [each.candidate for each in ranking], patient
        ):
            return None
        if settled:
            return Ending.SETTLED
        if ranking[0].candidate.build:
            if not self._repeatable:
                self.pool.compile([], ahead=self._unbuilt(ranking))
            self._try(self._batch(ranking[0], budget), "it has the most to gain for its seconds")
        else:
            self._look_closer(ranking)
        return None

    def _look(self, budget: int) -> Outlook:
        outlook, known = self.outlook(), len(self.pool.candidates)
        fresh = not self._repeatable and self._note_compiled(self.pool.collect_compiled(), outlook.prospects)
        leaders = self.pool.add([trial.config for trial in self.best()[:2]])
        if not self._waited_s:
            leaders += [each.candidate for each in self._by_worth(outlook, budget)[:1]]
        for proposer in self._proposers:
            proposer.follow(self.pool, leaders)
        return self.outlook() if fresh or len(self.pool.candidates) > known else outlook

    def _by_worth(self, outlook: Outlook, budget: int) -> list[Prospect]:
        """The longer a measurement has waited for compiles, the more a further one must promise."""
        price_s = self._strategy.budget_worth_s / max(1, budget - self.spent)

        def worth(each: Prospect) -> float:
            waiting_s = 0.0 if each.candidate.build else self._waited_s
            return float(f"{each.gain / (price_s + each.cost_s + waiting_s):.8e}")

        # Of twins, one at a time is compiled. Otherwise the rough forecasts of the rest always look better.
        twin_key, ranking = self.pool.space.twin_key, []
        taken = {twin_key(each.candidate.config) for each in outlook.prospects if each.candidate.build}
        for each in sorted(outlook.prospects, key=worth, reverse=True):
            if (key := twin_key(each.candidate.config)) not in taken or each.candidate.build:
                ranking.append(each)
                taken.add(key)
        return ranking

    def _unbuilt(self, ranking: Sequence[Prospect]) -> list[Candidate]:
        worthy = (each.candidate for each in ranking if each.gain >= AHEAD_SHARE * ranking[0].gain)
        return [each for each in worthy if not each.build][
            : 2 * max(COMPILE_BATCH, self.pool.compiler.workers)
        ]

    def _look_closer(self, ranking: Sequence[Prospect]) -> None:
        unbuilt, began = self._unbuilt(ranking), time.monotonic()
        if self._repeatable:
            self.pool.compile(done := unbuilt[:COMPILE_BATCH], ahead=unbuilt)
            self._waited_s += max(each.compile_s for each in done)
        else:
            self.pool.compile([], ahead=unbuilt)
            done = self.pool.collect_compiled(min(1.0, max(0.0, self.pool.deadline - began)))
            self._waited_s += time.monotonic() - began
        self._note_compiled(done, ranking)

    def _note_compiled(self, done: Sequence[Candidate], prospects: Sequence[Prospect]) -> bool:
        noted = (each for each in prospects if each.candidate in done)
        self._decisions += [
            _decision(each, "compiled", "it might win, and its forecast is rough") for each in noted
        ]
        return bool(done)

    def _batch(self, leader: Prospect, budget: int) -> list[Prospect]:
        """A compiled candidate for each GPU."""
        batch = [leader]
        while len(batch) < min(self.device.width, budget - self.spent):
            ranking = self._by_worth(
                self._policy.outlook(self._tried, [each.candidate for each in batch]), budget
            )
            if not (ready := [each for each in ranking if each.candidate.build]):
                break
            batch.append(ready[0])
        return batch

    def _try(self, prospects: Sequence[Prospect], reason: str) -> None:
        refusals = [each.candidate.rejection if self.device.needs_binary else None for each in prospects]
        runnable = [
            each.candidate.config for each, refusal in zip(prospects, refusals, strict=True) if not refusal
        ]
        outcomes = self.device.measure_all(runnable)
        for prospect, refusal in zip(prospects, refusals, strict=True):
            outcome = Measurement(refusal.status, refusal.detail) if refusal else next(outcomes)
            candidate = prospect.candidate
            self._tried[candidate] = trial = Trial(
                *(candidate.config, outcome.status, outcome.time_us, outcome.spread_us, outcome.detail),
                forecast_us=candidate.estimate.time_us if candidate.estimate else None,
                energy_uj=outcome.energy_uj,
                proposer=candidate.proposer,
                reason=reason,
                chance=prospect.chance,
                forecast_low_us=candidate.estimate.low_us if candidate.estimate else None,
                forecast_high_us=candidate.estimate.high_us if candidate.estimate else None,
            )
            self._decisions.append(_decision(prospect, "measured", reason))
            self._waited_s = 0.0 if outcome.status.ran else self._waited_s
            self._on_trial(trial)
            if self._advisor:
                self._advisor.learn(candidate, trial)


def _decision(prospect: Prospect, action: str, reason: str) -> Decision:
    gain_pct = None if prospect.chance is None else round(100 * prospect.gain, 3)
    return Decision(
        prospect.candidate.config, action, reason, prospect.chance, gain_pct, round(prospect.cost_s, 2)
    )
