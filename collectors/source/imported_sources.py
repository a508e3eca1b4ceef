"""Digests all the source that a host function may run: its file, and the files that this file imports.

A host function is a Python function that is tuned together with the kernels that it launches. The digest is
part of its key, so a stored result lapses when any of that code changes. Imports are found by reading the
source and searching the module path. Nothing is imported, so the digest is the same before and after the
function's first call.
"""

import ast
import hashlib
import importlib.util
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

from collectors.source.syntax import DIGEST_LENGTH
from collectors.source.text import read_source

_IGNORED_PACKAGES = frozenset({"numpy", "torch", "triton", "tuner", *sys.stdlib_module_names})
_INSTALL_FOLDERS = ("site-packages", "dist-packages")


class _ModuleFile(NamedTuple):
    """The source file of a module."""

    path: str
    package: str
    """The package against which the file's relative imports are resolved. Empty if there is none."""


@cache
def sources_digest(file: str, package: str) -> str:
    """Return a digest of a file's code and of the code that it imports, or "" if the file has no source.

    `package` is the package that the file belongs to, if any. The imports of an installed library are not
    followed further, since its version stands for them. Comments and layout do not count.
    """
    if not read_source(file):
        return ""
    descriptions = set()
    visited_paths = set()
    waiting = [_ModuleFile(file, package)]
    while waiting:
        module = waiting.pop()
        if module.path in visited_paths:
            continue
        visited_paths.add(module.path)
        tree = _parse(module.path)
        versions = _installed_versions(Path(module.path))
        descriptions.add(repr((ast.unparse(tree), versions)))
        if module.path == file or versions is None:
            for name in _imported_names(tree, module.package):
                waiting += _files_of(name)
    return hashlib.sha256("".join(sorted(descriptions)).encode()).hexdigest()[:DIGEST_LENGTH]


def _parse(path: str) -> ast.Module:
    """Parse a file. A file that is not Python counts as empty."""
    try:
        return ast.parse(read_source(path))
    except SyntaxError:
        return ast.Module(body=[], type_ignores=[])


def _imported_names(tree: ast.Module, package: str) -> Iterator[str]:
    """Yield the absolute name of everything that the source imports and that may be a module."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            try:
                module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            except ImportError:
                continue
            yield module
            yield from (f"{module}.{alias.name}" for alias in node.names)


@cache
def _files_of(module_name: str) -> list[_ModuleFile]:
    """Return the source files that a dotted name may stand for. There are none if it names no module."""
    top_name, *inner_names = module_name.split(".")
    if top_name in _IGNORED_PACKAGES:
        return []
    try:
        spec = importlib.util.find_spec(top_name)  # Given a dotted name, this would import the package.
    except (ImportError, ValueError):
        return []
    if not spec:
        return []
    possible = []
    if inner_names:
        for folder in spec.submodule_search_locations or ():
            stem = Path(folder, *inner_names)
            possible.append((stem / "__init__.py", module_name))
            possible.append((stem.with_suffix(".py"), module_name.rpartition(".")[0]))
    else:
        possible.append((Path(spec.origin or ""), spec.parent or ""))
    return [
        _ModuleFile(str(path), package)
        for path, package in possible
        if path.suffix == ".py" and path.is_file()
    ]


def _installed_versions(path: Path) -> list[str] | None:
    """Return the distributions, with versions, that a file may belong to, or None if it is not installed."""
    for folder in path.parents:
        top_name = path.relative_to(folder).parts[0].removesuffix(".py")
        versions = [name for name in _distributions_in(folder) if name.startswith(top_name)]
        if versions or folder.name in _INSTALL_FOLDERS:
            return versions
    return None


@cache
def _distributions_in(folder: Path) -> list[str]:
    return sorted(entry.name for entry in folder.glob("*.dist-info"))
