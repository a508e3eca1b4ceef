"""`tuner optimize`: asks for rewrites in rounds, and measures only those that could win."""

import itertools
import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from collectors.records.script import Script
from surrogate.llm.client import PARALLEL_CALLS, Client
from surrogate.llm.forecaster import Forecaster
from surrogate.llm.outcomes import LETTERS, binned, outcome_of
from surrogate.llm.prompts import about_scripts
from surrogate.llm.settings import LlmSettings
from tuner.commands.optimize.open_launch import OpenLaunch, open_launch
from tuner.commands.optimize.results import Optimized, RankedRewrite
from tuner.formatting import format_time
from tuner.rewrite.attempt import ORIGINAL, Attempt, Stage
from tuner.rewrite.journal import lessons_for
from tuner.rewrite.prompts import SYSTEM, Prompts
from tuner.rewrite.replies import split_reply
from tuner.rewrite.selection import MIN_GAIN, Belief, belief, next_to_measure, population, winner
from tuner.search.llm_guide import BASE_FAILURE_CHANCE

NEAR_FLOOR = 1.2
"""No kernel reaches the data sheet's rates, so one within this factor of them has little left."""
REWRITES_PER_MEASUREMENT = 16
"""While more are to come. A measurement then serves mostly to inform the model."""
SHORTLIST, TEMPERATURE, MIN_REPLY_TOKENS = 3, 0.7, 1500
REPAIRABLE = (Stage.COMPILE, Stage.CPU_CHECK, Stage.GPU_CHECK)


@dataclass(frozen=True)
class OptimizeRequest:
    script: Script
    llm: LlmSettings
    kernel: str | None = None
    gpu: str | None = None
    budget: int = 8
    rewrites: int = 24
    """Both count what an earlier run on the same launch did."""
    model: str | None = None
    sandboxed: bool = True


def optimize(request: OptimizeRequest, report: Callable[[str], None]) -> Optimized:
    warnings: list[str] = []
    client = Client(request.llm, warnings.append)
    with open_launch(
        request.script, request.kernel, request.gpu, request.budget, request.sandboxed, request.model
    ) as launch:
        report(launch.target.headline)
        if launch.target.mode == "measured":
            launch.measure_baseline()
        if not (reason := _reason_to_leave(launch)):
            _Search(launch, request, client, report).run()
        return replace(_result(launch, reason), warnings=(*launch.warnings, *warnings), llm=client.spend)


def _reason_to_leave(launch: OpenLaunch) -> str:
    baseline = launch.funnel.baseline
    if not (time_us := baseline.expected_us) or time_us > NEAR_FLOOR * baseline.floor_us:
        return ""
    takes = "takes" if baseline.time_us else "is predicted to take"
    floor = f"its speed of light with the launch is {format_time(baseline.floor_us)}"
    return (
        f"It {takes} {format_time(time_us)}, and {floor}. Only fusing it with its neighbours would gain much."
    )


