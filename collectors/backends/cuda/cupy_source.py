"""Wraps CuPy's `RawKernel` and `RawModule`, and finds the parameters of their kernels in the source.

Capture and serving both come here, so a served kernel is changed exactly as the checked one was. It imports
no torch, since a program that uses CuPy may have none.
"""

import re
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path
from types import ModuleType
from typing import Any

from collectors.backends.cuda.call_key import overlap_in_part
from collectors.backends.cuda.source import (
    IN_SCRIPT,
    SourceKernel,
    Variant,
    declaration,
    headers_of,
    names_in,
    plain_name,
    three_axes,
)
from collectors.records.config import BLOCK_SIZES, Config

_DEFINITION = re.compile(r"(?m)^([ \t]*#[ \t]*define[ \t]+(\w+)[ \t]+\(?)([1-9]\d*)(?=\)?[ \t]*(?://.*)?$)")
_OPTION = re.compile(r"^(-D\s*(\w+)=)([1-9]\d*)$")
"""A positive integer macro, in the source or as an option. The groups are the prefix, name and value."""
_IGNORED = re.compile(r"(?s)/\*.*?\*/|//[^\n]*|\b(?:__align__|alignas)\s*\([^()]*\)|\[[^\]]*\]")
"""Comments, alignments and the sizes of arrays, which may all hold parentheses."""
_DECLARATION = re.compile(r"(?:\b\w+\s+){0,3}\b(?:__device__|__managed__|static)\b[^;{}()=]*[;={]")
"""A declaration that has no parameters, and so is of a variable, with storage that may outlast a launch."""


@dataclass
class CupySource:
    """A source that a script gave CuPy to compile, which the kernels of one module share."""

    text: str
    options: tuple[str, ...]
    """With those that CuPy adds itself."""
    file: str
    uncovered: str
    """What the source needs that we cannot repeat, as a verb phrase."""
    rebuild: Callable[[Variant], Any]
    """Has CuPy make the kernel of another configuration, in the way that the script made its own."""

    def variant(self, name: str, grid: Sequence[int], block: Sequence[int], shared_bytes: int) -> Variant:
        """Return one kernel of the source, as the script launches it."""
        return Variant(self.text, name, self.options, three_axes(grid), three_axes(block), shared_bytes)


class KernelProxy:
    """Stands in for one of CuPy's kernels. A subclass says what a launch does."""

    original: Any
    source: CupySource
    kernel_name: str

    def __init__(self, original: Any, source: CupySource, kernel_name: str) -> None:
        vars(self).update(original=original, source=source, kernel_name=kernel_name)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.original, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self.original, name, value)

    def __reduce__(self) -> Any:
        """Have CuPy's own kernel pickled or copied, so that no other process needs our code."""
        return self.original.__reduce_ex__(2)


Wrap = Callable[[Any, CupySource, str], Any]
"""Takes one of CuPy's kernels, its source and its name. It gives what the script is to launch."""


class _ModuleProxy:
    """Stands in for a `RawModule`."""

    def __init__(self, original: Any, source: CupySource, wrap: Wrap) -> None:
        self.original = original
        self._source = source
        self._wrap = wrap

    def __getattr__(self, name: str) -> Any:
        return getattr(self.original, name)

    def __reduce__(self) -> Any:
        return self.original.__reduce_ex__(2)

    def get_function(self, name: str) -> Any:
        return self._wrap(self.original.get_function(name), self._source, name)

    def get_global(self, name: str) -> Any:
        self._source.uncovered = f"has its variable `{name}` set through its address"
        return self.original.get_global(name)


class _Constructor:
    """Takes the place of one of CuPy's classes, for making instances and for `isinstance`."""

    def __init__(self, original: Any, make: Callable[..., Any]) -> None:
        self.original = original
        self._make = make

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._make(sys._getframe(1).f_code.co_filename, *args, **kwargs)

    def __instancecheck__(self, value: object) -> bool:
        is_proxy = isinstance(value, KernelProxy | _ModuleProxy)
        return isinstance(vars(value)["original"] if is_proxy else value, self.original)

    def __mro_entries__(self, bases: tuple[object, ...]) -> tuple[type, ...]:
        return (self.original,)


