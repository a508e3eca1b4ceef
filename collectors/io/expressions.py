"""Evaluates users' arithmetic and conditions over a kernel's parameters, such as `cdiv(n, BLOCK)`.

These come from `--constraint` and from problem files, and are never given to `eval`. Python's parser makes a
syntax tree, and each node of an allowed kind is turned into a small function that calls those of its
children. Any other kind of node refuses the whole text. `cdiv` is division that rounds up.
"""

import ast
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, TypeAlias

from collectors.records.config import Config
from collectors.records.sizes import cdiv

MAX_CHARACTERS = 500
GRAMMAR = "parameters, numbers, + - * / // % **, comparisons, and, or, not, min, max and cdiv"
"""What an expression may hold, in words for error messages."""

Operand: TypeAlias = Any
"""A number, a flag or a word. A tensor of numbers also works, element by element."""
Variables = Mapping[str, Operand]
"""The value of each name that an expression reads."""
_Evaluator = Callable[[Variables], Operand]
_BinaryOperator = Callable[[Operand, Operand], Operand]

_ARITHMETIC: dict[type[ast.operator], _BinaryOperator] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    # A huge power overflows at once in floats, whereas in integers it would take minutes.
    ast.Pow: lambda base, power: float(base) ** power,
}
_COMPARISONS: dict[type[ast.cmpop], _BinaryOperator] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_FUNCTIONS: dict[str, Callable[..., Operand]] = {
    "min": lambda *values: min(values),
    "max": lambda *values: max(values),
    "cdiv": cdiv,
}


@dataclass(frozen=True)
class Expression:
    """A parsed expression, which can be evaluated for many configurations."""

    names: frozenset[str]
    """The variables that `evaluate` must be given. Constants and functions are not among them."""
    evaluate: _Evaluator
    """Computes the value. It raises what Python would, such as ZeroDivisionError or TypeError."""


def parse_expression(text: str, constants: Config) -> Expression | None:
    """Parse an expression in which `constants` have fixed values. Return None if invalid or too long."""
    if len(text) > MAX_CHARACTERS:
        return None
    try:
        tree = ast.parse(text.strip(), mode="eval").body
        evaluator = _evaluator(tree, constants)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
    return Expression(names=frozenset(_names_read(tree) - set(constants)), evaluate=evaluator)


def _names_read(tree: ast.expr) -> set[str]:
    """Return the names in a syntax tree, other than those of the functions that are called."""
    nodes = list(ast.walk(tree))
    called = {node.func for node in nodes if isinstance(node, ast.Call)}
    return {node.id for node in nodes if isinstance(node, ast.Name) and node not in called}


def _evaluator(node: ast.expr, constants: Config) -> _Evaluator:
    """Return a function that computes a node's value. Raises SyntaxError if the node is not allowed."""
    match node:
        case ast.Constant(value=int() | float() | str() as value):
            return lambda variables: value
        case ast.Name(id=name) if name in constants:
            return lambda variables: constants[name]
        case ast.Name(id=name):
            return operator.itemgetter(name)
        case ast.UnaryOp(op=ast.Not()):
            operand = _evaluator(node.operand, constants)
            return lambda variables: not operand(variables)
        case ast.UnaryOp(op=ast.USub()):
            operand = _evaluator(node.operand, constants)
            return lambda variables: -operand(variables)
        case ast.BinOp() if type(node.op) in _ARITHMETIC:
            return _arithmetic_evaluator(node, constants)
        case ast.BoolOp():
            conditions = [_evaluator(child, constants) for child in node.values]
            combine = all if isinstance(node.op, ast.And) else any
            return lambda variables: combine(condition(variables) for condition in conditions)
        case ast.Compare() if all(type(sign) in _COMPARISONS for sign in node.ops):
            return _comparison_evaluator(node, constants)
        case ast.Call(func=ast.Name(id=name), keywords=[]) if name in _FUNCTIONS and node.args:
            function = _FUNCTIONS[name]
            arguments = [_evaluator(child, constants) for child in node.args]
            return lambda variables: function(*(argument(variables) for argument in arguments))
    raise SyntaxError(f"{type(node).__name__} is not allowed")


def _arithmetic_evaluator(node: ast.BinOp, constants: Config) -> _Evaluator:
    compute = _ARITHMETIC[type(node.op)]
    left = _evaluator(node.left, constants)
    right = _evaluator(node.right, constants)
    # A unary plus raises TypeError for a word, so that `"a" * 10**9` cannot fill the memory.
    return lambda variables: compute(+left(variables), +right(variables))


def _comparison_evaluator(node: ast.Compare, constants: Config) -> _Evaluator:
    """Return the evaluator of a chain such as `1 < a <= b`, which holds if each of its links does."""
    operands = [_evaluator(child, constants) for child in (node.left, *node.comparators)]
    links = []
    for sign, (left, right) in zip(node.ops, pairwise(operands), strict=True):
        links.append((_COMPARISONS[type(sign)], left, right))
    return lambda variables: all(holds(left(variables), right(variables)) for holds, left, right in links)
