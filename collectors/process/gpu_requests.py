"""The requests of a GPU worker: open a launch, from a snapshot or inside its script, and measure it."""

import gc
import sys
import threading
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from types import FrameType, ModuleType
from typing import Any, NoReturn

import torch

from collectors.backends.cuda.call import CudaCall, intercept_kernels
from collectors.backends.host.call import HostCall
from collectors.backends.host.params import listen
from collectors.backends.triton.call import TritonCall
from collectors.backends.triton.hooks import intercept_launches
from collectors.backends.triton.recording import makes
from collectors.capture.ranks import run_ranks_here
from collectors.capture.script import ScriptFailed, run_script
from collectors.errors import RunError, answered
from collectors.io.json_text import to_json
from collectors.measure import gpu_memory, timing
from collectors.measure.guarded_copies import GuardedCopies
from collectors.measure.runner import GpuRunner
from collectors.measure.snapshots import eager_graphs, take_snapshots
from collectors.process.request_loop import Released, RequestLoop, silence
from collectors.records.config import Config, Setting
from collectors.records.launch import Launch
from collectors.records.outcomes import Confirmation, Status
from collectors.runtime import torch_api
from collectors.runtime.failures import CandidateFailed, failing_as
from collectors.runtime.identify import key_of
from perfmodel.equivalence.inputs import Challenge
from perfmodel.workload import Footprint

WAITS_FOR_GPU = (
    "it waits for the GPU, as `.item()` or a copy to the CPU does, so it cannot be timed as a graph"
)


class GpuRequests(RequestLoop):
    def __init__(self, descriptor: int) -> None:
        super().__init__(descriptor)
        self._runners: dict[str, GpuRunner] = {}
        self._snapshots: dict[str, TritonCall] = {}
        self._stopped = False
        """Whether requests are being answered from inside a script."""

    def take_snapshots(self, launches: list[Launch]) -> None:
        silence(1)  # The user has seen the script's output once already.
        run_ranks_here(on_gpu=True)
        self._snapshots = take_snapshots(launches)
        _forget_script()

    def open_runner(
        self, launch: Launch, footprint: Footprint | None, roundings: tuple[str, ...], self_contained: bool
    ) -> Any:
        """A snapshot can stand for a launch that is `self_contained`: it touches only its arguments."""
        if self_contained and (call := self._snapshots.get(launch.call_digest)):
            return self._open(
                launch, replace(call, grid_terms=launch.details.grid_terms), footprint, roundings
            )
        return self._serve_inside_script(launch, footprint, roundings)

    def _serve_inside_script(
        self, launch: Launch, footprint: Footprint | None, roundings: tuple[str, ...]
    ) -> None:
        """Run the script up to the launch, and serve from there, with its tensors as they then are.

        A further launch is opened from inside this one. `release` leaves them all, and the first answers it.
        """
        outermost, other_threads = not self._stopped, threading.RLock()
        silence(1)

        def on_launch(call: TritonCall, proceed: Callable[[], Any]) -> Any:
            with other_threads:
                if makes(own := call.as_captured(launch), launch):
                    stop(own)
                return proceed()

        def on_param(frame: FrameType, name: str, values: Iterable[Setting], default: Any) -> Any:
            if launch.is_host and key_of(call := HostCall.of(frame)) == launch.key:
                stop(call)
            return default

        def on_kernel(call: CudaCall) -> None:
            if call.key == launch.key:
                stop(replace(call.on_gpu(), scalings=launch.details.scalings))

        def stop(call: TritonCall | HostCall | CudaCall) -> NoReturn:
            self._stopped = True
            graphs.close()
            with torch.no_grad(), torch_api.without_dispatch_modes() if launch.script.task else nullcontext():
                answer = answered(partial(self._open, launch, call, footprint, roundings))
                self._connection.send_bytes(to_json(answer).encode())
                self._answer_requests()

        intercept_launches(on_launch)
        listen(on_param)
        intercept_kernels(on_kernel)
        run_ranks_here(on_gpu=True)
        try:
            with torch.enable_grad(), eager_graphs([launch]) as graphs:
                run_script(launch.script)
            raise ScriptFailed("it came to its end")
        except ScriptFailed as failure:
            if isinstance(failure.__cause__, torch.OutOfMemoryError):
                raise RunError(gpu_memory.EXHAUSTED) from None
            raise RunError(f"{failure}. It must make the same launches on every run.") from None
        except Released:
            if not outermost:
                raise
        self._stopped = False
        _forget_script()

    def _open(
        self,
        launch: Launch,
        call: TritonCall | HostCall | CudaCall,
        footprint: Footprint | None,
        roundings: tuple[str, ...],
    ) -> dict[str, Any]:
        try:
            with failing_as(Status.CRASH):
                if isinstance(call, HostCall):
                    call, footprint = call.with_room_for_results(), None
                    if call.waits_for_gpu():
                        return {"refusal": WAITS_FOR_GPU, "damaged": False}
                if isinstance(call, CudaCall) and call.kernel.fault_of:
                    footprint = None  # The script's check reads what a kernel leaves unwritten, so no poison.
                runner = GpuRunner(GuardedCopies(call, footprint, roundings))
                refusal, time_us = runner.learn_baseline()
        except CandidateFailed as failure:
            if isinstance(failure.__cause__, torch.OutOfMemoryError):
                return {"refusal": gpu_memory.NO_ROOM, "damaged": False, "no_room": True}
            return {"refusal": f"its own configuration fails: {failure}", "damaged": True}
        self._runners[launch.call_digest] = runner
        return {"refusal": refusal, "time_us": time_us, "damaged": False}

    def release(self) -> None:
        self._runners.clear()
        if self._stopped and threading.current_thread() is not threading.main_thread():
            raise RunError("a script cannot be unwound from one of its threads.")
        if self._stopped:
            raise Released

    def measure(self, call_digest: str, config: Config, methods: list[str], brief: bool) -> Any:
        return self._runners[call_digest].measure(config, methods, timing.BRIEF if brief else timing.THOROUGH)

    def confirm(self, call_digest: str, config: Config, challenge: Challenge | None) -> Confirmation:
        return self._runners[call_digest].confirm(config, challenge)

    def compile(self, call_digest: str, config: Config) -> Any:
        return self._runners[call_digest].compile(config)

    def compare(self, call_digest: str, configs: list[Config], timing: str) -> Any:
        return self._runners[call_digest].compare(configs, timing)


def _forget_script() -> None:
    sys.modules["__main__"] = ModuleType("__main__")
    gc.collect()
    torch.cuda.empty_cache()
