"""Finds the body and the parameters of a function that makes the same launch as a statement in a script.

`tuner optimize` rewrites a kernel together with the code that computes its grid, sizes and tiles. That code
is found by a backward program slice: starting from the launch, each variable that is read is either
recomputed, by copying the assignment that set it, or becomes a parameter. An assignment is copied only if
repeating it at the launch surely gives the same value. The script is paused at the launch, so the variables'
values are known. `extract.py` turns the slice into a module.
"""

import ast
import types
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import torch

from collectors.errors import InputError
from collectors.source.definitions import bound_names, used_names
from collectors.source.edits import Edit, apply_edits_to_text, replacement, start_of
from collectors.source.syntax import last_name, parameter_names

_PURE_CALLS = ("cdiv", "next_power_of_2", "min", "max", "len", "dict", "numel", "stride", "size", "sqrt")
"""The functions and methods that may be called again, since they depend only on their arguments."""
_MISSING = object()


@dataclass(frozen=True)
class LaunchSlice:
    """The parts of the function that replaces a launch."""

    body: list[ast.stmt]
    """The copied assignments in the script's order, and then the launch."""
    parameters: dict[str, str]
    """For each parameter's name, the expression that the script passes for it."""


class Slicer:
    """The state of slicing one launch out of the function, or the module, that is its scope.

    `values` has the scope's variables at the launch. Any other name is left to be found in the module.
    """

    def __init__(self, scope: ast.Module | ast.FunctionDef, values: Mapping[str, object]) -> None:
        self._values = values
        self._statements = list(_statements_in(scope))
        self._binding_counts = Counter(name for statement in scope.body for name in bound_names(statement))
        if isinstance(scope, ast.FunctionDef):
            self._binding_counts.update(parameter_names(scope))
        self._parameters: dict[str, str] = {}

    def slice(self, launch: ast.stmt, kernel_name: str) -> LaunchSlice:
        """Slice a statement `kernel[grid](...)`. Its copy names the kernel as `kernel_name`."""
        copies: dict[ast.stmt, ast.stmt] = {}  # By the script's statement.
        pending = [launch]
        while pending:
            statement = pending.pop()
            code = ast.unparse(statement)
            if statement is launch:
                code = _with_kernel_name(code, kernel_name)
            copies[statement] = self._with_fields_as_parameters(code)

            provided_names = set(self._parameters)
            for included in (*copies.values(), *pending):
                provided_names.update(bound_names(included))
            variables_read = used_names(copies[statement]) & self._values.keys()
            for name in sorted(variables_read - provided_names):
                assignment = self._repeatable_assignment(name, launch)
                if not assignment:
                    self._add_parameter(name)
                elif assignment not in pending:
                    pending.append(assignment)

        body = [copies[statement] for statement in sorted(copies, key=start_of)]
        return LaunchSlice(body=body, parameters=self._parameters_of(body))

    def _parameters_of(self, body: list[ast.stmt]) -> dict[str, str]:
        """Return the parameters that the body does not assign, with the launch's own first, in its order."""
        assigned_names = {name for statement in body for name in bound_names(statement)}
        launch_names = [node.id for node in ast.walk(body[-1]) if isinstance(node, ast.Name)]
        ordered_names = dict.fromkeys([*launch_names, *self._parameters])
        return {
            name: self._parameters[name]
            for name in ordered_names
            if name in self._parameters and name not in assigned_names
        }

    def _add_parameter(self, name: str) -> None:
        value = self._values[name]
        if not _can_be_passed(value):
            raise InputError(
                f"the launch uses `{name}`, a {type(value).__name__}, which cannot be passed to a rewrite. "
                "Compute it beside the launch, from tensors and numbers."
            )
        self._parameters[name] = name

    def _with_fields_as_parameters(self, code: str) -> ast.stmt:
        """Parse a statement, with each field of an object, such as `self.weight`, made a parameter."""
        edits = self._field_edits(ast.parse(code))
        return ast.parse(apply_edits_to_text(code, edits)).body[0]

    def _field_edits(self, node: ast.AST) -> list[Edit]:
        """Replace the innermost fields that can be passed. `self.weight.shape` becomes `weight.shape`."""
        edits = []
        for child in ast.iter_child_nodes(node):
            edits += self._field_edits(child)
        if edits or not isinstance(node, ast.Attribute):
            return edits
        path = ast.unparse(node)
        if not self._is_passable_field(path):
            return []
        name = node.attr
        if name in self._values or self._parameters.get(name, path) != path:  # The short name is taken.
            name = path.replace(".", "_")
        self._parameters[name] = path
        return [replacement(node, name)]

    def _is_passable_field(self, path: str) -> bool:
        """Return whether a dotted path leads from an object that cannot be passed to a value that can."""
        root, *fields = path.split(".")
        value = self._values.get(root)
        if _can_be_passed(value) or not all(field.isidentifier() for field in fields):
            return False
        for field in fields:
            value = getattr(value, field, _MISSING)
        return _can_be_passed(value)

    def _repeatable_assignment(self, name: str, launch: ast.stmt) -> ast.stmt | None:
        """Return the statement that gave a variable its value, if the new function should repeat it."""
        assignments = [
            statement
            for statement in self._statements
            if isinstance(statement, ast.Assign | ast.FunctionDef)
            and statement.lineno < launch.lineno
            and name in bound_names(statement)
        ]
        if not assignments or self._sets_tensor(assignments[-1]):
            return None
        assignment = assignments[-1]
        value = self._values[name]
        if _can_be_passed(value):
            is_repeatable = _is_pure(assignment) and self._is_stable(assignment)
            return assignment if is_repeatable and not self._sizes_a_tensor(assignment) else None
        # A value that cannot be passed, such as a grid function, can only be made again.
        return assignment if isinstance(value, types.FunctionType) or self._is_stable(assignment) else None

    def _is_stable(self, assignment: ast.stmt) -> bool:
        """Return whether all that a statement reads and sets is bound once, and no entry of it is set."""
        assigned_names = set(bound_names(assignment))
        if any(self._binding_counts[name] > 1 for name in assigned_names | used_names(assignment)):
            return False
        for statement in self._statements:
            for node in ast.walk(statement):
                match node:
                    case ast.Subscript(value=ast.Name(id=name), ctx=ast.Store()) if name in assigned_names:
                        return False
        return True

    def _sizes_a_tensor(self, assignment: ast.stmt) -> bool:
        """Return whether a statement sets a number that a tensor is made with, and reads no tensor itself.

        Such a number must be a parameter, so that it can change when the tensors do.
        """
        if any(map(self._is_tensor, used_names(assignment))):
            return False
        assigned_names = set(bound_names(assignment))
        return any(
            used_names(statement) & assigned_names
            for statement in self._statements
            if isinstance(statement, ast.Assign) and self._sets_tensor(statement)
        )

    def _sets_tensor(self, statement: ast.stmt) -> bool:
        return any(map(self._is_tensor, bound_names(statement)))

    def _is_tensor(self, name: str) -> bool:
        return bool(torch.is_tensor(self._values.get(name)))


