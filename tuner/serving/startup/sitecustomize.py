"""`tuner exec` puts this on the path of every Python process below it, so that Python runs it on starting.

It does nothing more until the process imports a library of kernels, and then has the results served. The
program may have modules named like ours, so ours are imported through `collectors/imports.py`, by its path.
"""

import importlib.machinery
import importlib.util
import json
import os
import sys
from functools import cache
from types import ModuleType


def _load(spec: importlib.machinery.ModuleSpec | None) -> ModuleType:
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def execute_module() -> ModuleType:
    """Return `tuner.serving.execute`, without taking any name from the program."""
    module: ModuleType = _imports.import_unseen("tuner.serving.execute")
    return module


@cache
def _serve_once() -> None:
    arguments = {name: SETTINGS[name] for name in ("snapshot", "fallback", "counting")}
    execute_module().serve_snapshot(**arguments, importer=_imports.import_unseen)


def _run_hidden_sitecustomize() -> None:
    """Run the module of this name that Python would have run without us, if there is one."""
    other_folders = [folder for folder in sys.path if folder != os.path.dirname(__file__)]
    if spec := importlib.machinery.PathFinder.find_spec("sitecustomize", other_folders):
        _load(spec)


if __name__ == "sitecustomize" and "TUNER_EXEC" in os.environ:
    SETTINGS = json.loads(os.environ["TUNER_EXEC"])
    _path = os.path.join(SETTINGS["root"], "collectors", "imports.py")
    _imports = _load(importlib.util.spec_from_file_location("tuner_imports", _path))
    _run_hidden_sitecustomize()
    for _library in SETTINGS["libraries"]:
        _imports.when_imported(_library, lambda _: _serve_once())
