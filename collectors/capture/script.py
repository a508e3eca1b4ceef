"""Runs a user's script as `python script.py` would."""

import gc
import os
import random
import runpy
import sys
import threading
import traceback
import types
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from msgspec.json import decode

from collectors.backends.cuda.libraries import hook_libraries
from collectors.backends.cuda.problem_call import launch_problem
from collectors.backends.cuda.source import headers_of
from collectors.backends.host.late_marking import mark_as_defined
from collectors.backends.host.marking import give_marked_code, mark_functions, marked_code
from collectors.backends.serving import CAPTURING
from collectors.blame import foreign_code
from collectors.capture.extracted_call import call_once
from collectors.capture.kernelbench import KernelBenchTask
from collectors.capture.ranks import leave_group
from collectors.capture.saved_call import load_call
from collectors.capture.standard_input import rewind_standard_input
from collectors.errors import DiskFault, NotCovered, RunError
from collectors.imports import release_our_names
from collectors.io.problems import read_problem
from collectors.records.extraction import Extraction
from collectors.records.script import Script
from collectors.runtime.failures import is_our_bug, summarise
from collectors.runtime.torch_api import nested_tensors


class ScriptFailed(RunError):
    """The message says where and why. The script's own exception is the cause."""


def run_script(script: Script, on_start: Callable[[], None] = lambda: None) -> int:
    """Run it to its end, or raise ScriptFailed. `on_start` is called once a task is set up.

    For a task, return the bytes of its inputs, weights and outputs, and else 0.
    """
    path = Path(script.path)
    task_bytes = 0
    release_our_names()
    setattr(sys, CAPTURING, True)
    sys.path.insert(0, os.getcwd() if script.module else str(path.parent))
    sys.argv = [script.path, *script.arguments]
    rewind_standard_input()
    leave_group()
    hook_libraries()
    _mark(script)
    random.seed(script.seed)
    np.random.seed(script.seed % 2**32)
    torch.manual_seed(script.seed % 2**63)
    module = sys.modules["__main__"] = types.ModuleType("__main__")
    module.__file__, earlier_threads = script.path, set(threading.enumerate())
    try:
        task_bytes = _execute(script, module, on_start)
        _wait_for(set(threading.enumerate()) - earlier_threads)
    except SystemExit as leaving:
        if leaving.code not in (None, 0):
            raise ScriptFailed(f"it exited with {leaving.code!r}") from None
    except Exception as error:
        if isinstance(error, DiskFault | NotCovered) or is_our_bug(error):
            raise
        lines = [
            frame.lineno
            for frame in traceback.extract_tb(error.__traceback__)
            if frame.filename == script.path
        ]
        raise ScriptFailed(f"{f'line {lines[-1]}' if lines else 'it'} raised {summarise(error)}") from error
    return task_bytes


@foreign_code
def _execute(script: Script, module: types.ModuleType, on_start: Callable[[], None]) -> int:
    """Run the user's code in the way that its kind needs. Return the bytes of a task's tensors, or 0."""
    path = Path(script.path)
    if script.problem:
        launch_problem(read_problem(path, script.arguments))
    elif script.call_folder:
        call = load_call(script.call_folder)
        _mark(script)  # Again, for those that came with the call.
        call()
    elif script.extraction_file:
        call = call_once(script.path, decode(Path(script.extraction_file).read_bytes(), type=Extraction))
        on_start()
        call()
    elif script.module:
        runpy.run_module(script.path, run_name="__main__", alter_sys=True)
    elif script.task:
        problem = KernelBenchTask(runpy.run_path(script.path), script.task, script.model, script.seed % 2**63)
        inputs = problem.inputs(script.seed % 2**63)
        on_start()
        with torch.no_grad():
            tensors = nested_tensors((inputs, list(problem.model.parameters()), problem.model(*inputs)))
        return sum(tensor.nbytes for tensor in tensors)
    else:
        exec(marked_code(script.path) or compile(path.read_bytes(), script.path, "exec"), vars(module))
    return 0


def _mark(script: Script) -> None:
    """Mark the script's host functions. Those of a saved call are in no module, so the heap is searched."""
    mark_functions(script.marked)
    if not script.marked:
        return
    mark_as_defined()
    names = {marked.function for marked in script.marked}
    for value in gc.get_objects():
        if type(value) is types.FunctionType and value.__code__.co_qualname in names:
            give_marked_code(value)


def _wait_for(threads: set[threading.Thread]) -> None:
    """As Python does on leaving, for threads that run the script's own code. A library's may never end."""
    for thread in threads:
        work = getattr(thread, "_target", None) or thread
        if not thread.daemon and getattr(work, "__module__", "") == "__main__":
            thread.join()


def sources_beside(script: Script) -> list[str]:
    """The script, and the modules that it has imported from its own folder. A module counts as installed."""
    if script.problem:
        problem = read_problem(Path(script.path), script.arguments)
        return [script.path, problem.source, *map(str, headers_of(problem.text, problem.options))]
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
    return [] if script.module or script.call_folder else sorted({script.path, *map(str, own)})
