"""Tells whose code a file holds, and on whose behalf a call is made.

torch reads the clock and `/proc` as it goes, and that changes no launch. The same calls in a script may. So
the libraries that every capture rests on are *trusted*, and all other code counts as the script's.
"""

import os
import re
import sys
import sysconfig
from enum import Enum, auto
from functools import cache
from types import FrameType, ModuleType

from collectors.imports import OUR_PACKAGES, ROOT

_TRUSTED_LIBRARIES = frozenset(
    {"torch", "torchgen", "functorch", "triton", "numpy", "msgspec"}
    # What torch imports when it is first used in some way.
    | {"sympy", "mpmath", "gmpy2", "networkx", "filelock", "fsspec", "jinja2", "markupsafe", "optree", "dill"}
    | {"tqdm", "typing_extensions", "packaging", "setuptools", "_distutils_hack"}
)
_TIMING_TOOLS = ("/torch/utils/benchmark/", "/torch/profiler/", "/torch/autograd/profiler")
"""The parts of trusted libraries whose job is to tell a script the time."""
_INSTALLED = re.compile(r"/(?:site|dist)-packages/(\w+)")
_STANDARD_FOLDERS = tuple(
    f"{folder}/" for folder in (sysconfig.get_path("stdlib"), sysconfig.get_config_var("DESTSHARED"))
)
_OUR_FOLDERS = tuple(f"{ROOT}/{package}/" for package in OUR_PACKAGES)
_OUR_SCRIPTS = f"{ROOT}/collectors/corpus/"
_OUR_WRAPPERS = (f"{ROOT}/collectors/inputs/watcher.py", f"{ROOT}/collectors/fake_gpu/device_queries.py")
"""These stand between a caller and a standard function."""


class Origin(Enum):
    """Whose code a file holds."""

    STANDARD = auto()
    """Python's own, which acts for its caller."""
    TRUSTED = auto()
    SCRIPT = auto()


@cache
def origin_of(file: str) -> Origin:
    """Classify a file. Code that has none, such as a dataclass's methods, acts for its caller."""
    if file in _OUR_WRAPPERS:
        return Origin.STANDARD
    if file.startswith(_OUR_FOLDERS) and not file.startswith(_OUR_SCRIPTS):
        return Origin.TRUSTED
    if any(part in file for part in _TIMING_TOOLS):
        return Origin.SCRIPT
    if installed := _INSTALLED.search(file):
        return Origin.TRUSTED if installed[1] in _TRUSTED_LIBRARIES else Origin.SCRIPT
    if file.startswith(_trusted_folders()):
        return Origin.TRUSTED
    return Origin.STANDARD if file.startswith(("<", *_STANDARD_FOLDERS)) else Origin.SCRIPT


def _trusted_folders() -> tuple[str, ...]:
    """Return the folders of trusted libraries beside torch and Triton, which may be installed anywhere."""
    modules = [sys.modules[name] for name in ("torch", "triton") if name in sys.modules]
    parents = {os.path.dirname(module.__path__[0]) for module in modules}
    return tuple(f"{parent}/{library}/" for parent in parents for library in _TRUSTED_LIBRARIES)


def is_installed(path: str) -> bool:
    """Return whether a path belongs to Python, to an installed library or to us."""
    return path.startswith(_STANDARD_FOLDERS + _OUR_FOLDERS) or bool(_INSTALLED.search(path))


def responsible_frame(frame: FrameType | None) -> FrameType | None:
    """Return the nearest frame that does not merely act for its caller, as one that sets up a module."""
    while frame and origin_of(frame.f_code.co_filename) is Origin.STANDARD:
        if frame.f_code.co_name == "<module>" and frame.f_globals.get("__name__") in sys.stdlib_module_names:
            break
        frame = frame.f_back
    return frame


def is_for_script(frame: FrameType | None) -> bool:
    """Return whether the script, and no trusted library, is behind the call that a frame makes."""
    responsible = responsible_frame(frame)
    return responsible is None or origin_of(responsible.f_code.co_filename) is Origin.SCRIPT


def module_files() -> set[str]:
    """Return the files of the modules that this process has imported."""
    modules = [module for module in list(sys.modules.values()) if issubclass(type(module), ModuleType)]
    # A lazy module would be loaded by any ordinary look at its attributes.
    files = [object.__getattribute__(module, "__dict__").get("__file__") for module in modules]
    return {file for file in files if isinstance(file, str) and os.path.isabs(file)}
