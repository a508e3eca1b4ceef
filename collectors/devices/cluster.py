"""The command's end of a Ray cluster, for `--ray`. All use of Ray is in this module.

Ray is a library that runs Python on other machines. It is optional, and is imported on connecting. It is used
in two ways:

- `tuner run` starts one long-lived worker (an *actor*) for each free GPU, and measures configurations on each
  through a `RemoteDevice`. `collectors.devices.ray_worker` is the code that those workers run.
- `tuner collect` hands out independent jobs, with `Cluster.run_all`.

A remote call returns a *promise* at once, whose result is awaited later. Ray restarts a worker that dies, and
repeats its call, a few times. After that, or after a long silence, DeviceLost is raised.
"""

import contextlib
import itertools
import logging
import os
import re
import socket
import sys
from collections.abc import Callable, Iterator, Sequence
from types import ModuleType
from typing import Any, TypeAlias, TypeVar

from msgspec import to_builtins

from collectors.devices.device import Device, DeviceLost
from collectors.devices.ray_requests import (
    CloseDevice,
    CompareOnDevice,
    ConfirmOnDevice,
    DescribeNode,
    MeasureOnDevice,
    OpenDevice,
)
from collectors.devices.ray_worker import DeviceSpec, RayWorker
from collectors.errors import InputError, RunError, result_of
from collectors.process.messages import Reply, Request, decode_reply, encode_request
from collectors.records.config import Config
from collectors.records.machine import Machine
from collectors.records.outcomes import Measurement
from perfmodel.equivalence.inputs import Challenge

MAX_WORKERS = 16
MAX_RESTARTS = 3
CONNECT_TRIES = 5
CONNECT_TIMEOUT_S = 10
START_TIMEOUT_S = 120.0
REPLY_TIMEOUT_S = 600.0
"""Ray itself would wait without end for a machine that does not come back."""
_MAX_CAUSE_CHARACTERS = 120
_HOST_AND_PORT = re.compile(r"(?:ray://)?\[?(.+?)\]?:(\d{1,5})")

_Actor: TypeAlias = Any
"""Ray's handle of a `RayWorker`."""
_Promise: TypeAlias = Any
"""Ray's reference to a value in its object store, or to one that a remote call will return."""
_Job = TypeVar("_Job")


class Cluster:
    """A connection to a Ray cluster, with as many workers as it has free GPUs, or free cores."""

    def __init__(self, address: str, on_gpus: bool) -> None:
        """Connect, or raise InputError or RunError. Each worker gets a GPU if `on_gpus`, and else a core."""
        self._ray = _connect(address)
        # Ray prints its news at any time, and standard output may be reserved for JSON.
        self._stdout_redirection = contextlib.ExitStack()
        self._stdout_redirection.enter_context(contextlib.redirect_stdout(sys.stderr))
        resource = "GPU" if on_gpus else "CPU"
        free_count = int(self._ray.available_resources().get(resource, 0))
        self.size = min(free_count, MAX_WORKERS)
        """The number of workers."""
        if not self.size:
            self.close()
            raise RunError(
                f"the cluster at {address} has no free {resource}. Add a node, or end what holds them."
            )
        self._worker_resources = {"num_gpus": 1, "num_cpus": 0} if on_gpus else {"num_gpus": 0, "num_cpus": 1}
        self._live_actors: list[_Actor] = []

    def machines(self) -> list[Machine]:
        """Describe the machine of each worker."""
        request = DescribeNode()
        promises = [actor.answer.remote(encode_request(request)) for actor in self._actors()]
        return [decode_reply(request, _await(self._ray, promise, START_TIMEOUT_S)) for promise in promises]

    def devices(self, spec: DeviceSpec) -> list["RemoteDevice"]:
        """Have every worker open a spec's device, without waiting, and return the devices."""
        stored_spec = self._ray.put(to_builtins(spec))
        return [
            RemoteDevice(self._ray, actor, stored_spec, needs_binary=not spec.table, on_loss=self._forget)
            for actor in self._actors()
        ]

    def run_all(self, function: Callable[[_Job], Sequence[object]], jobs: Iterator[_Job]) -> Iterator[Any]:
        """Call a function on the workers for each job, and yield the results in the order that they finish.

        The function must wrap its work in `collectors.errors.answered`, and its error is then raised here.
        A job is taken from `jobs` only when a worker is free, and is repeated if its worker dies.
        """
        remote_function = self._ray.remote(max_retries=MAX_RESTARTS, **self._worker_resources)(function)
        running: list[_Promise] = []
        while True:
            free_workers = self.size - len(running)
            running += [remote_function.remote(job) for job in itertools.islice(jobs, free_workers)]
            if not running:
                return
            [finished], running = self._ray.wait(running)
            yield result_of(_await(self._ray, finished, REPLY_TIMEOUT_S))

    def close(self) -> None:
        """Disconnect, which ends the workers, and restore standard output."""
        with self._stdout_redirection:
            self._ray.shutdown()

    def _actors(self) -> list[_Actor]:
        """Return the workers that have not been lost. If there are none, start them all."""
        if not self._live_actors:
            make_remote = self._ray.remote(
                max_restarts=MAX_RESTARTS, max_task_retries=MAX_RESTARTS, **self._worker_resources
            )
            actor_class = make_remote(RayWorker)
            self._live_actors = [actor_class.remote() for _ in range(self.size)]
        return self._live_actors

    def _forget(self, lost_actor: _Actor) -> None:
        """Stop using a worker, so that later launches do not wait for it."""
        self._live_actors = [actor for actor in self._live_actors if actor is not lost_actor]


