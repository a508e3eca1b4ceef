"""Checks and times the configurations of one launch on the GPU."""

import statistics
from collections.abc import Sequence
from dataclasses import replace

import torch

from collectors.capture.script import summarise
from collectors.errors import DiskFault
from collectors.launch import Config, Measurement, Status
from collectors.measure import timing
from collectors.measure.sandbox import Sandbox
from collectors.measure.timing import THOROUGH, Action, TimingEffort
from collectors.runtime import triton_api
from collectors.runtime.call import Call

RACE_CHECKS = 12
ROUNDS, POWER_ROUNDS = 12, 4
ROUND = replace(THOROUGH, allowance_us=3000.0, most=10)


class Runner:
    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox = sandbox

    def learn_baseline(self) -> tuple[str | None, float]:
        """Run the script's own configuration. Return why nothing can be checked, if so, and its time."""
        for learn in (self._sandbox.learn_reference, self._sandbox.learn_noise, self._sandbox.learn_noise):
            launch = self._run_once({})
            if refusal := learn():
                return refusal, 0.0
        return None, self._cold_us(launch, 1)

    def attempt(
        self, config: Config, checks: int, methods: Sequence[str] = (), effort: TimingEffort = THOROUGH
    ) -> tuple[list[Measurement], bool]:
        """Return an outcome for each method, or just one, and whether this process is now damaged."""
        try:
            for run in range(checks):
                launch = self._run_once(config, cold=run % 2 == 1)
                if fault := self._sandbox.fault():
                    when = f" on run {run + 1} of {checks}, which suggests a race" if run else ""
                    return [Measurement(Status.WRONG_RESULT, fault + when)], not self._baseline_holds()
            if not methods:
                return [Measurement()], False
            restore, rough_us = self._sandbox.restore_updated, self._cold_us(launch, 1)
            return [timing.measure(launch, restore, method, effort, rough_us) for method in methods], False
        except triton_api.OutOfResources as error:
            return [Measurement(Status.OUT_OF_RESOURCES, summarise(error))], False
        except torch.OutOfMemoryError as error:
            if isinstance(self._sandbox.call, Call):  # A kernel allocates nothing, so it is not to blame.
                raise
            return [Measurement(Status.OUT_OF_RESOURCES, summarise(error))], True
        except DiskFault:
            raise
        except Exception as error:  # After a fault, every later call to the driver fails too.
            return [Measurement(Status.CRASH, summarise(error))], True

    def compile(self, config: Config) -> Measurement:
        call = self._sandbox.call
        try:
            if isinstance(call, Call):
                triton_api.compile_kernel(call.kernel, call.configured(config)[0])
        except DiskFault:
            raise
        except Exception as error:
            return Measurement(Status.COMPILE_ERROR, summarise(error))
        return Measurement()

    def compare(self, configs: Sequence[Config], method: str) -> list[list[Measurement]]:
        """Time them in rotating order, so that drifting clocks favour none."""
        launchers, restore = [self._run_once(config) for config in configs], self._sandbox.restore_updated
        roughs_us = [self._cold_us(launcher, 1) for launcher in launchers]
        rounds: list[list[Measurement]] = [[] for _ in configs]
        for first in range(POWER_ROUNDS if method == "power" else ROUNDS):
            for step in range(len(configs)):
                turn = (first + step) % len(configs)
                rounds[turn].append(timing.measure(launchers[turn], restore, method, ROUND, roughs_us[turn]))
        return rounds

    def _run_once(self, config: Config, cold: bool = False) -> Action:
        launch = self._sandbox.call.first_launch(
            config, self._sandbox.reset, timing.flush_l2 if cold else lambda: None
        )
        torch.cuda.synchronize()
        return launch

    def _baseline_holds(self) -> bool:
        """A wild write may have reached the saved inputs or the reference."""
        self._run_once({})
        return self._sandbox.fault() is None

    def _cold_us(self, launch: Action, count: int) -> float:
        return statistics.median(timing.cold_times_us(launch, self._sandbox.restore_updated, count))
