"""Keeps the original of each file that a user's script changes, and puts it back afterwards.

A script's results are not real while we run it: kernels are skipped on the fake GPU, Kernel Tuner's times are
made up, and a run on a GPU may be cut short. The script still writes to the real paths, so that compilers and
libraries read what it wrote. `collectors.capture.file_watch` calls `keep` just before each change.

The originals lie in one folder, under their absolute paths. Each process that has kept one holds a shared
lock on that folder until it ends. They are put back once nobody holds it, so commands may run side by side.
"""

import fcntl
import os
import shutil
import sys
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path

FOLDER_NAME = ".tuner-originals"
REPLACED_FOLDER_NAME = "tuner-replaced"
"""In Triton's cache, it keeps the files that originals replace. Another program may have written to them."""
LOCK_CHECK_S = 0.01


class Originals:
    """The folder of originals, as one process uses it."""

    def __init__(self) -> None:
        self.folder: Path | None = None
        """Nothing is kept while this is None."""
        self._descriptor: int | None = None
        """The open folder, which carries this process's lock."""
        self._sharing = threading.Lock()
        os.register_at_fork(after_in_child=self._unlock)

    def start(self) -> None:
        """Choose the folder, for this process and its forks. Rescue what a machine's crash has left there."""
        parent = os.getcwd() if os.access(".", os.W_OK) else os.environ["TRITON_CACHE_DIR"]
        self.folder = Path(os.path.realpath(parent), FOLDER_NAME)
        if self._lock_alone(self.folder):  # The user may have newer results by now, so nothing is put back.
            rescued = tempfile.mkdtemp(prefix="tuner-originals-", dir=parent)
            self.folder.rename(rescued)
            _tell(f"an earlier command was killed after its script changed files. They are in {rescued}.")
        self._unlock()

    def keep(self, path: Path) -> None:
        """Keep a file or a symbolic link, unless an earlier version is kept. Raises OSError."""
        kept = self._place_of(path)
        if os.path.lexists(kept):
            return
        kept.parent.mkdir(parents=True, exist_ok=True)
        try:
            os.link(path, kept, follow_symlinks=False)
        except FileExistsError:
            pass
        except OSError:  # It is on another file system, or on one with no hard links.
            self._keep_copy(path, kept)

    def detach(self, path: Path, with_contents: bool) -> None:
        """Give a kept file's path to a new file, so that writing there leaves the original as it is."""
        if path.is_symlink() or not os.path.samefile(path, self._place_of(path)):
            return
        partial = path.with_name(_partial_name())
        try:
            partial.touch()
            if with_contents:
                shutil.copyfile(path, partial)
            shutil.copystat(path, partial)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)

    def put_back(self, patience_s: float = 0.0) -> None:
        """Put every original back, if no other process holds the folder, or none does after `patience_s`."""
        folder = self.folder
        if not folder:
            return
        deadline = time.monotonic() + patience_s
        while not self._lock_alone(folder):
            if time.monotonic() >= deadline or not folder.exists():
                self._unlock()
                return
            time.sleep(LOCK_CHECK_S)
        try:
            replaced = Path(os.environ["TRITON_CACHE_DIR"], REPLACED_FOLDER_NAME, str(time.time_ns()))
            replaced.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            for kept in files_under(folder / "files"):
                relative_path = kept.relative_to(folder / "files")
                path = Path("/", relative_path)
                _set_aside(path, replaced / relative_path)
                _move_back(kept, path)
            if replaced.exists():
                _tell(f"your files are back. The changed versions are in {replaced}, which you may delete.")
            shutil.rmtree(folder)
        except OSError as error:
            _tell(f"cannot put back a file that the script changed: {error}. The original is in {folder}.")
        self._unlock()

    def _place_of(self, path: Path) -> Path:
        return self._shared_folder() / "files" / path.relative_to("/")

    def _keep_copy(self, path: Path, kept: Path) -> None:
        partial = self._shared_folder() / _partial_name()
        shutil.copy2(path, partial, follow_symlinks=False)
        if not os.path.lexists(kept):  # Otherwise another process was first, and may have changed the file.
            partial.rename(kept)

    def _shared_folder(self) -> Path:
        """Return the folder, which exists from now on until this process ends."""
        assert self.folder
        with self._sharing:
            while self._descriptor is None:
                self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                with suppress(FileNotFoundError):  # Another process has just put everything back.
                    self._lock(self.folder, fcntl.LOCK_SH)
        return self.folder

    def _lock_alone(self, folder: Path) -> bool:
        """Return whether the folder exists, and this process is now the only one that holds it."""
        try:
            self._lock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            return False
        return True

    def _lock(self, folder: Path, operation: int) -> None:
        """Lock the folder, or raise OSError. A signal's handler gets the lock of the call it interrupts."""
        if self._descriptor is None:
            self._descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        try:
            fcntl.flock(self._descriptor, operation)
            if not os.path.samestat(os.fstat(self._descriptor), folder.stat()):
                raise FileNotFoundError(folder)
        except OSError:
            self._unlock()
            raise

    def _unlock(self) -> None:
        descriptor = self._descriptor
        self._descriptor = None
        if descriptor is not None:
            os.close(descriptor)


ORIGINALS = Originals()


def files_under(path: Path) -> list[Path]:
    """Return the files and symbolic links in a folder and its subfolders, or else the path itself."""
    if path.is_symlink() or path.is_file():
        return [path]
    if not path.is_dir():
        return []
    return [file for entry in path.iterdir() for file in files_under(entry)]


def _set_aside(path: Path, place: Path) -> None:
    """Keep the present version of a file, if there is one, before its original takes its path."""
    if path.is_symlink() or not path.is_file():
        return
    place.parent.mkdir(parents=True, exist_ok=True)
    try:
        os.link(path, place)
    except OSError:  # It is on another file system, or on one with no hard links.
        shutil.copy2(path, place)


def _move_back(kept: Path, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        kept.replace(path)
    except OSError:  # It is on another file system.
        if path.is_symlink() or kept.is_symlink():
            path.unlink(missing_ok=True)
        shutil.copyfile(kept, path, follow_symlinks=False)
        with suppress(PermissionError):  # Only a file's owner may set its times.
            shutil.copystat(kept, path, follow_symlinks=False)
        kept.unlink()


def _partial_name() -> str:
    return f".tuner-partial-{threading.get_native_id()}"


def _tell(message: str) -> None:
    with suppress(OSError):
        print(f"tuner: {message}", file=sys.stderr)
