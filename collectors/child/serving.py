"""Makes the launches of this process use stored winners. What runs on every launch is kept lean."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

import torch

from collectors.child import triton_api
from collectors.child.binary import Binary
from collectors.child.call import Call, map_tensors, meta_twin
from collectors.child.site import kind_of, site_of, traits
from collectors.launch import Config
from collectors.winner import Winner

MOST_REMEMBERED_CALLS = 4096
"""For each kernel. An argument that counts steps would otherwise fill the memory."""

Chooser = Callable[[Call], Config | None]
"""Picks one of an autotuner's configurations for a call that has no winner."""
_Launcher = Callable[[tuple[Any, ...], dict[str, Any]], Any]
_PLAIN = frozenset((int, bool, str, type(None)))
_UNSEEN: Any = object()


def serve(winners: Sequence[Winner], choose: Chooser | None = None) -> None:
    """Replaces what an earlier call installed."""
    sites: dict[tuple[str, str | None], Config] = {
        (each.site, each.device_name): each.config
        for each in winners
        if each.triton_version == triton_api.VERSION
    }
    names = {(each.kernel, each.site.partition(":")[0]) for each in winners}
    memos: dict[int, tuple[Any, frozenset[str], dict[Any, _Launcher | None] | None]] = {}

    def meet(wrapper: Any) -> Any:
        kernel, kind = triton_api.innermost(wrapper), kind_of(wrapper)
        wanted = (kernel.__name__, kind) in names or (choose and kind == "autotuner")
        constants = frozenset(triton_api.constant_names(kernel))
        return memos.setdefault(id(wrapper), (wrapper, constants, {} if wanted else None))

    def hook(original: Any) -> Any:
        def run(wrapper: Any, /, *args: Any, **kwargs: Any) -> Any:
            _, constants, plans = memos.get(id(wrapper)) or meet(wrapper)
            if plans is None or kwargs.get("warmup"):
                return original(wrapper, *args, **kwargs)
            key = _key(wrapper.arg_names, args, constants), _key(kwargs, kwargs.values(), constants), *kwargs
            if (plan := plans.get(key, _UNSEEN)) is _UNSEEN:
                if len(plans) >= MOST_REMEMBERED_CALLS:
                    plans.clear()
                config = sites.get((site_of(wrapper, args, kwargs), _device_name()))
                if config is None and choose and kind_of(wrapper) == "autotuner" and len(wrapper.configs) > 1:
                    config = choose(call_of(wrapper, args, kwargs))
                plan = plans[key] = None if config is None else _plan(original, wrapper, args, kwargs, config)
            return plan(args, kwargs) if plan else original(wrapper, *args, **kwargs)

        return run

    triton_api.replace_runs(hook, hook, hook)


def _key(names: Any, values: Any, constants: frozenset[str]) -> tuple[Any, ...]:
    """Tells apart all that `site_of` does, but faster."""
    tensor = torch.Tensor
    return tuple(
        [
            each
            if type(each) in _PLAIN
            else (each.dtype, each.shape, each.stride())
            if isinstance(each, tensor)
            else each
            if type(each) is float and name in constants
            else None
            if type(each) is float or (name == "grid" and callable(each))
            else traits(each)
            for name, each in zip(names, values, strict=False)
        ]
    )


@cache
def _device_name() -> str | None:
    """None if the visible GPUs differ, since a launch may then be for any of them."""
    names = {torch.cuda.get_device_name(each) for each in range(torch.cuda.device_count())}
    return names.pop() if len(names) == 1 else None


def call_of(autotuner: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Call:
    """As the autotuner would launch its first configuration."""
    kernel, heuristics, inner = triton_api.innermost(autotuner), dict[str, Any](), autotuner.fn
    while inner is not kernel:
        heuristics, inner = heuristics | getattr(inner, "values", {}), inner.fn
    listed = tuple(triton_api.pruned_configs(autotuner, args, dict(kwargs)))
    given = {name: value for name, value in kwargs.items() if name not in ("grid", "warmup")}
    defaults = {
        name: each.default
        for name, each in kernel.signature.parameters.items()
        if each.default is not each.empty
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
    hollow = {name: map_tensors(each, meta_twin) for name, each in kwargs.items()} | {
        "grid": None,
        "warmup": True,
    }
    expected = cache(lambda: start(wrapper, *hollow_args, **hollow))
    constants = triton_api.constant_names(kernel)
    named = {**dict(zip(kernel.arg_names, args, strict=False)), **kwargs}
    runtime = [at for at, name in enumerate(kernel.arg_names) if name in named and name not in constants]
    names = [kernel.arg_names[at] for at in runtime]
    checked = _key(names, [named[name] for name in names], frozenset())
    first: dict[str, Any] = {}

    def relaunch(grid: Any, values: tuple[Any, ...]) -> Any:
        same = _key(names, [values[at] for at in runtime], frozenset()) == checked
        return (first["binary"][first["grid"]] if same else expected()[grid])(*values)

    def note_grid(grid: Any, meta: Any) -> Any:
        first["grid"] = (*(grid(meta) if callable(grid) else grid), 1, 1)[:3]
        return first["grid"]

    binary = Binary(expected, relaunch)

    def launch(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if places:
            args = tuple([places.get(at, each) for at, each in enumerate(args)])
        kwargs.update(keywords)
        if "binary" in first:
            start(wrapper, *args, **kwargs)
        else:
            kwargs["grid"] = partial(note_grid, kwargs["grid"])
            first["binary"] = start(wrapper, *args, **kwargs)
        return binary

    return launch
