"""Sees the launches of CuPy's `RawKernel` and `RawModule`. Their parameters are found in the source."""

import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from collectors.cuda.call import announce
from collectors.cuda.source import (
    IN_SCRIPT,
    SourceKernel,
    Variant,
    declaration,
    names_in,
    plain_name,
    three_axes,
    with_macros,
)
from collectors.errors import NotCovered
from collectors.launch import BLOCK_SIZES, Config

_DEFINITION = re.compile(r"(?m)^[ \t]*#[ \t]*define[ \t]+(\w+)[ \t]+\(?([1-9]\d*)\)?[ \t]*(?://.*)?$")
_OPTION = re.compile(r"-D\s*(\w+)=([1-9]\d*)")


@dataclass(frozen=True)
class _Code:
    text: str
    options: tuple[str, ...]
    file: str


def hook_cupy(cupy: Any) -> None:
    raw_kernel, raw_module = cupy.RawKernel, cupy.RawModule
    included = [f"-I{Path(cupy.__file__).with_name('_core')}/include"] if hasattr(cupy, "__file__") else []

    def code_of(text: str, options: Sequence[str]) -> _Code:
        return _Code(
            text, (*options, "-ftz=true", *included), sys._getframe(2).f_code.co_filename + IN_SCRIPT
        )

    def kernel(code: str, name: str, options: Sequence[str] = (), *rest: Any, **keywords: Any) -> Any:
        return _Kernel(raw_kernel(code, name, options, *rest, **keywords), code_of(code, options), name)

    def module(**keywords: Any) -> Any:
        own = raw_module(**keywords)  # One that is loaded from a binary has no source to tune.
        return (
            _Module(own, code_of(keywords["code"], keywords.get("options", ())))
            if keywords.get("code")
            else own
        )

    cupy.RawKernel, cupy.RawModule = kernel, module


class _Proxy:
    def __init__(self, original: Any, code: _Code, name: str = "") -> None:
        vars(self).update(_original=original, _code=code, _name=name)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._original, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._original, name, value)


class _Module(_Proxy):
    def get_function(self, name: str) -> Any:
        return _Kernel(self._original.get_function(name), self._code, name)

    def get_global(self, name: str) -> Any:
        raise NotCovered(
            f"the script sets the variable `{name}` through its address, which is not covered. "
            "Pass it as an argument, or declare it in a problem file."
        )


class _Kernel(_Proxy):
    def __call__(self, grid: Any, block: Any, args: Any, **keywords: Any) -> Any:
        own = Variant(
            self._code.text,
            self._name,
            self._code.options,
            three_axes(grid),
            three_axes(block),
            keywords.get("shared_mem", 0),
        )
        announce(_source_kernel(own, self._code.file), args, {})
        return self._original(grid, block, args, **keywords)


def _source_kernel(own: Variant, file: str) -> SourceKernel:
    """Its parameters are its positive integer macros and template arguments, and the sides of its block."""
    given = (found.groups() for option in own.options if (found := _OPTION.fullmatch(option)))
    macros = {name: int(value) for name, value in (*_DEFINITION.findall(own.source), *given)}
    arguments = [word.strip() for word in own.name.partition("<")[2].rstrip("> ").split(",")]
    declared = declaration(own.source, own.name)
    template = dict(
        zip(names_in(declared and declared[1], len(arguments), "template"), arguments, strict=True)
    )
    numbers = {name: int(word) for name, word in template.items() if re.fullmatch(r"[1-9]\d*", word)}
    sides = {name: size for name, size in zip(BLOCK_SIZES, own.block, strict=True) if size > 1}
    return SourceKernel(
        plain_name(own.name), file, sides | macros | numbers, partial(_variant, own, list(macros), template)
    )


def _variant(own: Variant, macros: Sequence[str], template: dict[str, str], config: Config) -> Variant:
    arguments = ", ".join(str(config.get(name, word)) for name, word in template.items())
    return Variant(
        with_macros(own.source, {name: config[name] for name in macros}),
        f"{plain_name(own.name)}<{arguments}>" if arguments else own.name,
        tuple(option for option in own.options if not _OPTION.fullmatch(option)),
        own.grid,
        tuple(int(config.get(name, size)) for name, size in zip(BLOCK_SIZES, own.block, strict=True)),
        own.shared_bytes,
    )
