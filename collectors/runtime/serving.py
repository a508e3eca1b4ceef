"""Makes the launches of this process use stored winners. What runs on every launch is kept lean."""

import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from inspect import CO_NEWLOCALS
from types import CodeType, FrameType, SimpleNamespace
from typing import Any

import torch

from collectors.launch import Config, Setting
from collectors.runtime import inductor, triton_api
from collectors.runtime.binary import Binary
from collectors.runtime.call import Call, map_tensors, meta_twin
from collectors.runtime.call_cache import CallCache
from collectors.runtime.call_key import kind_of, site_of, traits
from collectors.runtime.host import HostCall, argument_names
from collectors.runtime.params import listen
from collectors.winner import Winner

Chooser = Callable[[Call], Config | None]
"""Picks one of an autotuner's configurations for a call that has no winner."""
_Launcher = Callable[[tuple[Any, ...], dict[str, Any]], Any]


def serve(winners: Sequence[Winner], choose: Chooser | None = None) -> None:
    """Replaces what an earlier call installed."""
    sites: dict[tuple[str, str | None], Config] = {
        (winner.site, winner.device_name): winner.config
        for winner in winners
        if winner.triton_version == triton_api.VERSION
    }
    # Where the script's own choice won, only an autotuner has anything to be spared.
    useful = (
        winner for winner in winners if winner.time_us != winner.baseline_us or "autotuner:" in winner.site
    )
    names = {(winner.kernel, winner.site.partition(":")[0]) for winner in useful}

    def hook(original: Any) -> Any:
        finders: dict[int, tuple[Any, Any]] = {}  # Holding each wrapper keeps its id its own.

        def decide(wrapper: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> _Launcher | None:
            if kwargs.get("warmup"):
                return None
            config = sites.get((site_of(wrapper, args, kwargs), _device_name()))
            if config is None and choose and kind_of(wrapper) == "autotuner" and len(wrapper.configs) > 1:
                config = choose(call_of(wrapper, args, kwargs))
            return None if config is None else _plan(original, wrapper, args, kwargs, config)

        def meet(wrapper: Any) -> tuple[Any, Any]:
            kernel, kind = triton_api.innermost(wrapper), kind_of(wrapper)
            wanted = (kernel.__name__, kind) in names or (choose and kind == "autotuner")
            memo = CallCache(wrapper, triton_api.constant_names(kernel), decide)
            return finders.setdefault(id(wrapper), (wrapper, memo.find if wanted else None))

        def run(wrapper: Any, /, *args: Any, **kwargs: Any) -> Any:
            _, find = finders.get(id(wrapper)) or meet(wrapper)
            if find and (plan := find(args, kwargs)):
                return plan(args, kwargs)
            return original(wrapper, *args, **kwargs)

        return run

    def inductor_hook(original: Any) -> Any:
        def decide(ours: inductor.Generated, args: tuple[Any, ...], _: Any) -> Any:
            config = sites.get((site_of(ours.autotuner, (), ours.keywords(args)), _device_name()))
            return config and ours.settled_on(config)

        @cache
        def finder(theirs: Any) -> Any:
            wanted = (theirs.fn.__name__, "autotuner") in names
            return wanted and CallCache(inductor.Generated(theirs), (), decide).find

        def run(theirs: Any, /, *args: Any, **kwargs: Any) -> Any:
            find = finder(theirs)
            return original((find and find(args, {})) or theirs, *args, **kwargs)

        return run

    triton_api.replace_runs(hook, hook, hook)
    inductor.replace_run(inductor_hook)
    if any(kind == "host" for _, kind in names):
        listen(_HostServer(lambda site: sites.get((site, _device_name()), {})))


class _HostServer(threading.local):
    """A listener for `tuner.param`. The first one in a function looks up the winner for all."""

    def __init__(self, winner_of: Callable[[str], Config]) -> None:
        self._winner_of = winner_of
        self._memos: dict[CodeType, tuple[CallCache, str]] = {}
        self._configs: dict[CodeType, Config] = {}

    def __call__(self, frame: FrameType, name: str, values: Any, default: Setting) -> Setting:
        code, names = frame.f_code, argument_names(frame.f_code)
        if not code.co_flags & CO_NEWLOCALS:
            return default
        if code not in self._memos:
            self._memos[code] = CallCache(SimpleNamespace(arg_names=names), (), self._decide), name
        memo, first_name = self._memos[code]
        if name == first_name:
            self._frame = frame
            self._configs[code] = memo.find(tuple(map(frame.f_locals.get, names)), {})
            del self._frame
        return self._configs[code].get(name, default)

    def _decide(self, *_: Any) -> Config:
        return self._winner_of(HostCall.of(self._frame).site())


@cache
def _device_name() -> str | None:
    """None if the visible GPUs differ, since a launch may then be for any of them."""
    names = {torch.cuda.get_device_name(index) for index in range(torch.cuda.device_count())}
    return names.pop() if len(names) == 1 else None


def call_of(autotuner: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Call:
    """As the autotuner would launch its first configuration."""
    kernel, heuristics, inner = triton_api.innermost(autotuner), dict[str, Any](), autotuner.fn
    while inner is not kernel:
        heuristics, inner = heuristics | getattr(inner, "values", {}), inner.fn
    listed = tuple(triton_api.pruned_configs(autotuner, args, dict(kwargs)))
    given = {name: value for name, value in kwargs.items() if name not in ("grid", "warmup")}
    defaults = {
        name: parameter.default
        for name, parameter in kernel.signature.parameters.items()
        if parameter.default is not parameter.empty
    }
    arguments = {**defaults, **dict(zip(kernel.arg_names, args, strict=False)), **given}
    call = Call(kernel, arguments, kwargs["grid"], heuristics, listed, autotuner, tuple(given))
    return replace(call, arguments=call.without_tensors().configured({})[0] | arguments)


def _plan(
    original: Any, wrapper: Any, args: tuple[Any, ...], kwargs: dict[str, Any], config: Config
) -> _Launcher:
    """Each value goes where the caller put its own, and the rest to the autotuner's place or to keywords."""
    kernel = triton_api.innermost(wrapper)
    places = {at: config[name] for at, name in enumerate(kernel.arg_names[: len(args)]) if name in config}
    keywords = {name: value for name, value in config.items() if name not in kernel.arg_names[: len(args)]}
    start = original
    if kind_of(wrapper) == "autotuner":
        chosen = triton_api.listed_config(
            wrapper, {name: keywords.pop(name) for name in keywords.keys() - kwargs.keys()}
        )

        def start(wrapper: Any, /, *args: Any, **kwargs: Any) -> Any:
            return triton_api.run_with(wrapper, chosen, args, kwargs)

    # A library may keep what we return and launch it again, with the grid that it thinks belongs to it.
    hollow_args = map_tensors(args, meta_twin)
    hollow = {name: map_tensors(value, meta_twin) for name, value in kwargs.items()} | {
        "grid": None,
        "warmup": True,
    }
    expected = cache(lambda: start(wrapper, *hollow_args, **hollow))
    constants = triton_api.constant_names(kernel)
    named = triton_api.named_arguments(kernel, args, kwargs)
    runtime = [at for at, name in enumerate(kernel.arg_names) if name in named and name not in constants]
    checked = traits([named[kernel.arg_names[at]] for at in runtime])
    first: dict[str, Any] = {}

    def relaunch(grid: Any, values: tuple[Any, ...]) -> Any:
        same = traits([values[at] for at in runtime]) == checked
        return (first["binary"][first["grid"]] if same else expected()[grid])(*values)

    def note_grid(grid: Any, meta: Any) -> Any:
        first["grid"] = (*(grid(meta) if callable(grid) else grid), 1, 1)[:3]
        return first["grid"]

    binary = Binary(expected, relaunch)

    def launch(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if places:
            args = tuple([places.get(at, argument) for at, argument in enumerate(args)])
        kwargs.update(keywords)
        if "binary" in first:
            start(wrapper, *args, **kwargs)
        else:
            kwargs["grid"] = partial(note_grid, kwargs["grid"])
            first["binary"] = start(wrapper, *args, **kwargs)
        return binary

    return launch
