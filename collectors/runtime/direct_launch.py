"""Launches Triton's binaries with less host work than Triton does, which pays for serving's own lookup.

Triton describes every launch to its launch hooks, and reads its debugging settings, though a program seldom
has either. Here a launch takes Triton's own way only if it has. Like `triton_api.py`, this uses private API.
"""

from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import suppress
from typing import Any

from triton import knobs
from triton.runtime import driver

from collectors.runtime.arguments import Args, Kwargs
from collectors.runtime.call_cache import tuple_getter
from collectors.runtime.triton_api import CompiledKernel, JITFunction, RunMethod, defaults_of

Ordering = Callable[[Args, Kwargs], Args]
"""Turns the arguments of a kernel's `run` into a value for each parameter, with the defaults."""
_runtime = knobs.runtime
_compilation = knobs.compilation
_ABSENT = object()


class LoadedBinary:
    """A compiled kernel on its device. Making one raises `OutOfResources` if the kernel does not fit."""

    __slots__ = ("_function", "_launch", "_metadata", "compiled")

    def __init__(self, compiled: CompiledKernel) -> None:
        self.compiled = compiled
        self._launch = compiled.run  # Reading this loads the binary.
        self._function = compiled.function
        self._metadata = compiled.packed_metadata

    def start(self, grid: Sequence[int], values: Iterable[object], device: int) -> None:
        """Launch on the current stream of `device`, with a value for each of the kernel's parameters."""
        x, y, z = (*grid, 1, 1)[:3]
        on_enter = _runtime.launch_enter_hook
        on_exit = _runtime.launch_exit_hook
        if getattr(on_enter, "calls", on_enter) or getattr(on_exit, "calls", on_exit):
            self.compiled[x, y, z](*values)
            return
        stream = driver.active.get_current_stream(device)
        self._launch(x, y, z, stream, self._function, self._metadata, None, None, None, *values)


def current_device() -> int:
    return driver.active.get_current_device()  # type: ignore[no-any-return]


def is_tritons_own(run: RunMethod) -> bool:
    """Return whether a kernel's `run` is the one that Triton defines, which no library has wrapped."""
    return run.__module__ == JITFunction.__module__ and not hasattr(run, "__wrapped__")


class DirectRun:
    """Does what a kernel's `run` does. `original` is that method, which makes each binary's first launch."""

    def __init__(self, kernel: JITFunction, original: RunMethod) -> None:
        self._kernel = kernel
        self._original = original
        self._binaries: dict[Hashable, LoadedBinary] = {}

    def run(self, *args: Any, **kwargs: Any) -> CompiledKernel:
        return self.launch(args, kwargs)

    def launch(self, args: Args, kwargs: Kwargs) -> CompiledKernel:
        """Launch with the arguments of `run`. Triton's own binder says which binary they need."""
        kernel = self._kernel
        if kwargs.get("warmup", True) or _needs_triton(kernel):
            return self._original(kernel, *args, **kwargs)
        device = driver.active.get_current_device()
        binder = kernel.device_caches[device][-1]
        arguments, specialisation, options = binder(*args, **kwargs)
        grid = options.pop("grid")
        key = (binder, kernel.hash, *specialisation, *options.items())
        try:
            binary = self._binaries[key]
        except (KeyError, TypeError):  # An option such as `extern_libs` has no hash.
            pass
        else:
            binary.start(grid(arguments) if callable(grid) else grid, arguments.values(), device)
            return binary.compiled
        compiled = self._original(kernel, *args, **kwargs)
        if _is_ready(compiled):
            with suppress(TypeError):
                self._binaries[key] = LoadedBinary(compiled)
        return compiled


class RepeatedRun:
    """Does what `direct_run` does, for calls that are known to have one form and to need one binary."""

    __slots__ = ("_binary", "_device", "_direct_run", "_in_order", "_kernel")

    def __init__(self, kernel: JITFunction, direct_run: DirectRun) -> None:
        self._kernel = kernel
        self._direct_run = direct_run
        self._device: int | None = None
        """The device on which the binary is loaded, once it is."""

    def launch(self, args: Args, kwargs: Kwargs) -> CompiledKernel:
        kernel = self._kernel
        device = driver.active.get_current_device()
        if _needs_triton(kernel):
            return self._direct_run.launch(args, kwargs)
        if device != self._device:
            return self._launch_and_keep(args, kwargs, device)
        values = self._in_order(args, kwargs)
        grid = kwargs["grid"]
        if callable(grid):
            grid = grid(dict(zip(kernel.arg_names, values, strict=False)))
        self._binary.start(grid, values, device)
        return self._binary.compiled

    def _launch_and_keep(self, args: Args, kwargs: Kwargs, device: int) -> CompiledKernel:
        compiled = self._direct_run.launch(args, kwargs)
        if self._device is None and _is_ready(compiled):
            self._binary: LoadedBinary = LoadedBinary(compiled)
            self._in_order: Ordering = parameter_ordering(self._kernel, args, kwargs)
            self._device = device
        return compiled


def parameter_ordering(kernel: JITFunction, args: Args, kwargs: Kwargs) -> Ordering:
    """Return the ordering for calls of this one's form, which Triton has accepted."""
    names = kernel.arg_names
    given = [*names[: len(args)], *kwargs]
    omitted = {name: value for name, value in defaults_of(kernel).items() if name not in given}
    defaults = tuple(omitted.values())
    pick = tuple_getter([[*given, *omitted].index(name) for name in names])
    return lambda args, kwargs: pick((*args, *kwargs.values(), *defaults))


def _is_ready(compiled: object) -> bool:
    """Return whether a launch gave a binary, and not None or the promise of one."""
    return type(compiled) is CompiledKernel


def _needs_triton(kernel: JITFunction) -> bool:
    """Return whether Triton has more to do than launch: to call hooks, to debug, or to raise an error."""
    for (name, _), (value, scope) in kernel.used_global_vals.items():
        if scope.get(name, _ABSENT) != value:
            return True
    return bool(
        kernel.pre_run_hooks
        or _runtime.debug
        or _runtime.add_stages_inspection_hook
        or _compilation.instrumentation_mode
    )
