"""The role of a GPU worker: the one process that runs candidates. If one faults, the command starts another.

It gets a launch's tensors in one of two ways. A snapshot is a copy, taken in one run of the script. For a
launch that has none, the script is run up to the launch, and requests are answered from inside that call.
"""

import gc
import sys
import threading
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from multiprocessing.connection import Connection
from types import ModuleType
from typing import Any

import torch

from collectors.backends.backend import LiveCall
from collectors.backends.data_kinds import rank_of_data
from collectors.backends.registry import backend_of, intercept_calls
from collectors.capture.ranks import run_ranks_here
from collectors.capture.script import ScriptFailed, run_script
from collectors.errors import RunError, Uncheckable, answered
from collectors.measure import gpu_memory, timing
from collectors.measure.guarded_copies import GuardedCopies
from collectors.measure.other_data import OtherData
from collectors.measure.runner import GpuRunner
from collectors.measure.snapshots import Snapshots, eager_graphs, stopper_for_rerun, take_snapshots
from collectors.process import requests
from collectors.process.requests import Opened, OpenLaunch
from collectors.records.outcomes import Confirmation, Measurement, Status
from collectors.roles.role import Handlers, Released, Role, silence
from collectors.runtime import torch_api
from collectors.runtime.failures import CandidateFailed, failing_as


