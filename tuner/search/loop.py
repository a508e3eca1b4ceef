"""The search loop: propose, forecast, compile the promising, measure the best of those, and learn."""

import logging
import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from collectors.devices.device import Device
from collectors.records.config import Config
from collectors.records.outcomes import Measurement, Status
from perfmodel.equivalence.evidence import Verdict
from tuner.results import MAX_REJECTIONS, Decision, Ending, Trial
from tuner.search.llm_guide import LlmGuide
from tuner.search.policy import Acquisition, Policy, ScoredCandidate
from tuner.search.pool import Candidate, CandidatePool
from tuner.search.proposers import Proposer
from tuner.search.strategy import Strategy
from tuner.search.warm_start import WarmStart
from tuner.space.space import tiling_of

logger = logging.getLogger(__name__)

LISTED_SHARE = 0.2
"""The largest share of the budget spent first on the script's list. The rest of it gets what is left over."""
WHOLE_LIST_SHARE = 0.5
"""A list of up to this share of the budget is timed in full, except in a replay, which serves nothing."""
COMPILE_BATCH = 4
"""Fixed, rather than the number of cores, so that a replay gives the same trials on every machine."""
STALE_COMPILE_S = 1.0
"""A compile that has run this long is stopped once its candidate is dropped. Shorter ones are let finish."""
AHEAD_SHARE = 0.03
"""Spare cores compile the candidates whose expected gain is at least this share of the leader's."""


