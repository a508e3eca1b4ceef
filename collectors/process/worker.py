"""The command's end of its child processes, which answer the requests in `requests.py`.

One `ForkServer` imports torch and Triton, which takes seconds. Every other child is forked from it, or from a
child that already holds a script's launches, and so starts at once. No child outlives its parent.
"""

import contextlib
import logging
import math
import os
import signal
import socket
import subprocess
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from multiprocessing.connection import Connection
from multiprocessing.reduction import send_handle
from typing import Any

from collectors.errors import RunError
from collectors.imports import child_command
from collectors.process.messages import Reply, Request, decode_reply, encode_request
from collectors.process.requests import FORK_SERVER, Fork, Reap
from collectors.records.outcomes import Measurement, Status

SHUTDOWN_TIMEOUT_S = 20.0
CANCEL_CHECK_S = 0.2

cancellation = threading.Event()
"""Set by another thread, to end the work in progress at its next wait for a child."""
_log = logging.getLogger(__name__)


class WorkerDied(RunError):
    """A child ended without answering."""


class WorkerTimeout(RunError):
    """A child did not answer in time, and was killed."""


class Cancelled(Exception):
    """The work is no longer wanted. It is no RunError, so that no candidate is blamed."""


def raise_if_cancelled() -> None:
    """Raise Cancelled once, so that the cleaning up that follows is not cancelled too."""
    if cancellation.is_set():
        cancellation.clear()
        raise Cancelled


def as_failure(error: WorkerDied | WorkerTimeout) -> Measurement:
    """Blame the candidate that a worker was running for the worker's end."""
    status = Status.CRASH if isinstance(error, WorkerDied) else Status.TIMEOUT
    return Measurement(status, str(error))


class Worker:
    """The parent's end of one child. The child answers requests one at a time, in the order sent."""

    def __init__(self, connection: Connection, pid: int, parent: "Worker | None") -> None:
        self.connection = connection
        self.pid = pid
        self._parent = parent
        self._lock = threading.RLock()

    def call(self, request: Request[Reply], timeout_s: float | None = None) -> Reply:
        """Send a request and wait for its reply. Several threads may call at once."""
        with self._lock:
            self.send(request)
            return self.receive(request, timeout_s)

    def send(self, request: Request[Any]) -> None:
        """Send a request without waiting. If the child is dead, `receive` will say so."""
        _log.debug(
            "asking process %d to %s %s", self.pid, type(request).__name__, getattr(request, "config", "")
        )
        with contextlib.suppress(OSError):
            self.connection.send_bytes(encode_request(request))

    def receive(self, request: Request[Reply], timeout_s: float | None = None) -> Reply:
        """Wait for the oldest request's reply. Raises the child's error, WorkerDied or WorkerTimeout."""
        try:
            self._wait_for_reply(request, math.inf if timeout_s is None else timeout_s)
            message = self.connection.recv_bytes()
        except (EOFError, OSError):
            raise WorkerDied(f"the process {self.close()}") from None
        _log.debug("process %d answered", self.pid)
        return decode_reply(request, message)

    def _wait_for_reply(self, request: Request[Any], timeout_s: float) -> None:
        """Never give up a `Fork` or a `Reap` for a cancellation, since later calls share the fork server."""
        deadline = time.monotonic() + timeout_s
        while not self.connection.poll(max(0.0, min(CANCEL_CHECK_S, deadline - time.monotonic()))):
            if time.monotonic() >= deadline:
                self.close()
                raise WorkerTimeout(f"no answer after {timeout_s:.0f} s")
            if not isinstance(request, Fork | Reap):
                raise_if_cancelled()

    def fork(self, role: str = "", gpu_index: int | None = None) -> "Worker":
        """Start a child of this child. The arguments are those of `Fork`."""
        request = Fork(role, gpu_index)
        parent_socket, child_socket = socket.socketpair()
        with self._lock, child_socket:
            self.send(request)
            with contextlib.suppress(OSError):
                send_handle(self.connection, child_socket.fileno(), self.pid)
            return Worker(Connection(parent_socket.detach()), self.receive(request), parent=self)

    def close(self) -> str:
        """Kill the child and what it started, wait until it has let go of the GPU, and say how it ended."""
        if self.connection.closed:
            return "ended"
        self.connection.close()
        status = self._end()
        return (
            f"was killed by {signal.Signals(-status).name}" if status < 0 else f"exited with status {status}"
        )

    def kill(self) -> None:
        """Kill a child that holds no GPU, and what it started, without waiting."""
        self.connection.close()
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.pid, signal.SIGKILL)

    def _end(self) -> int:
        """End the child. Return its exit status, or minus the signal that ended it."""
        self.kill()
        with contextlib.suppress(RunError):
            return self._parent.call(Reap(self.pid)) if self._parent else 0
        return -signal.SIGKILL


class ForkServer(Worker):
    """A new Python process, from which the others are forked."""

    def __init__(self, environment: Mapping[str, str] | None = None, wrapper: Sequence[str] = ()) -> None:
        """Start the server, through any `wrapper` command.

        With an `environment`, it gets no standard input.
        """
        parent_socket, child_socket = socket.socketpair()
        with child_socket:
            self._process = subprocess.Popen(
                [*wrapper, *child_command("collectors.roles.start", str(child_socket.fileno()))],
                pass_fds=[child_socket.fileno()],
                stdin=subprocess.DEVNULL if environment or os.isatty(0) else None,
                env=environment,
                stdout=2,  # Our standard output may be for JSON.
                process_group=0,
            )
        super().__init__(Connection(parent_socket.detach()), self._process.pid, parent=None)

    def _end(self) -> int:
        """Give the server time to end its descendants first: see `collectors.process.descendants`."""
        self._process.terminate()
        try:
            return self._process.wait(SHUTDOWN_TIMEOUT_S)
        except subprocess.TimeoutExpired:
            self._process.kill()
            return self._process.wait()


_warm: dict[bool, Worker] = {}
"""Fork servers that stay, by whether they are for callers that ask for an environment of their own."""


def keep_warm(keyless: Mapping[str, str]) -> None:
    """Fork later fork servers from two that stay: one with our environment, and one with `keyless`."""
    _warm[True] = ForkServer(keyless)
    _warm[False] = ForkServer(dict(os.environ))


@contextlib.contextmanager
def forking_from(server: Worker) -> Iterator[None]:
    """Fork every fork server from this one for the length of a block, and then end it."""
    _warm.update({True: server, False: server})
    try:
        yield
    finally:
        _warm.clear()
        server.close()


def is_kept_warm() -> bool:
    return bool(_warm)


def new_fork_server(environment: Mapping[str, str] | None = None) -> Worker:
    """Return a fork server: a fork of a warm one if there is any, or else a new process."""
    warm = _warm.get(environment is not None)
    return warm.fork(FORK_SERVER) if warm else ForkServer(environment)
