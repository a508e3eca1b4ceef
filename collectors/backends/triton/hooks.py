"""Intercepts every Triton launch, at the autotuner, the heuristics or the kernel that the script calls."""

import contextlib
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial, partialmethod
from types import SimpleNamespace
from typing import Any

from collectors.backends.triton import inductor
from collectors.backends.triton.call import TritonCall
from collectors.backends.triton.kept_binary import KeptBinary
from collectors.backends.triton.launcher import Args, Kwargs, Launcher, finish_tuning
from collectors.blame import foreign_code, our_code
from collectors.runtime import triton_api

Handler = Callable[[TritonCall, Callable[[], Any]], Any]
"""Receives a call and a function that really makes it."""

_latest = SimpleNamespace(handler=None)
"""A library keeps its binaries from one run of a script to the next."""
derived_above: dict[int, set[str]] = defaultdict(set)
"""By the `id` of a kernel, what heuristics above its `TritonCall` compute. They never see a configuration."""


def intercept_launches(handler: Handler) -> None:
    """Send launches to `handler`. Autotuners stop timing: they take their first configuration that works."""
    _latest.handler, generated = handler, cache(inductor.Generated)
    choices: dict[Any, dict[Any, Any]] = defaultdict(dict)

    def intercept(call: TritonCall, args: Args, kwargs: Kwargs, listed: Any = None) -> Any:
        launch = foreign_code(partial(Launcher(call, {}, listed), args, kwargs))
        if not call.reaches_kernel:  # The call is seen again further down.
            derived_above[id(triton_api.innermost(call.kernel))].update(call.heuristics)
            return launch()
        return _binary(call, launch() if kwargs.get("warmup") else handler(call, launch))

    @our_code
    def plain_run(wrapper: Any, /, *args: Any, **kwargs: Any) -> Any:
        return intercept(TritonCall.of(wrapper, args, kwargs), args, kwargs)

    @our_code
    def autotuner_run(autotuner: Any, /, *args: Any, **kwargs: Any) -> Any:
        call, configs = (
            TritonCall.of(autotuner, args, kwargs),
            triton_api.pruned_configs(autotuner, args, kwargs),
        )
        key, working = triton_api.tuning_key(autotuner, call.arguments), choices[autotuner]
        first = next((index for index, config in enumerate(configs) if config is working.get(key)), 0)
        finish_tuning(call, {}, working)
        for turn in range(len(configs)):
            start = (first + turn) % len(configs)
            working[key] = autotuner.best_config = configs[start]
            with contextlib.suppress(*triton_api.REJECTIONS * (turn < len(configs) - 1)):
                return intercept(
                    call.listing(configs[start:] + configs[:start]), args, kwargs, configs[start]
                )

    def inductor_run(theirs: Any, original: Any, /, *args: Any, **kwargs: Any) -> Any:
        if kwargs.get("benchmark_run"):
            return original(theirs, *args, **kwargs)
        return generated(theirs).autotuner.run(**generated(theirs).keywords(args))

    inductor.replace_run(lambda original: partialmethod(inductor_run, original))
    triton_api.replace_runs(lambda _: plain_run, lambda _: plain_run, lambda _: autotuner_run)


def _binary(call: TritonCall, compiled: Any) -> KeptBinary:
    """It keeps no tensor alive. Without a GPU, it is compiled only if the script asks about it."""
    outline = replace(call.on_meta(), direct=True)
    kernel, given = outline.kernel, outline.arguments.keys() - triton_api.constexpr_names(outline.kernel)
    real = cache(lambda: compiled or triton_api.compile_kernel(kernel, Launcher(outline, {}).resolve()[0]))

    def relaunch(grid: Any, values: Args) -> None:
        named = triton_api.named_arguments(kernel, values, {})
        again = replace(
            outline, arguments=outline.arguments | {name: named[name] for name in given & {*named}}
        )
        try:
            follows = Launcher(again, {}).resolve(with_hooks=False)[1] == (*grid, 1, 1)[:3]
        except RuntimeError:  # The grid function reads a tensor.
            follows = False
        launch = foreign_code(lambda: real()[grid](*values))
        with our_code:
            _latest.handler(again if follows else replace(again, grid=grid), launch)

    return KeptBinary(real, relaunch)
