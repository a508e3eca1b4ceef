"""Makes smaller versions of a problem in KernelBench's format, by changing the integers in its source.

A size is an integer that is assigned to a global variable, or written in `get_inputs` or `get_init_inputs`. A
smaller size leaves the same remainder by some power of two, so that a kernel meets the same ragged edges.
Sizes that were equal stay equal, and those that differed still differ.
"""

import ast
import copy
import operator
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from collectors.blame import foreign_code

BATCH_STEPS = (128, 8)
"""First only the batch is made about this small, since a kernel seldom depends on it."""
SIZE_STEPS = (128, 32, 8)
"""Then every size is."""
_INPUT_FUNCTIONS = ("get_inputs", "get_init_inputs")
_RELATION = r"\s(?:[<>=!]=|[<>])\s"
_COMPARED_NUMBER = re.compile(rf"\b(\d{{1,18}}){_RELATION}|{_RELATION}(\d{{1,18}})\b")
_FOLDED: dict[type, Callable[..., int]] = {
    ast.Add: operator.add,
    ast.Mult: operator.mul,
    ast.Pow: operator.pow,
    ast.LShift: operator.lshift,
}


@dataclass(frozen=True)
class SmallerTask:
    """A problem's source with other sizes."""

    path: str
    tree: ast.Module
    sizes: Mapping[int, int]
    """The new value of each size that has changed."""

    def __str__(self) -> str:
        return ", ".join(f"{new} for {old}" for old, new in self.sizes.items())

    @foreign_code
    def execute(self) -> dict[str, Any]:
        """Return the global variables that the source defines."""
        names = {"__name__": "smaller_task", "__file__": self.path}
        exec(compile(self.tree, self.path, "exec"), names)
        return names

    def is_assumed_by(self, candidate_path: str) -> bool:
        """Return whether a candidate's own code has one of the changed sizes written in it."""
        numbers = re.findall(r"\b\d{1,18}", _code_in_use(candidate_path))
        return any(int(digits) in self.sizes for digits in numbers)

    def may_change_path_of(self, candidate_path: str) -> bool:
        """Return whether a candidate's code has a test that a changed size may pass and the real one fail."""
        code = _code_in_use(candidate_path)
        bounds = [int(before or after) for before, after in _COMPARED_NUMBER.findall(code)]
        return any(new <= bound <= old for bound in bounds for old, new in self.sizes.items())


def _code_in_use(path: str) -> str:
    """Return a file's code, without what makes its inputs and without the variables that nothing reads."""
    statements = [step for step in _parse(path).body if getattr(step, "name", "") not in _INPUT_FUNCTIONS]
    nodes = [node for statement in statements for node in ast.walk(statement)]
    read_names = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)}
    used = [statement for statement in statements if not _is_unread_assignment(statement, read_names)]
    return "\n".join(ast.unparse(_FoldIntegers().visit(statement)) for statement in used)


def smaller_tasks(path: str, batch_size: int | None) -> Iterator[SmallerTask]:
    """Yield ever smaller versions of a problem. `batch_size` is the first dimension of its first input."""
    tree = ast.fix_missing_locations(_FoldIntegers().visit(_parse(path)))
    values = [size.value for size in _sizes_in(tree)]
    rows = []
    if batch_size and batch_size in values:
        position = values.index(batch_size)
        for step in BATCH_STEPS:
            rows.append([*values[:position], _smaller(batch_size, step), *values[position + 1 :]])
    for step in SIZE_STEPS:
        new_sizes = _all_smaller(values, step)
        rows.append([new_sizes[value] for value in values])

    for row in dict.fromkeys(map(tuple, rows)):
        changed = {old: new for old, new in zip(values, row, strict=True) if old != new}
        if changed:
            smaller = copy.deepcopy(tree)
            for size, value in zip(_sizes_in(smaller), row, strict=True):
                size.value = value
            yield SmallerTask(path, smaller, changed)


def _smaller(size: int, step: int) -> int:
    return min(size, step + size % step)


def _all_smaller(sizes: list[int], step: int) -> dict[int, int]:
    """Return a smaller value for each size, keeping their order."""
    new_sizes = {}
    previous = -1
    for size in sorted(set(sizes)):
        new_size = _smaller(size, step)
        while new_size <= previous:
            new_size += step
        new_sizes[size] = previous = new_size
    return new_sizes


def _sizes_in(tree: ast.Module) -> list[Any]:
    """Return the nodes of the integers that may be sizes."""
    statements = [
        statement
        for statement in tree.body
        if isinstance(statement, ast.Assign | ast.AnnAssign)
        or getattr(statement, "name", "") in _INPUT_FUNCTIONS
    ]
    nodes = [node for statement in statements for node in ast.walk(statement)]
    return [node for node in nodes if isinstance(node, ast.Constant) and type(node.value) is int]


def _is_unread_assignment(statement: ast.stmt, read_names: set[str]) -> bool:
    """Return whether a statement only sets variables that nothing reads, such as a problem's sizes."""
    if not isinstance(statement, ast.Assign):
        return False
    names = [node for target in statement.targets for node in ast.walk(target) if isinstance(node, ast.Name)]
    return read_names.isdisjoint(name.id for name in names)


def _parse(path: str) -> ast.Module:
    return ast.parse(Path(path).read_bytes(), path)


class _FoldIntegers(ast.NodeTransformer):
    """Replaces arithmetic on integers, such as `1024 * 4`, with its value."""

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        self.generic_visit(node)
        operands = [getattr(side, "value", None) for side in (node.left, node.right)]
        function = _FOLDED.get(type(node.op))
        if function and all(type(operand) is int for operand in operands):
            return ast.copy_location(ast.Constant(function(*operands)), node)
        return node
