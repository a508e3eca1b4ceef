"""The requests that every child process can answer."""

import gc
import os
import signal
from contextlib import suppress
from functools import partial
from multiprocessing.reduction import recv_handle
from typing import Any

import torch

from collectors import logs
from collectors.backends.cuda import builder as cuda_builder
from collectors.backends.cuda.call import intercept_kernels
from collectors.backends.examiner import Emulate, Examiner
from collectors.backends.host import builder as host_builder
from collectors.backends.host.examiner import host_challenge, host_evidence
from collectors.backends.host.params import listen
from collectors.backends.triton import builder
from collectors.backends.triton.hooks import intercept_launches
from collectors.backends.triton.launcher import is_pruned
from collectors.capture.gpu_allocations import USAGE
from collectors.capture.ranks import run_ranks_here
from collectors.capture.recorder import Recorder
from collectors.capture.script import sources_beside
from collectors.fake_gpu import fake_cuda
from collectors.measure import gpu_memory
from collectors.measure.machine import describe_machine
from collectors.measure.reference_check import check_against_reference
from collectors.process import descendants
from collectors.process.gpu_requests import GpuRequests
from collectors.process.request_loop import silence
from collectors.process.rewrite_requests import RewriteRequests
from collectors.records.config import Config
from collectors.records.launch import LaunchReference
from collectors.records.machine import Machine
from collectors.records.outcomes import Analysis, Build, Measurement, Status
from collectors.records.script import Script
from collectors.runtime import torch_api, triton_api
from collectors.runtime.failures import CandidateFailed, failing_as
from hardware_specs import GpuSpec
from perfmodel.equivalence.evidence import Evidence, Hazards
from perfmodel.equivalence.inputs import Challenge
from perfmodel.equivalence.paths import SizeTests


