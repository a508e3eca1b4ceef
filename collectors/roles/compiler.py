"""The role of a compiler: a child of the capture host that analyses and builds configurations, with no GPU.

It passes each request on to the launch's `Recording`, whichever backend made that.
"""

import os
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from multiprocessing.connection import Connection
from typing import TypeVar

import torch

from collectors import logs
from collectors.backends.backend import Recording
from collectors.backends.examiner import Examiner
from collectors.fake_gpu import fake_cuda
from collectors.process import requests
from collectors.records.config import Config
from collectors.records.outcomes import Analysis, Build
from collectors.roles.role import Handlers, Role, silence
from collectors.runtime import torch_api, triton_api
from hardware_specs import GpuSpec
from perfmodel.equivalence.evidence import Evidence, Hazards
from perfmodel.equivalence.inputs import Challenge
from perfmodel.equivalence.paths import SizeTests

NICENESS = 10
"""Compilers give way to the GPU worker, whose timings a busy core would disturb."""
_Answer = TypeVar("_Answer")


class CompilerRole(Role):
    """Answers questions about the launches that its parent captured."""

    def __init__(self, connection: Connection, recordings: Mapping[str, Recording], gpu: GpuSpec) -> None:
        super().__init__(connection)
        self._recordings = recordings
        self._gpu = gpu
        self._examiner = Examiner()
        os.nice(NICENESS)
        silence(1)  # A failing compiler prints its whole input.
        if logs.VARIABLE not in os.environ:
            silence(2)
        fake_cuda.answer_device_queries(gpu)
        triton_api.detach_from_gpu()
        torch_api.drop_modes()  # The script's tensors are gone, and so is the need for these.
        torch.set_num_threads(1)  # OpenMP's threads do not survive a fork.

    def handlers(self) -> Handlers:
        return {
            requests.AnalyseTiling: self.analyse,
            requests.BuildConfig: self.build,
            requests.GatherEvidence: self.evidence,
            requests.ChooseChallenge: self.challenge,
            requests.FindHazards: self.hazards,
            requests.FindMoves: self.moves,
            requests.FindSizeTests: self.size_tests,
            requests.FindDerivedValues: self.derived_values,
            requests.FindFreeIntegers: self.free_integers,
            requests.FindPruned: self.pruned,
        }

    def analyse(self, request: requests.AnalyseTiling) -> list[Analysis]:
        return self._for_each(request, lambda recording, tiling: recording.analyse(tiling))

    def build(self, request: requests.BuildConfig) -> list[Build]:
        return self._for_each(request, lambda recording, config: recording.build(config, self._gpu))

    def evidence(self, request: requests.GatherEvidence) -> list[Evidence]:
        against = dict(request.against)
        return self._for_each(
            request, lambda recording, tiling: recording.evidence(self._examiner, tiling, against)
        )

    def challenge(self, request: requests.ChooseChallenge) -> list[Challenge]:
        return self._for_each(request, lambda recording, _: recording.challenge(self._examiner))

    def hazards(self, request: requests.FindHazards) -> list[Hazards]:
        return self._for_each(request, lambda recording, tiling: recording.hazards(self._examiner, tiling))

    def moves(self, request: requests.FindMoves) -> list[list[Config]]:
        return self._for_each(request, lambda recording, config: recording.moves(config, self._gpu))

    def size_tests(self, request: requests.FindSizeTests) -> list[SizeTests]:
        return self._for_each(request, lambda recording, tiling: recording.size_tests(tiling))

    def derived_values(self, request: requests.FindDerivedValues) -> list[list[str]]:
        return self._for_each(request, lambda recording, tiling: recording.derived_values(tiling))

    def free_integers(self, request: requests.FindFreeIntegers) -> list[list[str]]:
        return self._for_each(request, lambda recording, _: sorted(recording.free_integers()))

    def pruned(self, request: requests.FindPruned) -> list[bool]:
        return list(map(self._recordings[request.call_digest].is_pruned, request.configs))

    def _for_each(
        self, request: requests.AboutLaunches, ask: Callable[[Recording, Config], _Answer]
    ) -> list[_Answer]:
        """Ask each launch's recording about the request's configuration."""
        answers = []
        for reference in request.launches:
            recording = self._recordings[reference.call_digest]
            with nullcontext() if recording.runs_torch_operators else torch_api.without_dispatch_modes():
                answers.append(ask(recording.as_referred_to(reference), dict(request.config)))
        return answers
