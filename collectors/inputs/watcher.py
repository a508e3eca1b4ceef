"""Watches the process that runs a script, and notes in a journal every file and folder that it depends on.

Python's audit hook shows what is opened, listed, changed and started. It shows no `stat` and no clock, so
those functions are wrapped. Compilers are forks of this process and call the script's heuristics, so they go
on watching. A state is noted before the script reads it, and the command checks it again when it has ended.

Watching stops at the first sign that the script's inputs cannot all be known, or that it has an effect.
"""

import glob
import importlib.util
import os
import posix
import random
import re
import shutil
import site
import stat
import sys
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial, update_wrapper
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

import torch

from collectors.inputs import blind_spots
from collectors.inputs.journal import Journal
from collectors.inputs.origins import (
    Origin,
    is_for_script,
    is_installed,
    module_files,
    origin_of,
    responsible_frame,
)
from collectors.inputs.states import Aspect, Input, is_at_rest

SMALL_FILE_BYTES = 2**22
"""A user's file up to this size is known by its content, so that saving it unchanged changes nothing."""
MAX_HASHED_BYTES = 2**28
MAX_INPUTS = 50_000

_WRITING_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_CHANGING_EVENTS = {
    **dict.fromkeys(("os.remove", "os.rmdir", "os.truncate", "os.chmod", "os.chown", "os.utime"), (0,)),
    **dict.fromkeys(("os.setxattr", "os.removexattr", "shutil.rmtree"), (0,)),
    **dict.fromkeys(("os.link", "os.symlink"), (1,)),
    "os.rename": (0, 1),
}
"""The audit events that change files, with the places of those among their arguments."""
_ASKING_FOR_KIND = frozenset(
    {"exists", "lexists", "isfile", "isdir", "islink", "is_file", "is_dir", "is_symlink"}
    | {"realpath", "_joinrealpath", "resolve"}
)
"""The standard functions that call `stat`, and pass on neither a size nor a time."""
_IMPORT_MACHINERY = ("importlib", "_frozen_importlib", "zipimport", "pkgutil")
_TRITON_TOOLCHAIN = ("triton.knobs", "triton.backends.", "triton.runtime.build")
_SYSTEM_FOLDERS = ("/proc/", "/sys/")

_Arguments = tuple[Any, ...]
_Observer = Callable[[FrameType, _Arguments], None]
"""Is shown a call before it is made: the caller's frame, and the arguments."""


class _Observed:
    """Stands in for a built-in function. Like that, it does not become a method when a class holds it."""

    def __init__(self, function: Callable[..., object], observe: _Observer) -> None:
        update_wrapper(self, function)
        self._function = function
        self._observe = observe

    def __call__(self, *args: object, **kwargs: object) -> object:
        self._observe(sys._getframe(1), (*args, *kwargs.values()))
        return self._function(*args, **kwargs)

    def __reduce__(self) -> str:
        return self._function.__name__


