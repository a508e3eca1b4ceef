"""Runs a script, and lifts one of its launches out as an `Extraction`."""

import ast
import importlib.util
import os
import sys
import sysconfig
import textwrap
import tokenize
import types
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import torch

from collectors.backends.triton.call import TritonCall
from collectors.backends.triton.hooks import intercept_launches
from collectors.backends.triton.recording import makes
from collectors.capture.ranks import run_ranks_here
from collectors.capture.script import ScriptFailed, run_script
from collectors.errors import InputError, RunError
from collectors.records.extraction import Argument, CallArguments, Extraction, TensorSpec, describe
from collectors.records.launch import Launch
from collectors.runtime import triton_api
from collectors.runtime.buffers import MAX_INTEGER_BYTES
from collectors.runtime.torch_api import storage_id, without_modes
from tuner.rewrite.checks.definitions import (
    Definition,
    bound_names,
    definitions,
    module_text,
    needed,
    used_names,
)
from tuner.rewrite.checks.slicing import Slice, Slicer

MAX_CASES = 4
_LINE_LENGTH = 100


def extract(launch: Launch, contents_file: str, on_gpu: bool) -> Extraction:
    """Other calls from the same statement become further cases."""
    lifter, errors = _Lifter(launch, contents_file), list[InputError]()

    def on_launch(call: TritonCall, proceed: Callable[[], Any]) -> Any:
        if call.name == launch.kernel and (frame := triton_api.launching_frame()):
            try:
                with without_modes():
                    lifter.note(call, frame)
            except InputError as error:  # The script's own handlers must not see it.
                errors.append(error)
        return proceed() if on_gpu else None

    intercept_launches(on_launch)
    run_ranks_here(on_gpu)
    with suppress(ScriptFailed):
        run_script(launch.script)
    if errors:
        raise errors[0]
    return replace(lifter.result(), imported=_imported_paths())


def _imported_paths() -> tuple[str, ...]:
    """Return each imported package's folder and each other module's file, unless it is installed."""
    modules = (module for name, module in list(sys.modules.items()) if name != "__main__")
    files = {vars(module).get("__file__") for module in modules if isinstance(module, ModuleType)}
    installed = tuple(sysconfig.get_path(kind) for kind in ("stdlib", "purelib", "platlib"))
    paths = {
        Path(file)
        for file in files
        if isinstance(file, str) and os.path.isabs(file) and not file.startswith(installed)
    }
    packages = {path.parent for path in paths if path.name == "__init__.py"}
    return tuple(str(path) for path in sorted(paths | packages) if packages.isdisjoint(path.parents))


