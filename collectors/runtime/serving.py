"""Makes the launches of this process use stored winners. What runs on every launch is kept lean."""

import logging
import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from inspect import CO_NEWLOCALS
from types import CodeType, FrameType
from typing import Any

import torch

from collectors.launch import Config, Setting
from collectors.runtime import inductor, triton_api
from collectors.runtime.arguments import tensors_in
from collectors.runtime.binary import Binary
from collectors.runtime.call import Call
from collectors.runtime.call_cache import CallCache
from collectors.runtime.host import HostCall, argument_names
from collectors.runtime.identify import constant_names, key_of, shared_storage, traits
from collectors.runtime.launcher import Args, Kwargs, Launcher, finish_tuning, listed_config
from collectors.runtime.legacy_key import legacy_digest
from collectors.runtime.params import listen
from collectors.winner import Winner

Chooser = Callable[[Call], Config | None]
"""Picks one of an autotuner's configurations for a call that has no winner."""
_Configs = tuple[Config, Config]
"""The configuration to serve, and the listed one that the script would have chosen."""
_log = logging.getLogger(__name__)


def serve(winners: Sequence[Winner], choose: Chooser | None = None) -> None:
    """Hook Triton, Inductor and `tuner.param`, replacing what an earlier call installed."""
    index = _WinnerIndex(winners)

    def hook(original: Any) -> Any:
        finders: dict[int, tuple[Any, Any]] = {}  # Holding each wrapper keeps its id its own.

        def decide(wrapper: Any, args: Args, kwargs: Kwargs) -> _ServedCall | None:
            if kwargs.get("warmup"):
                return None
            found = index.find(call := Call.of(wrapper, args, kwargs))
            if not found and choose and call.autotuner and len(wrapper.configs) > 1:
                config = choose(call.listing(triton_api.pruned_configs(wrapper, args, kwargs)))
                found = None if config is None else (config, config)
            if found and call.autotuner:
                finish_tuning(call, found[1], triton_api.choices_of(wrapper), found[0])
            return found and _ServedCall(call, found[0], partial(original, wrapper))

        def register(wrapper: Any) -> tuple[Any, Any]:
            kernel, kind, find = triton_api.unwrap(wrapper)[0], triton_api.kind_of(wrapper), None
            if isinstance(kernel, triton_api.JITFunction) and (
                (kernel.__name__, kind) in index.names or (choose and kind == "autotuner")
            ):
                find = CallCache(wrapper.arg_names, constant_names(wrapper), partial(decide, wrapper)).find
            return finders.setdefault(id(wrapper), (wrapper, find))

        def run(wrapper: Any, /, *args: Any, **kwargs: Any) -> Any:
            _, find = finders.get(id(wrapper)) or register(wrapper)
            if find and (served := find(args, kwargs)):
                return served.launch(args, kwargs)
            return original(wrapper, *args, **kwargs)

        return run

    def inductor_hook(original: Any) -> Any:
        @cache
        def finder(theirs: Any) -> Any:
            return (theirs.fn.__name__, "autotuner") in index.names and _InductorKernel(theirs, index).find

        def run(theirs: Any, /, *args: Any, **kwargs: Any) -> Any:
            find = finder(theirs)
            return original(find(args, {}) if find else theirs, *args, **kwargs)

        return run

    triton_api.replace_runs(hook, hook, hook)
    inductor.replace_run(inductor_hook)
    if any(kind == "host" for _, kind in index.names):
        listen(_HostServer(index))


class _WinnerIndex:
    def __init__(self, winners: Sequence[Winner]) -> None:
        winners = [winner for winner in winners if winner.triton_version == triton_api.VERSION]
        self._winners = {(winner.site, winner.device_name): winner for winner in winners}
        self._any_legacy = any(winner.key_version == 1 for winner in winners)
        self._claimed: dict[str, str] = {}
        # Where the script's own choice won, only an autotuner has anything to be spared.
        useful = (won for won in winners if won.time_us != won.baseline_us or won.kind == "autotuner")
        self.names = {(winner.kernel, winner.kind) for winner in useful}

    def find(self, call: Call | HostCall) -> _Configs | None:
        digest = key_of(call).digest
        winner = self._winners.get((digest, _device_name())) or self._find_legacy(call, digest)
        _log.debug("%s, %s: %s", call.name, digest, f"serving {winner.config}" if winner else "no winner")
        return (winner.config, winner.baseline_config or winner.config) if winner else None

    def _find_legacy(self, call: Call | HostCall, digest: str) -> Winner | None:
        """An old key can stand for several calls. The one that was checked is a script's first."""
        winner = self._winners.get((legacy_digest(call), _device_name())) if self._any_legacy else None
        if not winner or self._claimed.setdefault(winner.site, digest) != digest:
            return None
        derived = call.heuristics if isinstance(call, Call) else ()
        return replace(
            winner, config={name: own for name, own in winner.config.items() if name not in derived}
        )


