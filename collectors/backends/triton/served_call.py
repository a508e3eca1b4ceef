"""Launches a tuned configuration in place of one distinct call. What runs on every launch is kept lean."""

import logging
from collections.abc import Callable
from functools import cache
from typing import Any

from collectors.backends.triton.call import TritonCall
from collectors.backends.triton.kept_binary import KeptBinary
from collectors.backends.triton.launcher import Launcher
from collectors.records.config import Config
from collectors.runtime import triton_api
from collectors.runtime.arguments import Args, Kwargs, tensors_in
from collectors.runtime.call_cache import tuple_getter
from collectors.runtime.traits import shared_storage, traits

_log = logging.getLogger(__name__)


class ServedCall:
    """A `CallCache` brings it only calls that specialise alike, so it need not look up the binary again."""

    def __init__(self, call: TritonCall, config: Config, unserved: Callable[[Args, Kwargs], Any]) -> None:
        outline = call.on_meta()
        self._launcher, self._unserved, self._wrapper = Launcher(outline, config), unserved, call.wrapper
        self._kernel, self._names = call.kernel, call.kernel.arg_names
        self._checked: Any = None
        self._start: Any = None
        self._refused = False
        # A library may keep what we return, and launch it with the grid that it thinks belongs to it.
        own = Launcher(outline, {}, self._launcher.listed)
        self._own_binary = cache(lambda: triton_api.compile_kernel(self._kernel, own.resolve()[0]))
        self._binary = KeptBinary(self._own_binary, self._relaunch)
        self._runtime = call.arguments.keys() - triton_api.constexpr_names(self._kernel)
        self._runtime_traits = self._traits_of(call.arguments)

    def launch(self, args: Args, kwargs: Kwargs) -> Any:
        if self._refused:
            return self._unserved(args, kwargs)
        launcher = self._launcher
        values, keywords = launcher.apply(args, kwargs)
        if self._checked is None:
            self._learn_order(values, keywords)
        bound, grid = self._in_order((*values, *keywords.values(), *self._defaults)), keywords["grid"]
        derived = launcher.heuristics and traits([keywords[name] for name in launcher.heuristics], True)
        seen = grid(dict(zip(self._names, bound, strict=False))) if callable(grid) else grid, derived
        if seen != self._checked:  # A grid function or a heuristic may read more than the arguments.
            if self._checked or not self._load(values, keywords, seen[0]):
                return self._unserved(args, kwargs)
            self._checked = seen
        for hook in self._kernel.pre_run_hooks:
            hook(*values, **{name: keywords[name] for name in keywords if name not in ("grid", "warmup")})
        self._start(*bound)
        if launcher.listed:
            self._wrapper.best_config = launcher.listed
        return self._binary

    def _learn_order(self, values: Args, keywords: Kwargs) -> None:
        given = [*self._names[: len(values)], *keywords]
        missing = [name for name in self._names if name not in given]
        self._defaults = tuple(map(triton_api.bind(self._kernel, values, keywords).get, missing))
        self._in_order = tuple_getter([[*given, *missing].index(name) for name in self._names])

    def _load(self, values: Args, keywords: Kwargs, grid: Any) -> bool:
        """Other sizes may specialise into a binary that does not compile or fit, unlike the tuned ones."""
        try:
            compiled = triton_api.compile_as_called(self._kernel, values, keywords)
            self._start = compiled[(*grid, 1, 1)[:3]]
        except (*triton_api.REJECTIONS, triton_api.CompilationError):
            _log.debug("%s cannot be served at these sizes", self._kernel.__name__, exc_info=True)
            self._refused = True
        return not self._refused

    def _relaunch(self, grid: Any, values: Args) -> Any:
        if self._traits_of(triton_api.named_arguments(self._kernel, values, {})) == self._runtime_traits:
            return self._start(*values)
        return self._own_binary()[grid](*values)

    def _traits_of(self, arguments: Kwargs) -> Any:
        values = [arguments.get(name) for name in self._names if name in self._runtime]
        tensors = tensors_in(*values)
        return traits(values), shared_storage(tensors), [tensor.device for tensor in tensors]
