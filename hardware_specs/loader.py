"""Finding a spec file by name or path, and following its `extends` chain."""

import os
import tomllib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from hardware_specs.checks import checked_spec, checked_text
from hardware_specs.files import read_toml, without_format
from hardware_specs.inheritance import inherit
from hardware_specs.names import match_name
from hardware_specs.spec import GpuSpec, SpecError

_GPU_FOLDER = Path(__file__).parent / "gpus"
_ARCHITECTURE_FOLDER = Path(__file__).parent / "architectures"
_FOLDERS = (_GPU_FOLDER, _ARCHITECTURE_FOLDER)
_MAX_CHAIN_FILES = 32

Reader = Callable[[Path], dict[str, Any]]


def load_gpu(name_or_path: str | Path, read: Reader = read_toml) -> GpuSpec:
    """Return the GPU with this short name or driver name, or the one that this TOML file describes.

    Raises SpecError for an unknown name and for any fault in a file.
    """
    path = name_or_path if isinstance(name_or_path, Path) else _locate(name_or_path, Path())
    values = _resolve(path, (), read)
    with _errors_prefixed_with(path):
        return checked_spec({"name": path.stem} | values)


def list_gpus() -> list[GpuSpec]:
    """Return every built-in GPU, ordered by name."""
    return [load_gpu(_GPU_FOLDER / f"{name}.toml") for name in _aliases_by_name()]


def _read_built_in(path: Path) -> dict[str, Any]:
    return tomllib.loads(path.read_text("utf-8"))


@cache
def _aliases_by_name() -> dict[str, tuple[str, ...]]:
    aliases = {}
    for path in sorted(_GPU_FOLDER.glob("*.toml"), key=lambda path: path.stem):
        with _errors_prefixed_with(path):
            aliases[path.stem] = tuple(_read_built_in(path).get("aliases", ()))
    return aliases


def _locate(text: str, folder: Path) -> Path:
    """Return the file that `text` stands for. A built-in name wins over a file that happens to share it."""
    path = folder / os.path.expanduser(text)
    if text.lower().endswith((".toml", ".csv")) or text.startswith((".", "~", os.sep)):
        return path
    try:
        return _GPU_FOLDER / f"{match_name(text, _aliases_by_name())}.toml"
    except SpecError:
        if os.path.isfile(path):
            return path
        raise


def _locate_parent(text: str, child: Path) -> Path:
    architectures = {path.stem: path for path in _ARCHITECTURE_FOLDER.glob("*.toml")}
    return architectures.get(text.lower()) or _locate(text, child.parent)


def _resolve(path: Path, descendants: tuple[Path, ...], read: Reader) -> dict[str, Any]:
    """Return the fields that `path` sets or inherits. `descendants` are the files that led to it."""
    parent = None
    with _errors_prefixed_with(path):
        table = without_format((_read_built_in if path.parent in _FOLDERS else read)(path))
        chain = (*descendants, path)
        if any(path.samefile(descendant) for descendant in descendants):
            cycle = " -> ".join(link.name for link in chain)
            raise SpecError(f"extends forms a cycle ({cycle}). Make one of them extend a built-in GPU.")
        if len(chain) > _MAX_CHAIN_FILES:
            raise SpecError(f"extends runs through more than {_MAX_CHAIN_FILES} files. Merge some of them.")
        if "extends" in table:
            parent = _locate_parent(checked_text("extends", table.pop("extends")), path)
            if not os.path.isfile(parent):
                raise SpecError(f"extends {parent}, which is not a file. Give a path relative to this file.")
    inherited = _resolve(parent, chain, read) if parent else {}
    if parent and parent.parent == _GPU_FOLDER and path.parent != _GPU_FOLDER:
        inherited["based_on"] = parent.stem
    with _errors_prefixed_with(path):
        return inherit(inherited, table)


@contextmanager
def _errors_prefixed_with(path: Path) -> Iterator[None]:
    try:
        yield
    except SpecError as error:
        raise SpecError(error if str(error).startswith(str(path)) else f"{path}: {error}") from error
