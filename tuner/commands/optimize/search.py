"""The search of `tuner optimize`: it asks a language model for rewrites, and measures those that could win.

This is an evolutionary search, in which the language model makes the mutations. Each round asks in parallel
for repairs of attempts that failed, and for improvements on the best few and on the original. Every reply is
checked and forecast with no GPU. A few attempts are measured between rounds, so that the model hears of real
times, and the rest of the GPU's budget is spent at the end.
"""

import itertools
import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from surrogate.llm.client import PARALLEL_CALLS, Client
from surrogate.llm.forecaster import Forecaster
from surrogate.llm.outcomes import LETTERS, binned, outcome_of
from surrogate.llm.prompts import about_scripts
from tuner.commands.optimize.open_launch import OpenedLaunch
from tuner.rewrite.attempt import Attempt, Stage
from tuner.rewrite.journal import lessons_for
from tuner.rewrite.prompts import SYSTEM, Prompts
from tuner.rewrite.replies import split_reply
from tuner.rewrite.selection import MIN_GAIN, LogTimeBelief, belief, next_to_measure, population, winner
from tuner.search.llm_guide import BASE_FAILURE_CHANCE

REWRITES_PER_MEASUREMENT = 16
"""While more rewrites are to come, one is measured for this many."""
TEMPERATURE = 0.7
MIN_REPLY_TOKENS = 1500
"""A reply may have this many tokens, and one more for each character of the module that it rewrites."""
MAX_LLM_SPEEDUP = 2
"""The ranges in which a language model forecasts end here, so it has no say about larger speed-ups."""
REPAIRABLE_STAGES = (Stage.COMPILE, Stage.CPU_CHECK, Stage.GPU_CHECK)


