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
from pathlib import Path

from collectors.source.text import read_source

_FRAMEWORKS = frozenset({"numpy", "torch", "triton", "tuner", *sys.stdlib_module_names})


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
            waiting += [module for name in _imported_names(tree, package) for module in _sources_of(name)]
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


@cache
def _sources_of(name: str) -> list[tuple[str, str]]:
    """Return the file of a module with the name of its package, or nothing if it is no module of source."""
    top, *inner = name.split(".")
    spec = None
    with suppress(ImportError, ValueError):
        spec = None if top in _FRAMEWORKS else importlib.util.find_spec(top)
    if not spec:
        return []
    options = [] if inner else [(Path(spec.origin or ""), spec.parent or "")]
    for folder in spec.submodule_search_locations or () if inner else ():
        stem = Path(folder, *inner)
        options += [(stem / "__init__.py", name), (stem.with_suffix(".py"), name.rpartition(".")[0])]
    return [(str(path), package) for path, package in options if path.suffix == ".py" and path.is_file()]


def _installed_versions(path: Path) -> list[str] | None:
    """Return the names and versions of the distributions that a file may belong to, if it is installed."""
    for folder in path.parents:
        top = path.relative_to(folder).parts[0].removesuffix(".py")
        if versions := [name for name in _distributions_in(folder) if name.startswith(top)]:
            return versions
        if folder.name in ("site-packages", "dist-packages"):
            return []
    return None


@cache
def _distributions_in(folder: Path) -> list[str]:
    return sorted(entry.name for entry in folder.glob("*.dist-info"))
