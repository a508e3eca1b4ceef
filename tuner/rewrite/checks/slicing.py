"""Turns a launch statement into a function, with the assignments that compute its grid, sizes and tiles."""

import ast
import copy
import types
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch

from collectors.errors import InputError
from tuner.rewrite.checks.definitions import bound_names, used_names

_PURE_CALLS = ("cdiv", "next_power_of_2", "min", "max", "len", "dict", "numel", "stride", "size", "sqrt")


@dataclass(frozen=True)
class Slice:
    body: list[ast.stmt]
    parameters: dict[str, str]
    """For each, what the script passes."""


def is_plain(value: Any) -> bool:
    if isinstance(value, tuple | list | dict):
        return all(map(is_plain, value.values() if isinstance(value, dict) else value))
    return type(value) in (bool, int, float, str, type(None))


def can_be_passed(value: Any) -> bool:
    return isinstance(value, torch.Tensor | torch.dtype) or is_plain(value)


def _statements(scope: ast.AST) -> Iterator[ast.stmt]:
    for child in ast.iter_child_nodes(scope):
        if isinstance(child, ast.stmt):
            yield child
        if not isinstance(child, ast.FunctionDef | ast.ClassDef | ast.expr):
            yield from _statements(child)


class Slicer(ast.NodeTransformer):
    """`values` are the scope's variables at the launch. What is not among them is taken from the module."""

    def __init__(self, scope: ast.Module | ast.FunctionDef, values: Mapping[str, Any]) -> None:
        self._values, self._statements = values, list(_statements(scope))
        self._bindings = Counter(name for statement in scope.body for name in bound_names(statement))
        if isinstance(scope, ast.FunctionDef):
            self._bindings.update(part.arg for part in ast.walk(scope.args) if isinstance(part, ast.arg))
        self._parameters: dict[str, str] = {}

    def slice(self, launch: ast.stmt) -> Slice:
        body, pending = [], [launch]
        while pending:
            body.append(statement := self.visit(copy.deepcopy(pending.pop())))
            known = self._parameters.keys() | {name for own in (*body, *pending) for name in bound_names(own)}
            for name in sorted(used_names(statement) & self._values.keys() - known):
                if (assignment := self._assignment(name, launch)) and assignment not in pending:
                    pending.append(assignment)
                elif not assignment:
                    self._pass(name)
        body.sort(key=lambda own: (own.lineno, own.col_offset))
        assigned = {name for own in body for name in bound_names(own)}
        order = [node.id for node in ast.walk(body[-1]) if isinstance(node, ast.Name)]
        names = sorted(self._parameters.keys() - assigned, key=lambda name: [*order, name].index(name))
        return Slice(body, {name: self._parameters[name] for name in names})

    def _pass(self, name: str) -> None:
        if not can_be_passed(value := self._values[name]):
            raise InputError(
                f"the launch uses `{name}`, a {type(value).__name__}, which cannot be passed to a rewrite. "
                "Compute it beside the launch, from tensors and numbers."
            )
        self._parameters[name] = name

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        """A field of an object, such as `self.weight`, becomes a parameter."""
        self.generic_visit(node)
        root, *fields = (text := ast.unparse(node)).split(".")
        if can_be_passed(value := self._values.get(root)) or not all(map(str.isidentifier, fields)):
            return node
        for field in fields:
            value = getattr(value, field, self)
        if not can_be_passed(value):
            return node
        name = text.replace(".", "_") if node.attr in self._values else node.attr
        name = text.replace(".", "_") if self._parameters.get(name, text) != text else name
        self._parameters[name] = text
        return ast.copy_location(ast.Name(name, ast.Load()), node)

    def _assignment(self, name: str, launch: ast.stmt) -> ast.stmt | None:
        """The statement that gave a variable its value, if repeating it at the launch gives the same."""
        earlier = (own for own in self._statements if own.lineno < launch.lineno and name in bound_names(own))
        *_, found = None, *(own for own in earlier if isinstance(own, ast.Assign | ast.FunctionDef))
        if not found or any(torch.is_tensor(self._values.get(own)) for own in bound_names(found)):
            return None
        if not can_be_passed(self._values[name]):
            return (
                found
                if isinstance(self._values[name], types.FunctionType) or self._is_stable(found)
                else None
            )
        calls = (ast.unparse(node.func) for node in ast.walk(found) if isinstance(node, ast.Call))
        pure = all(call.rpartition(".")[2] in _PURE_CALLS for call in calls) and "argv" not in ast.unparse(
            found
        )
        return found if pure and self._is_stable(found) and not self._sizes_a_tensor(found) else None

    def _is_stable(self, statement: ast.stmt) -> bool:
        """Whether all that it reads and sets is bound once, and has no entry or field assigned."""
        names = {*bound_names(statement), *used_names(statement)}
        changed = {
            ast.unparse(node.value)
            for own in self._statements
            for node in ast.walk(own)
            if isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store)
        }
        return all(self._bindings[name] <= 1 for name in names) and not changed & {*bound_names(statement)}

    def _sizes_a_tensor(self, statement: ast.stmt) -> bool:
        """Such a number, if it does not come from a tensor, must change when the tensors do."""
        if any(torch.is_tensor(self._values.get(name)) for name in used_names(statement)):
            return False
        making = (
            own
            for own in self._statements
            if isinstance(own, ast.Assign)
            and any(torch.is_tensor(self._values.get(name)) for name in bound_names(own))
        )
        return any(used_names(own) & {*bound_names(statement)} for own in making)