class RewriteSearch:
    """A run of the search on an open launch, whose journal receives the results.

    Both limits count what earlier runs on the same launch did. With no GPU, nothing is measured.
    """

    def __init__(
        self,
        launch: OpenedLaunch,
        client: Client,
        max_rewrites: int,
        max_measurements: int,
        report: Callable[[str], None],
    ) -> None:
        self._launch = launch
        self._client = client
        self._max_rewrites = max_rewrites
        self._max_measurements = max_measurements
        self._report = report
        self._attempts = launch.attempts
        """The journal's own list, which grows as attempts are added. The first is the original."""
        self._baseline = launch.funnel.baseline
        self._forecaster = Forecaster.of(client) if self._baseline.time_us else None
        """The language model as a second opinion on which attempt to measure, if it can give one."""
        self._prompts = Prompts(
            extraction=launch.extraction,
            gpu=launch.target.gpu,
            floor_us=self._baseline.floor_us,
            lessons=lessons_for(self._baseline.bound, launch.folder),
        )

    def run(self) -> None:
        """Search until the rewrites are used up, one is near the GPU's limit, or the model is silent."""
        self._launch.add_original()
        while self._rewrites_left() > 0 and not self._is_at_floor():
            was_answered = self._run_round()
            if not was_answered:
                break
            if self._rewrites_left() > 0:  # One measurement is always kept for the end.
                earned_measurements = len(self._attempts) // REWRITES_PER_MEASUREMENT
                self._measure_up_to(min(self._max_measurements - 1, earned_measurements))
        self._measure_up_to(self._max_measurements)

    def _rewrites_left(self) -> int:
        rewrites_made = len(self._attempts) - 1  # The original is no rewrite.
        return self._max_rewrites - rewrites_made

    def _is_at_floor(self) -> bool:
        """Return whether the best rewrite is so close to the GPU's peak rates that no gain is left."""
        best = winner(self._attempts)
        return best is not None and best.expected_us <= MIN_GAIN * self._baseline.floor_us

    def _run_round(self) -> bool:
        """Ask for several rewrites at once, and add the replies. Return whether there were any."""
        first_number = len(self._attempts)
        to_repair = self._awaiting_repair()
        first_repairs = to_repair[: PARALLEL_CALLS // 2]  # Repairs take up to half of a round.
        parents = itertools.chain(first_repairs, itertools.cycle(population(self._attempts)))
        request_count = min(PARALLEL_CALLS, self._rewrites_left())
        requests = []
        for number, parent in enumerate(itertools.islice(parents, request_count), start=first_number):
            if parent in to_repair:
                prompt = self._prompts.repair(parent, number)
            else:
                prompt = self._prompts.rewrite(parent, self._attempts, number)
            max_tokens = MIN_REPLY_TOKENS + len(parent.source)
            requests.append((parent, self._client.ask(SYSTEM, prompt, max_tokens, temperature=TEMPERATURE)))
        for parent, pending_reply in requests:
            if reply := pending_reply.result():
                plan, code = split_reply(reply.text)
                attempt = self._launch.add(plan, code, parent=parent.number, is_repair=parent in to_repair)
                self._report_outcome(attempt)
        return len(self._attempts) > first_number

    def _awaiting_repair(self) -> list[Attempt]:
        """Return the failed attempts that may be repaired, the latest first. Each gets one try at most."""
        repaired_numbers = {attempt.parent for attempt in self._attempts if attempt.is_repair}
        failed = [attempt for attempt in reversed(self._attempts) if attempt.stage in REPAIRABLE_STAGES]
        return [
            attempt for attempt in failed if not attempt.is_repair and attempt.number not in repaired_numbers
        ]

    def _measure_up_to(self, limit: int) -> None:
        """Measure attempts until `limit` have been on the GPU in all, or until none is worth it."""
        baseline_us = self._baseline.time_us
        if not baseline_us:
            return
        while sum(attempt.stage in (Stage.GPU_CHECK, Stage.MEASURED) for attempt in self._attempts) < limit:
            self._ask_for_llm_forecasts()
            chosen = next_to_measure(
                self._attempts, baseline_us, self._baseline.floor_us, self._with_llm_forecast
            )
            if not chosen:
                return
            log_time = belief(chosen, self._attempts, baseline_us)
            measured = self._launch.measure(chosen)
            self._report_outcome(measured)
            if (
                self._forecaster and chosen.llm_probabilities
            ):  # It learns how far to trust the language model.
                log_speedup = math.log(baseline_us) - log_time.mean
                our_probabilities = binned(log_speedup, log_time.deviation, BASE_FAILURE_CHANCE)
                self._forecaster.learn(
                    _llm_probabilities(chosen), our_probabilities, outcome_of(measured.speedup)
                )

    def _ask_for_llm_forecasts(self) -> None:
        """Ask the language model for the speed-up of each waiting attempt that it has not yet judged."""
        if not self._forecaster:
            return
        requests = []
        for attempt in self._attempts:
            if attempt.stage == Stage.FORECAST and attempt.llm_probabilities is None:
                sources = [self._launch.extraction.source, attempt.variants[0]]
                times_us = [self._baseline.time_us, attempt.forecast_us]
                prompt = about_scripts(self._launch.target.gpu.name, sources, times_us)
                requests.append((attempt, self._forecaster.ask(prompt)))
        for attempt, pending_reply in requests:
            shares = self._forecaster.read(pending_reply.result())
            probabilities = {} if shares is None else dict(zip(LETTERS, shares.tolist(), strict=True))
            self._launch.keep(replace(attempt, llm_probabilities=probabilities))

    def _with_llm_forecast(self, attempt: Attempt, log_time: LogTimeBelief) -> LogTimeBelief:
        """Blend the language model's forecast for an attempt, if it gave one, into our belief."""
        log_baseline = math.log(self._baseline.time_us or 1.0)
        log_speedup = log_baseline - log_time.mean
        if not (self._forecaster and attempt.llm_probabilities) or log_speedup > math.log(MAX_LLM_SPEEDUP):
            return log_time
        blended_log_speedup, deviation, _ = self._forecaster.blend(
            _llm_probabilities(attempt), log_speedup, log_time.deviation
        )
        return LogTimeBelief(mean=log_baseline - blended_log_speedup, deviation=deviation)

    def _report_outcome(self, attempt: Attempt) -> None:
        if attempt.stage in (Stage.FORECAST, Stage.MEASURED):
            self._report(f"Rewrite {attempt.number}: {attempt.outcome}")
        else:
            self._report(f"Rewrite {attempt.number} is dropped: {attempt.detail}")


def _llm_probabilities(attempt: Attempt) -> NDArray[np.float64]:
    return np.array(list((attempt.llm_probabilities or {}).values()))
