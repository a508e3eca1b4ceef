"""Runs a user's script as `python script.py` would."""

import os
import random
import runpy
import sys
import traceback
import types
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

from collectors.capture.kernelbench import Problem
from collectors.errors import DiskFault
from collectors.launch import Script

OUR_PACKAGES = ("collectors", "hardware_specs", "perfmodel", "surrogate", "tuner")


def run_script(script: Script, on_start: Callable[[], None] = lambda: None) -> str | None:
    """Run it to its end. If it fails, return where and why. `on_start` is called once a task is set up."""
    path = Path(script.path)
    # We have imported all that we need. Forgetting our modules lets the user's own take their names.
    for name in [name for name in sys.modules if name.partition(".")[0] in OUR_PACKAGES]:
        del sys.modules[name]
    sys.path.insert(0, os.getcwd() if script.module else str(path.parent))
    sys.argv = [script.path, *script.arguments]
    random.seed(script.seed)
    np.random.seed(script.seed % 2**32)
    torch.manual_seed(script.seed % 2**63)
    module = sys.modules["__main__"] = types.ModuleType("__main__")
    module.__file__ = script.path
    try:
        if script.module:
            runpy.run_module(script.path, run_name="__main__", alter_sys=True)
        elif script.task:
            problem = Problem(runpy.run_path(script.path), script.task, script.model, script.seed % 2**63)
            inputs = problem.inputs(script.seed % 2**63)
            on_start()
            with torch.no_grad():
                problem.model(*inputs)
        else:
            exec(compile(path.read_bytes(), script.path, "exec"), vars(module))
    except SystemExit as leaving:
        return None if leaving.code in (None, 0) else f"it exited with {leaving.code!r}"
    except DiskFault:
        raise
    except Exception as error:
        frames = [
            frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == script.path
        ]
        return f"{f'line {frames[-1].lineno}' if frames else 'it'} raised {summarise(error)}"
    return None


def sources_beside(script: Script) -> list[str]:
    """The script, and the modules that it has imported from its own folder. A module counts as installed."""
    folder = Path(script.path).parent.resolve()
    modules = [
        (name, module) for name, module in list(sys.modules.items()) if isinstance(module, types.ModuleType)
    ]
    files = {name: vars(module).get("__file__") for name, module in modules}
    own = (
        file
        for name, file in files.items()
        if str(file).startswith(str(folder / name.partition(".")[0])) and str(file).endswith(".py")
    )
    return [] if script.module else sorted({script.path, *map(str, own)})


def summarise(error: BaseException) -> str:
    """An error in one line. Triton nests its errors, and the innermost has the cause."""
    while error.__cause__ and type(error).__module__.startswith("triton"):
        error = error.__cause__
    text = getattr(error, "error_message", None) or str(error)
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    telling = [line for line in lines if line.startswith("ptxas") and "fatal" in line]
    return ": ".join([type(error).__name__, *(telling or lines)[:1]])[:300]
