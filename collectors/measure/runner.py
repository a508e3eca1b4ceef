"""Checks and times the configurations of one launch on the GPU, whichever backend the launch is of.

Every configuration runs once on guarded copies of the tensors, and is compared with the baseline, the
script's own configuration, before it is timed. A finalist is then confirmed: run many times over to catch
races, and on made-up inputs. After a fault on the GPU every call to the driver fails, so replies say if the
process is damaged.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch

from collectors.backends.backend import LiveCall
from collectors.blame import foreign_code
from collectors.measure import timing
from collectors.measure.challenge import ChallengeOutcome, Challenger, find_hidden_outputs
from collectors.measure.contention import gpu_is_contended
from collectors.measure.guarded_copies import GuardedCopies
from collectors.measure.timing import THOROUGH, Action, TimingEffort
from collectors.records.config import Config
from collectors.records.outcomes import Confirmation, Measurement, Status
from collectors.runtime.failures import CandidateFailed, failing_as
from perfmodel.equivalence.inputs import ORDINARY_FLOAT, Challenge

NOISE_RUNS = 2
"""The runs of the baseline, after its first, that show how much its results vary."""
RACE_CHECKS = 12
ROUNDS = 12
POWER_ROUNDS = 4
"""How often finalists are timed in turn: for time, and for power."""
ROUND = replace(THOROUGH, allowance_us=3000.0, max_launches=10)
"""The effort of one such round."""


class GpuRunner:
    """Runs the configurations of one call. `learn_baseline` must come first."""

    def __init__(self, copies: GuardedCopies) -> None:
        self._copies = copies
        self._call = copies.call

    def learn_baseline(self) -> tuple[str | None, float]:
        """Run the script's own configuration. Return why nothing can be checked, if so, and a rough time."""
        with self._call.trial({}):
            launch = self._run_once({})
            if not self._copies.shows_an_output():
                find_hidden_outputs(self._copies, self._run_refilled)
                launch = self._run_once({})
            if refusal := self._copies.learn_reference():
                return refusal, 0.0
            for _ in range(NOISE_RUNS):
                launch = self._run_once({})
                if refusal := self._copies.learn_noise():
                    return refusal, 0.0
            if fault := self._call.script_fault():
                raise CandidateFailed(Status.WRONG_RESULT, fault)
            return None, self._rough_us(launch)

    def measure(
        self, config: Config, methods: Sequence[str], effort: TimingEffort = THOROUGH
    ) -> tuple[list[Measurement], bool]:
        """Check once, then time by each method. A failure comes alone. Also say if the process is damaged."""
        try:
            with failing_as(Status.CRASH), self._call.trial(config):
                launch = self._run_once(config)
                if fault := self._fault():
                    return [Measurement(Status.WRONG_RESULT, fault)], not self._baseline_holds()
                restore = self._copies.restore_updated
                rough_us = self._rough_us(launch)
                measurements = [
                    timing.measure(launch, restore, method, effort, rough_us) for method in methods
                ]
                return measurements, False
        except CandidateFailed as failure:
            measurement, damaged = self._as_result(failure)
            return [measurement], damaged

    def confirm(self, config: Config, challenge: Challenge | None) -> Confirmation:
        """Check a finalist many times over, and then on made-up inputs unless there is no `challenge`."""
        try:
            with failing_as(Status.CRASH), self._call.trial(config):
                outcome = self._finalist_outcome(config, challenge)
                if not outcome.fault:
                    return Confirmation(Measurement(same_bits=outcome.same_bits))
                wrong = Measurement(Status.WRONG_RESULT, outcome.fault)
                return Confirmation(wrong, damaged=not self._baseline_holds())
        except CandidateFailed as failure:
            if inputs := self._challenger.rehearsing:
                return Confirmation(Measurement(), damaged=True, illegal=inputs.description)
            measurement, damaged = self._as_result(failure)
            return Confirmation(measurement, damaged)

    def compile(self, config: Config) -> Measurement:
        """Compile a configuration without running it. The result has only a status."""
        try:
            with failing_as(Status.COMPILE_ERROR):
                self._call.compile(config)
        except CandidateFailed as failure:
            return Measurement(failure.status, str(failure))
        return Measurement()

    def compare(self, configs: Sequence[Config], method: str) -> list[list[Measurement]]:
        """Time configurations in rotating order, so that drifting clocks favour none.

        Raises CandidateFailed.
        """
        rounds: list[list[Measurement]] = [[] for _ in configs]
        restore = self._copies.restore_updated
        with failing_as(Status.CRASH), self._call.trial(configs[0]):
            launches = [self._run_once(config) for config in configs]
            roughs_us = [self._rough_us(launch) for launch in launches]
            contended = gpu_is_contended()
            for first in range(POWER_ROUNDS if method == "power" else ROUNDS):
                for step in range(len(configs)):
                    turn = (first + step) % len(configs)
                    measurement = timing.measure(launches[turn], restore, method, ROUND, roughs_us[turn])
                    rounds[turn].append(replace(measurement, contended=contended))
        return rounds

    def _finalist_outcome(self, config: Config, challenge: Challenge | None) -> ChallengeOutcome:
        fault = self._repeated_fault(config, must_repeat=challenge is not None)
        same_bits = self._copies.has_baseline_bits()
        if not challenge and self._copies.hides_an_update:  # The script's data have checked nothing.
            challenge = Challenge()
        if fault or not challenge:
            return ChallengeOutcome(fault, same_bits)
        challenged = self._challenger.outcome(config, challenge)
        return ChallengeOutcome(challenged.fault, same_bits and challenged.same_bits)

    def _fault(self) -> str | None:
        """Say what is wrong with the last run. A script's `verify` takes the place of the comparison."""
        compares_outputs = not self._call.judges_results
        return self._copies.fault(compares_outputs) or self._call.script_fault()

    def _repeated_fault(self, config: Config, must_repeat: bool) -> str | None:
        """Run with L2 warm and cold, to catch races. If the baseline repeats to the bit, the winner must."""
        checksums = set()
        for run in range(RACE_CHECKS):
            self._run_once(config, cold=run % 2 == 1)
            if fault := self._fault():
                return f"{fault} on run {run + 1} of {RACE_CHECKS}, which suggests a race" if run else fault
            checksums.add(tuple(self._copies.output_checksums()))
        if must_repeat and len(checksums) > 1 and self._baseline_repeats:
            return "its bits change from run to run, and those of the script's own configuration do not"
        return None

    @cached_property
    def _baseline_repeats(self) -> bool:
        """Whether the baseline gives the same bits in as many runs as a finalist gets."""
        if not self._copies.repeats_to_the_bit:
            return False
        for run in range(RACE_CHECKS):
            self._run_once({}, cold=run % 2 == 1)
            if not self._copies.has_baseline_bits():
                return False
        return True

    @cached_property
    def _challenger(self) -> Challenger:
        return Challenger(self._copies, self._run_refilled)

    def _run_refilled(self, config: Config, refill: Callable[[], None], replaces_zeros: bool) -> None:
        call = _without_zero_floats(self._call) if replaces_zeros else self._call
        self._run_once(config, refill=refill, call=call)

    def _as_result(self, failure: CandidateFailed) -> tuple[Measurement, bool]:
        """Return a failure as a measurement, and whether it has damaged this process."""
        if not isinstance(failure.__cause__, torch.OutOfMemoryError):
            return Measurement(failure.status, str(failure)), failure.status == Status.CRASH
        if not self._call.allocates:
            raise failure.__cause__ from None
        return Measurement(Status.OUT_OF_RESOURCES, str(failure)), True

    def _run_once(
        self,
        config: Config,
        cold: bool = False,
        refill: Callable[[], None] = lambda: None,
        call: LiveCall | None = None,
    ) -> Action:
        """Launch on restored tensors, which `refill` may change first.

        Return a function that launches again.
        """
        call = call or self._call
        self._copies.reset(refill)
        prepared = call.prepare(config)
        if call.preparing_writes:
            self._copies.reset(refill)
        if cold:
            timing.flush_l2()
        with foreign_code:
            prepared.first()
        torch.cuda.synchronize()
        return foreign_code(prepared.again)

    def _baseline_holds(self) -> bool:
        """Return whether the baseline still passes.

        A wild write may have reached the inputs or the reference.
        """
        self._run_once({})
        return self._fault() is None

    def _rough_us(self, launch: Action) -> float:
        [time_us] = timing.cold_times_us(launch, self._copies.restore_updated, count=1)
        return time_us


def _without_zero_floats(call: LiveCall) -> LiveCall:
    """Give an ordinary value to each run-time float that is zero, and so hides whatever it multiplies."""
    constants = call.constant_names()
    replacements = {
        name: type(value)(ORDINARY_FLOAT)
        for name, value in call.arguments.items()
        if isinstance(value, float | np.floating) and value == 0 and name not in constants
    }
    return replace(call, arguments=call.arguments | replacements)  # type: ignore[type-var]
