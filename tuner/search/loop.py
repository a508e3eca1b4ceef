"""The search loop: propose, forecast, compile the promising, measure the best of those, and learn."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from collectors.devices.device import Device
from collectors.launch import Config, Measurement
from surrogate.model.gaussian_process import Prior
from tuner.results import Decision, Ending, Trial
from tuner.search.llm_guide import LlmGuide
from tuner.search.policy import Acquisition, Policy, ScoredCandidate
from tuner.search.pool import Candidate, Pool
from tuner.search.proposers import Proposer
from tuner.search.warm_start import WarmStart

LISTED_SHARE = 0.2
"""Of the budget, at most, goes to finding what the script's own autotuner would pick."""
MAX_REJECTIONS = 200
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
        memory: WarmStart = WarmStart(),  # noqa: B008
        strategy: Strategy = Strategy(),
        llm_guide: LlmGuide | None = None,
    ) -> None:
        self.pool, self.device, self._proposers, self._on_trial = pool, device, proposers, on_trial
        self._repeatable, self._strategy, self._llm_guide = repeatable, strategy, llm_guide
        self._policy = Policy(pool, memory, strategy.prior, llm_guide)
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
        working = (trial for trial in self.trials if trial.cost and (among is None or trial.config in among))
        return sorted(working, key=lambda trial: trial.cost or math.inf)

    def acquisition(self) -> Acquisition:
        return self._policy.acquisition(self._tried)

    def decisions(self) -> list[Decision]:
        """Those made so far, in order, and then why each other candidate is not measured."""
        acquisition = self.acquisition()
        left = (replace(entry, dropped=self.ending.reason) for entry in acquisition.scored)
        return [
            *self._decisions,
            *(_decision(entry, "dropped", str(entry.dropped)) for entry in (*left, *acquisition.dropped)),
        ]

    def resume(self, earlier: Sequence[Trial], budget: int) -> None:
        """Take over the trials of an earlier run, as far as the budget goes."""
        for trial, candidate in zip(earlier, self.pool.add([trial.config for trial in earlier]), strict=True):
            if self.spent < budget:
                self._tried[candidate] = replace(trial, config=candidate.config)
        self.pool.compile([candidate for candidate, trial in self._tried.items() if trial.cost])

    def run(self, own: Sequence[Config], budget: int, deadline: float = math.inf) -> None:
        """`own` holds the script's configurations, starting with the one that has already run."""
        pool = self.pool
        listed = pool.add(own)
        if self._llm_guide and not self._repeatable:  # It thinks while the first candidates are analysed.
            self._llm_guide.consult(self._tried, listed, patient=False)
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
        self.pool.compile([candidate for candidate in candidates if not candidate.build])
        self._try([ScoredCandidate(candidate, None, 0.0, 0.0) for candidate in candidates], reason)

    def amend(self, trial: Trial, outcome: Measurement) -> None:
        """Record that a trial which had passed has failed since."""
        blank = Trial(trial.config, outcome.status, detail=outcome.detail, forecast_us=trial.forecast_us)
        failed = replace(blank, proposer=trial.proposer, reason=trial.reason, chance=trial.chance)
        self._tried[self.pool.add([trial.config])[0]] = failed
        self._on_trial(failed)

    def _measure_own(self, own: list[Candidate], budget: int) -> None:
        allowance, configs = max(1, int(budget * LISTED_SHARE)), [candidate.config for candidate in own]
        queue = [*own[:1], *sorted(own[1:], key=lambda candidate: candidate.cost)]
        for position, candidate in enumerate(queue):
            late = time.monotonic() > self.pool.deadline and position
            if late or len(self.best(configs)) >= allowance or self.spent >= budget:
                return
            if candidate not in self._tried:
                ahead = [
                    *queue[position:allowance],
                    *self._unbuilt(self._by_worth(self.acquisition(), budget)),
                ]
                self.pool.compile([candidate], ahead)
                self._try([ScoredCandidate(candidate, None, 0.0, 0.0)], "the script lists it")

    def _advance(self, budget: int) -> Ending | None:
        """Compile or measure something, or else say why the search is over."""
        if self.spent >= budget:
            return Ending.BUDGET
        if time.monotonic() > self.pool.deadline:
            return Ending.TIME
        if len(self._tried) - self.spent >= MAX_REJECTIONS:
            return Ending.REJECTIONS
        acquisition = self._look(budget)
        ranking = self._by_worth(acquisition, budget)
        settled = not ranking or acquisition.gain_left < self._strategy.least_gain
        # A search waits for a language model only if it must repeat, or before its last step.
        patient = self._repeatable or settled or self.spent == budget - 1
        if self._llm_guide and self._llm_guide.consult(
            self._tried, [entry.candidate for entry in ranking], patient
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

    def _look(self, budget: int) -> Acquisition:
        acquisition, known = self.acquisition(), len(self.pool.candidates)
        fresh = not self._repeatable and self._note_compiled(self.pool.collect_compiled(), acquisition.scored)
        leaders = self.pool.add([trial.config for trial in self.best()[:2]])
        if not self._waited_s:
            leaders += [entry.candidate for entry in self._by_worth(acquisition, budget)[:1]]
        for proposer in self._proposers:
            proposer.follow(self.pool, leaders)
        return self.acquisition() if fresh or len(self.pool.candidates) > known else acquisition

    def _by_worth(self, acquisition: Acquisition, budget: int) -> list[ScoredCandidate]:
        """The longer a measurement has waited for compiles, the more a further one must promise."""
        price_s = self._strategy.budget_worth_s / max(1, budget - self.spent)

        def worth(entry: ScoredCandidate) -> float:
            waiting_s = 0.0 if entry.candidate.build else self._waited_s
            return float(f"{entry.gain / (price_s + entry.cost_s + waiting_s):.8e}")

        # Of twins, one at a time is compiled. Otherwise the rough forecasts of the rest always look better.
        twin_key, ranking = self.pool.space.twin_key, []
        taken = {twin_key(entry.candidate.config) for entry in acquisition.scored if entry.candidate.build}
        for other in sorted(acquisition.scored, key=worth, reverse=True):
            if (key := twin_key(other.candidate.config)) not in taken or other.candidate.build:
                ranking.append(other)
                taken.add(key)
        return ranking

    def _unbuilt(self, ranking: Sequence[ScoredCandidate]) -> list[Candidate]:
        worthy = (entry.candidate for entry in ranking if entry.gain >= AHEAD_SHARE * ranking[0].gain)
        return [candidate for candidate in worthy if not candidate.build][
            : 2 * max(COMPILE_BATCH, self.pool.compiler.workers)
        ]

    def _look_closer(self, ranking: Sequence[ScoredCandidate]) -> None:
        unbuilt, began = self._unbuilt(ranking), time.monotonic()
        if self._repeatable:
            self.pool.compile(done := unbuilt[:COMPILE_BATCH], ahead=unbuilt)
            self._waited_s += max(candidate.compile_s for candidate in done)
        else:
            self.pool.compile([], ahead=unbuilt)
            done = self.pool.collect_compiled(min(1.0, max(0.0, self.pool.deadline - began)))
            self._waited_s += time.monotonic() - began
        self._note_compiled(done, ranking)

    def _note_compiled(self, done: Sequence[Candidate], scored: Sequence[ScoredCandidate]) -> bool:
        noted = (entry for entry in scored if entry.candidate in done)
        self._decisions += [
            _decision(entry, "compiled", "it might win, and its forecast is rough") for entry in noted
        ]
        return bool(done)

    def _batch(self, leader: ScoredCandidate, budget: int) -> list[ScoredCandidate]:
        """A compiled candidate for each GPU."""
        batch = [leader]
        while len(batch) < min(self.device.width, budget - self.spent):
            ranking = self._by_worth(
                self._policy.acquisition(self._tried, [entry.candidate for entry in batch]), budget
            )
            if not (ready := [entry for entry in ranking if entry.candidate.build]):
                break
            batch.append(ready[0])
        return batch

    def _try(self, scored: Sequence[ScoredCandidate], reason: str) -> None:
        refusals = [entry.candidate.rejection if self.device.needs_binary else None for entry in scored]
        runnable = [
            entry.candidate.config for entry, refusal in zip(scored, refusals, strict=True) if not refusal
        ]
        outcomes = self.device.measure_all(runnable)
        for entry, refusal in zip(scored, refusals, strict=True):
            outcome = Measurement(refusal.status, refusal.detail) if refusal else next(outcomes)
            candidate = entry.candidate
            self._tried[candidate] = trial = Trial(
                *(candidate.config, outcome.status, outcome.time_us, outcome.spread_us, outcome.detail),
                forecast_us=candidate.estimate.time_us if candidate.estimate else None,
                energy_uj=outcome.energy_uj,
                proposer=candidate.proposer,
                reason=reason,
                chance=entry.chance,
                forecast_low_us=candidate.estimate.low_us if candidate.estimate else None,
                forecast_high_us=candidate.estimate.high_us if candidate.estimate else None,
            )
            self._decisions.append(_decision(entry, "measured", reason))
            self._waited_s = 0.0 if outcome.status.ran else self._waited_s
            self._on_trial(trial)
            if self._llm_guide:
                self._llm_guide.learn(candidate, trial)


def _decision(entry: ScoredCandidate, action: str, reason: str) -> Decision:
    gain_pct = None if entry.chance is None else round(100 * entry.gain, 3)
    return Decision(entry.candidate.config, action, reason, entry.chance, gain_pct, round(entry.cost_s, 2))
