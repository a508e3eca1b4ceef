"""Notices that a script is about to change a file that it did not make, and has the original kept.

Python announces each such change of its own as an *audit event*, whichever library asks for it. Libraries
that write from native code announce nothing, so the usual ones are wrapped. Other programs are not seen.
"""

import math
import os
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Collection, Iterator
from functools import cache, partial, wraps
from pathlib import Path
from types import ModuleType
from typing import Any

from collectors.blame import foreign_code
from collectors.imports import when_imported
from collectors.inputs import journal
from collectors.io.originals import ORIGINALS, files_under

_NATIVE_WRITERS = (
    ("torch", "save", "f"),
    ("torch.serialization", "save", "f"),
    ("torch.jit", "save", "f"),
    ("safetensors", "serialize_file", "filename"),
    ("pyarrow.parquet", "write_table", "where"),
    ("pyarrow.feather", "write_feather", "dest"),
)
"""Functions that replace a file: the module, the name, and the second parameter, which is the path."""
_SYSTEM_FOLDERS = ("/dev", "/proc", "/sys")
_CACHE_VARIABLES = (
    "TRITON_CACHE_DIR",
    "TORCHINDUCTOR_CACHE_DIR",
    "TORCH_EXTENSIONS_DIR",
    "XDG_CACHE_HOME",
    "HF_HOME",
)
_CACHE_PREFIXES = (
    "__pycache__",
    ".cache",
    ".cupy",
    ".pytest_cache",
    "pytest-of-",
    "torchinductor_",
    journal.FOLDER_PREFIX,
)
"""How the names of folders begin whose files are only caches or scratch."""

_AnyPath = str | bytes | os.PathLike[Any]


class FileWatch:
    """The handler of the audit events of one process."""

    def __init__(self) -> None:
        self._changed: dict[Path, None] = {}
        """The user's files that have been changed or removed, in order."""
        self._made: set[Path] = set()
        """The files and folders that this process has made, which have no original."""
        self.started_s = math.inf
        """The Unix time at which watching began."""
        self._thread = threading.local()
        self._handlers: dict[str, Callable[..., None]] = {
            "open": self._before_open,
            "os.truncate": self._before_truncate,
            "os.remove": self._before_remove,
            "os.rename": self._before_rename,
            "os.mkdir": self._before_mkdir,
        }

    def on_event(self, event: str, arguments: tuple[object, ...]) -> None:
        """Handle any audit event. If an original cannot be kept, the OSError prevents the change."""
        if event not in self._handlers or not ORIGINALS.folder or getattr(self._thread, "is_busy", False):
            return
        self._thread.is_busy = True
        try:
            with foreign_code:
                self._handlers[event](*arguments)
        finally:
            self._thread.is_busy = False

    def warnings(self, on_gpu: bool) -> Iterator[str]:
        """Say which of the user's files were changed, and which new ones hold no real results."""
        if self._changed:
            yield f"The script changed {_listed(self._changed)}. Your files are put back as the command ends."
        if on_gpu or not ORIGINALS.folder:
            return
        made = self._made - self._changed.keys()
        nearby = [path for path in made if path.is_relative_to(ORIGINALS.folder.parent)]
        if new_files := sorted(path for path in nearby if os.path.isfile(path) and not _is_disposable(path)):
            yield f"The script made {_listed(new_files)}. No kernel ran, so any results there are not real."

    def _before_open(self, name: object, mode: object, flags: int) -> None:
        if flags & os.O_ACCMODE == os.O_RDONLY or not isinstance(name, str | bytes | os.PathLike):
            return
        path = Path(os.path.realpath(os.fsdecode(name)))
        if not os.path.exists(path):
            self._made.add(path)
        elif path.is_file() and os.access(path, os.W_OK) and not flags & os.O_EXCL and self._keep(path):
            ORIGINALS.detach(path, with_contents=not flags & os.O_TRUNC)

    def _before_truncate(self, name: object, length: int) -> None:
        self._before_open(name, None, os.O_WRONLY)

    def _before_remove(self, name: _AnyPath, folder_descriptor: int) -> None:
        path = _entry(name, folder_descriptor)
        if path.is_symlink() or path.is_file():
            self._keep(path)

    def _before_rename(self, old: _AnyPath, new: _AnyPath, old_descriptor: int, new_descriptor: int) -> None:
        source = _entry(old, old_descriptor)
        if not self._is_made_here(source):
            for path in files_under(source):
                if self._keep(path):
                    ORIGINALS.detach(path, with_contents=True)
        self._before_remove(new, new_descriptor)
        self._before_mkdir(new, 0, new_descriptor)

    def _before_mkdir(self, name: _AnyPath, mode: int, folder_descriptor: int) -> None:
        path = _entry(name, folder_descriptor)
        if not os.path.lexists(path):
            self._made.add(path)

    def _keep(self, path: Path) -> bool:
        """Keep a file if it is the user's, and return whether it is. An empty one may be another's lock."""
        if self._is_made_here(path) or _is_disposable(path):
            return False
        status = path.lstat()
        is_new = status.st_mtime > self.started_s
        if not status.st_size or (is_new and _is_temporary(path)):  # A compiler, say, has made it unseen.
            return False
        ORIGINALS.keep(path)
        self._changed[path] = None
        return True

    def _is_made_here(self, path: Path) -> bool:
        return not self._made.isdisjoint((path, *path.parents))


