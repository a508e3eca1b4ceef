"""The role of a fork server: it has imported torch and Triton, and forks a child for every other role.

It runs no user's code and never opens the GPU, so each child starts clean.
"""

import os
import pkgutil
import re
import resource
import signal
import tempfile
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NoReturn

import torch

from collectors.io.originals import ORIGINALS
from collectors.isolation import landlock, system_calls
from collectors.process import descendants
from collectors.process.requests import (
    CAPTURE_HOST,
    FORK_SERVER,
    GPU_WORKER,
    PROBE,
    Fork,
    Isolate,
    LimitMemory,
    Reap,
)
from collectors.roles.role import ForkingRole, Handlers, Role, connect, silence
from collectors.runtime import triton_api

ORPHANS_END_S = 3.0
"""The children of a killed fork server die within this time."""


def import_common_roles() -> None:
    """Import what nearly every command needs, so that its children need not."""
    for role in (PROBE, CAPTURE_HOST, GPU_WORKER):
        pkgutil.resolve_name(role)


def serve(descriptor: int) -> NoReturn:
    """Become the command's first fork server, on the socket that it was started with."""
    descendants.adopt_orphans()
    triton_api.pin_cache_folder()
    ORIGINALS.start()
    signal.signal(signal.SIGTTOU, signal.SIG_IGN)  # Our own process group may still write to the terminal.
    ForkServerRole(connect(descriptor)).answer_requests()


class ForkServerRole(ForkingRole):
    """Forks a child in whichever role is named, on one GPU or in a sandbox if that is asked for."""

    def __init__(self, connection: Connection, isolation: Isolate | None = None) -> None:
        super().__init__(connection)
        self._isolation = isolation
        self._server_pids: set[int] = set()

    def handlers(self) -> Handlers:
        return super().handlers() | {Isolate: self.isolate, LimitMemory: self.limit_memory}

    def fork(self, request: Fork) -> int:
        pid = super().fork(request)
        if request.role == FORK_SERVER:
            self._server_pids.add(pid)
        return pid

    def reap(self, request: Reap) -> int:
        status = super().reap(request)
        ORIGINALS.put_back(ORPHANS_END_S if request.pid in self._server_pids else 0.0)
        self._server_pids.discard(request.pid)
        return status

    def isolate(self, request: Isolate) -> None:
        self._isolation = request
        os.environ.update(request.policy.environment)
        tempfile.tempdir = None  # So that it is read from the new environment.

    def limit_memory(self, request: LimitMemory) -> None:
        [used_kb] = re.findall(r"VmData:\s*(\d+)", Path("/proc/self/status").read_text())
        limit_bytes = 1024 * int(used_kb) + request.memory_bytes
        resource.setrlimit(resource.RLIMIT_DATA, (limit_bytes, limit_bytes))
        torch.set_num_threads(1)  # OpenMP's threads do not survive a fork.

    def child_role(self, request: Fork) -> Callable[[Connection], Role]:
        role_class: type[Role] = pkgutil.resolve_name(request.role)

        def make_role(connection: Connection) -> Role:
            if request.gpu_index is not None:
                _see_only_gpu(request.gpu_index)
            if role_class is ForkServerRole:  # It runs no user's code, and confines its own children.
                return ForkServerRole(connection, self._isolation)
            if self._isolation:
                _enter_sandbox(self._isolation)
            return role_class(connection)

        return make_role


def _see_only_gpu(index: int) -> None:
    """Hide all other GPUs. `index` counts among those that are visible now."""
    variables = ["CUDA_VISIBLE_DEVICES"]
    if torch.version.hip:
        variables.insert(0, "HIP_VISIBLE_DEVICES")
    settings = [os.environ[variable] for variable in variables if variable in os.environ]
    chosen = str(index)
    if settings:
        visible = settings[0].split(",")
        chosen = visible[index] if index < len(visible) else ""
    os.environ.update(dict.fromkeys(variables, chosen))


def _enter_sandbox(isolation: Isolate) -> None:
    """Confine this process, whose number Landlock's rules name. It gets no terminal to write escapes to."""
    silence(1)
    silence(2)
    if isolation.with_landlock:
        ORIGINALS.folder = None  # It can change no file of the user's, and cannot write there.
        system_calls.restrict()
        landlock.restrict(isolation.policy)
