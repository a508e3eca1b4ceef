"""Serves winners and rules to the launches of Triton kernels in the user's own process.

The `run` method of every autotuner, heuristics and kernel is replaced, and so is that of Inductor's
autotuner. Each distinct call is looked up once. What runs on every launch is kept lean.
"""

import threading
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import Any, NamedTuple

from collectors.backends.serving import CallCounter, Decider, Ruling, ServingResults, Uncounted
from collectors.backends.triton import inductor
from collectors.backends.triton.call import TritonCall
from collectors.backends.triton.identity import constant_names, identity_of
from collectors.backends.triton.launcher import finish_tuning
from collectors.backends.triton.listed_configs import is_pruned, listed_config
from collectors.backends.triton.served_call import ServedCall
from collectors.records.config import Config
from collectors.runtime import triton_api
from collectors.runtime.arguments import Args, Kwargs
from collectors.runtime.call_cache import CallCache
from collectors.runtime.torch_api import visible_gpu_name
from collectors.runtime.triton_api import CompiledKernel, KernelInterface, RunMethod, TritonConfig

Fallback = Callable[[TritonCall], Config | None]
"""Picks one of an autotuner's configurations for a call that has no winner."""
_CHANGED = "the tuned configuration does not compile here, or its grid or a heuristic changed"


def serve(results: ServingResults) -> None:
    """Hook Triton and Inductor, replacing what an earlier call installed."""
    decider = results.decider(visible_gpu_name, triton_api.VERSION)
    hook = partial(_serving_run, decider, results.fallback())
    triton_api.replace_runs(on_kernel=hook, on_heuristics=hook, on_autotuner=hook)
    inductor.replace_run(partial(_serving_inductor_run, decider))


def _ruling(decider: Decider, call: TritonCall) -> Ruling:
    return decider.decide(identity_of(call), partial(is_pruned, call))


class _Route(NamedTuple):
    """Where the launches of one distinct call go."""

    launch: Callable[[Args, Kwargs], CompiledKernel] | None
    """None if the script's choice runs."""
    counter: CallCounter


class _Missed(threading.local):
    """The wrapper that is making the script's choice. The launches below it are part of that one call."""

    wrapper: KernelInterface | None = None


_missed = _Missed()


def _serving_run(decider: Decider, fallback: Fallback | None, original: RunMethod) -> RunMethod:
    """Return the method that replaces the `run` of one of Triton's wrapper classes."""
    # By the wrapper's `id`. Holding the wrapper too keeps that from being reused.
    finders: dict[int, tuple[KernelInterface, Callable[[Args, Kwargs], _Route] | None]] = {}

    def register(wrapper: KernelInterface) -> tuple[KernelInterface, Callable[[Args, Kwargs], _Route] | None]:
        kernel, _ = triton_api.unwrap(wrapper)
        kind = triton_api.kind_of(wrapper)
        find = None
        is_kernel = isinstance(kernel, triton_api.JITFunction)
        if is_kernel and (decider.concerns(kernel.__name__, kind) or (fallback and kind == "autotuner")):
            constants = constant_names(wrapper)
            free = decider.free_integers(kernel.__name__) - constants
            route = partial(_route, decider, fallback, original, wrapper)
            find = CallCache(wrapper.arg_names, constants, route, free).find
        return finders.setdefault(id(wrapper), (wrapper, find))

    def run(wrapper: KernelInterface, /, *args: Any, **kwargs: Any) -> CompiledKernel:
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


def _route(
    decider: Decider,
    fallback: Fallback | None,
    original: RunMethod,
    wrapper: KernelInterface,
    args: Args,
    kwargs: Kwargs,
) -> _Route:
    """Decide how a distinct call is launched, when it first comes."""
    if kwargs.get("warmup"):
        return _Route(None, Uncounted())
    call = TritonCall.of(wrapper, args, kwargs).after_pruning()
    served, counter = _ruling(decider, call)
    config = served.config
    if config is None and fallback and call.autotuner and len(wrapper.configs) > 1:
        config = fallback(call.listing(triton_api.pruned_configs(wrapper, args, kwargs)))
    if config is None:
        return _Route(None, counter)
    if call.autotuner:
        finish_tuning(call, served.baseline_config or config, triton_api.choices_of(wrapper), config)

    def launch_unserved(args: Args, kwargs: Kwargs) -> CompiledKernel:
        decider.count_as_missed(counter, _CHANGED)
        return original(wrapper, *args, **kwargs)

    served_call = ServedCall(replace(call, grid_terms=served.grid_terms), config, launch_unserved)
    return _Route(served_call.launch, counter)


def _serving_inductor_run(decider: Decider, original: RunMethod) -> RunMethod:
    """Return the method that replaces the `run` of Inductor's autotuner."""

    @cache
    def server_of(autotuner: inductor.InductorAutotuner) -> _InductorServer | None:
        is_concerned = decider.concerns(autotuner.fn.__name__, "autotuner")
        return _InductorServer(autotuner, decider) if is_concerned else None

    def run(autotuner: inductor.InductorAutotuner, /, *args: Any, **kwargs: Any) -> Any:
        if server := server_of(autotuner):
            autotuner, counter = server.find(args, {})
            counter.calls.value += 1
        return original(autotuner, *args, **kwargs)

    return run


class _InductorServer:
    """Serves one of Inductor's kernels. `find` gives the autotuner of Inductor's that is to make a call."""

    def __init__(self, original: inductor.InductorAutotuner, decider: Decider) -> None:
        self._original = original
        self._generated = inductor.Generated(original)
        self._decider = decider
        self._unserved: inductor.InductorAutotuner | None = None
        self._fixed_to = cache(self._generated.fixed_to)  # Many sizes share one configuration's binary.
        self.find = CallCache(self._generated.arg_names, (), self._decide).find

    def _decide(self, args: Args, _: Kwargs) -> tuple[inductor.InductorAutotuner, CallCounter]:
        generated = self._generated
        call = TritonCall.of(generated.autotuner, (), generated.keywords(args))
        served, counter = _ruling(self._decider, call)
        if not self._unserved:  # Inductor tunes, and applies `reset_to_zero`, on the first call alone.
            choices: dict[Any, TritonConfig] = {}
            if served.config is not None and call.autotuner.reset_to_zero:
                finish_tuning(call, served.baseline_config or served.config, choices)
            self._unserved = next(map(generated.fixed_to, choices.values()), self._original)
        if served.config is None:
            return self._unserved, counter
        return self._fixed_to(listed_config(call, served.config)), counter
