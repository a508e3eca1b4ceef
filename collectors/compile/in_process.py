"""A compiler for one live Triton call in the user's own process, as `@tuner.autotune` needs."""

import os
from collections.abc import Iterable, Sequence

from collectors.backends.triton.call import TritonCall
from collectors.backends.triton.recording import record
from collectors.compile.compiler import Compiler
from collectors.records.config import Config, ConfigKey, config_key
from collectors.records.launch import Launch
from collectors.records.outcomes import Analysis, Build
from collectors.records.script import Script
from hardware_specs import GpuSpec


class InProcessCompiler(Compiler):
    """A compiler that reads no tensor's contents, so all ranks agree, and none waits for the GPU."""

    def __init__(self, call: TritonCall, gpu: GpuSpec) -> None:
        self._gpu = gpu
        self._recording = record(call, call.key(), Script(os.devnull), with_contents=False)
        self.launch = self._recording.launch

    def analyse_until(
        self, launch: Launch, tilings: Sequence[Config], deadline: float
    ) -> dict[ConfigKey, Analysis]:
        return {config_key(tiling): self._recording.analyse(tiling) for tiling in tilings}

    def build_until(
        self, launch: Launch, configs: Sequence[Config], deadline: float, ahead: Iterable[Config] = ()
    ) -> dict[ConfigKey, Build]:
        return {config_key(config): self._recording.build(config, self._gpu) for config in configs}