@cache
def _device_name() -> str:
    """No GPU's name if the visible ones differ, since a launch may then be for any of them."""
    return " and ".join({torch.cuda.get_device_name(index) for index in range(torch.cuda.device_count())})


class _NotAsChecked(Exception):
    """A grid function or a heuristic read something outside the arguments, and that has changed."""


class _ServedCall:
    """Launches the winner of one `CallKey`."""

    def __init__(self, call: Call, config: Config, unserved: Callable[..., Any]) -> None:
        outline = call.on_meta()
        self._launcher, self._unserved, self._wrapper = Launcher(outline, config), unserved, call.wrapper
        self._kernel = call.kernel
        self._checked: Any = None
        self._compiled: Any = None
        # A library may keep what we return, and launch it with the grid that it thinks belongs to it.
        own = Launcher(outline, {}, self._launcher.listed)
        self._own_binary = cache(lambda: triton_api.compile_kernel(self._kernel, own.resolve()[0]))
        self._binary = Binary(self._own_binary, self._relaunch)
        self._runtime = call.arguments.keys() - triton_api.constexpr_names(self._kernel)
        self._runtime_traits = self._traits_of(call.arguments)

    def launch(self, args: Args, kwargs: Kwargs) -> Any:
        launcher = self._launcher
        values, keywords = launcher.apply(args, kwargs)
        derived = launcher.heuristics and traits([keywords[name] for name in launcher.heuristics], True)
        keywords["grid"] = partial(self._checked_grid, keywords["grid"], derived)
        try:
            self._compiled = launcher.run(*values, **keywords)
        except _NotAsChecked:
            return self._unserved(*args, **kwargs)
        if launcher.listed:
            self._wrapper.best_config = launcher.listed
        return self._binary

    def _checked_grid(self, grid: Any, derived: Any, arguments: Kwargs) -> Any:
        """Triton calls it just before it launches."""
        seen = grid(arguments) if callable(grid) else grid, derived
        if seen != self._checked:
            if self._checked:
                raise _NotAsChecked
            self._checked = seen
        return seen[0]

    def _relaunch(self, grid: Any, values: Args) -> Any:
        if self._traits_of(triton_api.named_arguments(self._kernel, values, {})) == self._runtime_traits:
            return self._compiled[(*self._checked[0], 1, 1)[:3]](*values)
        return self._own_binary()[grid](*values)

    def _traits_of(self, arguments: Kwargs) -> Any:
        values = [arguments.get(name) for name in self._kernel.arg_names if name in self._runtime]
        return traits(values), shared_storage(tensors_in(*values))


class _InductorKernel:
    """`find` gives the autotuner of Inductor's that is to make a call."""

    def __init__(self, original: Any, index: _WinnerIndex) -> None:
        self._generated, self._original, self._index = inductor.Generated(original), original, index
        self._unserved: Any = None
        self.find = CallCache(self._generated.arg_names, (), self._decide).find

    def _decide(self, args: Args, _: Kwargs) -> Any:
        generated = self._generated
        found = self._index.find(call := Call.of(generated.autotuner, (), generated.keywords(args)))
        if not self._unserved:  # Inductor tunes, and applies `reset_to_zero`, on the first call alone.
            choices: dict[Any, Any] = {}
            if found and call.autotuner.reset_to_zero:
                finish_tuning(call, found[1], choices)
            self._unserved = next(map(generated.fixed_to, choices.values()), self._original)
        return generated.fixed_to(listed_config(call, found[0])) if found else self._unserved


class _HostServer(threading.local):
    """A listener for `tuner.param`. The first one in a function looks up the winner for all."""

    def __init__(self, index: _WinnerIndex) -> None:
        self._index = index
        self._caches: dict[CodeType, tuple[CallCache, str]] = {}
        self._configs: dict[CodeType, Config] = {}

    def __call__(self, frame: FrameType, name: str, values: Any, default: Setting) -> Setting:
        code, names = frame.f_code, argument_names(frame.f_code)
        if not code.co_flags & CO_NEWLOCALS:
            return default
        if code not in self._caches:
            self._caches[code] = CallCache(names, (), self._decide), name
        calls, first_name = self._caches[code]
        if name == first_name:
            self._frame = frame
            self._configs[code] = calls.find(tuple(map(frame.f_locals.get, names)), {})
            del self._frame
        return self._configs[code].get(name, default)

    def _decide(self, *_: Any) -> Config:
        found = self._index.find(HostCall.of(self._frame))
        return found[0] if found else {}