class Server(GpuRequests, RewriteRequests):
    """A process takes one role: the fork server, a capture host, a compiler or a GPU worker."""

    _gpu: GpuSpec
    _recorder: Recorder
    _examiner: Examiner

    # Any role.

    def fork(self, as_compiler: bool) -> int:
        descriptor = recv_handle(self._connection)
        if pid := os.fork():
            os.setpgid(pid, pid)
            os.close(descriptor)
            return pid
        descendants.die_with_parent()
        self._attach(descriptor)
        if as_compiler:
            self._become_compiler()
        self._answer_requests()

    def reap(self, pid: int) -> int:
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])

    def use_gpu(self, index: int) -> None:
        """Hide all others. `index` counts among those that are visible now."""
        names = ("HIP_VISIBLE_DEVICES",) * bool(torch.version.hip) + ("CUDA_VISIBLE_DEVICES",)
        visible = next((os.environ[name].split(",") for name in names if name in os.environ), None)
        chosen = str(index) if visible is None else "".join(visible[index : index + 1])
        os.environ.update(dict.fromkeys(names, chosen))

    def machine(self, probe_gpu: bool) -> Machine:
        return describe_machine(probe_gpu)

    def microbenchmarks(self, gpu: GpuSpec) -> dict[str, float]:
        from collectors.measure.microbenchmarks import measure_all  # Compiling kernels of our own is rare.

        return measure_all(gpu)

    def check_reference(self, candidate: Script, reference: Script | None) -> Measurement:
        run_ranks_here(on_gpu=True)
        return check_against_reference(candidate, reference)

    # A capture host.

    def capture(self, scripts: list[Script], gpu: GpuSpec, on_gpu: bool, operators: bool) -> dict[str, Any]:
        """Return the fields of a `Capture`."""
        if not on_gpu:
            fake_cuda.install_fake_gpu(gpu)
        self._gpu, self._recorder = gpu, (recorder := Recorder(on_gpu, operators, gpu.target))
        listen(recorder.hosts)
        intercept_launches(recorder)
        intercept_kernels(recorder.cuda)
        failures = [recorder.follow(script) for script in scripts]
        triton_api.pin_target()
        if on_gpu:
            gpu_memory.release_large_tensors()
        gc.freeze()
        return {
            "launches": recorder.launches(),
            "warnings": list(recorder.warnings),
            "failure": failures[-1],
            "operators": [(*operator, calls) for operator, calls in recorder.log.operators.items()],
            "unmodelled": dict(recorder.log.unmodelled),
            "steps": recorder.steps,
            "peak_bytes": USAGE.peak_bytes,
            "task_bytes": recorder.task_bytes,
            "sources": sources_beside(scripts[0]),
        }

    # A compiler, forked from a capture host.

    def _become_compiler(self) -> None:
        self._examiner = Examiner()
        os.nice(10)
        for stream in (1,) if logs.VARIABLE in os.environ else (1, 2):
            silence(stream)  # A failing compiler prints its whole input.
        fake_cuda.answer_device_queries(self._gpu)
        triton_api.detach_from_gpu()
        torch_api.drop_modes()  # The script's tensors are gone, and so is the need for these.
        torch.set_num_threads(1)  # OpenMP's threads do not survive a fork.

    def analyse(self, launches: list[LaunchReference], config: Config) -> list[Analysis]:
        if recording := self._recorder.cuda.recordings.get(launches[0].call_digest):
            return [cuda_builder.analyse(recording, own.scalings, config, self._gpu) for own in launches]
        return self._on_each(launches, builder.analyse_tiling, host_builder.analyse_host, config)

    def build(self, launches: list[LaunchReference], config: Config) -> list[Build]:
        if recording := self._recorder.cuda.recordings.get(launches[0].call_digest):
            return [cuda_builder.build(recording, own.scalings, config, self._gpu) for own in launches]
        return self._on_each(launches, builder.build, host_builder.build_host, config, self._gpu)

    def evidence(self, launches: list[LaunchReference], config: Config, against: Config) -> list[Evidence]:
        [launch] = launches
        if host := self._recorder.hosts.calls.get(launch.call_digest):
            declared = not self._recorder.hosts.launches[launch.call_digest].details.marked
            return [host_evidence(self._examiner, launch, host, config, against, declared)]
        cuda = self._recorder.cuda.recordings.get(launch.call_digest)
        with torch_api.without_dispatch_modes():
            declared = bool(cuda and cuda.launch.choices)
            return [self._examiner.evidence(launch, self._emulate(launch), config, against, declared)]

    def challenge(self, launches: list[LaunchReference], config: Config) -> list[Challenge]:
        [launch] = launches
        if host := self._recorder.hosts.calls.get(launch.call_digest):
            return [host_challenge(self._examiner, launch, host)]
        with torch_api.without_dispatch_modes():
            return [self._examiner.challenge(launch, self._emulate(launch))]

    def hazards(self, launches: list[LaunchReference], config: Config) -> list[Hazards]:
        with torch_api.without_dispatch_modes():
            return [self._examiner.hazards(launch, self._emulate(launch), config) for launch in launches]

    def _emulate(self, launch: LaunchReference) -> Emulate:
        if recording := self._recorder.cuda.recordings.get(launch.call_digest):
            return partial(cuda_builder.emulated, recording, launch.scalings, self._gpu)
        return partial(builder.emulated, self._recorder.recordings[launch.call_digest].as_referred_to(launch))

    def size_tests(self, launches: list[LaunchReference], config: Config) -> list[SizeTests]:
        return self._on_each(launches, builder.size_tests_of, None, config)

    def derived_values(self, launches: list[LaunchReference], config: Config) -> list[dict[str, list[str]]]:
        return self._on_each(launches, builder.derived_values, None, config)

    def _on_each(
        self, launches: list[LaunchReference], on_launch: Any, on_host: Any, *rest: Any
    ) -> list[Any]:
        def answer(launch: LaunchReference) -> Any:
            if host := self._recorder.hosts.calls.get(launch.call_digest):
                return on_host(host, *rest)
            if launch.call_digest in self._recorder.cuda.recordings:
                return on_host(None, *rest)
            with torch_api.without_dispatch_modes():
                return on_launch(self._recorder.recordings[launch.call_digest].as_referred_to(launch), *rest)

        return list(map(answer, launches))

    def free_integers(self, launches: list[LaunchReference], config: Config) -> list[dict[str, list[str]]]:
        return self._on_each(
            launches, lambda recording: {"names": sorted(recording.free_integers)}, lambda _: {}
        )

    def pruned(self, call_digest: str, configs: list[Config]) -> list[bool]:
        """A pruning function that fails, for want of the tensors' contents perhaps, drops nothing."""
        if recording := self._recorder.cuda.recordings.get(call_digest):
            return [not recording.kernel.allows({**recording.kernel.constants, **own}) for own in configs]
        verdicts = [False] * len(configs)
        for index, config in enumerate(configs):
            with suppress(CandidateFailed), failing_as(Status.CRASH), torch_api.without_modes():
                verdicts[index] = is_pruned(self._recorder.recordings[call_digest].call, config)
        return verdicts


def serve_requests(descriptor: int) -> None:
    descendants.adopt_orphans()
    triton_api.pin_cache_folder()
    signal.signal(signal.SIGTTOU, signal.SIG_IGN)  # Our own process group may still write to the terminal.
    Server(descriptor)._answer_requests()
