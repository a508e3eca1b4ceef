"""Runs a user's program in a child process, as `python script.py` would. A `Script` says what kind it is.

Whoever calls this has hooked the backends first, and so sees the program's launches.
"""

import gc
import importlib
import os
import random
import runpy
import sys
import threading
import traceback
from collections.abc import Callable
from pathlib import Path
from types import FunctionType, ModuleType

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
from collectors.capture.file_watch import watch_files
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

NUMPY_SEEDS = 2**32
TORCH_SEEDS = 2**63


class ScriptFailed(RunError):
    """A script raised an error, or exited with one.

    The message says where, and its exception is the cause.
    """


def run_script(script: Script, on_start: Callable[[], None] = lambda: None, with_hooks: bool = True) -> int:
    """Run a program to its end, or raise ScriptFailed. `on_start` is called once any task is set up.

    For a model in KernelBench's format, return the bytes of its inputs, weights and outputs, and else 0.
    Unless it is `with_hooks`, CuPy's launches go unseen, and so cost what they do for the user.
    """
    main = _prepare_process(script)
    if with_hooks:
        hook_libraries()
    threads_before = set(threading.enumerate())
    try:
        task_bytes = _execute(script, main, on_start)
        _wait_for(set(threading.enumerate()) - threads_before)
    except SystemExit as leaving:
        if leaving.code not in (None, 0):
            raise ScriptFailed(f"it exited with {leaving.code!r}") from None
        return 0
    except Exception as error:
        if isinstance(error, DiskFault | NotCovered) or is_our_bug(error):
            raise
        raise ScriptFailed(f"{_place_of(error, script)} raised {summarise(error)}") from error
    return task_bytes


def _prepare_process(script: Script) -> ModuleType:
    """Make this process look like a new one that runs the script. Return its empty main module."""
    watch_files()
    release_our_names()
    importlib.invalidate_caches()  # The fork server may have listed its folders long ago.
    setattr(sys, CAPTURING, True)
    sys.path.insert(0, os.getcwd() if script.module else str(Path(script.path).parent))
    sys.argv = [script.path, *script.arguments]
    rewind_standard_input()
    leave_group()
    _mark(script)
    random.seed(script.seed)
    np.random.seed(script.seed % NUMPY_SEEDS)
    torch.manual_seed(script.seed % TORCH_SEEDS)
    main = ModuleType("__main__")
    main.__file__ = script.path
    sys.modules["__main__"] = main
    return main


def _place_of(error: Exception, script: Script) -> str:
    """Return `line N` for the script's last line in a traceback, or `it` if there is none."""
    frames = traceback.extract_tb(error.__traceback__)
    lines = [frame.lineno for frame in frames if frame.filename == script.path]
    return f"line {lines[-1]}" if lines else "it"


@foreign_code
def _execute(script: Script, main: ModuleType, on_start: Callable[[], None]) -> int:
    """Run the user's code in the way that its kind needs. Return the bytes of a task's tensors, or 0."""
    path = Path(script.path)
    if script.problem:
        launch_problem(read_problem(path, script.arguments))
    elif script.call_folder:
        call = load_call(script.call_folder)
        _mark(script)  # Again, for the functions that came with the call.
        call()
    elif script.extraction_file:
        extraction = decode(Path(script.extraction_file).read_bytes(), type=Extraction)
        call = call_once(script.path, extraction)
        on_start()
        call()
    elif script.module:
        runpy.run_module(script.path, run_name="__main__", alter_sys=True)
    elif script.task:
        return _call_model(script, on_start)
    else:
        exec(marked_code(script.path) or compile(path.read_bytes(), script.path, "exec"), vars(main))
    return 0


def _call_model(script: Script, on_start: Callable[[], None]) -> int:
    """Call a model in KernelBench's format once. Return the bytes of its inputs, weights and outputs."""
    seed = script.seed % TORCH_SEEDS
    task = KernelBenchTask(runpy.run_path(script.path), runpy.run_path(script.task), script.model, seed)
    inputs = task.inputs(seed)
    on_start()
    with torch.no_grad():
        outputs = task.model(*inputs)
        tensors = nested_tensors((inputs, list(task.model.parameters()), outputs))
    return sum(tensor.nbytes for tensor in tensors)


def _mark(script: Script) -> None:
    """Mark the script's host functions. Those of a saved call are in no module, so the heap is searched."""
    mark_functions(script.marked)
    if not script.marked:
        return
    mark_as_defined()
    names = {marked.function for marked in script.marked}
    for value in gc.get_objects():
        if type(value) is FunctionType and value.__code__.co_qualname in names:
            give_marked_code(value)


def _wait_for(threads: set[threading.Thread]) -> None:
    """Wait, as Python does on leaving, for the threads that run the script's code.

    A library's may never end.
    """
    for thread in threads:
        work = getattr(thread, "_target", None) or thread
        if not thread.daemon and getattr(work, "__module__", "") == "__main__":
            thread.join()


def sources_beside(script: Script) -> list[str]:
    """Return the files that another machine needs to run a script which has just run here.

    Those are the script and the modules that it imported from its own folder. A module counts as installed.
    """
    if script.problem:
        problem = read_problem(Path(script.path), script.arguments)
        return [script.path, problem.source, *map(str, headers_of(problem.text, problem.options))]
    if script.module or script.call_folder:
        return []
    folder = Path(script.path).parent.resolve()
    files = {script.path}
    for name, module in list(sys.modules.items()):
        file = str(vars(module).get("__file__")) if isinstance(module, ModuleType) else ""
        package = name.partition(".")[0]
        if file.startswith(str(folder / package)) and file.endswith(".py"):
            files.add(file)
    return sorted(files)
