"""Intercepts every launch of a Triton kernel, at the autotuner, heuristics or kernel that the script calls.

It is for the child processes that run a script to capture or measure it. Autotuners stop timing there: each
takes its first configuration that works. Serving has hooks of its own, in `serving.py`.
"""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import Any

from collectors.backends.triton import inductor
from collectors.backends.triton.call import TritonCall
from collectors.backends.triton.grid_function import Grid, three_axes
from collectors.backends.triton.kept_binary import KeptBinary
from collectors.backends.triton.launcher import Launcher, finish_tuning
from collectors.blame import foreign_code, our_code
from collectors.runtime import triton_api
from collectors.runtime.arguments import Args, Kwargs
from collectors.runtime.triton_api import Autotuner, CompiledKernel, KernelInterface, RunMethod, TritonConfig

Handler = Callable[[TritonCall, Callable[[], Any]], Any]
"""Receives a call, and a function that really makes it. It returns the compiled kernel, or None."""

derived_above: dict[int, set[str]] = defaultdict(set)
"""By the `id` of a kernel, what the heuristics above a library's wrapper compute. They cannot be tuned."""


def intercept_launches(handler: Handler) -> None:
    """Send every launch to `handler` from now on, in place of any earlier handler."""
    interceptor = _Interceptor(handler)
    _Interceptor.latest = interceptor

    @our_code
    def run_kernel(wrapper: KernelInterface, /, *args: Any, **kwargs: Any) -> Any:
        return interceptor.launch(TritonCall.of(wrapper, args, kwargs), args, kwargs)

    @our_code
    def run_autotuner(autotuner: Autotuner, /, *args: Any, **kwargs: Any) -> Any:
        return interceptor.launch_first_that_works(autotuner, args, kwargs)

    inductor.replace_run(partial(_through_triton, cache(inductor.Generated)))
    triton_api.replace_runs(
        on_kernel=lambda _: run_kernel,
        on_heuristics=lambda _: run_kernel,
        on_autotuner=lambda _: run_autotuner,
    )


def _through_triton(
    restated: Callable[[inductor.InductorAutotuner], inductor.Generated], original: RunMethod
) -> RunMethod:
    """Return a `run` for Inductor's autotuners that launches through Triton's, where it is intercepted."""

    def run(autotuner: inductor.InductorAutotuner, /, *args: Any, **kwargs: Any) -> Any:
        if kwargs.get("benchmark_run"):
            return original(autotuner, *args, **kwargs)
        generated = restated(autotuner)
        return generated.autotuner.run(**generated.keywords(args))

    return run


class _Interceptor:
    """The state of one call of `intercept_launches`."""

    latest: "_Interceptor"
    """A library keeps its binaries from one run of a script to the next, and their launches go here."""

    def __init__(self, handler: Handler) -> None:
        self.handler = handler
        self._choices: dict[Autotuner, dict[Any, TritonConfig]] = defaultdict(dict)
        """For each autotuner, the configuration that last worked for each of its keys."""

    def launch(self, call: TritonCall, args: Args, kwargs: Kwargs, listed: TritonConfig | None = None) -> Any:
        """Hand a call to the handler, unless it only compiles, or a library's wrapper lies below it."""
        launch = foreign_code(partial(Launcher(call, {}, listed), args, kwargs))
        if not call.reaches_kernel:  # The call is seen again further down.
            derived_above[id(triton_api.innermost(call.kernel))].update(call.heuristics)
            return launch()
        compiled = launch() if kwargs.get("warmup") else self.handler(call, launch)
        return _kept_binary(call, compiled)

    def launch_first_that_works(self, autotuner: Autotuner, args: Args, kwargs: Kwargs) -> Any:
        """Try an autotuner's configurations in turn, starting from the one that last worked."""
        configs = triton_api.pruned_configs(autotuner, args, kwargs)
        call = replace(TritonCall.of(autotuner, args, kwargs), pruned=tuple(configs))
        key = triton_api.tuning_key(autotuner, call.arguments)
        choices = self._choices[autotuner]
        last_values = choices[key].all_kwargs() if key in choices else None  # A pruner may make it anew.
        start = next((index for index, config in enumerate(configs) if config.all_kwargs() == last_values), 0)
        finish_tuning(call, {}, choices)
        for attempt in range(len(configs)):
            index = (start + attempt) % len(configs)
            choices[key] = autotuner.best_config = configs[index]
            try:
                return self.launch(
                    call.listing(configs[index:] + configs[:index]), args, kwargs, configs[index]
                )
            except triton_api.REJECTIONS:
                if attempt == len(configs) - 1:
                    raise
        return None


def _kept_binary(call: TritonCall, compiled: CompiledKernel | None) -> KeptBinary:
    """Return what a launch returns to the script, so that direct launches of that are intercepted too.

    It keeps no tensor alive. With no GPU, the kernel is compiled only if the script asks about its binary.
    """
    meta_call = replace(call.on_meta(), direct=True)
    kernel = meta_call.kernel
    run_time_names = meta_call.arguments.keys() - triton_api.constexpr_names(kernel)

    @cache
    def real_binary() -> CompiledKernel:
        return compiled or triton_api.compile_kernel(kernel, Launcher(meta_call, {}).resolve()[0])

    def relaunch(grid: Grid, values: Args) -> None:
        given = triton_api.named_arguments(kernel, values, {})
        run_time_arguments = {name: given[name] for name in run_time_names & given.keys()}
        new_call = replace(meta_call, arguments=meta_call.arguments | run_time_arguments)
        if not _gives_grid(new_call, grid):
            new_call = replace(new_call, grid=grid)
        launch = foreign_code(lambda: real_binary()[grid](*values))
        with our_code:
            _Interceptor.latest.handler(new_call, launch)

    return KeptBinary(real_binary, relaunch)


def _gives_grid(call: TritonCall, grid: Grid) -> bool:
    """Return whether a call's own grid, or its grid function, gives this grid."""
    try:
        _, computed = Launcher(call, {}).resolve(with_hooks=False)
    except RuntimeError:  # The grid function reads a tensor.
        return False
    return computed == three_axes(grid)
