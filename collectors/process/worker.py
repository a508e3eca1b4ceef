"""Child processes that answer JSON requests.

One `ForkServer` imports torch and Triton, which takes seconds. Every other child is forked from it, or from a
child that already holds a script's launches, and so starts at once. No child outlives its parent.
"""

import contextlib
import json
import logging
import math
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from multiprocessing.connection import Connection
from multiprocessing.reduction import send_handle
from pathlib import Path
from typing import Any

from collectors.errors import RunError, result_of
from collectors.io.json_text import to_json
from collectors.records.outcomes import Measurement, Status

SHUTDOWN_TIMEOUT_S = 20.0
CANCEL_CHECK_S = 0.2
cancellation = threading.Event()
"""Set by another thread, to end the work in progress at its next wait for a child."""
_log = logging.getLogger(__name__)


def child_command(module: str, argument: str) -> list[str]:
    """Runs `main(argument)` from a module of `collectors`, with a clean `sys.path`."""
    code = (
        "import sys; sys.path.insert(0, sys.argv[1]); "
        "import collectors, hardware_specs, perfmodel, tuner; "
        f"del sys.path[0]; from collectors.{module} import main; main(sys.argv[2])"
    )
    return [sys.executable, "-u", "-P", "-c", code, str(Path(__file__).resolve().parents[2]), argument]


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
    return Measurement(Status.CRASH if isinstance(error, WorkerDied) else Status.TIMEOUT, str(error))


class Worker:
    """The parent's end of one child. Requests are methods of `collectors.process.server.Server`."""

    def __init__(self, connection: Connection, pid: int, parent: "Worker | None") -> None:
        self.connection, self.pid, self._parent = connection, pid, parent
        self._lock = threading.RLock()
        self._request = ""

    def send(self, method: str, **arguments: Any) -> None:
        _log.debug("asking process %d to %s %s", self.pid, method, arguments.get("config", ""))
        self._request = method
        with contextlib.suppress(OSError):  # A dead child is reported by `receive`.
            self.connection.send_bytes(to_json([method, arguments]).encode())

    def receive(self, timeout_s: float | None = None) -> Any:
        """The answer as JSON values. Raises the child's error, WorkerDied or WorkerTimeout."""
        try:
            self._wait(math.inf if timeout_s is None else timeout_s)
            answer = json.loads(self.connection.recv_bytes())
        except (EOFError, OSError):
            raise WorkerDied(f"the process {self.close()}") from None
        _log.debug("process %d answered %s", self.pid, answer[0])
        return result_of(answer)

    def _wait(self, timeout_s: float) -> None:
        """A fork server's brief requests are never given up, since later calls share that server."""
        deadline = time.monotonic() + timeout_s
        while not self.connection.poll(max(0.0, min(CANCEL_CHECK_S, deadline - time.monotonic()))):
            if time.monotonic() >= deadline:
                self.close()
                raise WorkerTimeout(f"no answer after {timeout_s:.0f} s")
            if self._request not in ("fork", "reap"):
                raise_if_cancelled()

    def call(self, method: str, timeout_s: float | None = None, **arguments: Any) -> Any:
        with self._lock:
            self.send(method, **arguments)
            return self.receive(timeout_s)

    def fork(self, as_compiler: bool = False) -> "Worker":
        ours, theirs = socket.socketpair()
        with self._lock, theirs:
            self.send("fork", as_compiler=as_compiler)
            with contextlib.suppress(OSError):
                send_handle(self.connection, theirs.fileno(), self.pid)
            return Worker(Connection(ours.detach()), self.receive(), self)

    def fork_for(self, gpu_index: int | None) -> "Worker":
        """A child that sees only that GPU. With None, it sees all."""
        child = self.fork()
        if gpu_index is not None:
            child.call("use_gpu", index=gpu_index)
        return child

    def close(self) -> str:
        """Kill the child and what it started, wait until it has let go of the GPU, and say how it ended."""
        if self.connection.closed:
            return "ended"
        self.connection.close()
        code = self._end()
        return f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited with status {code}"

    def kill(self) -> None:
        """Like `close`, for a child that holds no GPU, with no waiting."""
        self.connection.close()
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.pid, signal.SIGKILL)

    def _end(self) -> int:
        self.kill()
        with contextlib.suppress(RunError):
            return int(self._parent.call("reap", pid=self.pid)) if self._parent else 0
        return -signal.SIGKILL


class ForkServer(Worker):
    def __init__(self, environment: Mapping[str, str] | None = None, wrapper: Sequence[str] = ()) -> None:
        """With an `environment` of its own, it does not get our standard input. `wrapper` starts it."""
        ours, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                [*wrapper, *child_command("process.start", str(theirs.fileno()))],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL if environment or os.isatty(0) else None,
                env=environment,
                stdout=2,
                process_group=0,
            )
        super().__init__(Connection(ours.detach()), self._process.pid, None)

    def _end(self) -> int:
        """It ends its descendants first: see `collectors.process.descendants`."""
        self._process.terminate()
        try:
            return self._process.wait(SHUTDOWN_TIMEOUT_S)
        except subprocess.TimeoutExpired:
            self._process.kill()
            return self._process.wait()


_warm: dict[bool, Worker] = {}
"""Fork servers that stay, by whether they have an environment of their own."""


def keep_warm(keyless: Mapping[str, str]) -> None:
    """From now on, fork servers are forked from two that stay: one with our environment, one with this."""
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


def new_fork_server(environment: Mapping[str, str] | None = None) -> Worker:
    warm = _warm.get(environment is not None)
    return warm.fork() if warm else ForkServer(environment)