FILE_WATCH = FileWatch()


@cache
def watch_files() -> None:
    """Keep the originals of the files that this process changes from now on."""
    FILE_WATCH.started_s = time.time()
    sys.addaudithook(FILE_WATCH.on_event)
    for module, function, parameter in _NATIVE_WRITERS:
        when_imported(module, partial(_announce_writes, function, parameter))


def _announce_writes(function: str, parameter: str, module: ModuleType) -> None:
    write = getattr(module, function, None)
    if not write:  # torch 2.16 has no `jit.save`.
        return

    @wraps(write)
    def announce_and_write(*args: object, **kwargs: object) -> object:
        name = args[1] if len(args) > 1 else kwargs.get(parameter)
        FILE_WATCH.on_event("open", (name, None, os.O_WRONLY | os.O_TRUNC))
        return write(*args, **kwargs)

    setattr(module, function, announce_and_write)


def _listed(paths: Collection[Path]) -> str:
    first = next(iter(paths)).name
    return first if len(paths) == 1 else f"{first} and {len(paths) - 1} more"


def _entry(name: _AnyPath, folder_descriptor: int) -> Path:
    """Return the absolute path of a folder's entry, which may itself be a symbolic link."""
    path = Path(f"/proc/self/fd/{folder_descriptor}" if folder_descriptor >= 0 else ".", os.fsdecode(name))
    return Path(os.path.realpath(path.parent), path.name)


def _is_temporary(path: Path) -> bool:
    """Return whether a file is in the system's temporary folder, and not in the working folder."""
    assert ORIGINALS.folder
    is_in_temporary_folder = path.is_relative_to(os.path.realpath(tempfile.gettempdir()))
    return is_in_temporary_folder and not path.is_relative_to(ORIGINALS.folder.parent)


def _is_disposable(path: Path) -> bool:
    """Return whether a file is the system's or a cache's. The working folder may itself be in a cache."""
    assert ORIGINALS.folder
    caches = [os.path.realpath(os.environ[name]) for name in _CACHE_VARIABLES if os.environ.get(name)]
    folders = [Path(folder) for folder in (*_SYSTEM_FOLDERS, *caches)]
    folders += [folder for folder in path.parents if folder.name.startswith(_CACHE_PREFIXES)]
    working = ORIGINALS.folder.parent
    return any(path.is_relative_to(folder) for folder in folders if not working.is_relative_to(folder))