class _Lifter:
    def __init__(self, launch: Launch, contents_file: str) -> None:
        self._launch, self._contents_file = launch, contents_file
        self._lifted: tuple[Slice, Extraction] | None = None
        self._timed: CallArguments | None = None
        self._others: dict[str, CallArguments] = {}
        self._contents: dict[str, Any] = {}

    def note(self, call: TritonCall, frame: types.FrameType) -> None:
        caller = self._launch.details.caller
        if not caller or (frame.f_code.co_filename, frame.f_lineno) != (caller.file, caller.line):
            return
        self._lifted = self._lifted or self._lift(call, frame)
        is_timed = not self._timed and makes(call, self._launch)
        if is_timed or len(self._others) < MAX_CASES:
            passed = self._lifted[0].parameters.items()
            case = self._case({name: eval(text, frame.f_globals, frame.f_locals) for name, text in passed})
            self._timed = case if is_timed else self._timed
            self._others.setdefault(describe(case), case)

    def result(self) -> Extraction:
        if not (self._lifted and self._timed):
            raise RunError(f"the script did not launch {self._launch.kernel} again. It must, on every run.")
        self._others.pop(describe(self._timed), None)
        cases = (self._timed, *list(self._others.values())[: MAX_CASES - 1])
        kept = {argument.tensor.contents for case in cases for argument in case if argument.tensor}
        np.savez(self._contents_file, **{name: own for name, own in self._contents.items() if name in kept})
        return replace(self._lifted[1], cases=cases)

    def _case(self, values: Mapping[str, Any]) -> CallArguments:
        storages = list(dict.fromkeys(map(storage_id, filter(torch.is_tensor, values.values()))))

        def argument(name: str, value: Any) -> Argument:
            if isinstance(value, torch.dtype):
                return Argument(name, dtype=str(value).removeprefix("torch."))
            if not torch.is_tensor(value):
                return Argument(name, value=value)
            layout = tuple(value.shape), value.stride(), value.storage_offset()
            dtype, storage = str(value.dtype).removeprefix("torch."), storages.index(storage_id(value))
            return Argument(name, TensorSpec(dtype, *layout, storage, self._keep_contents(value)))

        return tuple(argument(name, value) for name, value in values.items())

    def _keep_contents(self, tensor: Any) -> str:
        unknown = hasattr(tensor.untyped_storage(), "not_computed")
        if tensor.is_floating_point() or unknown or not 0 < tensor.nbytes <= MAX_INTEGER_BYTES:
            return ""
        self._contents[name := f"tensor_{len(self._contents)}"] = tensor.cpu().numpy().copy()
        return name

    def _lift(self, call: TritonCall, frame: types.FrameType) -> tuple[Slice, Extraction]:
        file, function = frame.f_code.co_filename, f"launch_{call.name.strip('_')}"
        source, kernel = _read(file), triton_api.python_function(call.kernel)
        scope, statement = _place_of(frame, ast.parse(source))
        assert isinstance(statement.value, ast.Call) and isinstance(statement.value.func, ast.Subscript)
        # At the top level, a grid's function reads the script's sizes, so it moves with the launch.
        helpers = {
            node.name
            for node in scope.body
            if isinstance(node, ast.FunctionDef) and isinstance(scope, ast.Module)
        }
        helpers -= {ast.unparse(statement.value.func.slice)}
        values = {
            name: value
            for name, value in frame.f_locals.items()
            if not (
                name in helpers or isinstance(value, types.ModuleType | triton_api.KernelInterface | type)
            )
        }
        statement.value.func.value = ast.Name(call.name, ast.Load())
        lifted = Slicer(scope, values).slice(statement)
        while function in used_names(ast.parse(source)) | {*bound_names(ast.parse(source))}:
            function += "_"
        body = "\n".join(map(_unparsed, lifted.body))
        [launcher] = definitions(
            f"def {function}({', '.join(lifted.parameters)}):\n{textwrap.indent(body, '    ')}"
        )
        of_kernel = needed(_definitions_in(kernel.__code__.co_filename, kernel.__globals__), [call.name])
        if not of_kernel:
            raise InputError(f"{call.name} is not defined at the top level of its file. Move it there.")
        of_host = needed(_definitions_in(file, frame.f_globals), used_names(launcher.node) - {call.name})
        script = self._launch.script
        return lifted, Extraction(
            *(call.name, function, module_text([*of_kernel, *of_host, launcher]), (), file),
            (
                statement.lineno,
                statement.col_offset,
                statement.end_lineno or 0,
                statement.end_col_offset or 0,
            ),
            f"{function}({', '.join(lifted.parameters.values())})",
            tuple(name for own in lifted.body for name in bound_names(own)),
            script.path,
            os.getcwd() if script.module else str(Path(script.path).parent),
            self._contents_file,
        )


def _read(file: str) -> str:
    if not Path(file).is_file():
        raise InputError(f"the kernel or its launch is in {file}, which is no file, so it cannot be patched.")
    with tokenize.open(file) as stream:
        return stream.read()


def _unparsed(statement: ast.stmt) -> str:
    text, call = ast.unparse(statement), getattr(statement, "value", None)
    if len(text) <= _LINE_LENGTH or not (isinstance(statement, ast.Expr) and isinstance(call, ast.Call)):
        return text
    rows = (", ".join(map(ast.unparse, row)) for row in (call.args, call.keywords) if row)
    return "".join([f"{ast.unparse(call.func)}(\n", *(f"    {row},\n" for row in rows), ")"])


def _definitions_in(file: str, names: Mapping[str, Any]) -> list[Definition]:
    """With relative imports made absolute."""
    found = definitions(_read(file))
    for at, own in enumerate(found):
        if isinstance(node := own.node, ast.ImportFrom) and node.level:
            relative = "." * node.level + (node.module or "")
            node.module, node.level = importlib.util.resolve_name(relative, names["__package__"]), 0
            found[at] = Definition(node, ast.unparse(node))
    return found


def _place_of(frame: types.FrameType, tree: ast.Module) -> tuple[ast.Module | ast.FunctionDef, ast.Expr]:
    """The launch in progress, and the scope that it is in."""

    def holds(node: ast.stmt) -> bool:
        return node.lineno <= frame.f_lineno <= (node.end_lineno or 0)

    functions = [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef) and holds(node)]
    scope: ast.Module | ast.FunctionDef = functions[-1] if functions else tree
    for node in ast.walk(scope):
        is_call = isinstance(node, ast.Expr) and holds(node) and isinstance(node.value, ast.Call)
        if is_call and isinstance(node.value.func, ast.Subscript):  # type: ignore[attr-defined]
            return scope, node  # type: ignore[return-value]
    where = f"{frame.f_code.co_filename}:{frame.f_lineno}"
    raise InputError(f"the launch at {where} is not a statement of its own. Write it as `kernel[grid](...)`.")
