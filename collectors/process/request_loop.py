"""The loop in which a child answers requests. `collectors.process.worker.Worker` is the other end."""

import json
import os
import sys
import tempfile
from functools import partial
from multiprocessing.connection import Connection
from typing import Any, NoReturn

import torch
from msgspec import convert

from collectors.errors import RunError, answered
from collectors.io.json_text import to_json
from collectors.isolation import landlock, system_calls
from collectors.isolation.policy import SandboxPolicy
from collectors.measure import gpu_memory
from collectors.process import descendants

_SERVERS_REQUESTS = ("fork", "reap", "use_gpu", "limit_memory")
"""These run no foreign code. The sandbox is entered later, since its rules name the process's own number."""


class Released(BaseException):
    """Unwinds the scripts that are stopped at their launches."""


class RequestLoop:
    """Each public method is a request, whose JSON arguments are converted to their annotated types."""

    _policy: SandboxPolicy | None = None
    _with_landlock = False

    def __init__(self, descriptor: int) -> None:
        self._attach(descriptor)
        # A script's own child that held it open would hide this process's death from the parent.
        os.register_at_fork(after_in_child=lambda: self._connection.close())

    def isolate(self, policy: SandboxPolicy, with_landlock: bool) -> None:
        """Hold each child of this fork server to a policy, from its first request that may run code."""
        self._policy = policy
        self._with_landlock = with_landlock
        os.environ.update(policy.environment)
        tempfile.tempdir = None

    def _enter_sandbox(self, policy: SandboxPolicy) -> None:
        """Untrusted code gets no terminal either, to which it could write escapes."""
        self._policy = None
        silence(1)
        silence(2)
        if self._with_landlock:
            system_calls.restrict()
            landlock.restrict(policy)

    def _attach(self, descriptor: int) -> None:
        os.set_inheritable(descriptor, False)
        self._connection = Connection(descriptor)

    def _answer_requests(self) -> NoReturn:
        """Ends the process when the parent goes away. Only `Released` leaves this loop."""
        pid = os.getpid()
        try:
            while True:
                answer = answered(partial(self._handle, *json.loads(self._connection.recv_bytes())))
                if os.getpid() != pid:  # The script forked, and its child has come to the end.
                    os._exit(0)
                self._connection.send_bytes(to_json(answer).encode())
        except Released:
            raise
        except (EOFError, OSError):
            descendants.leave()
        except BaseException as error:
            sys.excepthook(type(error), error, error.__traceback__)
            descendants.leave(status=1)

    def _handle(self, request: str, arguments: dict[str, Any]) -> Any:
        if self._policy and request not in _SERVERS_REQUESTS:
            self._enter_sandbox(self._policy)
        method = getattr(self, request)
        typed = {name: convert(value, method.__annotations__[name]) for name, value in arguments.items()}
        try:
            return method(**typed)
        except torch.OutOfMemoryError:
            raise RunError(gpu_memory.EXHAUSTED) from None


def silence(descriptor: int) -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
