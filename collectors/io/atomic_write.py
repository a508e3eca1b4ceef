"""Writes a file so that it appears whole or not at all."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from collectors.errors import InputError, RunError


@contextmanager
def atomic_path(path: Path, cure: str) -> Iterator[Path]:
    """Yield a hidden path to write to, which then takes the place of `path`.

    A device or a pipe, such as /dev/stdout, is written as it is, and a link keeps pointing at its file.
    """
    target = Path(os.path.realpath(path))
    partial = target.with_name(f".{target.name[:200]}.{os.getpid()}")
    try:
        if _is_stream(path):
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
    with atomic_path(path, cure) as partial:
        partial.write_bytes(content)


def check_writable(path: Path, flag: str) -> None:
    """Raises InputError, naming `flag`, if the file could not be written. Call it before the work."""
    if path.is_dir() or not path.parent.is_dir():
        raise InputError(f"{flag} is {path}. Give a file, in a folder that exists.")
    if not _is_stream(path):
        check_folder(path.parent, flag)


def check_folder(folder: Path, flag: str) -> None:
    if cause := why_unwritable(folder):
        raise InputError(f"cannot write in {folder.resolve()}: {cause}. Choose another {flag}.")


def why_unwritable(folder: Path, size_bytes: int = 4096) -> str | None:
    """The reason that a write in `folder`, or in its nearest existing parent, fails. None if it works."""
    try:
        nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
        with tempfile.TemporaryFile(dir=nearest) as probe:
            probe.write(bytes(size_bytes))
    except OSError as error:
        return error.strerror
    return None


def _is_stream(path: Path) -> bool:
    return path.is_char_device() or path.is_fifo()
