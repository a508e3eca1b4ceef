"""`tuner exec` puts this on the path of every Python process below it, so that Python runs it on starting.

It does nothing more until the process imports a library of kernels, and then has the results served. The
program may have modules named like ours, so ours are imported through `collectors/imports.py`, by its path.
If the program ends for want of a GPU, `tuner exec` gets the error to explain, in place of a traceback.
"""

import importlib.machinery
import importlib.util
import json
import os
import sys
from functools import cache
from types import ModuleType, TracebackType

NO_GPU_MESSAGES = (
    "Torch not compiled with CUDA enabled",
    "No CUDA GPUs are available",
    "No HIP GPUs are available",
    "Found no NVIDIA driver",
    "0 active drivers",
    "cudaErrorNoDevice",
)
"""How torch, Triton and CuPy say that there is no GPU."""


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


def _hand_over_lack_of_gpu() -> None:
    """Have an uncaught error that means "no GPU" written to a file, and any other shown as usual."""
    usual_hook = sys.excepthook
    main_pid = os.getpid()

    def hook(kind: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
        cause = next((message for message in NO_GPU_MESSAGES if message in str(error)), None)
        if cause and os.getpid() == main_pid:
            with open(SETTINGS["no_gpu_file"], "w") as file:
                file.write(f'"{cause}"')
        else:
            usual_hook(kind, error, traceback)

    sys.excepthook = hook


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
    if os.getppid() == SETTINGS["command_pid"]:
        _hand_over_lack_of_gpu()
    for _library in SETTINGS["libraries"]:
        _imports.when_imported(_library, lambda _: _serve_once())
