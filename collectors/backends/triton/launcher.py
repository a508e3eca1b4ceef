"""The one way to launch a configuration: for compiling, checking, timing, serving and `@tuner.autotune`."""

import copy
import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from collectors.backends.triton.call import TritonCall
from collectors.backends.triton.call_sizes import grid_inputs
from collectors.blame import foreign_code
from collectors.records.config import CONFIG_KEYWORDS, Config
from collectors.records.sizes import recomputed_grid
from collectors.runtime import triton_api
from collectors.runtime.arguments import map_tensors, plain

Args = tuple[Any, ...]
Kwargs = dict[str, Any]


class Launcher:
    """Applies one configuration to calls like `call`, in the order that Triton's own wrappers do.

    The configuration's values replace the caller's. Then the `pre_hook` of its `triton.Config` runs, which is
    `listed` or else `listed_config`. Then heuristics compute all that the configuration does not name.
    """

    def __init__(self, call: TritonCall, config: Config, listed: Any = None) -> None:
        self._call, self._kernel = call, call.kernel
        self.listed = listed or (call.autotuner and listed_config(call, config))
        self.pre_hook = self.listed and self.listed.pre_hook
        self.heuristics = {name: rule for name, rule in call.heuristics.items() if name not in config}
        values = self.listed.all_kwargs() if self.listed else {}
        # An equal value is left as it is, since the script's may be a `tl.constexpr` or an enum.
        current = plain(call.arguments | values)
        values |= {name: value for name, value in config.items() if current.get(name) != value}
        self._uncapped = values.get("maxnreg") == 0
        names = call.wrapper.arg_names[: call.positional]
        self._positions = {index: values.pop(name) for index, name in enumerate(names) if name in values}
        self._keywords = values
        if call.grid_terms:
            values["grid"] = recomputed_grid(call.grid, call.grid_terms, grid_inputs(call), config)
        self.run = triton_api.unhooked_run(self._kernel)

    def apply(self, args: Args, kwargs: Kwargs) -> tuple[Args, Kwargs]:
        """Return what `run` takes, for what the caller gave. The script's hooks may raise anything."""
        if self._positions:
            args = tuple([self._positions.get(index, value) for index, value in enumerate(args)])
        kwargs = kwargs | self._keywords
        if self._uncapped:
            kwargs.pop("maxnreg", None)
        if self.pre_hook:
            self.pre_hook(triton_api.named_arguments(self._kernel, args, kwargs))
        for name, heuristic in self.heuristics.items():
            kwargs[name] = heuristic(triton_api.named_arguments(self._kernel, args, kwargs))
        return args, kwargs

    def __call__(self, args: Args, kwargs: Kwargs) -> Any:
        """Launch, and return the compiled kernel."""
        if self.listed:
            self._call.wrapper.best_config = self.listed
        args, kwargs = self.apply(args, kwargs)
        return self.run(*args, **kwargs)

    def resolve(self, with_hooks: bool = True) -> tuple[Kwargs, tuple[int, ...]]:
        """The kernel's arguments by name, with defaults and compiler options, and its grid. Nothing runs."""
        launcher, (args, kwargs) = copy.copy(self), self._call.split()
        if with_hooks:  # A hook may change a descriptor, so it gets copies.
            args, values = map_tensors((args, tuple(kwargs.values())), lambda tensor: tensor)
            kwargs = dict(zip(kwargs, values, strict=True))
            if self.listed and self._call.wrapper.user_defined_pre_hook:  # As on a key's first call.
                named = triton_api.named_arguments(self._kernel, args, kwargs)
                with foreign_code:
                    self._call.wrapper.pre_hook(named | self.listed.all_kwargs(), reset_only=True)
        else:
            launcher.pre_hook = None
        with foreign_code:
            args, kwargs = launcher.apply(args, kwargs)
        grid, _ = kwargs.pop("grid"), kwargs.pop("warmup")
        arguments = triton_api.bind(self._kernel, args, kwargs)
        with foreign_code:
            axes = tuple(map(operator.index, grid(dict(arguments)) if callable(grid) else grid))
        return arguments, (*axes, 1, 1)[:3]

    def prepare(self) -> tuple[Callable[[], None], Callable[[], None]]:
        """Run the hook and load the binary. Return a function for this launch, and one for each further one.

        Both do little on the host, so that it stays ahead of the GPU.
        """
        arguments, grid = self.resolve()
        compiled = triton_api.compile_kernel(self._kernel, arguments)
        with foreign_code:
            launch = partial(compiled[grid], *(arguments[name] for name in self._kernel.arg_names))

        def hook_and_launch() -> None:
            self.pre_hook(arguments)
            launch()

        return launch, hook_and_launch if self.pre_hook else launch


