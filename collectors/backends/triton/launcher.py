"""The one way to launch a Triton kernel in a configuration: for compiling, checking, timing and serving.

Because all of them come through here, what is served is what was checked.
"""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

from collectors.backends.backend import PreparedLaunch
from collectors.backends.triton.call_sizes import grid_inputs
from collectors.backends.triton.constant_heuristics import Heuristic, is_constant, with_value
from collectors.backends.triton.grid_function import grid_for
from collectors.backends.triton.listed_configs import listed_config, nearest_config
from collectors.backends.triton.transformed_kernel import KernelCall, transformed_call
from collectors.blame import foreign_code
from collectors.records.config import Config
from collectors.records.sizes import recomputed_grid
from collectors.records.transformations import split
from collectors.runtime import triton_api
from collectors.runtime.arguments import Args, Kwargs, map_tensors, plain
from collectors.runtime.triton_api import CompiledKernel, TritonConfig

if TYPE_CHECKING:
    from collectors.backends.triton.call import TritonCall


class Launcher:
    """Applies one configuration to calls like `call`, in the order that Triton's own wrappers do.

    The configuration's values replace the caller's. Then the `pre_hook` of its `triton.Config` runs, which is
    `listed`, or else what `listed_config` makes. Then heuristics compute all that the configuration lacks.
    Only `kernel_call` and `prepare` go on to apply the configuration's transformations.
    """

    def __init__(self, call: "TritonCall", config: Config, listed: TritonConfig | None = None) -> None:
        config, self.transformations = split(config)
        self._call = call
        self._kernel = call.kernel
        self._run = triton_api.unhooked_run(self._kernel)
        self.listed = listed or (call.autotuner and listed_config(call, config))
        self.pre_hook = self.listed and self.listed.pre_hook
        self.heuristics = _heuristics_for(call, config)

        values = self.listed.all_kwargs() if self.listed else {}
        # An equal value is left as it is, since the script's may be a `tl.constexpr` or an enum.
        current = plain(call.arguments | values)
        values |= {name: value for name, value in config.items() if current.get(name) != value}
        self._uncapped = values.get("maxnreg") == 0
        positional_names = call.wrapper.arg_names[: call.positional]
        self._by_position = {
            position: values.pop(name) for position, name in enumerate(positional_names) if name in values
        }
        self._by_keyword = values
        if call.grid_terms:
            self._by_keyword["grid"] = recomputed_grid(call.grid, call.grid_terms, grid_inputs(call), config)

    def apply(self, args: Args, kwargs: Kwargs) -> tuple[Args, Kwargs]:
        """Turn what the caller gave into what the kernel's `run` takes. The script's hooks may raise."""
        if self._by_position:
            args = tuple([self._by_position.get(position, value) for position, value in enumerate(args)])
        kwargs = kwargs | self._by_keyword
        if self._uncapped:
            kwargs.pop("maxnreg", None)
        if self.pre_hook:
            self.pre_hook(triton_api.named_arguments(self._kernel, args, kwargs))
        for name, compute in self.heuristics.items():
            kwargs[name] = compute(triton_api.named_arguments(self._kernel, args, kwargs))
        return args, kwargs

    def __call__(self, args: Args, kwargs: Kwargs) -> CompiledKernel:
        """Launch with what the caller gave, and return the compiled kernel."""
        if self.listed:
            self._call.wrapper.best_config = self.listed
        args, kwargs = self.apply(args, kwargs)
        return self._run(*args, **kwargs)

    def resolve(self, with_hooks: bool = True) -> tuple[Kwargs, tuple[int, ...]]:
        """Return the kernel's arguments by name, with defaults and compiler options, and its three-axis grid.

        Nothing is launched.
        """
        launcher = self
        args, kwargs = self._call.split()
        if with_hooks:
            args, kwargs = _with_copied_descriptors(args, kwargs)  # A hook may change a descriptor.
            self._run_first_call_hook(args, kwargs)
        else:
            launcher = copy.copy(self)
            launcher.pre_hook = None
        with foreign_code:
            args, kwargs = launcher.apply(args, kwargs)
        grid = kwargs.pop("grid")
        del kwargs["warmup"]
        arguments = triton_api.bind(self._kernel, args, kwargs)
        with foreign_code:
            return arguments, grid_for(grid, arguments)

    def kernel_call(self) -> KernelCall:
        """Return what is launched in the end, with any transformations. Nothing is launched."""
        arguments, grid = self.resolve()
        with foreign_code:
            return transformed_call(KernelCall(self._kernel, arguments, grid), self.transformations)

    def _run_first_call_hook(self, args: Args, kwargs: Kwargs) -> None:
        """Run the `pre_hook` that the script gave its autotuner, as Triton does on a key's first call."""
        if self.listed and self._call.wrapper.user_defined_pre_hook:
            arguments = triton_api.named_arguments(self._kernel, args, kwargs) | self.listed.all_kwargs()
            with foreign_code:
                self._call.wrapper.pre_hook(arguments, reset_only=True)

    def prepare(self) -> PreparedLaunch:
        """Run the configuration's hook, and load its binary."""
        call = self.kernel_call()
        arguments = call.arguments
        compiled = triton_api.compile_kernel(call.kernel, arguments)
        with foreign_code:
            launch = partial(compiled[call.grid], *(arguments[name] for name in call.kernel.arg_names))

        def hook_and_launch() -> None:
            self.pre_hook(arguments)
            launch()

        return PreparedLaunch(first=launch, again=hook_and_launch if self.pre_hook else launch)


