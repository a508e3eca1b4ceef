"""Serves winners and rules to the launches of Triton kernels in the user's own process.

An autotuner, heuristics or kernel that has results gets a `_WrapperServer` for its `run`. Each distinct call
is looked up once. What runs on every launch is kept lean. Inductor's kernels are in `inductor_serving.py`.
"""

import threading
from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from torch import is_tensor

from collectors.backends.serving import CallCounter, Decider, ServingResults, Uncounted
from collectors.backends.triton import inductor
from collectors.backends.triton.call import TritonCall
from collectors.backends.triton.identity import constant_names, identity_of
from collectors.backends.triton.inductor_serving import choose_inductor_run
from collectors.backends.triton.launcher import Launcher, finish_tuning
from collectors.backends.triton.listed_configs import is_pruned, listed_config
from collectors.backends.triton.own_runs import giving_own_runs, take_back_own_runs
from collectors.backends.triton.served_call import ServedCall
from collectors.backends.triton.size_screen import SizeScreen
from collectors.records.config import Config
from collectors.records.served import Served
from collectors.records.transformations import joined
from collectors.runtime import triton_api
from collectors.runtime.arguments import Args, Kwargs
from collectors.runtime.call_cache import CallCache
from collectors.runtime.direct_launch import DirectRun, RepeatedRun, is_tritons_own
from collectors.runtime.torch_api import visible_gpu_name
from collectors.runtime.triton_api import CompiledKernel, KernelInterface, RunMethod, TritonConfig
from collectors.transforms.sizes import FIXED, fixed_values

Fallback = Callable[[TritonCall], Config | None]
"""Picks one of an autotuner's configurations for a call that has no winner."""
_Launch = Callable[[Args, Kwargs], CompiledKernel]
_PLAIN_TYPES = (int, float, bool, str, type(None))
_CHANGED = "the tuned configuration does not compile here, or its grid or a heuristic changed"


def serve(results: ServingResults) -> None:
    """Hook Triton and Inductor, replacing what an earlier call installed."""
    decider = results.decider(visible_gpu_name, triton_api.VERSION)
    take_back_own_runs()
    hook = partial(giving_own_runs, partial(_choose_run, decider, results.fallback(), results.serves_callers))
    triton_api.replace_runs(on_kernel=hook, on_heuristics=hook, on_autotuner=hook)
    inductor.replace_run(partial(giving_own_runs, partial(choose_inductor_run, decider)))


def _choose_run(
    decider: Decider,
    fallback: Fallback | None,
    serves_callers: bool,
    wrapper: KernelInterface,
    original: RunMethod,
) -> Callable[..., CompiledKernel] | None:
    """Return what is to run in place of a wrapper's `run`, or None if serving has nothing to do with it."""
    kernel, _ = triton_api.unwrap(wrapper)
    if not isinstance(kernel, triton_api.JITFunction):
        return None
    kind = triton_api.kind_of(wrapper)
    if kind != "autotuner":
        fallback = None
    if fallback or decider.concerns(kernel.__name__, kind):
        return _WrapperServer(wrapper, original, decider, fallback).run
    is_below_server = any(decider.concerns(kernel.__name__, above) for above in ("autotuner", "heuristics"))
    if (is_below_server or serves_callers) and wrapper is kernel and is_tritons_own(original):
        return DirectRun(kernel, original).run  # It wins back what a lookup above it has cost.
    return None


class _Route(NamedTuple):
    """Where the launches of one distinct call go."""

    launch: _Launch
    counter: CallCounter


class _Missed(threading.local):
    """Whether a wrapper is making the script's choice. The launches below it are part of that one call."""

    is_launching = False


_missed = _Missed()


