"""The local GPU as a device, behind a worker process that is replaced whenever a candidate damages it."""

import threading
from collections.abc import Sequence
from dataclasses import replace

from collectors.compile.parallel import COMPILE_TIMEOUT_S
from collectors.devices.device import Device
from collectors.errors import BaselineFailed, RunError, Uncheckable
from collectors.process.messages import Reply, Request
from collectors.process.requests import (
    GPU_WORKER,
    CompareConfigs,
    CompileConfig,
    ConfirmConfig,
    MeasureConfig,
    Opened,
    OpenLaunch,
    ReleaseCopy,
    ReleaseLaunches,
    TakeSnapshots,
)
from collectors.process.worker import Worker, WorkerDied, WorkerTimeout, as_failure
from collectors.records.config import Config
from collectors.records.launch import Launch
from collectors.records.outcomes import Measurement, Status
from perfmodel.equivalence.inputs import Challenge
from perfmodel.workload import Workload

MIN_TIMEOUT_S = 10.0
TIMEOUT_IN_BASELINES = 500
"""A measurement is taken for a hang after the longer of these: so many seconds, or times of the baseline."""
RELEASE_TIMEOUT_S = 20.0
_GPU_LOCKS: dict[int | None, threading.Lock] = {}


class GpuWorker:
    """The command's end of the one process that uses a GPU. It can hold several launches open at once.

    The process is started on demand, and again after `close`.
    """

    def __init__(self, fork_server: Worker, gpu_index: int | None = None) -> None:
        self.lock = _GPU_LOCKS.setdefault(gpu_index, threading.Lock())
        """Workers that were given the same GPU take turns on it."""
        self._fork_server = fork_server
        self._gpu_index = gpu_index
        self._worker: Worker | None = None
        self._has_run_script = False
        self._upcoming: dict[str, Launch] = {}
        """The launches that a new process is to take snapshots of."""
        self._baselines_us: dict[str, float] = {}
        """The time of the script's own configuration, for each open launch."""
        self._copied: set[str] = set()
        """The launches of which the process has snapshots."""
        self._is_inside_script = False
        """Whether a launch that has no snapshot has been opened since all were released."""
        self._failures: dict[str, RunError] = {}
        """Why launches could not be opened, for those whose callers have yet to hear of it."""
        # The requests that have been sent, and whose replies have not been read.
        self._snapshotting: TakeSnapshots | None = None
        self._opening: OpenLaunch | None = None

    @property
    def is_running(self) -> bool:
        return self._worker is not None

    def expect(self, launches: Sequence[Launch]) -> None:
        """Have one run of the script copy these launches, without waiting for it."""
        self._upcoming = {launch.call_digest: launch for launch in launches if not launch.script.task}
        self._started()

    def has_copy(self, launch: Launch, workload: Workload | None) -> bool:
        """Wait for the snapshots, and return whether a launch can be opened without running its script."""
        try:
            self._finish_snapshots()
        except RunError:
            self._upcoming = {}
            self.close()
        return launch.call_digest in self._copied and _is_self_contained(workload)

    def start(self, launch: Launch, workload: Workload | None) -> None:
        """Have a launch opened, without waiting for it."""
        self._finish_opening()
        if launch.call_digest in self._baselines_us or launch.call_digest in self._failures:
            return
        self._send_opening(
            OpenLaunch(
                launch,
                footprint=workload.footprint if workload else None,
                roundings=workload.roundings if workload else (),
                self_contained=_is_self_contained(workload),
            )
        )

    def ready(self, launch: Launch, workload: Workload | None) -> tuple[Worker, float]:
        """Return the process, once it holds the launch, and the time of the script's own configuration.

        Raises Uncheckable if the launch cannot be tuned.
        """
        self.start(launch, workload)
        self._finish_opening()
        if failure := self._failures.pop(launch.call_digest, None):
            raise failure
        assert self._worker
        return self._worker, self._baselines_us[launch.call_digest]

    def release(self, launch: Launch | None = None) -> None:
        """Free the memory of one launch, or of all. A sound process is kept, with its imported libraries.

        A script that is stopped at a launch can only be unwound whole. Other launches then open again on use.
        """
        self._finish_opening()
        request: Request[None] = ReleaseLaunches()
        released = list(self._baselines_us)
        if launch and not self._is_inside_script:
            request = ReleaseCopy(launch.call_digest)
            released = [launch.call_digest]
        try:
            if self._worker and not self._snapshotting:
                self._worker.call(request, RELEASE_TIMEOUT_S)
        except RunError:
            self.close()
            return
        self._is_inside_script = False
        for call_digest in released:
            self._upcoming.pop(call_digest, None)
            self._baselines_us.pop(call_digest, None)

    def close(self) -> None:
        if self._worker:
            self._worker.close()
        self._worker = None
        self._snapshotting = None
        self._opening = None
        self._baselines_us = {}
        self._copied = set()
        self._is_inside_script = False

    def _started(self) -> Worker:
        if not self._worker:
            self._worker = self._fork_server.fork(GPU_WORKER, self._gpu_index)
            if self._upcoming:
                self._snapshotting = TakeSnapshots(list(self._upcoming.values()))
                self._worker.send(self._snapshotting)
        return self._worker

    def _send_opening(self, request: OpenLaunch) -> None:
        self._has_run_script = bool(self._worker or self._upcoming)
        self._started().send(request)
        self._opening = request

    def _finish_snapshots(self) -> None:
        if self._worker and self._snapshotting:
            self._copied = set(self._worker.receive(self._snapshotting))
            self._snapshotting = None

    def _finish_opening(self) -> None:
        """Wait for the launch that is being opened, and note its baseline's time or else its failure."""
        request = self._opening
        if not request:
            return
        self._opening = None
        call_digest = request.launch.call_digest
        try:
            opened = self._receive_opened(request)
        except RunError as error:
            self.close()
            self._upcoming = {}
            if self._has_run_script:
                self._send_opening(request)  # Some scripts cannot run twice in one process.
                self._finish_opening()
            else:
                kernel = request.launch.kernel
                self._failures[call_digest] = RunError(f"the script did not reach {kernel} again: {error}")
            return
        if opened.damaged:
            self.close()
            self._failures[call_digest] = BaselineFailed(opened.refusal)
        elif opened.refusal:
            self._failures[call_digest] = Uncheckable(opened.refusal)
        else:
            self._baselines_us[call_digest] = opened.time_us

    def _receive_opened(self, request: OpenLaunch) -> Opened:
        assert self._worker
        self._finish_snapshots()
        if not (request.launch.call_digest in self._copied and request.self_contained):
            self._is_inside_script = True
        opened = self._worker.receive(request)
        if opened.no_room and self._has_run_script:  # A new process holds no snapshots or earlier runs.
            raise RunError(opened.refusal)
        return opened


