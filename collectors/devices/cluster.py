"""Workers on a Ray cluster. All use of Ray is here."""

import contextlib
import logging
import os
import re
import socket
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from msgspec import convert, to_builtins

from collectors.devices.device import Device, DeviceLost
from collectors.devices.ray_worker import DeviceSpec, RayWorker
from collectors.errors import InputError, RunError, result_of
from collectors.records.config import Config
from collectors.records.machine import Machine
from collectors.records.outcomes import Measurement
from perfmodel.equivalence.inputs import Challenge

MAX_WORKERS = 16
RESTARTS, CONNECT_TRIES = 3, 5
START_PATIENCE_S = 120.0
PATIENCE_S = 600.0
"""For an answer. Ray waits without end for a machine that does not come back."""


class Cluster:
    """`on_gpus` gives each worker a GPU. Otherwise it gets a core."""

    def __init__(self, address: str, on_gpus: bool) -> None:
        self._ray = _connect(address)
        self._quiet = contextlib.ExitStack()  # Ray prints its news, and standard output may be for JSON.
        self._quiet.enter_context(contextlib.redirect_stdout(sys.stderr))
        resource = "GPU" if on_gpus else "CPU"
        self.size = min(int(self._ray.available_resources().get(resource, 0)), MAX_WORKERS)
        if not self.size:
            self.close()
            raise RunError(
                f"the cluster at {address} has no free {resource}. Add a node, or end what holds them."
            )
        self._needs = {"num_gpus": int(on_gpus), "num_cpus": int(not on_gpus)}
        self._actors: list[Any] = []

    def machines(self) -> list[Machine]:
        """Of each worker."""
        asked = [actor.answer.remote("machine") for actor in self._workers()]
        return [convert(_receive(self._ray, promise, START_PATIENCE_S), Machine) for promise in asked]

    def devices(self, spec: DeviceSpec) -> list["RemoteDevice"]:
        document = self._ray.put(to_builtins(spec))
        return [
            RemoteDevice(self._ray, worker, document, not spec.table, self._actors)
            for worker in self._workers()
        ]

    def run_all(self, function: Callable[[Any], Any], jobs: Iterator[Any]) -> Iterator[Any]:
        """Results as they come. A job is made when a worker is free, and repeated if its worker dies."""
        remote, running = self._ray.remote(max_retries=RESTARTS, **self._needs)(function), list[Any]()
        while True:
            running += [
                remote.remote(job) for _, job in zip(range(self.size - len(running)), jobs, strict=False)
            ]
            if not running:
                return
            done, running = self._ray.wait(running)
            yield _receive(self._ray, done[0], PATIENCE_S)

    def close(self) -> None:
        with self._quiet:
            self._ray.shutdown()

    def _workers(self) -> list[Any]:
        if not self._actors:
            kind = self._ray.remote(max_restarts=RESTARTS, max_task_retries=RESTARTS, **self._needs)(
                RayWorker
            )
            self._actors = [kind.remote() for _ in range(self.size)]
        return self._actors


class RemoteDevice(Device):
    def __init__(self, ray: Any, actor: Any, spec: Any, needs_binary: bool, alive: list[Any]) -> None:
        """A worker that is lost is taken out of `alive`, so that later launches do not wait for it."""
        self._alive = alive
        self._ray, self._actor, self._spec, self.needs_binary = ray, actor, spec, needs_binary
        actor.answer.remote("open", spec)

    def process_id(self) -> int:
        return int(self._ask("open", None))

    def measure(self, config: Config) -> Measurement:
        return convert(self._ask("measure", config), Measurement)

    def confirm(self, config: Config, challenge: Challenge | None = None) -> Measurement:
        return convert(self._ask("confirm", (config, challenge)), Measurement)

    def compare(self, configs: Sequence[Config]) -> list[list[Measurement]] | None:
        return convert(self._ask("compare", configs), list[list[Measurement]] | None)

    def close(self) -> None:
        self._actor.answer.remote("close")

    def _ask(self, request: str, argument: Any) -> Any:
        promise = self._actor.answer.remote(request, self._spec, to_builtins(argument))
        try:
            return _receive(self._ray, promise, PATIENCE_S)
        except DeviceLost:
            self._alive[:] = [actor for actor in self._alive if actor is not self._actor]
            raise


def _receive(ray: Any, promise: Any, patience_s: float) -> Any:
    try:
        return result_of(ray.get(promise, timeout=patience_s))
    except ray.exceptions.RayError as error:
        cause = f"{type(error).__name__}: {str(error).strip().rpartition(os.linesep)[2].strip()[:120]}"
        raise DeviceLost(f"A Ray worker was lost, or tuner is not installed on its node ({cause})") from None


def _connect(address: str) -> Any:
    try:
        import ray
    except ImportError:
        raise InputError("--ray needs Ray. Install it with `pip install 'tuner[ray]'`.") from None
    match = re.fullmatch(r"(?:ray://)?\[?(.+?)\]?:(\d{1,5})", address)
    if not match and address != "auto":
        raise InputError(f"--ray is {address!r}. Give ray://HOST:PORT, or on a node HOST:PORT or auto.")
    try:
        if match:  # Ray itself would retry for minutes.
            socket.create_connection((match[1], int(match[2])), timeout=10).close()
        for tries_left in reversed(range(CONNECT_TRIES)):
            try:
                with contextlib.redirect_stdout(sys.stderr):
                    ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
                break
            except ConnectionAbortedError:
                # The server that Ray starts for each client sometimes dies at once.
                ray.shutdown()
                if not tries_left:
                    raise
    except (OSError, OverflowError, RuntimeError, ValueError) as error:
        cause = str(error).strip().rpartition("\n")[2].rstrip(".")
        raise RunError(
            f"cannot reach a Ray cluster at {address}: {cause}. Start one with `ray start --head`."
        ) from None
    return ray