def wrap_cupy_kernels(cupy: ModuleType, wrap: Wrap) -> None:
    """Pass each kernel that is made from now on through `wrap`, in place of any earlier `wrap`."""
    raw_kernel = vars(cupy).setdefault("RawKernel_before_tuner", cupy.RawKernel)
    raw_module = vars(cupy).setdefault("RawModule_before_tuner", cupy.RawModule)
    added = ["-ftz=true"]
    if hasattr(cupy, "__file__"):
        added.append(f"-I{Path(str(cupy.__file__)).with_name('_core')}/include")

    def source_of(script: str, text: str, options: Sequence[str], keywords: Mapping[str, Any]) -> CupySource:
        def rebuild(variant: Variant) -> Any:
            changed = {"code": variant.source, "options": variant.options[: len(options)]}
            if "name_expressions" not in keywords:
                return raw_kernel(**{**keywords, **changed, "name": variant.name})
            names = [variant.name] if keywords["name_expressions"] else None
            return raw_module(**{**keywords, **changed, "name_expressions": names}).get_function(variant.name)

        return CupySource(text, (*options, *added), script + IN_SCRIPT, _uncovered(text, keywords), rebuild)

    def make_kernel(
        script: str, code: str, name: str, options: Sequence[str] = (), *args: Any, **kwargs: Any
    ) -> Any:
        keywords = dict(zip(["backend"], args, strict=False)) | kwargs
        kernel = raw_kernel(code, name, options, *args, **kwargs)
        return wrap(kernel, source_of(script, code, options, keywords), name)

    def make_module(script: str, **kwargs: Any) -> Any:
        keywords = {"name_expressions": None} | kwargs
        source = source_of(script, kwargs.get("code") or "", kwargs.get("options", ()), keywords)
        return _ModuleProxy(raw_module(**kwargs), source, wrap)

    vars(cupy).update(
        RawKernel=_Constructor(raw_kernel, make_kernel), RawModule=_Constructor(raw_module, make_module)
    )


def _uncovered(text: str, keywords: Mapping[str, Any]) -> str:
    if not text:
        return "has no source"
    return "is launched cooperatively" if keywords.get("enable_cooperative_groups") else ""


@lru_cache(maxsize=64)
def source_obstacle(variant: Variant) -> str:
    """Say why another configuration of a source cannot be served, if so.

    It would be a module of its own, with its own copy of each of the source's variables.
    """
    folders = [option for option in variant.options if not option.endswith("_core/include")]
    texts = [variant.source, *headers_of(variant.source, folders).values()]
    for declared in _DECLARATION.findall(_IGNORED.sub("", "\n".join(texts))):
        if not re.search(r"\b(constexpr|__shared__)\b|\bconst\b[^*]*$", declared):
            return "its source has a variable that lasts from one launch to the next"
    return ""


def arguments_obstacle(arguments: Sequence[Any]) -> str:
    """Say why no configuration that was checked on copies of these arguments can be served, if so."""
    return "two of its arrays share a part of their memory" if overlap_in_part(arguments) else ""


def source_kernel(variant: Variant, file: str) -> SourceKernel:
    """Find a kernel's parameters: its integer macros and template arguments, and its block's sides."""
    template = _template_arguments(variant)
    numbers = {name: int(word) for name, word in template.items() if re.fullmatch(r"[1-9]\d*", word)}
    sides = {name: size for name, size in zip(BLOCK_SIZES, variant.block, strict=True) if size > 1}
    return SourceKernel(
        name=plain_name(variant.name),
        file=file,
        constants=sides | _integer_macros(variant) | numbers,
        variant=partial(_changed, variant, template),
    )


def _integer_macros(variant: Variant) -> dict[str, int]:
    """Return the macros that the source defines once as a positive integer, and those that options define."""
    defined = re.findall(r"#[ \t]*define[ \t]+(\w+)", variant.source)
    definitions = _DEFINITION.findall(variant.source)
    macros = {name: int(value) for _, name, value in definitions if defined.count(name) == 1}
    for option in variant.options:
        macros |= {name: int(value) for _, name, value in _OPTION.findall(option)}
    return macros


def _template_arguments(variant: Variant) -> dict[str, str]:
    """Return the text of each template argument in a kernel's name, by the name of its parameter."""
    inside_brackets = variant.name.partition("<")[2].removesuffix(">")
    words = [word.strip() for word in inside_brackets.split(",")]
    declared = declaration(variant.source, variant.name)
    names = names_in(declared and declared[1], len(words), "template")
    return dict(zip(names, words, strict=True))


def _changed(variant: Variant, template: Mapping[str, str], config: Config) -> Variant:
    """Change each value where it stands, so that the conditions around its definition still hold."""

    def with_new_value(definition: re.Match[str]) -> str:
        before, name, value = definition.groups()
        return f"{before}{config.get(name, value)}"

    arguments = ", ".join(str(config.get(name, word)) for name, word in template.items())
    sides = zip(BLOCK_SIZES, variant.block, strict=True)
    return replace(
        variant,
        source=_DEFINITION.sub(with_new_value, variant.source),
        name=f"{plain_name(variant.name)}<{arguments}>" if arguments else variant.name,
        options=tuple(_OPTION.sub(with_new_value, option) for option in variant.options),
        block=tuple(int(config.get(name, size)) for name, size in sides),
    )
