"""The launches of Inductor, the compiler behind `torch.compile`, through its private API.

Inductor launches its kernels through an autotuner of its own, which goes around Triton's.
"""

import sys
import threading
import types
from collections.abc import Sequence
from functools import cached_property
from typing import Any, TypeAlias

from collectors.runtime import triton_api
from collectors.runtime.arguments import plain
from collectors.runtime.triton_api import Autotuner, Hook, JITFunction, KernelInterface

InductorAutotuner: TypeAlias = Any
"""Inductor's `CachingAutotuner`, which takes seconds to import."""

DROPPED_OPTIONS = ("maxnreg", "num_ctas")
"""Inductor compiles a configuration without these."""
_SCALAR_TYPES = ("i32", "i64", "fp32", "fp64")
_OWN_SEARCHES = ("coordinate_descent_tuning", "dynamic_scale_rblock", "combo_tuning_groups")


def replace_run(replacement: Hook) -> None:
    """Inductor takes seconds to import, so its autotuner is hooked whenever it comes to be defined."""

    def hook(kind: Any, /, **_: Any) -> None:
        if kind.__name__ == "CachingAutotuner":
            triton_api.replace_run(kind, replacement)

    for kind in KernelInterface.__subclasses__():
        hook(kind)
    KernelInterface.__init_subclass__ = classmethod(hook)


class _InductorFunction(JITFunction):
    """Compiles with Inductor's options, which are no part of a configuration."""

    inductor_options: dict[str, Any]

    def _pack_args(self, backend: Any, kwargs: dict[str, Any], *rest: Any) -> Any:
        known = vars(backend.parse_options({}))
        own = {name: value for name, value in self.inductor_options.items() if name in known}
        return super()._pack_args(backend, kwargs | own, *rest)


def is_generated(kernel: Any) -> bool:
    return hasattr(kernel, "inductor_options")


class Generated:
    """One of Inductor's autotuners, restated as one of Triton's that makes the same binaries."""

    def __init__(self, original: Any) -> None:
        self._original = original
        self._configs = original.configs or [result.config for result in original.compile_results]
        names, constants = original.fn.arg_names, triton_api.constexpr_names(original.fn)
        self._constants = {
            name: value for name, value in original.triton_meta["constants"].items() if name in constants
        }
        self._meta = _with_grids_by_constants(original.inductor_meta, names)
        self._extra = self._meta.get("extra_launcher_args", [])
        self.arg_names = [*(name for name in names if name not in constants), *self._extra]

    @cached_property
    def autotuner(self) -> Any:
        zeroed = self._original.reset_to_zero_arg_names or None
        return Autotuner(self._kernel(), self._original.fn.arg_names, self._configs, [], zeroed, None)

    def keywords(self, args: Sequence[Any]) -> dict[str, Any]:
        """What `autotuner.run` takes, for the arguments that the original was given."""
        given = dict(zip(self.arg_names, args, strict=True))
        extra, meta = {name: given.pop(name) for name in self._extra}, self._meta
        grids = sys.modules[type(self._original).__module__].GridExpr

        def grid(arguments: dict[str, Any]) -> Any:
            return grids.from_meta(meta, plain(arguments)).eval_slow(plain(arguments) | extra)

        chosen = self._configs[0].all_kwargs()
        constants = {name: value for name, value in self._constants.items() if name not in chosen}
        fixed = meta["grid_type"] == "FixedGrid"
        return given | constants | {"grid": grid(given) if fixed else grid, "warmup": False}

    def fixed_to(self, listed: Any) -> Any:
        """A copy of the original that has only this `triton.Config`, and looks for no other."""
        fixed = object.__new__(type(self._original))
        vars(fixed).update(
            vars(self._original),
            fn=self._loaded(),
            configs=[listed],
            inductor_meta=self._meta | dict.fromkeys(_OWN_SEARCHES),
            compile_results=[],
            launchers=[],
            lock=threading.Lock(),
            _cached_launcher=None,
        )
        return fixed

    def _loaded(self) -> Any:
        """A kernel that comes from a cache, or from another process, has lost its Python function."""
        return self._original.fn if self._original.fn.fn else self._original._reload_kernel().fn

    def _kernel(self) -> Any:
        """It takes scalars at Inductor's widths, and assumes only the alignments that Inductor does."""
        original, source, meta = self._original, self._loaded().fn, self._original.triton_meta
        function = types.FunctionType(source.__code__, source.__globals__, None, source.__defaults__)
        widths = {name: kind for name, kind in meta["signature"].items() if kind in _SCALAR_TYPES}
        function.__annotations__ = source.__annotations__ | widths
        aligned = {path[0] for path, hints in meta["configs"][0].items() if hints}
        general = [
            name
            for at, name in enumerate(original.fn.arg_names)
            if at not in aligned and meta["signature"].get(name, "constexpr") != "constexpr"
        ]
        kernel, first = _InductorFunction(function, do_not_specialize=general), self._configs[0]
        options = original._create_compile_options(first, original._create_compile_meta(first))
        kernel.inductor_options = {
            name: value for name, value in options.items() if name not in first.all_kwargs()
        }
        return kernel


def _with_grids_by_constants(meta: dict[str, Any], names: Sequence[str]) -> dict[str, Any]:
    """A user's kernel comes with a grid for each listed configuration. Compiler options cannot change it."""
    grids = [
        grid | {"config": {name: value for name, value in grid["config"].items() if name in names}}
        for grid in meta.get("precomputed_grids", ())
    ]
    return meta | {"precomputed_grids": grids}
