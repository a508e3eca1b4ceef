"""Describes the state of a file or a folder as a short text, which changes if a reader would notice.

A reader depends on one *aspect* of a path. One that only asks whether a file exists, for example, does not
depend on the file's content.
"""

import hashlib
import os
import stat
import time
from enum import StrEnum
from typing import NamedTuple

TIMESTAMP_TICK_NS = 3 * 10**9
"""The coarsest file systems keep times to 2 s, so two edits that are closer may get the same timestamp."""
_IMPORTABLE_ENDINGS = (".py", ".pyc", ".so", ".pth", ".dist-info", ".egg-info", ".egg-link")


class Aspect(StrEnum):
    """The property of a path that a reader depends on."""

    KIND = "kind"
    """Whether it exists, its type, its permissions, and where it points if it is a link."""
    STATUS = "status"
    """Its size and its timestamps. These also stand for the content of a file that has long been at rest."""
    LOADED = "loaded"
    """The status of code that a process had loaded before anyone watched."""
    CONTENT = "content"
    NAMES = "names"
    """All the names in a folder."""
    MODULES = "modules"
    """The names in a folder that matter to an import."""


class Input(NamedTuple):
    """An aspect of an absolute path, with the state in which it was found."""

    aspect: Aspect
    path: str
    state: str

    @classmethod
    def of(cls, aspect: Aspect, path: str) -> "Input":
        """Look at a path now. The state of one that cannot be reached is the error's number."""
        try:
            return cls(aspect, path, _DESCRIBERS[aspect](path))
        except OSError as error:
            return cls(aspect, path, f"error {error.errno}")

    def is_unchanged(self) -> bool:
        return Input.of(self.aspect, self.path) == self


def changed_since(status: os.stat_result, time_ns: int) -> bool:
    """Return whether a file may have changed after a moment. Unlike its mtime, its ctime cannot be set."""
    return status.st_ctime_ns > time_ns - TIMESTAMP_TICK_NS


def is_at_rest(status: os.stat_result) -> bool:
    """Return whether any further edit of a file is sure to change its status."""
    return not changed_since(status, time.time_ns())


def _describe_kind(path: str) -> str:
    mode = os.lstat(path).st_mode
    if not stat.S_ISLNK(mode):
        return f"{mode:o}"
    target = os.path.realpath(path)
    return _digest(os.fsencode(f"{os.readlink(path)} {target} {os.stat(target).st_mode}"))


def _describe_status(path: str) -> str:
    status = os.stat(path)
    return f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def _describe_content(path: str) -> str:
    if not os.path.isfile(path):  # Opening a pipe would block.
        return _describe_kind(path)
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _describe_names(path: str) -> str:
    return _digest(os.fsencode("/".join(sorted(os.listdir(path)))))


def _describe_modules(path: str) -> str:
    """Leave out other files, so that a log or a report beside a script changes nothing."""
    names = []
    for name in sorted(os.listdir(path)):
        if name.endswith(_IMPORTABLE_ENDINGS):
            names.append(name)
        elif name.isidentifier() and name != "__pycache__" and os.path.isdir(f"{path}/{name}"):
            is_package = os.path.exists(f"{path}/{name}/__init__.py")
            names.append(f"{name} {is_package}")
    return _digest(os.fsencode("/".join(names)))


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


_DESCRIBERS = {
    Aspect.KIND: _describe_kind,
    Aspect.STATUS: _describe_status,
    Aspect.LOADED: _describe_status,
    Aspect.CONTENT: _describe_content,
    Aspect.NAMES: _describe_names,
    Aspect.MODULES: _describe_modules,
}
