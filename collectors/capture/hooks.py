"""Intercepts every Triton launch, below whatever wrappers the script has."""

import contextlib
import operator
import threading
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial, partialmethod
from types import SimpleNamespace
from typing import Any

from collectors.runtime import inductor, triton_api
from collectors.runtime.binary import Binary
from collectors.runtime.call import Call
from collectors.runtime.call_key import as_tensor, site_of

Handler = Callable[[Call, Callable[[], Any]], Any]
"""Receives a launch and a function that really makes it."""


class _Wrappers(threading.local):
    """What the wrappers above the launch in progress have contributed, as fields of a `Call`."""

    def __init__(self) -> None:
        self.fields: dict[str, Any] = {}

    @contextlib.contextmanager
    def adding(self, **fields: Any) -> Iterator[None]:
        outer, self.fields = self.fields, {**self.fields, **fields}
        try:
            yield
        finally:
            self.fields = outer


_latest = SimpleNamespace(handler=None)
"""A library keeps its binaries from one run of a script to the next."""


def intercept_launches(handler: Handler) -> None:
    """Send launches to `handler`. Autotuners stop timing: they take their first configuration that works."""
    above, _latest.handler = _Wrappers(), handler
    generated = cache(inductor.Generated)
    working: dict[tuple[int, str], Any] = {}

    def kernel_run(kernel: Any, /, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> Any:
        options = {name: value for name, value in kwargs.items() if name not in kernel.arg_names}
        bound = kernel.signature.bind(*args, **{name: kwargs[name] for name in kwargs if name not in options})
        bound.apply_defaults()
        site = partial(site_of, kernel, args, {**kwargs, "grid": grid, "warmup": warmup})
        call = Call(
            kernel,
            _with_tensors(bound.arguments) | options,
            grid,
            keywords=tuple(kwargs),
            **{"site": site, **above.fields},
        )
        launch = partial(triton_api.run_kernel, kernel, *args, grid=grid, warmup=warmup, **kwargs)
        return _binary(call, launch() if warmup else handler(call, launch))

    def heuristics_run(wrapper: Any, original: Any, /, *args: Any, **kwargs: Any) -> Any:
        heuristics = {**above.fields.get("heuristics", {}), **wrapper.values}
        with above.adding(
            heuristics=heuristics,
            site=above.fields.get("site") or partial(site_of, wrapper, args, dict(kwargs)),
        ):
            return original(wrapper, *args, **kwargs)

    def autotuner_run(autotuner: Any, /, *args: Any, **kwargs: Any) -> Any:
        configs = triton_api.pruned_configs(autotuner, args, kwargs)
        named = triton_api.named_arguments(autotuner, args, kwargs)
        shape = id(autotuner), repr([named.get(name) for name in autotuner.keys])
        first = next((at for at, config in enumerate(configs) if config is working.get(shape)), 0)
        configs = configs[first:] + configs[:first]
        # Heuristics above an autotuner never see its configurations, so their results stay as they are.
        heuristics = {name: operator.itemgetter(name) for name in above.fields.get("heuristics", ())}
        site = partial(site_of, autotuner, args, kwargs)
        for position, config in enumerate(configs):
            if len(autotuner.configs) > 1 and shape not in working:  # As Triton does after its timings.
                autotuner.pre_hook(named | config.all_kwargs(), reset_only=True)
            working[shape], listed = config, (*configs[position:], *configs[:position])
            try:
                with above.adding(heuristics=heuristics, listed=listed, autotuner=autotuner, site=site):
                    return triton_api.run_with(autotuner, config, args, kwargs)
            except triton_api.REJECTIONS:
                if position == len(configs) - 1:
                    raise

    def inductor_run(theirs: Any, original: Any, /, *args: Any, **kwargs: Any) -> Any:
        if kwargs.get("benchmark_run"):
            return original(theirs, *args, **kwargs)
        return generated(theirs).autotuner.run(**generated(theirs).keywords(args))

    inductor.replace_run(lambda original: partialmethod(inductor_run, original))
    triton_api.replace_runs(
        lambda _: kernel_run,
        lambda original: partialmethod(heuristics_run, original),
        lambda _: autotuner_run,
    )


def _with_tensors(arguments: dict[str, Any]) -> dict[str, Any]:
    return {name: as_tensor(value) for name, value in arguments.items()}


def _binary(call: Call, compiled: Any) -> Binary:
    """It keeps no tensor alive. Without a GPU, it is compiled only if the script asks about it."""
    names, outline = call.kernel.arg_names, call.without_tensors()
    real = cache(lambda: compiled or triton_api.compile_kernel(outline.kernel, outline.arguments))

    def relaunch(grid: Any, values: tuple[Any, ...]) -> None:
        again = replace(
            outline, arguments=outline.arguments | _with_tensors(dict(zip(names, values, strict=False)))
        )
        try:
            follows = again.grid_for(again.arguments) == (*grid, 1, 1)[:3]
        except RuntimeError:  # The grid function reads a tensor.
            follows = False
        again = again if follows else replace(again, grid=grid)
        _latest.handler(again, lambda: real()[grid](*values))

    return Binary(real, relaunch)