def _heuristics_for(call: "TritonCall", config: Config) -> dict[str, Heuristic]:
    """Return the heuristics that run with a configuration, with its values in the constant ones."""
    heuristics = {}
    for name, heuristic in call.heuristics.items():
        if name not in config:
            heuristics[name] = heuristic
        elif name != "maxnreg" and is_constant(heuristic):  # Triton would refuse our cap of 0.
            heuristics[name] = with_value(heuristic, config[name])
    return heuristics


def _with_copied_descriptors(args: Args, kwargs: Kwargs) -> tuple[Args, Kwargs]:
    """Copy the descriptors among some arguments. The tensors stay the same."""
    args, values = map_tensors((args, tuple(kwargs.values())), lambda tensor: tensor)
    return args, dict(zip(kwargs, values, strict=True))


def finish_tuning(
    call: "TritonCall", config: Config, choices: dict[Any, TritonConfig], winner: Config | None = None
) -> None:
    """On a key's first call, do what Triton does after its timings: choose, and apply `reset_to_zero`.

    The choice is the listed configuration nearest to `config`. It is noted in `choices` under Triton's key,
    for later calls that have no `winner` of their own.
    """
    autotuner = call.autotuner
    if len(autotuner.configs) < 2:
        return
    key = triton_api.tuning_key(autotuner, call.arguments)
    if key in choices:
        return
    choices[key] = nearest_config(call, config, triton_api.pruned_configs(autotuner, *call.split()))
    launched = listed_config(call, winner) if winner else choices[key]
    with foreign_code:
        autotuner.pre_hook(call.arguments | launched.all_kwargs(), reset_only=True)


@contextmanager
def trial_hooks(call: "TritonCall", config: Config) -> Iterator[None]:
    """Call the `pre_hook` and `post_hook` of the script's autotuner, as Triton does round a trial."""
    autotuner = call.autotuner
    if not (autotuner and (autotuner.user_defined_pre_hook or autotuner.user_defined_post_hook)):
        yield
        return
    arguments = call.arguments | listed_config(call, split(config)[0]).all_kwargs()
    with foreign_code:
        autotuner.pre_hook(arguments)
    failure = None
    try:
        yield
    except Exception as error:
        failure = error
        raise
    finally:
        with foreign_code:
            autotuner.post_hook(arguments, exception=failure)
