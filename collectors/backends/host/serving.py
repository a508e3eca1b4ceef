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
from collectors.records.config import Config, Setting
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
        self._caches: dict[CodeType, tuple[list[str], CallCache[Ruling]]] = {}
        """For each function, the arguments that tell its calls apart, and the rulings on those calls."""
        self._first_names: dict[CodeType, str] = {}
        self._configs: dict[CodeType, Config] = {}

    def __call__(
        self, frame: FrameType, name: str, values: Iterable[Setting], default: Setting | None
    ) -> Setting | None:
        code = frame.f_code
        if not code.co_flags & CO_NEWLOCALS:  # It is asked outside any function.
            return default
        if name == self._first_names.setdefault(code, name):
            self._configs[code] = self._look_up(frame)
        return self._configs[code].get(name, default)

    def _look_up(self, frame: FrameType) -> Config:
        code = frame.f_code
        if code not in self._caches:
            counters = self._decider.free_integers(code.co_name)
            names = [name for name in argument_names(code) if name not in counters]
            self._caches[code] = names, CallCache(names, (), self._decide)
        names, cache = self._caches[code]
        self._frame = frame
        served, counter = cache.find(tuple(map(frame.f_locals.get, names)), {})
        del self._frame  # It would keep the call's tensors alive.
        counter.calls.value += 1
        return served.config or {}

    def _decide(self, args: Args, kwargs: Kwargs) -> Ruling:
        return self._decider.decide(HostCall.of(self._frame).identity())