def _is_self_contained(workload: Workload | None) -> bool:
    """Return whether a launch is known to touch no memory but that of its tensor arguments."""
    return bool(workload and all(access.buffer for access in workload.accesses))


class LocalGpu(Device):
    """A launch on a GPU of this machine, which is opened at once, while the caller does other work."""

    def __init__(
        self, gpu_worker: GpuWorker, launch: Launch, workload: Workload | None, method: str = "cold"
    ) -> None:
        self._gpu_worker = gpu_worker
        self._launch = launch
        self._workload = workload
        self._method = method
        self._illegal_inputs: list[str] = []
        gpu_worker.start(launch, workload)

    def measure(self, config: Config) -> Measurement:
        [measurement] = self.survey(config, (self._method,), brief=False)
        if self._method == "power" and measurement.time_us and not measurement.power_w:
            raise RunError(
                "this GPU does not report its power. On AMD, install the `amd` extra; or tune for time."
            )
        return measurement

    def compile(self, config: Config) -> Measurement:
        """Compile on a machine with no compilers of its own, so that a slow compile seems no hang."""
        worker, _ = self._gpu_worker.ready(self._launch, self._workload)
        try:
            return worker.call(CompileConfig(self._launch.call_digest, config), COMPILE_TIMEOUT_S)
        except (WorkerDied, WorkerTimeout) as error:
            self.close()
            return Measurement(Status.COMPILE_ERROR, f"the compiler failed: {error}")

    def survey(self, config: Config, methods: Sequence[str], brief: bool) -> list[Measurement]:
        """Check once, then time by each method: `cold`, `warm`, `graph` or `power`. A failure comes alone."""
        try:
            measurements, damaged = self._call(
                MeasureConfig(self._launch.call_digest, dict(config), methods, brief)
            )
        except (WorkerDied, WorkerTimeout) as error:
            self.close()
            return [as_failure(error)]
        if damaged:
            self.close()
        return measurements

    def confirm(self, config: Config, challenge: Challenge | None = None) -> Measurement:
        """Check a winner. A made-up input on which the baseline faults is dropped, and the check repeated."""
        while True:
            challenge = challenge and replace(challenge, illegal=tuple(self._illegal_inputs))
            request = ConfirmConfig(self._launch.call_digest, dict(config), challenge)
            try:
                confirmation = self._call(request, patience=2 + len(challenge.inputs) if challenge else 1)
            except (WorkerDied, WorkerTimeout) as error:
                self.close()
                return as_failure(error)
            if confirmation.damaged:
                self.close()
            if confirmation.illegal is None or not challenge:
                return confirmation.measurement
            self._illegal_inputs.append(confirmation.illegal)

    def compare(self, configs: Sequence[Config]) -> list[list[Measurement]]:
        try:
            return self._call(CompareConfigs(self._launch.call_digest, configs, self._method), len(configs))
        except (WorkerDied, WorkerTimeout) as error:
            raise RunError(f"re-timing the finalists of {self._launch.kernel} failed: {error}") from None

    def baseline_us(self) -> float:
        """Return a rough time of the script's own configuration."""
        _, time_us = self._gpu_worker.ready(self._launch, self._workload)
        return time_us

    def release(self) -> None:
        self._gpu_worker.release(self._launch)

    def close(self) -> None:
        self._gpu_worker.close()

    def _call(self, request: Request[Reply], patience: int = 1) -> Reply:
        """Make a request that runs on the GPU, and may take `patience` times as long as one measurement."""
        worker, baseline_us = self._gpu_worker.ready(self._launch, self._workload)
        timeout_s = max(MIN_TIMEOUT_S, TIMEOUT_IN_BASELINES * baseline_us / 1e6)
        with self._gpu_worker.lock:
            return worker.call(request, timeout_s * patience)