class RemoteDevice(Device):
    """A device on one of the cluster's workers. Each method is one request."""

    def __init__(
        self,
        ray: ModuleType,
        actor: _Actor,
        stored_spec: _Promise,
        needs_binary: bool,
        on_loss: Callable[[_Actor], None],
    ) -> None:
        """Start to open the device. `stored_spec` is its `DeviceSpec`, in Ray's object store."""
        self.needs_binary = needs_binary
        self._ray = ray
        self._actor = actor
        self._stored_spec = stored_spec
        self._on_loss = on_loss
        self._send(OpenDevice())

    def process_id(self) -> int:
        """Return the id of the worker's process, on its own machine."""
        return self._call(OpenDevice())

    def measure(self, config: Config) -> Measurement:
        return self._call(MeasureOnDevice(config=dict(config)))

    def confirm(self, config: Config, challenge: Challenge | None = None) -> Measurement:
        return self._call(ConfirmOnDevice(config=dict(config), challenge=challenge))

    def compare(self, configs: Sequence[Config]) -> list[list[Measurement]] | None:
        return self._call(CompareOnDevice(configs=[dict(config) for config in configs]))

    def close(self) -> None:
        self._actor.answer.remote(encode_request(CloseDevice()))

    def _send(self, request: Request[Reply]) -> _Promise:
        return self._actor.answer.remote(encode_request(request), self._stored_spec)

    def _call(self, request: Request[Reply]) -> Reply:
        try:
            message = _await(self._ray, self._send(request), REPLY_TIMEOUT_S)
        except DeviceLost:
            self._on_loss(self._actor)
            raise
        return decode_reply(request, message)


def _await(ray: ModuleType, promise: _Promise, timeout_s: float) -> Any:
    """Return what a remote call returned. Raises DeviceLost if Ray has given it up, or the time runs out."""
    try:
        return ray.get(promise, timeout=timeout_s)
    except ray.exceptions.RayError as error:
        cause = f"{type(error).__name__}: {_last_line(error).strip()[:_MAX_CAUSE_CHARACTERS]}"
        raise DeviceLost(f"A Ray worker was lost, or tuner is not installed on its node ({cause})") from None


def _connect(address: str) -> ModuleType:
    """Import Ray, connect it to the cluster, and return the module."""
    try:
        import ray
    except ImportError:
        raise InputError("--ray needs Ray. Install it with `pip install 'tuner[ray]'`.") from None
    ray_module: ModuleType = ray
    host_and_port = _HOST_AND_PORT.fullmatch(address)
    if not host_and_port and address != "auto":
        raise InputError(f"--ray is {address!r}. Give ray://HOST:PORT, or on a node HOST:PORT or auto.")
    try:
        if host_and_port:  # Fail early if nothing listens there, since Ray itself would retry for minutes.
            host, port = host_and_port.groups()
            socket.create_connection((host, int(port)), timeout=CONNECT_TIMEOUT_S).close()
        _init_with_retries(ray_module, address)
    except (OSError, OverflowError, RuntimeError, ValueError) as error:
        cause = _last_line(error).rstrip(".")
        raise RunError(
            f"cannot reach a Ray cluster at {address}: {cause}. Start one with `ray start --head`."
        ) from None
    return ray_module


def _init_with_retries(ray: ModuleType, address: str) -> None:
    """Call `ray.init`, and retry, as the server that Ray starts for a client sometimes dies at once."""
    for attempt in range(1, CONNECT_TRIES + 1):
        try:
            with contextlib.redirect_stdout(sys.stderr):
                ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
            return
        except ConnectionAbortedError:
            ray.shutdown()
            if attempt == CONNECT_TRIES:
                raise


def _last_line(error: Exception) -> str:
    """Return the last line of an error's text. Ray's errors hold whole tracebacks, which end in the cause."""
    return str(error).strip().rpartition(os.linesep)[2]
