"""Sees the launches of CuPy's `RawKernel` and `RawModule`. Their parameters are found in the source."""

import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from collectors.backends.cuda.call import announce, passing_over_uncovered
from collectors.backends.cuda.source import (
    IN_SCRIPT,
    SourceKernel,
    Variant,
    declaration,
    names_in,
    plain_name,
    three_axes,
)
from collectors.errors import NotCovered
from collectors.records.config import BLOCK_SIZES, Config

_DEFINITION = re.compile(r"(?m)^([ \t]*#[ \t]*define[ \t]+(\w+)[ \t]+\(?)([1-9]\d*)(?=\)?[ \t]*(?://.*)?$)")
_OPTION = re.compile(r"^(-D\s*(\w+)=)([1-9]\d*)$")
"""The groups of both are all before the value, the name, and the value."""


@dataclass
class _Code:
    text: str
    options: tuple[str, ...]
    file: str
    uncovered: str
    """What it needs that we cannot repeat, as a verb phrase."""


def hook_cupy(cupy: Any) -> None:
    raw_kernel, raw_module = cupy.RawKernel, cupy.RawModule
    included = [f"-I{Path(cupy.__file__).with_name('_core')}/include"] if hasattr(cupy, "__file__") else []

    def code_of(text: str, options: Sequence[str], keywords: Mapping[str, Any]) -> _Code:
        uncovered = "is launched cooperatively" * keywords.get("enable_cooperative_groups", False)
        file = sys._getframe(2).f_code.co_filename + IN_SCRIPT
        return _Code(text, (*options, "-ftz=true", *included), file, uncovered if text else "has no source")

    class RawKernel(_Kernel):
        def __init__(
            self, code: str, name: str, options: Sequence[str] = (), *rest: Any, **keywords: Any
        ) -> None:
            super().__init__(
                raw_kernel(code, name, options, *rest, **keywords), code_of(code, options, keywords), name
            )

    class RawModule(_Module):
        def __init__(self, **keywords: Any) -> None:
            code = code_of(keywords.get("code", ""), keywords.get("options", ()), keywords)
            super().__init__(raw_module(**keywords), code)

    cupy.RawKernel, cupy.RawModule = RawKernel, RawModule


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
        self._code.uncovered = f"has its variable `{name}` set through its address"
        return self._original.get_global(name)


class _Kernel(_Proxy):
    def __call__(self, grid: Any, block: Any, args: Any, **keywords: Any) -> Any:
        code, geometry = self._code, (three_axes(grid), three_axes(block), keywords.get("shared_mem", 0))
        with passing_over_uncovered():
            if code.uncovered:
                raise NotCovered(
                    f"{self._name} {code.uncovered}, which is not covered. A problem file may do."
                )
            announce(
                _source_kernel(Variant(code.text, self._name, code.options, *geometry), code.file), args, {}
            )
        return self._original(grid, block, args, **keywords)


def _source_kernel(own: Variant, file: str) -> SourceKernel:
    """Its parameters are its positive integer macros and template arguments, and the sides of its block."""
    defined = re.findall(r"#[ \t]*define[ \t]+(\w+)", own.source)
    macros = {
        name: int(value) for _, name, value in _DEFINITION.findall(own.source) if defined.count(name) == 1
    }
    macros |= {name: int(value) for option in own.options for _, name, value in _OPTION.findall(option)}
    arguments = [word.strip() for word in own.name.partition("<")[2].removesuffix(">").split(",")]
    declared = declaration(own.source, own.name)
    template = dict(
        zip(names_in(declared and declared[1], len(arguments), "template"), arguments, strict=True)
    )
    numbers = {name: int(word) for name, word in template.items() if re.fullmatch(r"[1-9]\d*", word)}
    sides = {name: size for name, size in zip(BLOCK_SIZES, own.block, strict=True) if size > 1}
    return SourceKernel(
        plain_name(own.name), file, sides | macros | numbers, partial(_variant, own, template)
    )


def _variant(own: Variant, template: Mapping[str, str], config: Config) -> Variant:
    """Each value is changed where it stands, so that conditions around its definition still hold."""

    def changed(definition: re.Match[str]) -> str:
        return f"{definition[1]}{config.get(definition[2], definition[3])}"

    arguments = ", ".join(str(config.get(name, word)) for name, word in template.items())
    return replace(
        own,
        source=_DEFINITION.sub(changed, own.source),
        name=f"{plain_name(own.name)}<{arguments}>" if arguments else own.name,
        options=tuple(_OPTION.sub(changed, option) for option in own.options),
        block=tuple(int(config.get(name, size)) for name, size in zip(BLOCK_SIZES, own.block, strict=True)),
    )
