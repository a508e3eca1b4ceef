"""Serves winners and rules to the kernels that Inductor launches, in the user's own process.

A configuration is launched by a copy of Inductor's autotuner that lists no other. Inductor's own launch is
very short, so a call is recognised by its integers alone where those settle what the kernel does.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from typing import Any, NamedTuple

import torch
from torch.autograd import profiler

from collectors.backends.serving import CallCounter, Decider
from collectors.backends.triton.call import TritonCall
from collectors.backends.triton.identity import identity_of
from collectors.backends.triton.inductor import Generated, InductorAutotuner
from collectors.backends.triton.launcher import finish_tuning
from collectors.backends.triton.listed_configs import is_pruned, listed_config
from collectors.backends.triton.size_screen import SizeScreen
from collectors.runtime.arguments import Args, Kwargs
from collectors.runtime.call_cache import MAX_ENTRIES, CallCache, tuple_getter
from collectors.runtime.torch_api import is_deterministic
from collectors.runtime.triton_api import RunMethod, TritonConfig

_WRITTEN_BY_INDUCTOR = ("POINTWISE", "REDUCTION", "PERSISTENT_REDUCTION")
"""The kinds of kernel whose configuration Inductor itself chooses with no regard to the tensors."""
_count_dispatch_modes = torch._C._len_torch_dispatch_stack


def choose_inductor_run(
    decider: Decider, autotuner: InductorAutotuner, original: RunMethod
) -> Callable[..., Any] | None:
    """Return what is to run in place of an autotuner's `run`, or None if its kernel has no result."""
    if not decider.concerns(autotuner.fn.__name__, "autotuner"):
        return None
    return _InductorServer(autotuner, original, decider).run


class _Target:
    """An autotuner of Inductor's to which calls are sent."""

    __slots__ = ("autotuner", "launcher")

    def __init__(self, autotuner: InductorAutotuner) -> None:
        self.autotuner = autotuner
        self.launcher: Callable[..., Any] | None = None
        """The function that launches its binary, once its `run` has nothing else left to do."""


class _Route(NamedTuple):
    """Where the launches of one distinct call go."""

    target: _Target
    counter: CallCounter


class _InductorServer:
    """Serves the calls of one of Inductor's autotuners. `original` is its class's own `run`."""

    def __init__(self, autotuner: InductorAutotuner, original: RunMethod, decider: Decider) -> None:
        self._autotuner = autotuner
        self._original = original
        self._decider = decider
        self._name = autotuner.fn.__name__
        self._generated = Generated(autotuner)
        self._unserved: _Target | None = None
        self._target_for = cache(self._new_target)  # Many sizes share one configuration's binary.

        names = self._generated.arg_names
        self._screen = SizeScreen(names, decider.size_limits(self._name, "autotuner"))
        self._find = CallCache(names, (), self._route).find
        self._integers_of = _integer_getter(autotuner, names)
        self._routes: dict[tuple[Args, bool], _Route] = {}

    def run(self, /, *args: Any, stream: int, **kwargs: Any) -> Any:
        if self._integers_of:
            key = self._integers_of(args), is_deterministic()
            target, counter = self._routes.get(key) or self._remember(key, args)
        else:
            target, counter = self._find(args, {})
        counter.calls.value += 1
        # Inductor's `run` describes the launch to a profiler, and to torch's debugging mode.
        if target.launcher and not (kwargs or profiler._is_profiler_enabled or _count_dispatch_modes()):
            return target.launcher(*args, stream=stream)
        result = self._original(target.autotuner, *args, stream=stream, **kwargs)
        target.launcher = _settled_launcher(target.autotuner)
        return result

    def _remember(self, key: tuple[Args, bool], args: Args) -> _Route:
        if len(self._routes) >= MAX_ENTRIES:
            self._routes.clear()
        route = self._routes[key] = self._route(args, {})
        return route

    def _route(self, args: Args, kwargs: Kwargs) -> _Route:
        """Decide how a distinct call is launched, when it first comes."""
        decider = self._decider
        if not decider.describes_misses(self._name) and self._screen.rejects(args, kwargs):
            self._unserved = self._unserved or _Target(self._autotuner)
            return _Route(self._unserved, decider.screened_counter(self._name))

        call = TritonCall.of(self._generated.autotuner, (), self._generated.keywords(args))
        served, counter = decider.decide(identity_of(call), partial(is_pruned, call))
        if not self._unserved:  # Inductor tunes, and applies `reset_to_zero`, on the first call alone.
            choices: dict[Any, TritonConfig] = {}
            if served.config is not None and call.autotuner.reset_to_zero:
                finish_tuning(call, served.baseline_config or served.config, choices)
            self._unserved = next(map(self._new_target, choices.values()), _Target(self._autotuner))
        if served.config is None:
            return _Route(self._unserved, counter)
        return _Route(self._target_for(listed_config(call, served.config)), counter)

    def _new_target(self, config: TritonConfig) -> _Target:
        fixed = self._generated.fixed_to(config)
        with suppress(AttributeError):
            del fixed.run  # It was copied from the served autotuner, and leads back here.
        return _Target(fixed)


def _integer_getter(autotuner: InductorAutotuner, names: list[str]) -> Callable[[Args], Args] | None:
    """Return a function that picks a call's integers, or None if its other arguments may matter too."""
    if autotuner.heuristic_type.name not in _WRITTEN_BY_INDUCTOR:
        return None
    signature = autotuner.triton_meta["signature"]
    is_pointer_or_float = [signature.get(name, "").startswith(("*", "fp")) for name in names]
    return tuple_getter([position for position, is_left in enumerate(is_pointer_or_float) if not is_left])


def _settled_launcher(autotuner: InductorAutotuner) -> Callable[..., Any] | None:
    """Return the launcher of an autotuner that has just run, if calling that is all that `run` will do."""
    if hasattr(autotuner, "_cache_eligible"):  # Newer releases of torch find that out themselves.
        return autotuner._cached_launcher  # type: ignore[no-any-return]
    if len(autotuner.launchers) != 1:
        return None
    [launcher] = autotuner.launchers
    is_dumped = autotuner.dump_launch_params or getattr(autotuner, "dump_launch_tensors", False)
    is_static = getattr(launcher, "_is_static", False)  # Another may need the allocator that `run` sets.
    return launcher if is_static and not (is_dumped or launcher.store_cubin) else None