class _Search:
    def __init__(
        self, launch: OpenLaunch, request: OptimizeRequest, client: Client, report: Callable[[str], None]
    ) -> None:
        self._launch, self._request, self._client, self._report = launch, request, client, report
        self._attempts, self._baseline = launch.attempts, launch.funnel.baseline
        self._forecaster = Forecaster.of(client) if self._baseline.time_us else None
        lessons = lessons_for(self._baseline.bound, launch.folder)
        self._prompts = Prompts(launch.extraction, launch.target.gpu, self._baseline.floor_us, lessons)

    def run(self) -> None:
        self._launch.add_original()
        while not self._is_done() and self._round():
            if len(self._attempts) <= self._request.rewrites:
                self._measure(min(self._request.budget - 1, len(self._attempts) // REWRITES_PER_MEASUREMENT))
        self._measure(self._request.budget)

    def _is_done(self) -> bool:
        best = winner(self._attempts)
        near_floor = best and best.expected_us <= MIN_GAIN * self._baseline.floor_us
        return bool(near_floor) or len(self._attempts) > self._request.rewrites

    def _round(self) -> bool:
        """Repairs take up to half of a round. Returns whether the model answered."""
        attempts, first = self._attempts, len(self._attempts)
        repaired = {own.parent for own in attempts if own.is_repair}
        failed = [
            own
            for own in attempts[::-1]
            if own.stage in REPAIRABLE and not (own.is_repair or own.number in repaired)
        ]
        parents = itertools.chain(failed[: PARALLEL_CALLS // 2], itertools.cycle(population(attempts)))
        asked = []
        for number, parent in zip(
            range(first, min(first + PARALLEL_CALLS, self._request.rewrites + 1)), parents, strict=False
        ):
            prompt = (
                self._prompts.repair(parent, number)
                if parent in failed
                else self._prompts.rewrite(parent, attempts, number)
            )
            tokens = MIN_REPLY_TOKENS + len(parent.source)
            asked.append((parent, self._client.ask(SYSTEM, prompt, tokens, temperature=TEMPERATURE)))
        for parent, future in asked:
            if reply := future.result():
                self._tell(self._launch.add(*split_reply(reply.text), parent.number, parent in failed))
        return len(attempts) > first

    def _measure(self, limit: int) -> None:
        """Until so many have been on the GPU in all, or none is worth it."""
        if not (baseline_us := self._baseline.time_us):
            return
        while sum(own.stage in (Stage.GPU_CHECK, Stage.MEASURED) for own in self._attempts) < limit:
            self._ask_for_forecasts()
            if not (
                chosen := next_to_measure(self._attempts, baseline_us, self._baseline.floor_us, self._blended)
            ):
                return
            mean, deviation = belief(chosen, self._attempts, baseline_us)
            self._tell(measured := self._launch.measure(chosen))
            if self._forecaster and chosen.llm_probabilities:
                own = binned(math.log(baseline_us) - mean, deviation, BASE_FAILURE_CHANCE)
                self._forecaster.learn(_probabilities(chosen), own, outcome_of(measured.speedup))

    def _ask_for_forecasts(self) -> None:
        if not (forecaster := self._forecaster):
            return
        waiting = [
            own for own in self._attempts if own.stage == Stage.FORECAST and own.llm_probabilities is None
        ]
        gpu, original = self._launch.target.gpu.name, self._launch.extraction.source
        prompts = (
            about_scripts(gpu, [original, own.variants[0]], [self._baseline.time_us, own.forecast_us])
            for own in waiting
        )
        for own, reply in zip(waiting, list(map(forecaster.ask, prompts)), strict=True):
            shares = forecaster.read(reply.result())
            given = {} if shares is None else dict(zip(LETTERS, shares.tolist(), strict=True))
            self._launch.keep(replace(own, llm_probabilities=given))

    def _blended(self, attempt: Attempt, own: Belief) -> Belief:
        """A language model's bins end at a speed-up of 2, so it has no say about larger ones."""
        log_baseline = math.log(self._baseline.time_us or 1.0)
        if not (self._forecaster and attempt.llm_probabilities) or log_baseline - own[0] > math.log(2):
            return own
        gain, deviation, _ = self._forecaster.blend(_probabilities(attempt), log_baseline - own[0], own[1])
        return log_baseline - gain, deviation

    def _tell(self, attempt: Attempt) -> None:
        self._report(f"{attempt.number:3}  {attempt.outcome}")


def _probabilities(attempt: Attempt) -> np.ndarray:
    return np.array(list((attempt.llm_probabilities or {}).values()))


def _result(launch: OpenLaunch, reason: str) -> Optimized:
    attempts, baseline, measuring = launch.attempts, launch.funnel.baseline, launch.target.mode == "measured"
    original_us = baseline.time_us if measuring else baseline.forecast_us

    def with_patch(attempt: Attempt) -> RankedRewrite:
        return RankedRewrite.of(attempt, original_us, launch.patch(attempt))

    best = winner(attempts) if measuring else None
    promising = (
        own for own in attempts if own.is_sound and MIN_GAIN * own.expected_us <= (original_us or math.inf)
    )
    shortlist = [] if measuring else sorted(promising, key=lambda own: own.expected_us)[:SHORTLIST]
    stages = Counter(own.stage for own in attempts if own.number != ORIGINAL)
    none_gains = (
        f"No rewrite {'was' if measuring else 'is predicted to be'} both right and {MIN_GAIN - 1:.0%} faster."
    )
    return Optimized(
        *(
            launch.target.gpu.name,
            launch.target.mode,
            launch.extraction.kernel,
            original_us,
            baseline.floor_us,
        ),
        reason="" if best or shortlist else reason or none_gains,
        best=with_patch(best) if best else None,
        shortlist=tuple(map(with_patch, shortlist)),
        rewrites=tuple(RankedRewrite.of(own, original_us) for own in attempts),
        funnel={str(stage): stages[stage] for stage in Stage},
        warnings=(),
    )
