"""The base of every role, with the loop in which a child process answers its parent's requests.

A process has one role, and answers only the requests in that role's table. `collectors.process.worker.Worker`
is the other end, and `collectors.process.requests` has the requests.
"""

import json
import os
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle
from typing import Any, NoReturn

import torch
from msgspec import convert

from collectors.errors import RunError, answered
from collectors.io.json_text import to_json
from collectors.measure import gpu_memory
from collectors.process import descendants
from collectors.process.messages import Request
from collectors.process.requests import Fork, Reap

Handlers = dict[type[Request[Any]], Callable[[Any], object]]
"""For each type of request, the method that answers it."""


class Released(BaseException):
    """Unwinds the scripts that a GPU worker has stopped at their launches."""


def connect(descriptor: int) -> Connection:
    """Open the socket to this process's parent. No process that this one starts keeps it open.

    A script's own child that held it would hide this process's death from the parent.
    """
    os.set_inheritable(descriptor, False)
    connection = Connection(descriptor)
    os.register_at_fork(after_in_child=connection.close)
    return connection


def silence(descriptor: int) -> None:
    """Discard whatever is written to a file descriptor from now on."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)


class Role(ABC):
    """The job of one child process. An error in a handler is raised in the parent, and the child lives on."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    @abstractmethod
    def handlers(self) -> Handlers:
        """Return the requests that this role answers."""

    def answer_requests(self) -> NoReturn:
        """Answer until the parent goes away, and then end the process. Only `Released` leaves this loop."""
        pid = os.getpid()
        handlers = self.handlers()
        try:
            while True:
                name, fields = json.loads(self._connection.recv_bytes())
                answer = answered(partial(_handle, handlers, name, fields))
                if os.getpid() != pid:  # A script forked, and its child has come to the end.
                    os._exit(0)
                self._send(answer)
        except Released:
            raise
        except (EOFError, OSError):
            descendants.leave()
        except BaseException as error:
            sys.excepthook(type(error), error, error.__traceback__)
            descendants.leave(status=1)

    def _send(self, answer: tuple[str, object]) -> None:
        self._connection.send_bytes(to_json(answer).encode())


def _handle(handlers: Handlers, name: str, fields: object) -> object:
    request_type = {request_type.__name__: request_type for request_type in handlers}[name]
    try:
        return handlers[request_type](convert(fields, request_type))
    except torch.OutOfMemoryError:
        raise RunError(gpu_memory.EXHAUSTED) from None


class ForkingRole(Role):
    """A role whose process forks children, which start with all that it holds."""

    def handlers(self) -> Handlers:
        return {Fork: self.fork, Reap: self.reap}

    @abstractmethod
    def child_role(self, request: Fork) -> Callable[[Connection], Role]:
        """Return the function that, in a new child, sets the process up and makes its role."""

    def fork(self, request: Fork) -> int:
        descriptor = recv_handle(self._connection)
        make_role = self.child_role(request)
        pid = os.fork()
        if pid:
            os.setpgid(pid, pid)
            os.close(descriptor)
            return pid
        try:
            descendants.die_with_parent()
            role = make_role(connect(descriptor))
        except BaseException as error:  # Above all, a child whose sandbox failed must answer nothing.
            sys.excepthook(type(error), error, error.__traceback__)
            os._exit(1)
        role.answer_requests()

    def reap(self, request: Reap) -> int:
        _, wait_status = os.waitpid(request.pid, 0)
        return os.waitstatus_to_exitcode(wait_status)
