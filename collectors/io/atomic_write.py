"""Writes a file so that it appears whole or not at all, and checks beforehand that a write can succeed.

The content goes to a hidden file in the same folder, which is then renamed. A rename within one folder is
atomic, so a reader or a crash never meets half a file.

In this module a `cure` is the sentence of an error message that tells the user what to do, and a `flag` is
the command-line option with which the user chose the path.
"""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from collectors.errors import InputError, RunError

_MAX_KEPT_NAME_CHARACTERS = 200
"""A hidden file's name is cut to this, to leave room for the process id within a file system's limit."""


@contextmanager
def atomic_path(path: Path, cure: str) -> Iterator[Path]:
    """Yield a hidden path to write to, and rename that file to `path` if the block succeeds.

    A device or a pipe, such as /dev/stdout, is written directly. A symbolic link keeps pointing at its file.
    Raises RunError if the file cannot be written.
    """
    target = Path(os.path.realpath(path))
    partial = target.with_name(f".{target.name[:_MAX_KEPT_NAME_CHARACTERS]}.{os.getpid()}")
    try:
        if _is_device_or_pipe(path):
            yield path
            return
        target.parent.mkdir(parents=True, exist_ok=True)
        yield partial
        partial.replace(target)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else error
        raise RunError(f"cannot write {path}: {cause}. {cure}") from None
    finally:
        with suppress(OSError):
            partial.unlink()


def write_atomically(path: Path, content: bytes, cure: str = "Choose another place.") -> None:
    """Write a whole file, or raise RunError and leave any previous file as it was."""
    with atomic_path(path, cure) as partial:
        partial.write_bytes(content)


def check_writable(path: Path, flag: str) -> None:
    """Raise InputError if a file could not be written. Commands call this before they start long work."""
    if path.is_dir() or not path.parent.is_dir():
        raise InputError(f"{flag} is {path}. Give a file, in a folder that exists.")
    if not _is_device_or_pipe(path):
        check_folder(path.parent, flag)


def check_folder(folder: Path, flag: str) -> None:
    """Raise InputError if no file could be written in a folder."""
    if cause := why_unwritable(folder):
        raise InputError(f"cannot write in {folder.resolve()}: {cause}. Choose another {flag}.")


def why_unwritable(folder: Path, size_bytes: int = 4096) -> str | None:
    """Write a temporary file in a folder, and return the reason for a failure, or None on success.

    If the folder does not exist yet, its nearest existing parent is tried.
    """
    try:
        nearest_existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
        with tempfile.TemporaryFile(dir=nearest_existing) as probe:
            probe.write(bytes(size_bytes))
    except OSError as error:
        return error.strerror
    return None


def _is_device_or_pipe(path: Path) -> bool:
    return path.is_char_device() or path.is_fifo()
