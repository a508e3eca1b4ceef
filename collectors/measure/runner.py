"""Checks and times the configurations of one launch on the GPU."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace

import torch

from collectors.launch import Config, Measurement, Status
from collectors.measure import timing
from collectors.measure.sandbox import Sandbox
from collectors.measure.timing import THOROUGH, Action, TimingEffort
from collectors.runtime import triton_api
from collectors.runtime.call import Call
from collectors.runtime.failures import CandidateFailed, failing_as
from collectors.runtime.launcher import Launcher, trial_hooks

RACE_CHECKS = 12
ROUNDS, POWER_ROUNDS = 12, 4
ROUND = replace(THOROUGH, allowance_us=3000.0, max_launches=10)


class Runner:
    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox, self._call = sandbox, sandbox.call

    def learn_baseline(self) -> tuple[str | None, float]:
        """Run the script's own configuration. Return why nothing can be checked, if so, and its time."""
        with self._trial({}):
            for learn in (self._sandbox.learn_reference, *[self._sandbox.learn_noise] * 2):
                launch = self._run_once({})
                if refusal := learn():
                    return refusal, 0.0
            return None, self._rough_us(launch)

    def attempt(
        self, config: Config, checks: int, methods: Sequence[str] = (), effort: TimingEffort = THOROUGH
    ) -> tuple[list[Measurement], bool]:
        """Check so many times, then time by each method. A failure comes alone.

        Also returns whether this process is now damaged: after a fault, every call to the driver fails.
        """
        try:
            with failing_as(Status.CRASH), self._trial(config):
                for run in range(checks):
                    launch = self._run_once(config, cold=run % 2 == 1)
                    if fault := self._sandbox.fault():
                        when = f" on run {run + 1} of {checks}, which suggests a race" if run else ""
                        return [Measurement(Status.WRONG_RESULT, fault + when)], not self._baseline_holds()
                if not methods:
                    return [Measurement()], False
                restore, rough_us = self._sandbox.restore_updated, self._rough_us(launch)
                return [
                    timing.measure(launch, restore, method, effort, rough_us) for method in methods
                ], False
        except CandidateFailed as failure:
            if not isinstance(failure.__cause__, torch.OutOfMemoryError):
                return [Measurement(failure.status, str(failure))], failure.status == Status.CRASH
            if isinstance(self._call, Call):  # A kernel allocates nothing, so it is not to blame.
                raise failure.__cause__ from None
            return [Measurement(Status.OUT_OF_RESOURCES, str(failure))], True

    def compile(self, config: Config) -> Measurement:
        try:
            with failing_as(Status.COMPILE_ERROR):
                if isinstance(self._call, Call):
                    triton_api.compile_kernel(self._call.kernel, Launcher(self._call, config).resolve()[0])
        except CandidateFailed as failure:
            return Measurement(failure.status, str(failure))
        return Measurement()

    def compare(self, configs: Sequence[Config], method: str) -> list[list[Measurement]]:
        """Time them in rotating order, so that drifting clocks favour none. Raises CandidateFailed."""
        rounds: list[list[Measurement]] = [[] for _ in configs]
        with failing_as(Status.CRASH), self._trial(configs[0]):
            launches, restore = [self._run_once(config) for config in configs], self._sandbox.restore_updated
            roughs_us = [self._rough_us(launch) for launch in launches]
            for first in range(POWER_ROUNDS if method == "power" else ROUNDS):
                for step in range(len(configs)):
                    turn = (first + step) % len(configs)
                    rounds[turn].append(
                        timing.measure(launches[turn], restore, method, ROUND, roughs_us[turn])
                    )
        return rounds

    def _trial(self, config: Config) -> AbstractContextManager[None]:
        return trial_hooks(self._call, config) if isinstance(self._call, Call) else nullcontext()

    def _run_once(self, config: Config, cold: bool = False) -> Action:
        """Launch on restored tensors, and return a function that launches again."""
        self._sandbox.reset()
        if isinstance(self._call, Call):
            launch, again = Launcher(self._call, config).prepare()
        else:
            launch, again = self._call.prepare(config)
            self._sandbox.reset()  # Again, since preparing calls the function.
        if cold:
            timing.flush_l2()
        launch()
        torch.cuda.synchronize()
        return again

    def _baseline_holds(self) -> bool:
        """A wild write may have reached the saved inputs or the reference."""
        self._run_once({})
        return self._sandbox.fault() is None

    def _rough_us(self, launch: Action) -> float:
        return timing.cold_times_us(launch, self._sandbox.restore_updated, 1)[0]
