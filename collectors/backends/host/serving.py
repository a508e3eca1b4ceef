"""Serves winners to host functions in the user's own process, by answering their requests for values."""

import threading
from collections.abc import Iterable
from inspect import CO_NEWLOCALS
from types import CodeType, FrameType

from collectors.backends.host.call import HostCall
from collectors.backends.host.late_marking import mark_as_defined
from collectors.backends.host.marking import mark_functions
from collectors.backends.host.params import listen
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
    listen(_HostServer(decider) if decider.has_results else None)
    mark_functions(decider.marked_functions)
    if decider.marked_functions:
        mark_as_defined()


class _HostServer(threading.local):
    """A listener for `tuner.param`. A function's first request looks up the winner for all its requests."""

    def __init__(self, decider: Decider) -> None:
        self._decider = decider
        self._functions: dict[int, _FunctionServer] = {}
        """By the `id` of each function's code, since hashing the code itself takes microseconds."""

    def __call__(
        self, frame: FrameType, name: str, values: Iterable[Setting], default: Setting | None
    ) -> Setting | None:
        code = frame.f_code
        function = self._functions.get(id(code))
        if not function:
            if not code.co_flags & CO_NEWLOCALS:  # It is asked outside any function.
                return default
            function = _FunctionServer(code, name, self._decider)
            self._functions[id(code)] = function
        if name == function.first_name:
            function.look_up(frame)
        return function.config.get(name, default)


class _FunctionServer:
    """Finds the configurations for the calls of one host function, in one thread."""

    def __init__(self, code: CodeType, first_name: str, decider: Decider) -> None:
        self.first_name = first_name
        """The parameter that the function asks for first."""
        self.config: Config = {}
        """The values for the latest call. They are none if it has no winner."""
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

    def look_up(self, frame: FrameType) -> None:
        """Set `config` for the call that a frame is running."""
        args = tuple(map(frame.f_locals.get, self._names))
        if self._screened and self._screen.rejects_again(args, {}):
            served, counter = self._screened
        else:
            self._frame = frame
            served, counter = self._find(args, {})
            del self._frame  # It would keep the call's tensors alive.
        counter.calls.value += 1
        self.config = served.config or {}

    def _decide(self, args: Args, kwargs: Kwargs) -> Ruling:
        if not self._decider.describes_misses(self._name) and self._screen.rejects(args, kwargs):
            missed = Served("script", "it was not tuned at these sizes")
            self._screened = Ruling(missed, self._decider.screened_counter(self._name))
            return self._screened
        return self._decider.decide(HostCall.of(self._frame).identity())
