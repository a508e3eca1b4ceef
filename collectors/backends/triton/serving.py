"""Makes the launches of this process use winners and rules. What runs on every launch is kept lean."""

import threading
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from inspect import CO_NEWLOCALS
from types import CodeType, FrameType
from typing import Any

from collectors.backends.host.call import HostCall, argument_names
from collectors.backends.host.marking import mark_functions
from collectors.backends.host.params import listen
from collectors.backends.triton import inductor
from collectors.backends.triton.call import TritonCall
from collectors.backends.triton.launcher import Args, Kwargs, finish_tuning, listed_config
from collectors.backends.triton.served_call import ServedCall
from collectors.records.config import Config
from collectors.runtime import triton_api
from collectors.runtime.call_cache import CallCache
from collectors.runtime.identify import constant_names
from tuner.serving.counters import Counter, CounterFile
from tuner.serving.index import ServingIndex
from tuner.winners.call_stats import CallStats
from tuner.winners.tuned import Served, Tuned

Chooser = Callable[[TritonCall], Config | None]
"""Picks one of an autotuner's configurations for a call that has no winner."""
_CHANGED = Served(
    "script", "the tuned configuration does not compile here, or its grid or a heuristic changed"
)


def serve(tuned: Tuned, choose: Chooser | None = None, counters: CounterFile | None = None) -> None:
    """Hook Triton, Inductor and `tuner.param`, replacing what an earlier call installed.

    `counters` are told how each distinct call is served.
    """
    index = ServingIndex(tuned, counters)
    triton_api.replace_runs(*[partial(_triton_hook, index, choose)] * 3)
    inductor.replace_run(partial(_inductor_hook, index))
    hosts = [winner for winner in index.tuned.winners if winner.kind == "host"]
    earlier_listener = listen(_HostServer(index) if hosts else None)
    if not (hosts or hasattr(earlier_listener, "serves_winners")):
        listen(earlier_listener)  # It belongs to a `tuner run` that is capturing this script.
    mark_functions([winner.marked for winner in hosts if winner.marked])


def _triton_hook(index: ServingIndex, choose: Chooser | None, original: Any) -> Any:
    finders: dict[int, tuple[Any, Any]] = {}  # Holding each wrapper keeps its id its own.

    def decide(wrapper: Any, args: Args, kwargs: Kwargs) -> tuple[Any, Counter]:
        if kwargs.get("warmup"):
            return None, Counter(CallStats("", "script", ""))
        served, counter = index.find(call := TritonCall.of(wrapper, args, kwargs))
        config = served.config
        if config is None and choose and call.autotuner and len(wrapper.configs) > 1:
            config = choose(call.listing(triton_api.pruned_configs(wrapper, args, kwargs)))
        if config is None:
            return None, counter
        if call.autotuner:
            finish_tuning(call, served.baseline_config or config, triton_api.choices_of(wrapper), config)

        def unserved(args: Args, kwargs: Kwargs) -> Any:
            counter.calls.value -= 1
            index.counter(
                counter.tally.kernel, _CHANGED, counter.tally.family, counter.tally.sizes
            ).calls.value += 1
            return original(wrapper, *args, **kwargs)

        return ServedCall(replace(call, grid_terms=served.grid_terms), config, unserved).launch, counter

    def register(wrapper: Any) -> tuple[Any, Any]:
        kernel, kind, find = triton_api.unwrap(wrapper)[0], triton_api.kind_of(wrapper), None
        if isinstance(kernel, triton_api.JITFunction) and (
            index.concerns(kernel.__name__, kind) or (choose and kind == "autotuner")
        ):
            constants = constant_names(wrapper)
            free = index.tuned.free_integers(kernel.__name__) - constants
            find = CallCache(wrapper.arg_names, constants, partial(decide, wrapper), free).find
        return finders.setdefault(id(wrapper), (wrapper, find))

    def run(wrapper: Any, /, *args: Any, **kwargs: Any) -> Any:
        _, find = finders.get(id(wrapper)) or register(wrapper)
        if not find or _missed.wrapper is not None:
            return original(wrapper, *args, **kwargs)
        launch, counter = find(args, kwargs)
        counter.calls.value += 1
        if launch:
            return launch(args, kwargs)
        _missed.wrapper = wrapper
        try:
            return original(wrapper, *args, **kwargs)
        finally:
            _missed.wrapper = None

    return run


class _Missed(threading.local):
    """The wrapper that is making the script's own choice. The launches below it are part of that one call."""

    wrapper: Any = None


_missed = _Missed()


def _inductor_hook(index: ServingIndex, original: Any) -> Any:
    @cache
    def finder(theirs: Any) -> Any:
        return index.concerns(theirs.fn.__name__, "autotuner") and _InductorKernel(theirs, index).find

    def run(theirs: Any, /, *args: Any, **kwargs: Any) -> Any:
        if find := finder(theirs):
            theirs, counter = find(args, {})
            counter.calls.value += 1
        return original(theirs, *args, **kwargs)

    return run


class _InductorKernel:
    """`find` gives the autotuner of Inductor's that is to make a call."""

    def __init__(self, original: Any, index: ServingIndex) -> None:
        self._generated, self._original, self._index = inductor.Generated(original), original, index
        self._unserved: Any = None
        self._fixed_to = cache(self._generated.fixed_to)  # Many sizes share one configuration's binary.
        self.find = CallCache(self._generated.arg_names, (), self._decide).find

    def _decide(self, args: Args, _: Kwargs) -> tuple[Any, Counter]:
        generated = self._generated
        served, counter = self._index.find(
            call := TritonCall.of(generated.autotuner, (), generated.keywords(args))
        )
        if not self._unserved:  # Inductor tunes, and applies `reset_to_zero`, on the first call alone.
            choices: dict[Any, Any] = {}
            if served.config is not None and call.autotuner.reset_to_zero:
                finish_tuning(call, served.baseline_config or served.config, choices)
            self._unserved = next(map(generated.fixed_to, choices.values()), self._original)
        if served.config is None:
            return self._unserved, counter
        return self._fixed_to(listed_config(call, served.config)), counter


class _HostServer(threading.local):
    """A listener for `tuner.param`. The first one in a function looks up the winner for all."""

    serves_winners = True

    def __init__(self, index: ServingIndex) -> None:
        self._index = index
        self._caches: dict[CodeType, tuple[CallCache, str]] = {}
        self._configs: dict[CodeType, Config] = {}

    def __call__(self, frame: FrameType, name: str, values: Any, default: Any) -> Any:
        code, names = frame.f_code, argument_names(frame.f_code)
        if not code.co_flags & CO_NEWLOCALS:
            return default
        if code not in self._caches:
            self._caches[code] = CallCache(names, (), self._decide), name
        calls, first_name = self._caches[code]
        if name == first_name:
            self._frame = frame
            served, counter = calls.find(tuple(map(frame.f_locals.get, names)), {})
            self._configs[code] = served.config or {}
            counter.calls.value += 1
            del self._frame
        return self._configs[code].get(name, default)

    def _decide(self, *_: Any) -> tuple[Served, Counter]:
        return self._index.find(HostCall.of(self._frame))