def listed_config(call: TritonCall, config: Config) -> Any:
    """A `triton.Config` with these values, and for those that it lacks, the script's own choice.

    The hook, and any value that is no number or text, come from the first listed one that is most like it.
    """
    changed = copy.copy(_nearest(call, config, call.autotuner.configs))
    changed.kwargs = dict(changed.kwargs)
    for name, value in _differences(call, config, changed).items():
        if name in CONFIG_KEYWORDS:
            setattr(changed, name, (value or None) if name == "maxnreg" else value)
        else:
            changed.kwargs[name] = value
    return changed


def _nearest(call: TritonCall, config: Config, configs: list[Any]) -> Any:
    return min(configs, key=lambda listed: len(_differences(call, config, listed)))


def _differences(call: TritonCall, config: Config, listed: Any) -> Config:
    wanted = {"maxnreg": 0, **next(iter(call.listed), {}), **config}
    own = {"maxnreg": 0, **plain(listed.all_kwargs())}
    return {
        name: value for name, value in wanted.items() if own.get(name) != value and name not in call.arguments
    }


def is_pruned(call: TritonCall, config: Config) -> bool:
    """Whether the autotuner's `early_config_prune` drops a configuration, offered beside the script's own."""
    offered, keywords = [listed_config(call, {}), listed_config(call, config)], call.split()[1]
    wanted = plain(offered[1].all_kwargs())
    with foreign_code:
        kept = call.autotuner.early_config_prune(offered, dict(call.arguments), **keywords)
        return all(plain(listed.all_kwargs()) != wanted for listed in kept)


def finish_tuning(
    call: TritonCall, config: Config, choices: dict[Any, Any], winner: Config | None = None
) -> None:
    """On a key's first call, do what Triton does after its timings: choose, and apply `reset_to_zero`.

    The choice is the listed configuration nearest to `config`, and is noted in `choices` for later calls
    that have no `winner` of their own.
    """
    autotuner = call.autotuner
    if (
        len(autotuner.configs) > 1
        and (key := triton_api.tuning_key(autotuner, call.arguments)) not in choices
    ):
        choices[key] = _nearest(call, config, triton_api.pruned_configs(autotuner, *call.split()))
        launched = listed_config(call, winner) if winner else choices[key]
        with foreign_code:
            autotuner.pre_hook(call.arguments | launched.all_kwargs(), reset_only=True)


@contextmanager
def trial_hooks(call: TritonCall, config: Config) -> Iterator[None]:
    """Call the script's own `pre_hook` and `post_hook` of an autotuner, as Triton does around a trial."""
    autotuner, failure = call.autotuner, None
    if not (autotuner and autotuner.user_defined_pre_hook | autotuner.user_defined_post_hook):
        yield
        return
    arguments = call.arguments | listed_config(call, config).all_kwargs()
    with foreign_code:
        autotuner.pre_hook(arguments)
    try:
        yield
    except Exception as error:
        failure = error
        raise
    finally:
        with foreign_code:
            autotuner.post_hook(arguments, exception=failure)
