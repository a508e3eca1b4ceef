"""Makes a live kernel from transformed source, and turns a call of the script's kernel into one of that."""

import __future__

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import triton.language

from collectors.backends.triton.grid_function import grid_for
from collectors.backends.triton.source_lines import register_source
from collectors.records.config import Config, ConfigKey, config_key
from collectors.runtime import triton_api
from collectors.runtime.arguments import Args, Kwargs
from collectors.runtime.direct_launch import LoadedBinary
from collectors.runtime.triton_api import JITFunction
from collectors.source.edits import Unpatchable
from collectors.transforms.kernel_code import KernelCode
from collectors.transforms.knobs import DescriptorOf, Knob
from collectors.transforms.passes import knob_settings, opened


@dataclass(frozen=True)
class KernelCall:
    """All that a launch takes."""

    kernel: JITFunction
    arguments: Kwargs
    """A value for each of the kernel's parameters, and then the compiler's options."""
    grid: tuple[int, ...]


class TransformedBinary:
    """The loaded binary of a transformed kernel, for one distinct call. It is started as the script's is."""

    def __init__(self, kernel: JITFunction, args: Args, kwargs: Kwargs, transformations: Config) -> None:
        """Take the arguments of the kernel's `run`. Raises Unpatchable, or what the compiler raises."""
        keywords = {name: value for name, value in kwargs.items() if name not in ("grid", "warmup")}
        arguments = triton_api.bind(kernel, args, keywords)
        call = KernelCall(kernel, arguments, grid_for(kwargs["grid"], arguments))
        transformed = transformed_call(call, transformations)
        self._binary = LoadedBinary(
            triton_api.compile_as_called(
                transformed.kernel, (), transformed.arguments | {"grid": transformed.grid}
            )
        )
        self._grid = transformed.grid
        knobs, _ = _knobs_of(transformed.kernel, call, transformations)
        self._added_values = [transformed.arguments[name] for name in knobs]
        self._described: list[tuple[int, int]] = []
        """For each descriptor, its position among the added values, and its tensor's among the others."""
        for position, knob in enumerate(knobs.values()):
            if isinstance(knob, DescriptorOf):
                self._described.append((position, kernel.arg_names.index(knob.argument)))
                self._added_values[position].base = None  # It would keep the first call's tensor alive.

    def start(self, grid: Sequence[int], values: Args, device: int) -> None:
        """Launch with a value for each parameter of the script's kernel. `grid` must be the first call's."""
        added_values = self._added_values.copy()
        for position, tensor_position in self._described:
            added_values[position] = triton_api.rebased(added_values[position], values[tensor_position])
        self._binary.start(self._grid, (*values, *added_values), device)


def transformed_call(call: KernelCall, transformations: Config) -> KernelCall:
    """Return the same call of the transformed kernel. Raises Unpatchable."""
    if not transformations:
        return call
    kernel = _with_knobs(call.kernel, config_key(transformations))
    knobs, grid = _knobs_of(kernel, call, transformations)
    knob_values = {name: _value_of(knob, call.arguments) for name, knob in knobs.items()}
    return KernelCall(kernel, call.arguments | knob_values, grid)


def _knobs_of(
    kernel: JITFunction, call: KernelCall, transformations: Config
) -> tuple[dict[str, Knob], tuple[int, ...]]:
    """Return the setting of each parameter that a transformed kernel adds to a call, and its grid."""
    integers = {name: value for name, value in call.arguments.items() if type(value) is int}
    settings = knob_settings(transformations, integers, call.grid)
    defaults = triton_api.defaults_of(kernel)
    added_names = kernel.arg_names[len(call.kernel.arg_names) :]
    return {name: settings.knobs.get(name, defaults[name]) for name in added_names}, settings.grid


def _value_of(knob: Knob, arguments: Kwargs) -> object:
    """Return what a launch passes for a knob."""
    if isinstance(knob, DescriptorOf):
        return triton_api.matrix_descriptor(arguments[knob.argument], knob.shape, knob.block)
    return knob


def code_of(kernel: JITFunction) -> KernelCode:
    """Return the source of a kernel and its helpers. Raises Unpatchable."""
    scope = _scope_of(kernel)
    aliases = [name for name, value in scope.items() if value is triton.language]
    if not aliases:
        raise Unpatchable("its module has no name for `triton.language`")

    def text_of(name: str) -> str | None:
        function = scope.get(name)
        is_own = isinstance(function, JITFunction) and function.fn.__globals__ is kernel.fn.__globals__
        return function.src if is_own and function.__name__ == name else None  # type: ignore[union-attr]

    return KernelCode.gather(kernel.__name__, text_of, tl=aliases[0])


def kernel_from(code: KernelCode, original: JITFunction) -> JITFunction:
    """Define the functions of some code beside the kernel that it came from, and return the new kernel."""
    originals = _scope_of(original)
    scope = dict(originals)
    for name, text in code.texts.items():
        source_function = originals.get(name, original)  # A new helper is made of the kernel's own code.
        path = register_source(text, source_function.src, *triton_api.place_of(source_function))
        exec(compile(text, path, "exec", __future__.annotations.compiler_flag), scope)
        function = scope[name]
        function.__annotations__ |= source_function.fn.__annotations__
        scope[name] = JITFunction(function, **triton_api.jit_options(originals.get(name)))
    return scope[code.kernel]


@cache
def _with_knobs(kernel: JITFunction, transformations: ConfigKey) -> JITFunction:
    return kernel_from(opened(code_of(kernel), dict(transformations)), kernel)


def _scope_of(kernel: JITFunction) -> dict[str, Any]:
    """Return the names that a kernel's code can use, with the kernel itself free of any wrappers."""
    return {**triton_api.scope_of(kernel), kernel.__name__: kernel}
