"""Serves winners to the launches of CuPy's `RawKernel` and `RawModule` in the user's own process.

CuPy itself compiles and launches the winner, as it would if the user had written its values into the source.
Each distinct call is looked up once. Neither torch nor Triton is imported.
"""

import sys
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from collectors.backends.cuda.call_key import NUMBERS, key_of, parameter_names, source_digest
from collectors.backends.cuda.cupy_source import (
    CupySource,
    KernelProxy,
    arguments_obstacle,
    source_kernel,
    source_obstacle,
    wrap_cupy_kernels,
)
from collectors.backends.cuda.source import Variant, plain_name
from collectors.backends.serving import CallCounter, Decider, ServingResults, Uncounted, wants_determinism
from collectors.errors import NotCovered
from collectors.records.served import CallIdentity

MAX_ROUTES = 2**14
"""An argument that counts steps would otherwise fill the memory."""
DEFAULT_SHARED_LIMIT_BYTES = 48 * 2**10
"""A kernel must ask for more dynamic shared memory than this."""
_FLOATS = (float, np.floating)


def serve(results: ServingResults) -> None:
    """Wrap the kernels that are made from now on, replacing what an earlier call installed."""
    decider = results.decider(_visible_gpu_name, triton_version=None)
    _Serving.decider = decider
    wrap_cupy_kernels(sys.modules["cupy"], _wrap)


class _Serving:
    """The decider of the latest call of `serve`. Kernels that were made before that call follow it too."""

    decider: Decider


def _wrap(kernel: Any, source: CupySource, name: str) -> Any:
    return (
        _ServedKernel(kernel, source, name) if _Serving.decider.concerns(plain_name(name), "cuda") else kernel
    )


@cache
def _visible_gpu_name() -> str:
    """Return the name of the visible GPUs. If they differ it matches none, as a launch may be for any."""
    runtime = sys.modules["cupy"].cuda.runtime
    names = {runtime.getDeviceProperties(index)["name"].decode() for index in range(runtime.getDeviceCount())}
    return " and ".join(names)


class _CudaRoute(NamedTuple):
    """Where the launches of one distinct call go."""

    counter: CallCounter
    kernel: Any = None
    """CuPy's kernel for the winner, or None if the script's own runs."""
    variant: Variant | None = None


class _ServedKernel(KernelProxy):
    """A kernel of CuPy's that launches its winner, where it has one."""

    _routes: dict[object, _CudaRoute]
    _kernel_for: Callable[[Variant], Any]

    def __init__(self, original: Any, source: CupySource, kernel_name: str) -> None:
        super().__init__(original, source, kernel_name)
        vars(self).update(_routes={}, _kernel_for=cache(partial(_rebuilt, source)))

    def __call__(
        self, grid: Sequence[int], block: Sequence[int], args: Sequence[Any], **keywords: Any
    ) -> Any:
        shared_bytes = keywords.get("shared_mem", 0)
        context = _Serving.decider, wants_determinism(), self.source.uncovered
        form = (context, tuple(grid), tuple(block), shared_bytes, *map(_argument_form, args))
        route = self._routes.get(form)
        if route is None:
            if len(self._routes) >= MAX_ROUTES:
                self._routes.clear()
            route = self._route(self.source.variant(self.kernel_name, grid, block, shared_bytes), args)
            self._routes[form] = route
        counter, kernel, variant = route
        counter.calls.value += 1
        if variant is None:
            return self.original(grid, block, args, **keywords)
        keywords["shared_mem"] = variant.shared_bytes
        return kernel(variant.grid, variant.block, args, **keywords)

    def _route(self, variant: Variant, args: Sequence[Any]) -> _CudaRoute:
        """Decide how a distinct call is launched, when it first comes."""
        name = plain_name(self.kernel_name)
        digest, names, obstacle = _read_source(variant.without_grid(), len(args))
        try:
            key = key_of(digest, variant.grid, dict(zip(names, args, strict=True)), name)
        except NotCovered:
            return _CudaRoute(Uncounted())
        if self.source.uncovered:
            obstacle = f"it {self.source.uncovered}"
        identity = CallIdentity(name, key.digest, key.digest, obstacle=obstacle or arguments_obstacle(args))
        served, counter = _Serving.decider.decide(identity)
        if served.config is None:
            return _CudaRoute(counter)
        winner = source_kernel(variant, self.source.file).scaled_variant(served.config, served.scalings)
        if winner == variant:
            return _CudaRoute(counter)
        return _CudaRoute(counter, self._kernel_for(winner.without_grid()), winner)


@cache
def _read_source(variant: Variant, argument_count: int) -> tuple[str, list[str], str]:
    """Return a source's digest, the names of its kernel's parameters, and why it cannot be served, if so."""
    return source_digest(variant), parameter_names(variant, argument_count), source_obstacle(variant)


def _rebuilt(source: CupySource, variant: Variant) -> Any:
    kernel = source.rebuild(variant)
    if variant.shared_bytes > DEFAULT_SHARED_LIMIT_BYTES:
        kernel.max_dynamic_shared_size_bytes = variant.shared_bytes
    return kernel


def _argument_form(value: Any) -> object:
    """Tell apart all the values that a `CallKey` does, without building one.

    An allocator hands out the same addresses again, and they settle alignment and overlap.
    """
    if isinstance(value, NUMBERS):
        return type(value), None if isinstance(value, _FLOATS) else value
    try:
        address = value.ctypes.data if isinstance(value, np.ndarray) else value.data.ptr
        return address, value.dtype, value.shape, value.strides
    except AttributeError:  # It is no array, so the call is never served.
        return type(value)