class GpuWorkerRole(Role):
    """Opens launches, and checks and times their configurations. Launches are named by their call digests."""

    def __init__(self, connection: Connection) -> None:
        super().__init__(connection)
        self._runners: dict[str, GpuRunner] = {}
        self._other_data: dict[str, OtherData] = {}
        self._snapshots: dict[str, Snapshots] = {}
        self._inside_script = False
        self._has_freed_storages = False
        silence(1)  # The user has seen the script's output once already.

    def handlers(self) -> Handlers:
        return {
            requests.TakeSnapshots: self.take_snapshots,
            requests.OpenLaunch: self.open_launch,
            requests.ReleaseCopy: self.release_copy,
            requests.ReleaseLaunches: self.release,
            requests.MeasureConfig: self.measure,
            requests.ConfirmConfig: self.confirm,
            requests.CompileConfig: self.compile,
            requests.CompareConfigs: self.compare,
        }

    def take_snapshots(self, request: requests.TakeSnapshots) -> list[str]:
        run_ranks_here(on_gpu=True)
        self._snapshots = take_snapshots(request.launches)
        _forget_script()
        return [call_digest for call_digest, snapshots in self._snapshots.items() if 0 in snapshots]

    def open_launch(self, request: OpenLaunch) -> Opened | None:
        """Open a launch from its snapshot, or else inside its script, which sends its reply from there.

        In that case this returns only once the launches are released, and its None is the reply to that.
        """
        if snapshot := self._snapshot_of(request, rank=0):
            return self._open(request, snapshot)
        is_outermost = not self._inside_script
        try:
            self._run_script_to_launch(request)
        except Released:
            if not is_outermost:
                raise
        self._inside_script = False
        _forget_script()
        return None

    def release_copy(self, request: requests.ReleaseCopy) -> None:
        self._runners.pop(request.call_digest, None)
        self._other_data.pop(request.call_digest, None)
        self._check_storages()

    def release(self, request: requests.ReleaseLaunches) -> None:
        self._runners.clear()
        self._other_data.clear()
        self._check_storages()
        if not self._inside_script:
            return
        if threading.current_thread() is not threading.main_thread():
            raise RunError("a script cannot be unwound from one of its threads.")
        raise Released

    def measure(self, request: requests.MeasureConfig) -> tuple[list[Measurement], bool]:
        effort = timing.BRIEF if request.brief else timing.THOROUGH
        return self._runners[request.call_digest].measure(request.config, request.methods, effort)

    def confirm(self, request: requests.ConfirmConfig) -> Confirmation:
        objection = self._other_data[request.call_digest].objection(request.config)
        return objection or self._runners[request.call_digest].confirm(request.config, request.challenge)

    def compile(self, request: requests.CompileConfig) -> Measurement:
        return self._runners[request.call_digest].compile(request.config)

    def compare(self, request: requests.CompareConfigs) -> list[list[Measurement]]:
        rounds = self._runners[request.call_digest].compare(request.configs, request.method)
        return self._other_data[request.call_digest].averaged(rounds, request.configs, request.method)

    def _check_storages(self) -> None:
        if self._has_freed_storages:  # A snapshot, or a module that stays imported, may still hold them.
            raise RunError("some of the script's tensors were freed, so a new process must take over.")

    def _snapshot_of(self, request: OpenLaunch, rank: int) -> LiveCall | None:
        """Return the copy of a launch's call with one of its kinds of data, if one can stand for the call."""
        launch = request.launch
        snapshot = self._snapshots.get(launch.call_digest, {}).get(rank)
        if not (snapshot and request.self_contained):
            return None
        return backend_of(launch).from_snapshot(snapshot, launch)

    def _run_script_to_launch(self, request: OpenLaunch) -> None:
        """Run the script, and answer requests from inside the launch. Further launches nest there."""
        launch = request.launch
        backend = backend_of(launch)
        # Other threads' launches are held up while a kernel is measured. A host function may need them, as
        # autograd has a thread of its own.
        other_threads = nullcontext() if launch.details.wraps_kernels else threading.RLock()
        stopper = stopper_for_rerun(launch)
        has_come = False

        def stop_at_launch(call: LiveCall, proceed: Callable[[], Any]) -> Any:
            nonlocal has_come
            with other_threads:
                stopper.raise_if_stopped()
                wanted = None if has_come else backend.as_launch(call, launch)
                if wanted and rank_of_data(wanted, launch.data_kinds) == 0:
                    has_come = True  # Our own checks may make the same launch, through an operator.
                    stopper.dismiss()
                    graphs.close()
                    self._answer_from_inside(request, wanted)
                return proceed()

        intercept_calls(stop_at_launch)
        run_ranks_here(on_gpu=True)
        try:
            with torch.enable_grad(), eager_graphs([launch]) as graphs, stopper:
                run_script(launch.script)
            raise ScriptFailed("it came to its end")
        except ScriptFailed as failure:
            if isinstance(failure.__cause__, torch.OutOfMemoryError):
                raise RunError(gpu_memory.EXHAUSTED) from None
            if not launch.data_kinds:
                raise RunError(f"{failure}. It must make the same launches on every run.") from None
        _forget_script()  # The script's data differ from run to run, so its first call has to do.
        self._run_script_to_launch(replace(request, launch=replace(launch, data_kinds=())))

    def _answer_from_inside(self, request: OpenLaunch, call: LiveCall) -> None:
        self._inside_script = True
        is_task = bool(request.launch.script.task)
        with torch.no_grad(), torch_api.without_dispatch_modes() if is_task else nullcontext():
            self._send(answered(partial(self._open, request, call)))
            self.answer_requests()

    def _open(self, request: OpenLaunch, call: LiveCall) -> Opened:
        """Copy a call's tensors, and run the script's own configuration on them."""
        try:
            with failing_as(Status.CRASH):
                try:
                    call, footprint = call.for_measuring(request.footprint)
                except Uncheckable as refusal:
                    return Opened(refusal=str(refusal))
                copies = GuardedCopies(call, footprint, request.roundings, gpu_memory.free_bytes())
                self._has_freed_storages |= copies.has_freed_storages
                runner = GpuRunner(copies)
                reason, time_us = runner.learn_baseline()
                self._other_data[request.launch.call_digest] = self._open_other_data(request)
        except CandidateFailed as failure:
            if isinstance(failure.__cause__, torch.OutOfMemoryError):
                return Opened(refusal=gpu_memory.NO_ROOM, no_room=True)
            return Opened(refusal=f"its own configuration fails: {failure}", damaged=True)
        self._runners[request.launch.call_digest] = runner
        return Opened(time_us, reason)

    def _open_other_data(self, request: OpenLaunch) -> OtherData:
        other_data = OtherData(request.roundings)
        kinds = request.launch.data_kinds
        for rank in range(1, len(kinds)):
            if snapshot := self._snapshot_of(request, rank):
                other_data.add(snapshot, weight=kinds[rank].weight / kinds[0].weight)
        return other_data


def _forget_script() -> None:
    """Free the memory that the script's globals hold."""
    sys.modules["__main__"] = ModuleType("__main__")
    gc.collect()
    torch.cuda.empty_cache()
