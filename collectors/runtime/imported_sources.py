"""Digests the source that a host function may run: its file, and the files that this imports.

Nothing is imported to find them, so the digest is the same before and after the function's first call.
"""

import ast
import hashlib
import importlib.util
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path

from collectors.io.source import read_source

_FRAMEWORKS = frozenset({"numpy", "torch", "triton", "tuner", *sys.stdlib_module_names})
_INSTALLED = ("site-packages", "dist-packages")


@cache
def sources_digest(file: str, package: str) -> str:
    """`package` is the one that the file belongs to, if any. The digest is empty if the file has no source.

    The imports of an installed library are not followed further. Its version stands for them.
    """
    if not read_source(file):
        return ""
    parts = set()
    seen = set()
    waiting = [(file, package)]
    while waiting:
        path, package = waiting.pop()
        if path in seen:
            continue
        seen.add(path)
        tree = _parse(path)
        versions = _installed_versions(Path(path))
        parts.add(repr((ast.unparse(tree), versions)))
        if path == file or versions is None:
            specs = filter(None, map(_find, _imported_names(tree, package)))
            waiting += [
                (spec.origin, spec.parent or "")
                for spec in specs
                if spec.origin and spec.origin.endswith(".py")
            ]
    return hashlib.sha256("".join(sorted(parts)).encode()).hexdigest()[:24]


def _parse(path: str) -> ast.Module:
    with suppress(SyntaxError):
        return ast.parse(read_source(path))
    return ast.Module([], [])


def _imported_names(tree: ast.Module, package: str) -> Iterator[str]:
    """Yield the absolute name of everything that may be a module which the source imports."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):
                module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                yield module
                yield from (f"{module}.{alias.name}" for alias in node.names)


def _find(name: str) -> ModuleSpec | None:
    top, *inner = name.split(".")
    if top in _FRAMEWORKS:
        return None
    spec = None
    with suppress(ImportError, ValueError):
        spec = importlib.util.find_spec(top)
    for part in inner:
        folders = spec.submodule_search_locations if spec else None
        spec = PathFinder.find_spec(f"{spec.name}.{part}", list(folders)) if spec and folders else None
    return spec


def _installed_versions(path: Path) -> list[str] | None:
    """Return the names and versions of the distributions that a file may belong to, if it is installed."""
    for folder in path.parents:
        if folder.name in _INSTALLED:
            top = path.relative_to(folder).parts[0].removesuffix(".py")
            return sorted(entry.name for entry in folder.glob(f"{top}*.dist-info"))
    return None
