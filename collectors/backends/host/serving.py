"""Serves winners to host functions in the user's own process, by answering their requests for values."""

import sys
import threading
from collections.abc import Iterable
from inspect import CO_NEWLOCALS
from types import CodeType, FrameType

from collectors.backends.host.call import HostCall
from collectors.backends.host.late_marking import mark_as_defined
from collectors.backends.host.marking import mark_functions
from collectors.backends.host.params import answer_marked_functions, listen
from collectors.backends.serving import Decider, Ruling, ServingResults
from collectors.backends.triton.size_screen import SizeScreen
from collectors.records.config import Config, Setting
from collectors.records.served import Served
from collectors.runtime import triton_api
from collectors.runtime.arguments import Args, Kwargs, argument_names
from collectors.runtime.call_cache import CallCache
from collectors.runtime.torch_api import visible_gpu_name


def serve(results: ServingResults) -> None:
    """Answer `tuner.param` and marked functions, replacing what an earlier call installed."""
    decider = results.decider(visible_gpu_name, triton_api.VERSION)
    server = _HostServer(decider)
    listen(server if decider.has_results else None)
    mark_functions(decider.marked_functions)
    answer_marked_functions(server.marked_values)
    if decider.marked_functions:
        mark_as_defined()


class _HostServer(threading.local):
    """Answers marked functions, and listens for `tuner.param`. What runs at each call is kept lean."""

    def __init__(self, decider: Decider) -> None:
        self._decider = decider
        self._functions: dict[int, _FunctionServer] = {}
        """By the `id` of each function's code, since hashing the code itself takes microseconds."""

    def marked_values(self, names: Iterable[str]) -> Config:
        """Answer a marked function as it starts."""
        frame = sys._getframe(1)
        function = self._functions.get(id(frame.f_code)) or self._add(frame.f_code)
        return function.config_for(frame)

    def __call__(
        self, frame: FrameType, name: str, values: Iterable[Setting], default: Setting | None
    ) -> Setting | None:
        """Answer `tuner.param`. A function's first request looks up the winner for all its requests."""
        code = frame.f_code
        if not code.co_flags & CO_NEWLOCALS:  # It is asked outside any function.
            return default
        function = self._functions.get(id(code)) or self._add(code)
        function.first_name = function.first_name or name
        if name == function.first_name:
            function.latest_config = function.config_for(frame)
        return function.latest_config.get(name, default)

    def _add(self, code: CodeType) -> "_FunctionServer":
        return self._functions.setdefault(id(code), _FunctionServer(code, self._decider))


class _FunctionServer:
    """Finds the configurations for the calls of one host function, in one thread."""

    def __init__(self, code: CodeType, decider: Decider) -> None:
        self.first_name = ""
        """The name in the function's first `tuner.param`."""
        self.latest_config: Config = {}
        self._code = code  # Holding it keeps its `id` from being reused.
        self._name = code.co_name
        self._decider = decider
        counters = decider.free_integers(self._name)
        self._names = [name for name in argument_names(code) if name not in counters]
        """The arguments that tell the function's calls apart."""
        self._find = CallCache(self._names, (), self._decide).find
        self._screen = SizeScreen(self._names, decider.size_limits(self._name, "host"))
        self._screened: Ruling | None = None
        """The ruling on all the calls that the screen turns away, once there has been one."""

    def config_for(self, frame: FrameType) -> Config:
        """Return the values for the call that a frame is running. They are none if it has no winner."""
        args = tuple(map(frame.f_locals.get, self._names))
        if self._screened and self._screen.rejects_again(args, {}):
            served, counter = self._screened
        else:
            self._frame = frame
            served, counter = self._find(args, {})
            del self._frame  # It would keep the call's tensors alive.
        counter.calls.value += 1
        return served.config or {}

    def _decide(self, args: Args, kwargs: Kwargs) -> Ruling:
        if not self._decider.describes_misses(self._name) and self._screen.rejects(args, kwargs):
            missed = Served("script", "it was not tuned at these sizes")
            self._screened = Ruling(missed, self._decider.screened_counter(self._name))
            return self._screened
        return self._decider.decide(HostCall.of(self._frame).identity())
