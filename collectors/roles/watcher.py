"""The role of a watcher: it runs a user's scripts once, without our hooks, and records the GPU's work."""

import pkgutil
import time
from dataclasses import replace
from multiprocessing.connection import Connection

from collectors.capture.ranks import run_ranks_here
from collectors.capture.script import ScriptFailed, run_script
from collectors.capture.stopping import ScriptStopper
from collectors.measure import gpu_trace
from collectors.measure.contention import gpu_is_contended
from collectors.measure.spans import cut_into_spans
from collectors.process.requests import WatchScripts
from collectors.records.timeline import Timeline
from collectors.roles.role import Handlers, Role, silence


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
        run = _LimitedRun(request)
        if request.serve:
            pkgutil.resolve_name(request.serve)()
        with gpu_trace.tracing() as activities:
            failure = run.run_scripts()
        timeline = cut_into_spans(activities, run.set_up.windows, request.kernels)
        contended = contended or (not failure and gpu_is_contended())
        return replace(timeline, was_stopped=run.was_stopped, failure=failure, contended=contended)


class _LimitedRun:
    """A run of the scripts, which is stopped at either of its request's limits."""

    def __init__(self, request: WatchScripts) -> None:
        self.set_up = gpu_trace.SetUpWindows(before_each=self._stop_long_set_up)
        self._request = request
        self._began_s = time.monotonic()
        self._stopper = ScriptStopper(self._has_run_enough)

    @property
    def was_stopped(self) -> bool:
        return self._stopper.stopped_after_s is not None

    def run_scripts(self) -> str:
        """Run the scripts in turn. Return why one failed, or an empty string."""
        try:
            with self._stopper:
                for script in self._request.scripts:
                    self._stopper.raise_if_stopped()
                    run_script(script, with_hooks=False)
        except ScriptFailed as error:
            return "" if self.was_stopped else str(error)
        return ""

    def _has_run_enough(self) -> bool:
        limit_s = self._request.limit_s
        return limit_s is not None and time.monotonic() - self._began_s - self.set_up.total_s > limit_s

    def _stop_long_set_up(self) -> None:
        if self.set_up.total_s > self._request.set_up_limit_s:
            self._stopper.stop()
        self._stopper.raise_if_stopped()