class InputWatcher:
    """The watch over one capture host and its forks."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._noted: set[tuple[Aspect, str]] = set()
        compile_cache = re.escape(os.path.abspath(os.environ["TRITON_CACHE_DIR"]))
        self._compile_cache_entry = re.compile(rf"{compile_cache}/+[A-Z2-7]{{52}}(/|$)")
        """Matches Triton's own folders, which a digest names. The script's files may lie beside them."""
        self._temporaries = [os.path.dirname(journal.path)]
        """The temporary files and folders of trusted libraries."""
        self._undoings: list[Callable[[], None]] = []
        self._is_watching = False
        self._thread = threading.local()
        """Its `caller` is the frame whose call this thread is observing."""
        self._event_observers: dict[str, _Observer] = {
            "open": self._on_open,
            "exec": self._on_exec,
            "import": self._on_import,
            "os.listdir": self._on_listing,
            "os.scandir": self._on_scan,
            "os.mkdir": self._on_new_folder,
            "tempfile.mkstemp": self._on_temporary,
            "tempfile.mkdtemp": self._on_temporary,
            "ctypes.dlopen": self._on_native_call,
            "ctypes.dlsym": self._on_native_call,
            **{event: partial(self._on_blind_spot, event) for event in blind_spots.EVENTS},
            **{event: partial(self._on_change, places) for event, places in _CHANGING_EVENTS.items()},
        }

    def start(self) -> None:
        """Note what this process has loaded already, and watch it from now on."""
        tempfile.gettempdir()  # The first call writes a file, to test the folder.
        with suppress(OSError):  # Were Triton to make it, that would count as the script's effect.
            os.makedirs(os.environ["TRITON_CACHE_DIR"], exist_ok=True)
        self._note_installation()
        for module in (os, posix):  # Imports call those of `posix`.
            self._wrap(module, "stat", self._on_stat)
            self._wrap(module, "lstat", self._on_stat)
        globber = getattr(glob, "_StringGlobber", None)  # In Python 3.13, it has its own `lstat`.
        self._wrap(globber, "lstat", self._on_kind)
        self._wrap(os, "access", self._on_kind)
        self._wrap(os, "readlink", self._on_kind)
        self._wrap(os, "fstat", self._on_stat)
        self._wrap(os, "read", self._on_read)
        self._wrap(os, "open", self._on_descriptor_open)
        for module, names, deed in blind_spots.CHANGING_VALUES:
            for name in names:
                self._wrap(module, name, partial(self._on_changing_value, deed))
        self._wrap(random, "seed", partial(self._on_seeding, 0))
        self._wrap_method(random.Random, "seed", partial(self._on_seeding, 1))
        self._wrap(torch, "seed", partial(self._on_seeding, 0))
        for name in blind_spots.NATIVE_FILE_FUNCTIONS:
            self._wrap(torch._C, name, self._on_native_file)
        for class_name, name in blind_spots.NATIVE_FILE_METHODS.items():
            if owner := getattr(torch._C, class_name, None):  # TorchScript is being taken out of torch.
                self._wrap_method(owner, name, self._on_native_file)
        self._is_watching = True
        sys.addaudithook(self._on_event)

    def rule_out(self, deed: str) -> None:
        """Note why the script must run again next time, and leave it alone from now on."""
        if not self._is_watching:
            return
        self._is_watching = False
        while self._undoings:
            self._undoings.pop()()
        frame = responsible_frame(getattr(self._thread, "caller", None))
        place = f" (at {frame.f_code.co_filename}:{frame.f_lineno})" if frame else ""
        self._journal.rule_out(f"the script {deed}{place}")

    # How calls reach the observers.

    def _on_event(self, event: str, arguments: _Arguments) -> None:
        if observer := self._event_observers.get(event):
            caller = sys._getframe().f_back
            if caller:
                self._show(observer, caller, arguments)

    def _show(self, observer: _Observer, caller: FrameType, arguments: _Arguments) -> None:
        """Call an observer, unless the call is an observer's own. No error of it reaches the script."""
        if not self._is_watching or getattr(self._thread, "caller", None):
            return
        self._thread.caller = caller
        try:
            observer(caller, arguments)
        except Exception as error:
            self.rule_out(f"makes a call that could not be followed ({error!r})")
        finally:
            self._thread.caller = None

    def _wrap(self, module: object, name: str, observer: _Observer) -> None:
        original = getattr(module, name, None)
        if original is None:
            return
        wrapper = _Observed(original, partial(self._show, observer))
        for abilities in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks):
            if original in abilities:
                abilities.add(wrapper)
        self._replace(module, name, wrapper)

    def _wrap_method(self, owner: type, name: str, observer: _Observer) -> None:
        original = getattr(owner, name, None)
        if original is None:
            return

        def method(*args: object, **kwargs: object) -> object:
            self._show(observer, sys._getframe(1), (*args, *kwargs.values()))
            return original(*args, **kwargs)

        self._replace(owner, name, method)

    def _replace(self, owner: object, name: str, wrapper: object) -> None:
        original = vars(owner)[name]

        def undo() -> None:
            if vars(owner).get(name) is wrapper:  # The script may have put its own there.
                setattr(owner, name, original)

        self._undoings.append(undo)
        setattr(owner, name, wrapper)

    # Files and folders.

    def _note_installation(self) -> None:
        """Note the code that is loaded, and the folders and the files by which imports found it."""
        mapped_files = {line.partition(" /")[2] for line in Path("/proc/self/maps").read_text().splitlines()}
        files = module_files() | {f"/{file}" for file in mapped_files if ".so" in file}
        files |= {sys.executable, f"{sys.prefix}/pyvenv.cfg"}
        folders = {*sys.path, *sys.path_importer_cache, site.getusersitepackages()}
        files.update(filter(os.path.isfile, sys.path))  # Zip archives.
        for folder in sys.path:
            files.update(map(str, Path(folder).absolute().glob("*.pth")))
        wanted = {(Aspect.LOADED, file) for file in files}
        wanted |= {(Aspect.MODULES, os.path.abspath(folder)) for folder in folders}
        self._noted |= wanted
        self._journal.add(Input.of(aspect, path) for aspect, path in wanted)

    def _note(self, aspect: Aspect, path: str) -> None:
        if (aspect, path) in self._noted:
            return
        self._journal.add([Input.of(aspect, path)])
        self._noted.add((aspect, path))
        if len(self._noted) > MAX_INPUTS:
            self.rule_out(f"looks at over {MAX_INPUTS:,} files")

    def _note_content(self, path: str) -> None:
        """Note a file by its status if that is both cheaper and safe, and else by its bytes."""
        try:
            status = os.stat(path)
        except OSError:
            self._note(Aspect.KIND, path)
            return
        if not stat.S_ISREG(status.st_mode):
            self._note(Aspect.KIND, path)
        elif is_at_rest(status) and (is_installed(path) or status.st_size > SMALL_FILE_BYTES):
            if (Aspect.LOADED, path) not in self._noted:
                self._note(Aspect.STATUS, path)
        elif status.st_size <= MAX_HASHED_BYTES:
            self._note(Aspect.CONTENT, path)
        else:
            self.rule_out(f"reads {path}, which is large and has only just been written")

    def _input_path(self, caller: FrameType, target: Any) -> str | None:
        """Return the absolute path of a call's argument, or None if that is no input to note."""
        path = _absolute(target)
        if path == os.devnull or self._is_scratch(path):
            return None
        if "/__pycache__" in path and (_is_importing(caller) or not is_for_script(caller)):
            return None  # An import is about to write there. `_on_bytecode` notes what it reads.
        if f"{path}/".startswith(_SYSTEM_FOLDERS):
            if is_for_script(caller):
                self.rule_out(f"reads {path}")
            return None
        return path

    def _is_scratch(self, path: str) -> bool:
        is_temporary = path.startswith(tuple(self._temporaries))  # Triton adds endings to such random names.
        return is_temporary or bool(self._compile_cache_entry.match(path))

    def _on_open(self, caller: FrameType, arguments: _Arguments) -> None:
        target, _, flags = arguments
        if isinstance(target, int):  # Any other descriptor was seen when it was opened.
            self._on_read(caller, arguments)
        elif flags & _WRITING_FLAGS:
            if not os.path.isdir(target):  # `tempfile` names the folder, before it makes a file there.
                self._on_change((0,), caller, arguments)
        elif _is_bytecode_cache(caller, _absolute(target)):
            self._on_bytecode(_absolute(target))
        elif path := self._input_path(caller, target):
            is_stream = os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path))
            if is_stream or path.startswith(("/dev/stdin", "/dev/fd/")):
                self.rule_out(f"reads {path}")
            self._note_content(path)

    def _on_bytecode(self, path: str) -> None:
        """Note a user's cached bytecode that Python will trust, though its source may have changed.

        Python compares only the source's size and its whole seconds, which the file's header holds.
        """
        if is_installed(path) or not os.path.isfile(path):
            return
        source = os.stat(importlib.util.source_from_cache(path))
        with open(path, "rb") as file:
            header = file.read(16)
        says_same_time = int.from_bytes(header[8:12], "little") == int(source.st_mtime) % 2**32
        says_same_size = int.from_bytes(header[12:16], "little") == source.st_size
        if says_same_time and says_same_size:
            self._note(Aspect.CONTENT, path)

    def _on_descriptor_open(self, caller: FrameType, arguments: _Arguments) -> None:
        """Rule out opening a folder, since audit events do not show what a path is then relative to."""
        if os.path.isdir(arguments[0]) and is_for_script(caller):
            self.rule_out(f"opens the folder {_absolute(arguments[0])}")

    def _on_read(self, caller: FrameType, arguments: _Arguments) -> None:
        if arguments[0] == 0:
            self.rule_out("reads standard input")

    def _on_stat(self, caller: FrameType, arguments: _Arguments) -> None:
        target = arguments[0]
        if isinstance(target, int):
            if not is_for_script(caller):
                return
            self._on_read(caller, arguments)
        if _asks_for_kind(caller):
            self._on_kind(caller, arguments)
        elif path := self._input_path(caller, target):
            if _is_importing(caller) or not is_for_script(caller):
                self._note_content(path)
            else:
                self._note(Aspect.KIND, path)
                self._note(Aspect.STATUS, path)

    def _on_kind(self, caller: FrameType, arguments: _Arguments) -> None:
        path = self._input_path(caller, arguments[0])
        if path and (Aspect.LOADED, path) not in self._noted:
            self._note(Aspect.KIND, path)

    def _on_listing(self, caller: FrameType, arguments: _Arguments) -> None:
        if path := self._input_path(caller, arguments[0]):
            self._note(Aspect.MODULES if _is_importing(caller) else Aspect.NAMES, path)

    def _on_scan(self, caller: FrameType, arguments: _Arguments) -> None:
        """Note a folder's entries too, since `os.scandir` answers questions about them unseen."""
        path = self._input_path(caller, arguments[0])
        if not path:
            return
        self._note(Aspect.NAMES, path)
        keeps_entries = _module_of(caller).startswith(("glob", "pathlib"))
        for name in os.listdir(path) if os.path.isdir(path) else ():
            self._note(Aspect.KIND if keeps_entries else Aspect.STATUS, f"{path}/{name}")

    def _on_new_folder(self, caller: FrameType, arguments: _Arguments) -> None:
        if not os.path.isdir(arguments[0]):
            self._on_change((0,), caller, arguments)
        elif not _is_bytecode_cache(caller, _absolute(arguments[0])):
            self._on_kind(caller, arguments)

    def _on_temporary(self, caller: FrameType, arguments: _Arguments) -> None:
        if not is_for_script(caller):
            self._temporaries.append(_absolute(arguments[0]))

    def _on_change(self, places: tuple[int, ...], caller: FrameType, arguments: _Arguments) -> None:
        if caller.f_code.co_name.startswith("_rmtree"):  # The event for the whole tree has been judged.
            return
        for place in places:
            path = _absolute(arguments[place])
            is_output = path in (os.devnull, "/dev/stdout", "/dev/stderr")
            if not (is_output or self._is_scratch(path) or _is_bytecode_cache(caller, path)):
                self.rule_out(f"writes {path}")

    # What cannot be followed.

    def _on_exec(self, caller: FrameType, arguments: _Arguments) -> None:
        code = arguments[0]
        if not isinstance(code, CodeType):
            return
        origin = origin_of(code.co_filename)
        is_scripts_text = origin is Origin.STANDARD and origin_of(caller.f_code.co_filename) is Origin.SCRIPT
        if (origin is Origin.SCRIPT or is_scripts_text) and (deed := blind_spots.telltale_in(code)):
            self.rule_out(f"{deed}, to judge by {code.co_filename}")

    def _on_import(self, caller: FrameType, arguments: _Arguments) -> None:
        """Rule out native code that may open files. The event has a file only for an extension module."""
        name, file = arguments[:2]
        if not file or self._is_scratch(file):  # Triton keeps its launchers in its cache.
            return
        is_opaque = origin_of(file) is Origin.SCRIPT
        if is_installed(file) and any(library in file for library in blind_spots.COMPUTING_EXTENSIONS):
            is_opaque = False
        if is_opaque or os.path.basename(file).startswith(blind_spots.OPAQUE_STANDARD_EXTENSIONS):
            self.rule_out(f"imports {name}, whose native code may open files unseen")

    def _on_native_call(self, caller: FrameType, arguments: _Arguments) -> None:
        library = arguments[0]
        is_users_file = isinstance(library, str) and "/" in library and not is_installed(library)
        if is_users_file or is_for_script(caller):
            self.rule_out("calls native code, which may open files unseen")
        elif _module_of(responsible_frame(caller) or caller).startswith("collectors.backends.cuda."):
            self.rule_out("has a CUDA or HIP kernel, whose compiler opens headers unseen")

    def _on_native_file(self, caller: FrameType, arguments: _Arguments) -> None:
        if any(isinstance(argument, str | os.PathLike) for argument in arguments):
            self.rule_out("has torch open a file")

    def _on_changing_value(self, deed: str, caller: FrameType, arguments: _Arguments) -> None:
        if _module_of(caller) not in blind_spots.BOOKKEEPERS and is_for_script(caller):
            self.rule_out(deed)

    def _on_seeding(self, place: int, caller: FrameType, arguments: _Arguments) -> None:
        if len(arguments) <= place or arguments[place] is None:
            self._on_changing_value("draws random numbers with no seed", caller, arguments)

    def _on_blind_spot(self, event: str, caller: FrameType, arguments: _Arguments) -> None:
        """Let through only the forks of our compilers, and the programs with which Triton compiles."""
        responsible = responsible_frame(caller)
        module = _module_of(responsible) if responsible and not is_for_script(caller) else ""
        if module.startswith(("collectors.roles.", "collectors.process.")):
            return
        if event in ("subprocess.Popen", "os.posix_spawn") and module.startswith(_TRITON_TOOLCHAIN):
            self._note_content(_absolute(shutil.which(arguments[0]) or arguments[0]))
            return
        self.rule_out(blind_spots.EVENTS[event])


