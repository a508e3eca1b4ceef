"""Keeps one fork server on standby, so that a process imports torch only once however often it predicts.

That serves a notebook's calls, and a command that runs a script for several GPUs. The server runs no user's
code, and each piece of work gets a fork of it. It is replaced if a new process would start any differently.
"""

import atexit
import os
import site
import threading
from contextlib import suppress

from collectors.process.requests import FORK_SERVER
from collectors.process.worker import ForkServer, Worker, WorkerDied, is_kept_warm, new_fork_server


class _Standby:
    """This process's server, which is started when it is first needed."""

    def __init__(self) -> None:
        self._server: Worker | None = None
        self._surroundings: object = None

    def fork(self) -> Worker:
        surroundings = _surroundings()
        if self._server and surroundings == self._surroundings:
            with suppress(WorkerDied):  # It was killed while it waited.
                return self._fork_from(self._server)
        self.close()
        self._server = ForkServer()
        self._surroundings = surroundings
        return self._fork_from(self._server)

    def close(self) -> None:
        if self._server:
            self._server.close()
        self.forget()

    def forget(self) -> None:
        self._server = None

    def _fork_from(self, server: Worker) -> Worker:
        try:
            return server.fork(FORK_SERVER)
        except BaseException:  # After Ctrl-C, its reply would be taken for that of the next request.
            self.close()
            raise


_STANDBY = _Standby()
atexit.register(_STANDBY.close)
os.register_at_fork(after_in_child=_STANDBY.forget)


def standby_fork_server() -> Worker:
    """Return a new fork server, which starts at once if this process has asked for one before."""
    if is_kept_warm() or threading.current_thread() is not threading.main_thread():
        return new_fork_server()  # Linux ends a server with the thread that started it.
    return _STANDBY.fork()


def _surroundings() -> object:
    """Return what a new process would inherit from this one, and when packages were last installed."""
    streams = []
    for descriptor in (0, 2):
        with suppress(OSError):
            status = os.fstat(descriptor)
            streams.append((descriptor, status.st_dev, status.st_ino))
    package_folders = filter(os.path.isdir, (*site.getsitepackages(), site.getusersitepackages()))
    installed_ns = [os.stat(folder).st_mtime_ns for folder in package_folders]
    folder = (os.getcwd(), os.stat(".").st_ino)
    return dict(os.environ), folder, os.sched_getaffinity(0), streams, installed_ns
