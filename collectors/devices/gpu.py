"""The local GPU, behind a worker process that is replaced whenever a candidate damages it."""

import contextlib
import threading
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from msgspec import convert

from collectors.compile.parallel import COMPILE_TIMEOUT_S
from collectors.devices.device import Device
from collectors.errors import BaselineFailed, RunError, Uncheckable
from collectors.process.worker import Worker, WorkerDied, WorkerTimeout, as_failure
from collectors.records.config import Config
from collectors.records.launch import Launch
from collectors.records.outcomes import Confirmation, Measurement, Status
from perfmodel.equivalence.inputs import Challenge
from perfmodel.workload import Workload

MIN_TIMEOUT_S = 10.0
TIMEOUT_IN_BASELINES = 500
RELEASE_TIMEOUT_S = 20.0

_GPU_LOCKS: dict[int | None, threading.Lock] = {}


class GpuWorker:
    """The one process that uses a GPU. It can hold several launches at once."""

    def __init__(self, fork_server: Worker, gpu_index: int | None = None) -> None:
        self._fork_server, self._gpu_index = fork_server, gpu_index
        self.lock = _GPU_LOCKS.setdefault(gpu_index, threading.Lock())
        """Workers that were given the same GPU take turns on it."""
        self._worker: Worker | None = None
        self._opening: tuple[Launch, Workload | None] | None = None
        self._reused = False
        self._baselines_us: dict[str, float] = {}
        self._upcoming: dict[str, Launch] = {}
        self._snapshotting = False

    def expect(self, launches: Sequence[Launch]) -> None:
        """Have one run of the script copy these launches, without waiting for it."""
        self._upcoming = {
            one.call_digest: one for one in launches if not (one.is_host or one.is_cuda or one.script.task)
        }
        self._started()

    def start(self, launch: Launch, workload: Workload | None) -> None:
        """Have the script run up to the launch, without waiting for it."""
        self._finish_opening()
        if launch.call_digest not in self._baselines_us:
            self._reused, self._opening = bool(self._worker), (launch, workload)
            footprint = workload.footprint if workload else None
            roundings = workload.roundings if workload else ()
            self._started().send(
                "open_runner",
                launch=launch,
                footprint=footprint,
                roundings=roundings,
                self_contained=bool(workload and all(access.buffer for access in workload.accesses)),
            )

    def ready(self, launch: Launch, workload: Workload | None) -> tuple[Worker, float]:
        """Return the worker, once it holds the launch, and the time of the script's own configuration."""
        self.start(launch, workload)
        self._finish_opening()
        assert self._worker
        return self._worker, self._baselines_us[launch.call_digest]

    def release(self) -> None:
        """Free the memory of all launches. A sound process is kept, with the libraries that it imported."""
        with contextlib.suppress(RunError):
            self._finish_opening()
            if self._worker and not self._snapshotting:
                self._worker.call("release", RELEASE_TIMEOUT_S)
            for call_digest in self._baselines_us:
                self._upcoming.pop(call_digest, None)
            return self._baselines_us.clear()
        self.close()

    def close(self) -> None:
        if self._worker:
            self._worker.close()
        self._worker, self._opening, self._baselines_us, self._snapshotting = None, None, {}, False

    def _started(self) -> Worker:
        if not self._worker:
            self._worker = self._fork_server.fork_for(self._gpu_index)
            if self._upcoming:
                self._worker.send("take_snapshots", launches=list(self._upcoming.values()))
                self._snapshotting = True
        return self._worker

    def _finish_opening(self) -> None:
        if not self._opening or not self._worker:
            return
        (launch, workload), self._opening = self._opening, None
        try:
            if self._snapshotting:
                self._reused = True
                self._worker.receive()
                self._snapshotting = False
            opened = self._worker.receive()
            if opened.get("no_room") and self._reused:  # A fresh worker holds no snapshots or earlier runs.
                raise RunError(opened["refusal"])
        except RunError as error:
            self.close()
            self._upcoming = {}
            if not self._reused:
                raise RunError(f"the script did not reach {launch.kernel} again: {error}") from None
            self.start(launch, workload)  # Some scripts cannot run twice in one process.
            return self._finish_opening()
        if opened["damaged"]:
            self.close()
        if opened["refusal"]:
            raise (BaselineFailed if opened["damaged"] else Uncheckable)(opened["refusal"])
        self._baselines_us[launch.call_digest] = opened["time_us"]


class LocalGpu(Device):
    """Starts the script at once, so that it reaches the launch while the caller does other work."""

    def __init__(
        self, gpu_worker: GpuWorker, launch: Launch, workload: Workload | None, method: str = "cold"
    ) -> None:
        self._gpu_worker, self._launch, self._workload, self._method = gpu_worker, launch, workload, method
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
        """For a machine with no compilers of its own, so that a slow compile is not taken for a hang."""
        worker, _ = self._gpu_worker.ready(self._launch, self._workload)
        try:
            reply = worker.call(
                "compile", COMPILE_TIMEOUT_S, call_digest=self._launch.call_digest, config=config
            )
        except (WorkerDied, WorkerTimeout) as error:
            self.close()
            return Measurement(Status.COMPILE_ERROR, f"the compiler failed: {error}")
        return convert(reply, Measurement)

    def survey(self, config: Config, methods: Sequence[str], brief: bool) -> list[Measurement]:
        """Check once, then time by each method: `cold`, `warm`, `graph` or `power`. A failure comes alone."""
        try:
            reply = self._call("measure", 1, config=dict(config), methods=methods, brief=brief)
        except (WorkerDied, WorkerTimeout) as error:
            self.close()
            return [as_failure(error)]
        measurements, damaged = convert(reply, tuple[list[Measurement], bool])
        if damaged:
            self.close()
        return measurements

    def confirm(self, config: Config, challenge: Challenge | None = None) -> Measurement:
        """Check a winner. A made-up input on which the baseline faults is dropped, and the check repeated."""
        while True:
            challenge = challenge and replace(challenge, illegal=tuple(self._illegal_inputs))
            patience = 2 + len(challenge.inputs) if challenge else 1
            try:
                reply = self._call("confirm", patience, config=dict(config), challenge=challenge)
            except (WorkerDied, WorkerTimeout) as error:
                self.close()
                return as_failure(error)
            confirmation = convert(reply, Confirmation)
            if confirmation.damaged:
                self.close()
            if confirmation.illegal is None:
                return confirmation.measurement
            self._illegal_inputs.append(confirmation.illegal)

    def compare(self, configs: Sequence[Config]) -> list[list[Measurement]]:
        try:
            rounds = self._call("compare", len(configs), configs=configs, timing=self._method)
        except (WorkerDied, WorkerTimeout) as error:
            raise RunError(f"re-timing the finalists of {self._launch.kernel} failed: {error}") from None
        return convert(rounds, list[list[Measurement]])

    def baseline_us(self) -> float:
        return self._gpu_worker.ready(self._launch, self._workload)[1]

    def release(self) -> None:
        self._gpu_worker.release()

    def close(self) -> None:
        self._gpu_worker.close()

    def _call(self, method: str, patience: int, **arguments: Any) -> Any:
        worker, baseline_us = self._gpu_worker.ready(self._launch, self._workload)
        timeout_s = max(MIN_TIMEOUT_S, TIMEOUT_IN_BASELINES * baseline_us / 1e6)
        with self._gpu_worker.lock:
            return worker.call(
                method, timeout_s * patience, call_digest=self._launch.call_digest, **arguments
            )
