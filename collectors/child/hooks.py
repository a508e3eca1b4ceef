"""Intercepts every Triton launch, below whatever wrappers the script has."""

import operator
import threading
from collections.abc import Callable
from typing import Any

from collectors.child import triton_api
from collectors.child.call import Call
from collectors.child.triton_api import Autotuner, Heuristics, JITFunction

Handler = Callable[[Call, Callable[[], Any]], Any]
"""Receives a launch and a function that really makes it."""


class _Wrappers(threading.local):
    """What the wrappers above the launch in progress have contributed."""

    def __init__(self) -> None:
        self.heuristics: dict[str, Any] = {}
        self.listed: tuple[Any, ...] = ()
        self.autotuner: Any = None


def intercept_launches(handler: Handler) -> None:
    """Send launches to `handler`. Autotuners stop timing: they take their first configuration that works."""
    above = _Wrappers()
    working: dict[tuple[int, str], Any] = {}

    def kernel_run(kernel: Any, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> Any:
        def launch() -> Any:
            return triton_api.run_kernel(kernel, *args, grid=grid, warmup=warmup, **kwargs)

        if warmup:
            return launch()
        options = {name: value for name, value in kwargs.items() if name not in kernel.arg_names}
        bound = kernel.signature.bind(*args, **{name: kwargs[name] for name in kwargs if name not in options})
        bound.apply_defaults()
        arguments = {**bound.arguments, **options}
        call = Call(kernel, arguments, grid, above.heuristics, above.listed, above.autotuner, tuple(kwargs))
        return handler(call, launch)

    def heuristics_run(wrapper: Any, *args: Any, **kwargs: Any) -> Any:
        outer = above.heuristics
        above.heuristics = {**outer, **wrapper.values}
        try:
            return triton_api.run_heuristics(wrapper, *args, **kwargs)
        finally:
            above.heuristics = outer

    def autotuner_run(autotuner: Any, *args: Any, **kwargs: Any) -> Any:
        configs = triton_api.pruned_configs(autotuner, args, kwargs)
        named = {**dict(zip(autotuner.arg_names, args, strict=False)), **kwargs}
        shape = id(autotuner), repr([named.get(name) for name in autotuner.keys])
        first = next((at for at, config in enumerate(configs) if config is working.get(shape)), 0)
        configs = configs[first:] + configs[:first]
        outer = above.heuristics
        # Heuristics above an autotuner never see its configurations, so their results stay as they are.
        above.heuristics = {name: operator.itemgetter(name) for name in outer}
        above.autotuner = autotuner
        try:
            for position, config in enumerate(configs):
                above.listed = (*configs[position:], *configs[:position])
                if len(autotuner.configs) > 1 and shape not in working:  # As Triton does after its timings.
                    autotuner.pre_hook(named | config.all_kwargs(), reset_only=True)
                autotuner.best_config = working[shape] = config
                if config.pre_hook:
                    config.pre_hook(named | config.all_kwargs())
                try:
                    return autotuner.fn.run(*args, **kwargs, **config.all_kwargs())
                except triton_api.REJECTIONS:
                    if position == len(configs) - 1:
                        raise
        finally:
            above.heuristics, above.listed, above.autotuner = outer, (), None

    JITFunction.run = kernel_run
    Heuristics.run = heuristics_run
    Autotuner.run = autotuner_run
    Autotuner.__init_subclass__ = classmethod(lambda subclass, **_: setattr(subclass, "run", autotuner_run))
