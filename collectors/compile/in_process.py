"""A compiler and a device for one live call, with no child process. A fault here ends the user's program."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace

import torch

from collectors.capture.recorder import record
from collectors.compile import builder
from collectors.compile.parallel import Compiler
from collectors.devices.device import Device, Uncheckable
from collectors.errors import RunError
from collectors.launch import Analysis, Build, Config, ConfigKey, Launch, Measurement, Script, config_key
from collectors.measure.gpu_memory import NO_ROOM
from collectors.measure.runner import RACE_CHECKS, Runner
from collectors.measure.sandbox import Sandbox
from collectors.runtime.call import Call
from hardware_specs import GpuSpec
from perfmodel.workload import Workload


class InProcessCompiler(Compiler):
    """It reads no tensor's contents, so all ranks get the same forecasts, and none waits for the GPU."""

    def __init__(self, call: Call, gpu: GpuSpec) -> None:
        self.workers, self._gpu, self._recording = 1, gpu, record(call, with_contents=False)
        self.launch = replace(call.describe(Script(os.devnull), call.fingerprint(), 1, ""), prunes=False)

    def analyse(self, launch: Launch, tilings: Sequence[Config]) -> list[Analysis]:
        return [builder.analyse_tiling(self._recording, config) for config in tilings]

    def analyse_until(
        self, launch: Launch, tilings: Sequence[Config], deadline: float
    ) -> dict[ConfigKey, Analysis]:
        return dict(zip(map(config_key, tilings), self.analyse(launch, tilings), strict=True))

    def build_until(
        self, launch: Launch, configs: Sequence[Config], deadline: float, ahead: Iterable[Config] = ()
    ) -> dict[ConfigKey, Build]:
        return {config_key(config): builder.build(self._recording, config, self._gpu) for config in configs}

    def abandon(self) -> None:
        pass


class InProcessGpu(Device):
    """Candidates run on copies, so the caller's tensors stay as they are."""

    def __init__(self, call: Call, workload: Workload | None) -> None:
        footprint, roundings = (workload.footprint, workload.roundings) if workload else (None, ())
        try:
            self._bench = Runner(Sandbox(call, footprint, roundings))
            refusal, _ = self._bench.learn_baseline()
        except torch.OutOfMemoryError:
            refusal = NO_ROOM
        if refusal:
            raise Uncheckable(refusal)

    def measure(self, config: Config) -> Measurement:
        return self._attempt(config, 1, ("cold",))

    def confirm(self, config: Config) -> Measurement:
        return self._attempt(config, RACE_CHECKS, ())

    def compare(self, configs: Sequence[Config]) -> list[list[Measurement]]:
        return self._bench.compare(configs, "cold")

    def _attempt(self, config: Config, checks: int, methods: Sequence[str]) -> Measurement:
        [measurement], damaged = self._bench.attempt(config, checks, methods)
        if damaged:
            raise RunError(
                f"{dict(config)} damaged the GPU's state ({measurement.detail}). Take it off the list."
            )
        return measurement