class _WrapperServer:
    """Serves the calls of one autotuner, heuristics or kernel. `original` is its class's own `run`."""

    def __init__(
        self, wrapper: KernelInterface, original: RunMethod, decider: Decider, fallback: Fallback | None
    ) -> None:
        self._wrapper = wrapper
        self._original = original
        self._decider = decider
        self._fallback = fallback
        self._name = triton_api.unwrap(wrapper)[0].__name__
        kind = triton_api.kind_of(wrapper)

        self._direct_run: DirectRun | None = None
        self._launch_plain: _Launch = self._launch_original
        self._launch_missed: _Launch = self._launch_with_misses_below
        if kind == "kernel" and is_tritons_own(original):  # Nothing lies below it.
            self._direct_run = DirectRun(wrapper, original)
            self._launch_plain = self._direct_run.launch
            self._launch_missed = self._launch_plain

        self._listed_configs: dict[Hashable, TritonConfig] = {}
        constants = constant_names(wrapper)
        self._free_integers = decider.free_integers(self._name) - constants
        self._find = CallCache(wrapper.arg_names, constants, self._route, self._free_integers).find
        self._screen = SizeScreen(wrapper.arg_names, decider.size_limits(self._name, kind))
        self._screened: _Route | None = None
        """The route of all the calls that the screen turns away, once there has been one."""

    def run(self, /, *args: Any, **kwargs: Any) -> CompiledKernel:
        if _missed.is_launching:
            return self._launch_plain(args, kwargs)
        if self._screened and self._screen.rejects_again(args, kwargs):
            launch, counter = self._screened
        else:
            launch, counter = self._find(args, kwargs)
        counter.calls.value += 1
        return launch(args, kwargs)

    def _launch_original(self, args: Args, kwargs: Kwargs) -> CompiledKernel:
        return self._original(self._wrapper, *args, **kwargs)

    def _launch_with_misses_below(self, args: Args, kwargs: Kwargs) -> CompiledKernel:
        _missed.is_launching = True
        try:
            return self._original(self._wrapper, *args, **kwargs)
        finally:
            _missed.is_launching = False

    def _route(self, args: Args, kwargs: Kwargs) -> _Route:
        """Decide how a distinct call is launched, when it first comes."""
        if kwargs.get("warmup"):
            return _Route(self._launch_missed, Uncounted())
        decider = self._decider
        needs_identity = self._fallback or decider.describes_misses(self._name)
        if not needs_identity and self._screen.rejects(args, kwargs):
            self._screened = _Route(self._launch_missed, decider.screened_counter(self._name))
            return self._screened

        wrapper = self._wrapper
        call = TritonCall.of(wrapper, args, kwargs).after_pruning()
        served, counter = decider.decide(identity_of(call), partial(is_pruned, call))
        config = served.config
        if config is None and self._fallback and len(wrapper.configs) > 1:
            config = self._fallback(call.listing(triton_api.pruned_configs(wrapper, args, kwargs)))
        if config is None and self._direct_run and _has_known_binary(call):
            return _Route(RepeatedRun(wrapper, self._direct_run).launch, counter)
        if config is None:
            return _Route(self._launch_missed, counter)
        if call.autotuner:
            finish_tuning(call, served.baseline_config or config, triton_api.choices_of(wrapper), config)

        def launch_unserved(args: Args, kwargs: Kwargs) -> CompiledKernel:
            decider.count_as_missed(counter, _CHANGED)
            return self._launch_missed(args, kwargs)

        call = replace(call, grid_terms=served.grid_terms)
        variant = joined(config, self._transformations(call, served))
        return _Route(
            ServedCall(call, variant, self._listed_config(call, config), launch_unserved).launch, counter
        )

    def _transformations(self, call: TritonCall, served: Served) -> Config:
        """Return the transformations for a distinct call, less any that its key cannot guard.

        A grid function may read more than the arguments, and a free integer takes any value along one route.
        """
        transformations = served.transformations
        if served.transformed_grid:
            _, grid = Launcher(call, served.config or {}).resolve(with_hooks=False)
            if grid != served.transformed_grid:
                return {}
        if FIXED in transformations and self._free_integers & fixed_values(transformations[FIXED]).keys():
            return {name: value for name, value in transformations.items() if name != FIXED}
        return transformations

    def _listed_config(self, call: TritonCall, config: Config) -> TritonConfig | None:
        """Return an autotuner's `listed_config`. That searches its whole list, so a rule's sizes share it."""
        if not call.autotuner:
            return None
        if call.pruned:
            return listed_config(call, config)
        key = (*config.items(), *call.arguments)
        if key not in self._listed_configs:
            self._listed_configs[key] = listed_config(call, config)
        return self._listed_configs[key]


def _has_known_binary(call: TritonCall) -> bool:
    """Return whether all calls that a `CallCache` takes for this one need the same binary.

    Of an object that is neither a tensor nor a plain value, Triton may see more than the cache does.
    """
    return all(type(value) in _PLAIN_TYPES or is_tensor(value) for value in call.arguments.values())
