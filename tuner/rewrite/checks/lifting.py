"""Writes a module that makes one of a script's launches without the script, for `tuner optimize` to rewrite.

The script is paused at the launch, and its stack frame is at hand. The module has the kernel with all that
the kernel needs, and a new function `launch_<kernel>`. That function's body is the launch statement, with the
assignments that compute its grid and sizes (see `slicing.py`). Whatever else those read becomes a parameter.
This runs in the child process that also checks rewrites, since only there is the script alive.
"""

import ast
import importlib.util
import textwrap
import tokenize
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any

from collectors.backends.triton.call import TritonCall
from collectors.errors import InputError
from collectors.records.extraction import Span
from collectors.runtime import triton_api
from collectors.source.definitions import (
    Definition,
    bound_names,
    definitions,
    module_text,
    needed_definitions,
    used_names,
)
from collectors.source.edits import end_of, start_of
from tuner.rewrite.checks.slicing import LaunchSlice, Slicer

_MAX_LINE_LENGTH = 100

Scope = ast.Module | ast.FunctionDef


@dataclass(frozen=True)
class LiftedLaunch:
    """A launch as a module, and the place in the user's file that it came from."""

    function: str
    """The name of the new function."""
    source: str
    parameters: Mapping[str, str]
    """For each of the function's parameters, the expression that the script passes for it."""
    moved: tuple[str, ...]
    """The variables whose assignments are copied into the function.

    A patch drops any that nothing else reads.
    """
    file: str
    statement: Span


def lift_launch(call: TritonCall, frame: FrameType) -> LiftedLaunch:
    """Lift the launch that a frame is making now. Raises InputError if its form does not allow that."""
    file = frame.f_code.co_filename
    tree = ast.parse(_read(file))
    scope = _scope_of(frame, tree)
    statement, grid = _launch_in(scope, frame)
    launch_slice = Slicer(scope, _variables_of(frame, scope, grid)).slice(statement, call.name)

    function = f"launch_{call.name.strip('_')}"
    taken_names = used_names(tree) | set(bound_names(tree))
    while function in taken_names:
        function += "_"
    launcher = _launcher_definition(function, launch_slice)

    kernel_function = triton_api.python_function(call.kernel)
    kernel_file_parts = _definitions_in(kernel_function.__code__.co_filename, kernel_function.__globals__)
    kernel_parts = needed_definitions(kernel_file_parts, [call.name])
    if not kernel_parts:
        raise InputError(f"{call.name} is not defined at the top level of its file. Move it there.")
    host_names = used_names(launcher.node) - {call.name}
    host_parts = needed_definitions(_definitions_in(file, frame.f_globals), host_names)
    return LiftedLaunch(
        function=function,
        source=module_text([*kernel_parts, *host_parts, launcher]),
        parameters=launch_slice.parameters,
        moved=tuple(name for copied in launch_slice.body for name in bound_names(copied)),
        file=file,
        statement=(*start_of(statement), *end_of(statement)),
    )


def _read(file: str) -> str:
    if not Path(file).is_file():
        raise InputError(f"the kernel or its launch is in {file}, which is no file, so it cannot be patched.")
    with tokenize.open(file) as stream:
        return stream.read()


def _is_running(statement: ast.stmt, frame: FrameType) -> bool:
    return statement.lineno <= frame.f_lineno <= end_of(statement).line


def _scope_of(frame: FrameType, tree: ast.Module) -> Scope:
    """Return the innermost function around a frame's current line, or else the module."""
    functions = [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)]
    enclosing = [function for function in functions if _is_running(function, frame)]
    # `ast.walk` goes breadth first, so the last is the innermost.
    return enclosing[-1] if enclosing else tree


def _launch_in(scope: Scope, frame: FrameType) -> tuple[ast.stmt, ast.expr]:
    """Return the statement `kernel[grid](...)` at a frame's current line, and its grid."""
    for node in ast.walk(scope):
        match node:
            case ast.Expr(value=ast.Call(func=ast.Subscript(slice=grid))) if _is_running(node, frame):
                return node, grid
    place = f"{frame.f_code.co_filename}:{frame.f_lineno}"
    raise InputError(f"the launch at {place} is not a statement of its own. Write it as `kernel[grid](...)`.")


def _variables_of(frame: FrameType, scope: Scope, grid: ast.expr) -> dict[str, object]:
    """Return a frame's variables, less the modules, classes, kernels and helpers that are copied whole."""
    helper_names = set()
    if isinstance(scope, ast.Module):
        helper_names = {node.name for node in scope.body if isinstance(node, ast.FunctionDef)}
        # A grid function at the top level reads the script's sizes, so it must move with the launch.
        helper_names.discard(ast.unparse(grid))
    return {
        name: value
        for name, value in frame.f_locals.items()
        if name not in helper_names and not isinstance(value, ModuleType | triton_api.KernelInterface | type)
    }


def _launcher_definition(name: str, launch_slice: LaunchSlice) -> Definition:
    body = "\n".join(map(_statement_code, launch_slice.body))
    [launcher] = definitions(
        f"def {name}({', '.join(launch_slice.parameters)}):\n{textwrap.indent(body, '    ')}"
    )
    return launcher


def _statement_code(statement: ast.stmt) -> str:
    """Return a statement's code. A long call gets one line for its arguments and one for its keywords."""
    code = ast.unparse(statement)
    match statement:
        case ast.Expr(value=ast.Call() as call) if len(code) > _MAX_LINE_LENGTH:
            lines = [f"{ast.unparse(call.func)}("]
            for arguments in (call.args, call.keywords):
                if arguments:
                    lines.append(f"    {', '.join(map(ast.unparse, arguments))},")
            return "\n".join([*lines, ")"])
    return code


def _definitions_in(file: str, module_globals: Mapping[str, Any]) -> list[Definition]:
    """Return a file's top-level definitions, with an absolute import in the place of each relative one."""
    parts = []
    for definition in definitions(_read(file)):
        node = definition.node
        if isinstance(node, ast.ImportFrom) and node.level:
            relative_name = "." * node.level + (node.module or "")
            absolute_name = importlib.util.resolve_name(relative_name, module_globals["__package__"])
            parts += definitions(f"from {absolute_name} import {', '.join(map(ast.unparse, node.names))}")
        else:
            parts.append(definition)
    return parts