class Search:
    """Bayesian optimisation of one launch, by expected improvement for each second of cost.

    With `repeatable`, the choices depend on nothing but the results: not on cores, nor on timing.
    """

    def __init__(
        self,
        pool: CandidatePool,
        proposers: Sequence[Proposer],
        device: Device,
        on_trial: Callable[[Trial], None],
        repeatable: bool,
        warm_start: WarmStart = WarmStart(),  # noqa: B008
        strategy: Strategy = Strategy(),  # noqa: B008
        llm_guide: LlmGuide | None = None,
    ) -> None:
        self.pool, self.device, self._proposers, self._on_trial = pool, device, proposers, on_trial
        self._repeatable, self._strategy, self._llm_guide = repeatable, strategy, llm_guide
        self._policy = Policy(pool, warm_start, strategy.prior, llm_guide)
        self._tried: dict[Candidate, Trial] = {}
        self._confirmations: dict[Candidate, Measurement] = {}
        self._decisions: list[Decision] = []
        self._waited_s = self._began = self._measuring_s = 0.0
        self._listed: list[Candidate] = []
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

    def untimed_listed(self) -> list[Candidate]:
        """The script's own configurations that were not tried, and are not known to fail."""
        untried = (candidate for candidate in self._listed if candidate not in self._tried)
        return [candidate for candidate in untried if not (candidate.found_wrong or candidate.rejection)]

    def acquisition(self) -> Acquisition:
        return self._policy.acquisition(self._tried)

    def decisions(self) -> list[Decision]:
        """The decisions so far, in order, followed by the reason that each untried candidate is dropped."""
        acquisition = self.acquisition()
        left = (replace(score, dropped=self.ending.reason) for score in acquisition.scored)
        dropped = [_decision(score, "dropped", str(score.dropped)) for score in (*left, *acquisition.dropped)]
        return [*self._decisions, *dropped]

    def resume(self, saved: Sequence[Trial], budget: int) -> None:
        """Take over the trials of an earlier run, as far as the budget goes."""
        candidates = self.pool.add([trial.config for trial in saved])
        self.pool.vet([candidate for trial, candidate in zip(saved, candidates, strict=True) if trial.cost])
        for trial, candidate in zip(saved, candidates, strict=True):
            if self.spent < budget and not candidate.is_refuted:
                self._tried[candidate] = replace(trial, config=candidate.config)
        self.pool.compile([candidate for candidate, trial in self._tried.items() if trial.cost])

    def run(self, listed: Sequence[Config], budget: int, deadline: float = math.inf) -> None:
        """Search until `ending` is set. `listed` has the script's configurations, the one it ran first."""
        pool = self.pool
        self._listed = candidates = pool.add(listed)
        self._began, self._measuring_s = time.monotonic(), 0.0
        if self._llm_guide and not self._repeatable:  # Its first call overlaps the first analyses.
            self._llm_guide.update(self._tried, candidates, block=False)
        pool.deadline = deadline
        with self._waiting_at_most(min((deadline - self._began) / 2, self._strategy.analysis_s)):
            for proposer in self._proposers:
                proposer.start(pool)
        self._measure_listed(candidates, budget)
        reserving = not self._repeatable and len(candidates) <= WHOLE_LIST_SHARE * budget
        while not (ending := self._advance(budget - reserving * len(self.untimed_listed()))):
            pass
        self.ending = ending
        logger.debug("search ended after %d measurements: %s", self.spent, ending.reason)
        self._measure_rest_of_list(budget)
        pool.compiler.abandon()
        pool.deadline = math.inf

    def measure(self, candidates: Sequence[Candidate], reason: str) -> None:
        """Measure candidates that the policy did not choose."""
        self.pool.compile([candidate for candidate in candidates if not candidate.build])
        self._measure_vetted([ScoredCandidate(candidate) for candidate in candidates], reason)

    def confirm(self, trial: Trial) -> Measurement:
        """Check a trial many times over and on other data, once. A failure is recorded."""
        [candidate] = self.pool.add([trial.config])
        if candidate not in self._confirmations:
            outcome = self.device.confirm(trial.config, self.pool.challenge(candidate))
            self._confirmations[candidate] = outcome
            if outcome.status != Status.OK:
                self.mark_failed(trial, outcome)
        return self._confirmations[candidate]

    def gives_own_bits(self, trial: Trial) -> bool:
        """Return whether a trial gives the bits of the script's first choice, on all data."""
        [candidate] = self.pool.add([trial.config])
        return not self.pool.sums_in_another_order(candidate) and self.confirm(trial).same_bits

    def mark_failed(self, trial: Trial, outcome: Measurement) -> None:
        """Record that a trial which had passed has failed since."""
        blank = Trial(trial.config, outcome.status, detail=outcome.detail, forecast_us=trial.forecast_us)
        failed = replace(blank, proposer=trial.proposer, reason=trial.reason, chance=trial.chance)
        self._tried[self.pool.add([trial.config])[0]] = failed
        self._on_trial(failed)

    def _measure_listed(self, listed: list[Candidate], budget: int) -> None:
        max_listed, configs = max(1, int(budget * LISTED_SHARE)), [candidate.config for candidate in listed]
        queue = [*listed[:1], *sorted(listed[1:], key=lambda candidate: candidate.cost)]
        for position, candidate in enumerate(queue):
            late = time.monotonic() > self.pool.deadline and position
            if late or len(self.best(configs)) >= max_listed or self.spent >= budget:
                return
            if candidate not in self._tried and not (candidate.found_wrong and position):
                promising = self._to_compile(self._by_gain_per_s(self.acquisition(), budget))
                self.pool.compile([candidate], ahead=[*queue[position:max_listed], *promising])
                self._measure_batch([ScoredCandidate(candidate)], "the script lists it")

    def _measure_rest_of_list(self, budget: int) -> None:
        """The script's autotuner would time them all, so only then is its choice known."""
        rest = sorted(self.untimed_listed(), key=lambda candidate: candidate.cost)
        self.pool.abandon(set(self.pool.candidates) - set(rest) if rest else ())
        for position, candidate in enumerate(rest):
            if self.spent < budget and time.monotonic() < self.pool.deadline:
                self.pool.compile([candidate], ahead=rest[position : position + budget - self.spent])
                if candidate.build:
                    self._measure_batch([ScoredCandidate(candidate)], "the script lists it")

    def _advance(self, budget: int) -> Ending | None:
        """Compile or measure one batch and return None, or return why the search is over."""
        if self.spent >= budget:
            return Ending.BUDGET
        if time.monotonic() > self.pool.deadline:
            return Ending.TIME
        if len(self._tried) - self.spent >= MAX_REJECTIONS:
            return Ending.REJECTIONS
        waiting_s = time.monotonic() - self._began - self._measuring_s
        self._policy.impatience = impatience = self._strategy.impatience(waiting_s)
        acquisition = self._propose_and_score(budget)
        self._abandon_dropped(acquisition)
        ranking = ranked = self._by_gain_per_s(acquisition, budget)
        least_gain = self._strategy.least_gain
        hurried = acquisition.gain_left < least_gain * impatience
        if hurried:  # Nothing more is compiled, but what is compiled costs little to try.
            ranking = [score for score in ranking if score.candidate.build and score.gain > least_gain / 2]
        settled = not ranking or acquisition.gain_left < least_gain
        # A search waits for a language model only if it must repeat, or before its last step.
        block = self._repeatable or settled or self.spent == budget - 1
        leaders = [score.candidate for score in ranked]
        if self._llm_guide and self._llm_guide.update(self._tried, leaders, block):
            return None
        if settled:
            return Ending.SETTLED
        if ranking[0].candidate.build:
            if not (self._repeatable or hurried):
                listed = self.untimed_listed()[: budget - self.spent]
                self.pool.compile([], ahead=[*self._to_compile(ranking), *listed])
                self.pool.vet(
                    [], ahead=[score.candidate for score in ranking[: self.pool.compiler.workers // 2]]
                )
            self._measure_vetted(
                self._choose_batch(ranking[0], budget), "it has the most to gain for its seconds"
            )
        else:
            self._compile_best(ranking)
        return None

    @contextmanager
    def _waiting_at_most(self, seconds: float) -> Iterator[None]:
        deadline = self.pool.deadline
        self.pool.deadline = min(deadline, time.monotonic() + seconds)
        yield
        self.pool.deadline = deadline

    def _abandon_dropped(self, acquisition: Acquisition) -> None:
        stale = {candidate for candidate in self.pool.candidates if candidate.compiling_s > STALE_COMPILE_S}
        self.pool.abandon(stale - {score.candidate for score in acquisition.scored} - set(self._listed))

    def _propose_and_score(self, budget: int) -> Acquisition:
        acquisition, known = self.acquisition(), len(self.pool.candidates)
        compiled = [] if self._repeatable else self.pool.collect_compiled()
        if compiled:
            self._record_compiled(compiled, acquisition.scored)
        leaders = self.pool.add([trial.config for trial in self.best()[:2]])
        if not self._waited_s:
            leaders += [score.candidate for score in self._by_gain_per_s(acquisition, budget)[:1]]
        with self._waiting_at_most(self._strategy.analysis_s / 3):
            for proposer in self._proposers:
                proposer.follow(self.pool, leaders)
        return self.acquisition() if compiled or len(self.pool.candidates) > known else acquisition

    def _by_gain_per_s(self, acquisition: Acquisition, budget: int) -> list[ScoredCandidate]:
        """Rank candidates, best first. Time spent waiting for compiles counts against unbuilt ones."""
        price_s = self._strategy.budget_value_s / max(1, budget - self.spent)

        def gain_per_s(score: ScoredCandidate) -> float:
            waiting_s = 0.0 if score.candidate.build else self._waited_s
            return float(f"{score.gain / (price_s + score.cost_s + waiting_s):.8e}")

        # Compile one of a similar group at a time. The wider intervals of the rest would always look better.
        group_of, ranking = self.pool.space.similarity_key, []
        taken = {group_of(score.candidate.config) for score in acquisition.scored if score.candidate.build}
        for score in sorted(acquisition.scored, key=gain_per_s, reverse=True):
            if (key := group_of(score.candidate.config)) not in taken or score.candidate.build:
                ranking.append(score)
                taken.add(key)
        return ranking

    def _to_compile(self, ranking: Sequence[ScoredCandidate]) -> list[Candidate]:
        promising = (score.candidate for score in ranking if score.gain >= AHEAD_SHARE * ranking[0].gain)
        limit = 2 * max(COMPILE_BATCH, self.pool.compiler.workers)
        return [candidate for candidate in promising if not candidate.build][:limit]

    def _compile_best(self, ranking: Sequence[ScoredCandidate]) -> None:
        unbuilt, began = self._to_compile(ranking), time.monotonic()
        if self._repeatable:
            self.pool.compile(done := unbuilt[:COMPILE_BATCH], ahead=unbuilt)
            self._waited_s += max(candidate.compile_s for candidate in done)
        else:
            self.pool.compile([], ahead=unbuilt)
            self.pool.vet([], ahead=unbuilt[: self.pool.compiler.workers // 2])
            done = self.pool.collect_compiled(min(1.0, max(0.0, self.pool.deadline - began)))
            self._waited_s += time.monotonic() - began
        self._record_compiled(done, ranking)

    def _record_compiled(self, compiled: Sequence[Candidate], scored: Sequence[ScoredCandidate]) -> None:
        for score in scored:
            if score.candidate in compiled:
                self._record(score, "compiled", "it might win, and its forecast is rough")

    def _record(self, score: ScoredCandidate, action: str, reason: str) -> None:
        self._decisions.append(decision := _decision(score, action, reason))
        logger.debug("%s", decision)

    def _choose_batch(self, leader: ScoredCandidate, budget: int) -> list[ScoredCandidate]:
        """Choose one compiled candidate for each GPU, starting with `leader`."""
        batch = [leader]
        while len(batch) < min(self.device.width, budget - self.spent):
            acquisition = self._policy.acquisition(self._tried, [score.candidate for score in batch])
            ranking = self._by_gain_per_s(acquisition, budget)
            if not (ready := [score for score in ranking if score.candidate.build]):
                break
            batch.append(ready[0])
        return batch

    def _measure_vetted(self, scored: Sequence[ScoredCandidate], reason: str) -> None:
        """Measure the candidates that pass vetting. One that the CPU left open is checked once it leads."""
        self.pool.vet([score.candidate for score in scored if not score.candidate.rejection])
        self._measure_batch([score for score in scored if not self.pool.objection(score.candidate)], reason)
        for leader in self.best()[:1]:
            [candidate] = self.pool.add([leader.config])
            if (
                candidate.evidence
                and candidate.evidence.verdict != Verdict.SAME
                and self._is_first_step(candidate)
            ):
                self.confirm(leader)

    def _is_first_step(self, candidate: Candidate) -> bool:
        """Return whether a candidate moves a constant to a side on which nothing has been confirmed."""
        constants = self.pool.launch.constants

        def sides(config: Config) -> set[tuple[str, bool]]:
            changed = (name for name in tiling_of(config) if config[name] != constants.get(name))
            return {(name, config[name] > constants[name]) for name in changed}  # type: ignore[operator]

        confirmed = [other for other, outcome in self._confirmations.items() if outcome.status == Status.OK]
        return not sides(candidate.config) <= set().union(*(sides(other.config) for other in confirmed))

    def _measure_batch(self, scored: Sequence[ScoredCandidate], reason: str) -> None:
        refusals = [score.candidate.rejection if self.device.needs_binary else None for score in scored]
        runnable = [score for score, refusal in zip(scored, refusals, strict=True) if not refusal]
        outcomes = self.device.measure_all([score.candidate.config for score in runnable])
        for score, refusal in zip(scored, refusals, strict=True):
            began = time.monotonic()
            outcome = Measurement(refusal.status, refusal.detail) if refusal else next(outcomes)
            self._measuring_s += time.monotonic() - began
            candidate = score.candidate
            self._tried[candidate] = trial = Trial(
                *(candidate.config, outcome.status, outcome.time_us, outcome.spread_us, outcome.detail),
                forecast_us=candidate.estimate.time_us if candidate.estimate else None,
                energy_uj=outcome.energy_uj,
                proposer=candidate.proposer,
                reason=reason,
                chance=score.chance,
                forecast_low_us=candidate.estimate.low_us if candidate.estimate else None,
                forecast_high_us=candidate.estimate.high_us if candidate.estimate else None,
            )
            self._record(score, "measured", reason)
            self._waited_s = 0.0 if outcome.status.ran else self._waited_s
            self._on_trial(trial)
            if self._llm_guide:
                self._llm_guide.learn(candidate, trial)


def _decision(score: ScoredCandidate, action: str, reason: str) -> Decision:
    gain_pct = None if score.chance is None else round(100 * score.gain, 3)
    return Decision(score.candidate.config, action, reason, score.chance, gain_pct, round(score.cost_s, 2))