def _with_kernel_name(launch_code: str, kernel_name: str) -> str:
    """Replace whatever a launch has before its grid, such as `self.kernel`, with the kernel's own name."""
    call = ast.parse(launch_code, mode="eval").body
    assert isinstance(call, ast.Call) and isinstance(call.func, ast.Subscript)
    return apply_edits_to_text(launch_code, [replacement(call.func.value, kernel_name)])


def _statements_in(scope: ast.AST) -> Iterator[ast.stmt]:
    """Yield a scope's statements in order, at any depth, without entering inner functions and classes."""
    for child in ast.iter_child_nodes(scope):
        if isinstance(child, ast.stmt):
            yield child
        if not isinstance(child, ast.FunctionDef | ast.ClassDef | ast.expr):
            yield from _statements_in(child)


def _is_pure(assignment: ast.stmt) -> bool:
    """Return whether a statement calls only pure functions, and does not read the command line."""
    callees = [last_name(node.func) for node in ast.walk(assignment) if isinstance(node, ast.Call)]
    return all(callee in _PURE_CALLS for callee in callees) and "argv" not in ast.unparse(assignment)


def _can_be_passed(value: object) -> bool:
    """Return whether a value can be described to another process, and be made again there."""
    return isinstance(value, torch.Tensor | torch.dtype) or _is_plain(value)


def _is_plain(value: object) -> bool:
    if isinstance(value, dict):
        return all(map(_is_plain, value.values()))
    if isinstance(value, tuple | list):
        return all(map(_is_plain, value))
    return type(value) in (bool, int, float, str, type(None))
