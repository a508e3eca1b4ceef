"""The role of a watcher: it runs a user's scripts once, without our hooks, and records the GPU's work."""

import contextlib
import pkgutil
import signal
from collections.abc import Iterator
from dataclasses import replace
from multiprocessing.connection import Connection
from typing import NoReturn

from collectors.capture.ranks import run_ranks_here
from collectors.capture.script import ScriptFailed, run_script
from collectors.measure import gpu_trace
from collectors.measure.contention import gpu_is_contended
from collectors.measure.spans import cut_into_spans
from collectors.process.requests import WatchScripts
from collectors.records.timeline import Timeline
from collectors.roles.role import Handlers, Role, silence


class _TimeIsUp(BaseException):
    """Unwinds a script that has been watched for long enough."""


class WatcherRole(Role):
    """Answers one `WatchScripts`. Each run needs a new process, as it would have for the user."""

    def __init__(self, connection: Connection) -> None:
        super().__init__(connection)
        silence(1)  # The user has seen the script's output once already.
        silence(2)

    def handlers(self) -> Handlers:
        return {WatchScripts: self.watch}

    def watch(self, request: WatchScripts) -> Timeline:
        contended = gpu_is_contended()
        run_ranks_here(on_gpu=True)
        set_up = gpu_trace.SetUpWindows()
        if request.serve:
            pkgutil.resolve_name(request.serve)()
        failure = ""
        was_stopped = False
        with gpu_trace.tracing() as activities:
            try:
                with _stopping_after(request.limit_s):
                    for script in request.scripts:
                        run_script(script, with_hooks=False)
            except _TimeIsUp:
                was_stopped = True
            except ScriptFailed as error:
                failure = str(error)
        timeline = cut_into_spans(activities, set_up.windows, request.kernels)
        contended = contended or (not failure and gpu_is_contended())
        return replace(timeline, was_stopped=was_stopped, failure=failure, contended=contended)


@contextlib.contextmanager
def _stopping_after(limit_s: float) -> Iterator[None]:
    def stop(*_: object) -> NoReturn:
        raise _TimeIsUp

    signal.signal(signal.SIGALRM, stop)
    signal.setitimer(signal.ITIMER_REAL, limit_s)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
