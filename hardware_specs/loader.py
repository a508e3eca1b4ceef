"""Loads the description of a GPU (a `GpuSpec`), given the name of a built-in GPU or the path of a file.

A spec file is TOML. With `extends` it names a *parent*, from which it takes every field that it does not
set. The parent is a built-in GPU (in `gpus/`), an architecture (in `architectures/`) or another file. So a
user's file may extend "H100", which extends "hopper", which extends "nvidia". The loader follows that
chain to its end, merges the files from there back down, and checks the result.
"""

import os
import tomllib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from hardware_specs.checks import checked_spec, checked_text
from hardware_specs.files import SpecTable, pop_format, read_toml
from hardware_specs.inheritance import inherit
from hardware_specs.names import match_name
from hardware_specs.spec import GpuSpec, SpecError

_GPU_FOLDER = Path(__file__).parent / "gpus"
_ARCHITECTURE_FOLDER = Path(__file__).parent / "architectures"
_BUILT_IN_FOLDERS = (_GPU_FOLDER, _ARCHITECTURE_FOLDER)
_MAX_CHAIN_FILES = 32

Reader = Callable[[Path], SpecTable]
"""A function that reads a user's spec file into a table."""


def load_gpu(name_or_path: str | Path, read: Reader = read_toml) -> GpuSpec:
    """Return the GPU with this short name or driver name, or the GPU that this file describes.

    `read` reads users' files, so that a caller can accept formats other than TOML.
    Raises SpecError for an unknown name and for any fault in a file.
    """
    path = name_or_path if isinstance(name_or_path, Path) else _locate(name_or_path, Path())
    values = _merged_fields(path, descendants=(), read=read)
    with _errors_prefixed_with(path):
        return checked_spec({"name": path.stem} | values)


def list_gpus() -> list[GpuSpec]:
    """Return every built-in GPU, ordered by name."""
    return [load_gpu(_GPU_FOLDER / f"{name}.toml") for name in _aliases_by_name()]


def _read_built_in(path: Path) -> SpecTable:
    """Read a file that ships with the package. Such a file is known to be UTF-8 with lower-case keys."""
    return tomllib.loads(path.read_text("utf-8"))


@cache
def _aliases_by_name() -> dict[str, tuple[str, ...]]:
    """Return the other names of each built-in GPU, by its short name, which is the stem of its file."""
    aliases = {}
    for path in sorted(_GPU_FOLDER.glob("*.toml"), key=lambda path: path.stem):
        with _errors_prefixed_with(path):
            aliases[path.stem] = tuple(_read_built_in(path).get("aliases", ()))
    return aliases


def _locate(name_or_path: str, folder: Path) -> Path:
    """Return the file for a GPU's name, or for a path relative to `folder`.

    A built-in name wins over a file that happens to have the same name.
    """
    path = folder / os.path.expanduser(name_or_path)
    has_file_suffix = name_or_path.lower().endswith((".toml", ".csv"))
    if has_file_suffix or name_or_path.startswith((".", "~", os.sep)):
        return path
    try:
        short_name = match_name(name_or_path, _aliases_by_name())
    except SpecError:
        if os.path.isfile(path):
            return path
        raise
    return _GPU_FOLDER / f"{short_name}.toml"


def _locate_parent(extends: str, child: Path) -> Path:
    """Return the file that the `extends` of the file `child` names: an architecture, a GPU or a path."""
    architectures = {path.stem: path for path in _ARCHITECTURE_FOLDER.glob("*.toml")}
    parent = architectures.get(extends.lower()) or _locate(extends, child.parent)
    if not os.path.isfile(parent):
        raise SpecError(f"extends {parent}, which is not a file. Give a path relative to this file.")
    return parent


def _merged_fields(path: Path, descendants: tuple[Path, ...], read: Reader) -> SpecTable:
    """Return the fields that a file sets or inherits. `descendants` are the files that led to this one."""
    parent = None
    with _errors_prefixed_with(path):
        table = _read_built_in(path) if path.parent in _BUILT_IN_FOLDERS else read(path)
        pop_format(table)
        _check_chain(path, descendants)
        if "extends" in table:
            extends = checked_text("extends", table.pop("extends"))
            parent = _locate_parent(extends, path)

    inherited: SpecTable = {}
    if parent:
        inherited = _merged_fields(parent, (*descendants, path), read)
        if parent.parent == _GPU_FOLDER and path.parent != _GPU_FOLDER:
            inherited["based_on"] = parent.stem
    with _errors_prefixed_with(path):
        return inherit(inherited, table)


def _check_chain(path: Path, descendants: tuple[Path, ...]) -> None:
    """Raise SpecError if the chain of `extends` has come back to a file, or is too long."""
    chain = (*descendants, path)
    if any(path.samefile(descendant) for descendant in descendants):
        cycle = " -> ".join(link.name for link in chain)
        raise SpecError(f"extends forms a cycle ({cycle}). Make one of them extend a built-in GPU.")
    if len(chain) > _MAX_CHAIN_FILES:
        raise SpecError(f"extends runs through more than {_MAX_CHAIN_FILES} files. Merge some of them.")


@contextmanager
def _errors_prefixed_with(path: Path) -> Iterator[None]:
    """Make the message of any SpecError raised in the block start with a file's path."""
    try:
        yield
    except SpecError as error:
        message = str(error)
        if not message.startswith(str(path)):
            message = f"{path}: {message}"
        raise SpecError(message) from error
