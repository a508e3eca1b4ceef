"""Arithmetic and conditions over parameters, such as `cdiv(n, BLOCK)`. The text is never executed."""

import ast
import operator
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from collectors.records.config import Config
from collectors.records.sizes import cdiv

MAX_CHARACTERS = 500
GRAMMAR = "parameters, numbers, + - * / // % **, comparisons, and, or, not, min, max and cdiv"

_Term = Callable[[Config], Any]
_ARITHMETIC: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: lambda base, power: float(base) ** power,
}
_COMPARISONS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "min": lambda *values: min(values),
    "max": lambda *values: max(values),
    "cdiv": cdiv,
}


@dataclass(frozen=True)
class Expression:
    names: frozenset[str]
    """Those that it reads, other than its constants."""
    evaluate: _Term


def parse_expression(text: str, constants: Config) -> Expression | None:
    """None if the text is no expression, or is too long."""
    try:
        tree = ast.parse(text.strip() * (len(text) <= MAX_CHARACTERS), mode="eval").body
        term = _term(tree, constants)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
    called = {id(node.func) for node in ast.walk(tree) if isinstance(node, ast.Call)}
    names = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and id(node) not in called}
    return Expression(frozenset(names - set(constants)), term)


def _term(node: ast.expr, constants: Config) -> _Term:
    def terms(*nodes: ast.expr) -> list[_Term]:
        return [_term(node, constants) for node in nodes]

    match node:
        case ast.Constant(value=int() | float() | str() as value):
            return lambda config: value
        case ast.Name(id=name):
            return (lambda config: constants[name]) if name in constants else operator.itemgetter(name)
        case ast.UnaryOp(op=ast.Not() | ast.USub() as sign):
            operand = _term(node.operand, constants)
            apply = operator.not_ if isinstance(sign, ast.Not) else operator.neg
            return lambda config: apply(operand(config))
        case ast.BinOp(op=sign) if type(sign) in _ARITHMETIC:
            left, right = terms(node.left, node.right)
            return lambda config: _ARITHMETIC[type(sign)](+left(config), +right(config))  # + refuses words.
        case ast.BoolOp(op=sign):
            parts, join = terms(*node.values), all if isinstance(sign, ast.And) else any
            return lambda config: join(part(config) for part in parts)
        case ast.Compare(ops=signs) if all(type(sign) in _COMPARISONS for sign in signs):
            pairs = pairwise(terms(node.left, *node.comparators))
            links = [(_COMPARISONS[type(sign)], *pair) for sign, pair in zip(signs, pairs, strict=True)]
            return lambda config: all(test(left(config), right(config)) for test, left, right in links)
        case ast.Call(func=ast.Name(id=name), args=[_, *_], keywords=[]) if name in _FUNCTIONS:
            parts = terms(*node.args)
            return lambda config: _FUNCTIONS[name](*(part(config) for part in parts))
    raise SyntaxError(f"{type(node).__name__} is not allowed")
