"""Launches a tuned configuration in place of one distinct Triton call. Each launch is kept lean.

A `CallCache` brings here only calls that specialise alike, so the binary is loaded once and launched
directly.
"""

import logging
from collections.abc import Callable, Hashable
from functools import cache
from typing import Any

from collectors.backends.triton.call import TritonCall
from collectors.backends.triton.grid_function import Grid
from collectors.backends.triton.kept_binary import KeptBinary
from collectors.backends.triton.launcher import Launcher
from collectors.backends.triton.listed_configs import listed_config
from collectors.records.config import Config
from collectors.runtime import triton_api
from collectors.runtime.arguments import Args, Kwargs, tensors_in
from collectors.runtime.call_cache import tuple_getter
from collectors.runtime.traits import shared_storage, traits

_log = logging.getLogger(__name__)


class ServedCall:
    """A distinct call with its configuration.

    `unserved` makes the script's own launch, where that must run.
    """

    def __init__(self, call: TritonCall, config: Config, unserved: Callable[[Args, Kwargs], Any]) -> None:
        meta_call = call.on_meta()
        self._launcher = Launcher(meta_call, config, call.autotuner and listed_config(call, config))
        self._unserved = unserved
        self._wrapper = call.wrapper
        self._kernel = call.kernel
        self._names = call.kernel.arg_names
        self._start: Any = None
        """Launches the loaded binary on its grid."""
        self._loaded_for: tuple[Grid, object] | None = None
        """The grid, and the values of the heuristics, with which it was loaded."""
        self._refused = False

        # A library may keep what we return, and launch it with the grid that it thinks belongs to it.
        script_launcher = Launcher(meta_call, {}, self._launcher.listed)
        self._script_binary = cache(
            lambda: triton_api.compile_kernel(self._kernel, script_launcher.resolve()[0])
        )
        self._returned = KeptBinary(self._script_binary, self._relaunch)
        self._run_time_names = call.arguments.keys() - triton_api.constexpr_names(self._kernel)
        self._run_time_traits = self._traits_of(call.arguments)

    def launch(self, args: Args, kwargs: Kwargs) -> Any:
        """Launch with what the script gave to its wrapper."""
        if self._refused:
            return self._unserved(args, kwargs)
        launcher = self._launcher
        values, keywords = launcher.apply(args, kwargs)
        if self._loaded_for is None:
            self._learn_order(values, keywords)
        ordered = self._in_order((*values, *keywords.values(), *self._defaults))
        grid = keywords["grid"]
        if callable(grid):
            grid = grid(dict(zip(self._names, ordered, strict=False)))
        derived = launcher.heuristics and traits([keywords[name] for name in launcher.heuristics], True)
        if (
            grid,
            derived,
        ) != self._loaded_for:  # A grid function or a heuristic may read more than arguments.
            if self._loaded_for or not self._load(values, keywords, grid):
                return self._unserved(args, kwargs)
            self._loaded_for = grid, derived
        for hook in self._kernel.pre_run_hooks:
            hook(*values, **{name: keywords[name] for name in keywords if name not in ("grid", "warmup")})
        self._start(*ordered)
        if launcher.listed:
            self._wrapper.best_config = launcher.listed
        return self._returned

    def _learn_order(self, values: Args, keywords: Kwargs) -> None:
        """Work out how to put the given arguments, followed by the defaults, in the kernel's order."""
        given = [*self._names[: len(values)], *keywords]
        missing = [name for name in self._names if name not in given]
        self._defaults = tuple(map(triton_api.bind(self._kernel, values, keywords).get, missing))
        self._in_order = tuple_getter([[*given, *missing].index(name) for name in self._names])

    def _load(self, values: Args, keywords: Kwargs, grid: Grid) -> bool:
        """Load the binary, and return whether that worked.

        At a rule's other sizes it may not compile or fit.
        """
        try:
            compiled = triton_api.compile_as_called(self._kernel, values, keywords)
            self._start = compiled[(*grid, 1, 1)[:3]]
        except (*triton_api.REJECTIONS, triton_api.CompilationError):
            _log.debug("%s cannot be served at these sizes", self._kernel.__name__, exc_info=True)
            self._refused = True
        return not self._refused

    def _relaunch(self, grid: Grid, values: Args) -> object:
        """Serve a library's direct launch if it is this very call, and else launch the script's binary."""
        if self._traits_of(triton_api.named_arguments(self._kernel, values, {})) == self._run_time_traits:
            return self._start(*values)
        return self._script_binary()[grid](*values)

    def _traits_of(self, arguments: Kwargs) -> Hashable:
        values = [arguments.get(name) for name in self._names if name in self._run_time_names]
        tensors = tensors_in(*values)
        return traits(values), shared_storage(tensors), tuple(tensor.device for tensor in tensors)
