"""Checks and times the configurations of one launch on the GPU."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch

from collectors.backends.backend import LiveCall
from collectors.blame import foreign_code
from collectors.measure import timing
from collectors.measure.challenge import ChallengeOutcome, Challenger
from collectors.measure.guarded_copies import GuardedCopies
from collectors.measure.timing import THOROUGH, Action, TimingEffort
from collectors.records.config import Config
from collectors.records.outcomes import Confirmation, Measurement, Status
from collectors.runtime.failures import CandidateFailed, failing_as
from perfmodel.equivalence.inputs import ORDINARY_FLOAT, Challenge

RACE_CHECKS = 12
ROUNDS, POWER_ROUNDS = 12, 4
ROUND = replace(THOROUGH, allowance_us=3000.0, max_launches=10)


class GpuRunner:
    def __init__(self, sandbox: GuardedCopies) -> None:
        self._sandbox = sandbox
        self._call = sandbox.call

    def learn_baseline(self) -> tuple[str | None, float]:
        """Run the script's own configuration. Return why nothing can be checked, if so, and its time."""
        with self._call.trial({}):
            for learn in (self._sandbox.learn_reference, *[self._sandbox.learn_noise] * 2):
                launch = self._run_once({})
                if refusal := learn():
                    return refusal, 0.0
            if fault := self._call.script_fault():
                raise CandidateFailed(Status.WRONG_RESULT, fault)
            return None, self._rough_us(launch)

    def measure(
        self, config: Config, methods: Sequence[str], effort: TimingEffort = THOROUGH
    ) -> tuple[list[Measurement], bool]:
        """Check once, then time by each method. A failure comes alone.

        Also return whether this process is now damaged: after a fault, every call to the driver fails.
        """
        try:
            with failing_as(Status.CRASH), self._call.trial(config):
                launch = self._run_once(config)
                if fault := self._fault():
                    return [Measurement(Status.WRONG_RESULT, fault)], not self._baseline_holds()
                restore = self._sandbox.restore_updated
                rough_us = self._rough_us(launch)
                return [
                    timing.measure(launch, restore, method, effort, rough_us) for method in methods
                ], False
        except CandidateFailed as failure:
            measurement, damaged = self._failed(failure)
            return [measurement], damaged

    def confirm(self, config: Config, challenge: Challenge | None) -> Confirmation:
        """Check a finalist many times over, and then on made-up inputs unless there is no `challenge`."""
        try:
            with failing_as(Status.CRASH), self._call.trial(config):
                fault = self._repeated_fault(config, must_repeat=challenge is not None)
                outcome = ChallengeOutcome(fault, self._sandbox.has_baseline_bits())
                if challenge and not fault:
                    challenged = self._challenger.outcome(config, challenge)
                    outcome = ChallengeOutcome(challenged.fault, challenged.same_bits and outcome.same_bits)
                if outcome.fault:
                    return Confirmation(
                        Measurement(Status.WRONG_RESULT, outcome.fault), not self._baseline_holds()
                    )
                return Confirmation(Measurement(same_bits=outcome.same_bits))
        except CandidateFailed as failure:
            if inputs := self._challenger.rehearsing:
                return Confirmation(Measurement(), damaged=True, illegal=inputs.description)
            return Confirmation(*self._failed(failure))

    def _fault(self) -> str | None:
        """Say what is wrong with the last run. A script's `verify` takes the place of the comparison."""
        compares_outputs = not self._call.judges_results
        return self._sandbox.fault(compares_outputs) or self._call.script_fault()

    def _repeated_fault(self, config: Config, must_repeat: bool) -> str | None:
        """Run with L2 warm and cold, to catch races. If the baseline repeats to the bit, the winner must."""
        checksums = set()
        for run in range(RACE_CHECKS):
            self._run_once(config, cold=run % 2 == 1)
            if fault := self._fault():
                return f"{fault} on run {run + 1} of {RACE_CHECKS}, which suggests a race" if run else fault
            checksums.add(tuple(self._sandbox.output_checksums()))
        if must_repeat and len(checksums) > 1 and self._baseline_repeats:
            return "its bits change from run to run, and those of the script's own configuration do not"
        return None

    @cached_property
    def _baseline_repeats(self) -> bool:
        if not self._sandbox.repeats_to_the_bit:
            return False
        for run in range(RACE_CHECKS):
            self._run_once({}, cold=run % 2 == 1)
            if not self._sandbox.has_baseline_bits():
                return False
        return True

    @cached_property
    def _challenger(self) -> Challenger:
        def run(config: Config, refill: Callable[[], None], replaces_zeros: bool) -> None:
            call = _without_zero_floats(self._call) if replaces_zeros else self._call
            self._run_once(config, refill=refill, call=call)

        return Challenger(self._sandbox, run)

    def _failed(self, failure: CandidateFailed) -> tuple[Measurement, bool]:
        """Return a failure as a result, and whether it has damaged this process."""
        if not isinstance(failure.__cause__, torch.OutOfMemoryError):
            return Measurement(failure.status, str(failure)), failure.status == Status.CRASH
        if not self._call.allocates:
            raise failure.__cause__ from None
        return Measurement(Status.OUT_OF_RESOURCES, str(failure)), True

    def compile(self, config: Config) -> Measurement:
        try:
            with failing_as(Status.COMPILE_ERROR):
                self._call.compile(config)
        except CandidateFailed as failure:
            return Measurement(failure.status, str(failure))
        return Measurement()

    def compare(self, configs: Sequence[Config], method: str) -> list[list[Measurement]]:
        """Time them in rotating order, so that drifting clocks favour none. Raises CandidateFailed."""
        rounds: list[list[Measurement]] = [[] for _ in configs]
        with failing_as(Status.CRASH), self._call.trial(configs[0]):
            launches, restore = [self._run_once(config) for config in configs], self._sandbox.restore_updated
            roughs_us = [self._rough_us(launch) for launch in launches]
            for first in range(POWER_ROUNDS if method == "power" else ROUNDS):
                for step in range(len(configs)):
                    turn = (first + step) % len(configs)
                    rounds[turn].append(
                        timing.measure(launches[turn], restore, method, ROUND, roughs_us[turn])
                    )
        return rounds

    def _run_once(
        self,
        config: Config,
        cold: bool = False,
        refill: Callable[[], None] = lambda: None,
        call: LiveCall | None = None,
    ) -> Action:
        """Launch on restored tensors, and return a function that launches again."""
        call = call or self._call
        self._sandbox.reset()
        refill()
        launch, again = call.prepare(config)
        if call.preparing_writes:
            self._sandbox.reset()
            refill()
        if cold:
            timing.flush_l2()
        with foreign_code:
            launch()
        torch.cuda.synchronize()
        return foreign_code(again)

    def _baseline_holds(self) -> bool:
        """A wild write may have reached the saved inputs or the reference."""
        self._run_once({})
        return self._fault() is None

    def _rough_us(self, launch: Action) -> float:
        return timing.cold_times_us(launch, self._sandbox.restore_updated, 1)[0]


def _without_zero_floats(call: Any) -> Any:
    """Give an ordinary value to each run-time float that is zero, and so hides whatever it multiplies."""
    fixed = call.constant_names()
    zeros = {
        name: type(value)(ORDINARY_FLOAT)
        for name, value in call.arguments.items()
        if isinstance(value, float | np.floating) and value == 0 and name not in fixed
    }
    return replace(call, arguments=call.arguments | zeros)