def _absolute(target: Any) -> str:
    """Return the path that a call names. Any `..` stays, since it may follow a link."""
    if isinstance(target, int):
        return os.readlink(f"/proc/self/fd/{target}")
    path = os.fsdecode("." if target is None else target)
    return path if path.startswith("/") else os.path.join(os.getcwd(), path)


def _module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def _is_importing(caller: FrameType) -> bool:
    return _module_of(caller).startswith(_IMPORT_MACHINERY)


def _is_bytecode_cache(caller: FrameType, path: str) -> bool:
    """Return whether an import is reading or writing what it has compiled from a source file."""
    if caller.f_code is _Observed.__call__.__code__ and caller.f_back:
        caller = caller.f_back
    is_in_cache = "/__pycache__" in path or path.startswith(sys.pycache_prefix or "\0")
    return is_in_cache and _is_importing(caller)


def _asks_for_kind(caller: FrameType) -> bool:
    """Return whether a `stat` is made for a standard function such as `os.path.exists`."""
    if caller.f_code.co_name == "stat" and caller.f_back:  # `Path.exists` calls `Path.stat`.
        caller = caller.f_back
    is_standard = origin_of(caller.f_code.co_filename) is Origin.STANDARD
    return is_standard and caller.f_code.co_name in _ASKING_FOR_KIND


_watchers: list[InputWatcher] = []
"""This process's watcher, if it has one."""


def watch_inputs(journal: Journal) -> None:
    """Watch this process and its forks for the rest of their lives."""
    _watchers.append(InputWatcher(journal))
    _watchers[-1].start()


def rule_out(deed: str) -> None:
    """If this process is watched, note that the script must run again next time, because it does this."""
    for watcher in _watchers:
        watcher.rule_out(deed)
