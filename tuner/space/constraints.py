"""Conditions on a configuration, such as `BLOCK_M * BLOCK_N <= 16384`. The text is never executed."""

import ast
import operator
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from collectors.errors import InputError
from collectors.launch import Config

MAX_CHARACTERS = 500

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


@dataclass(frozen=True)
class Constraint:
    names: frozenset[str]
    """The tuned parameters that the condition reads."""
    holds: Callable[[Config], bool]


def parse_constraint(text: str, constants: Config | None = None) -> Constraint:
    """Raises InputError if the text is not a condition. `constants` gives values to untuned names."""
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"a constraint has over {MAX_CHARACTERS} characters. Split it into several.")
    try:
        tree = ast.parse(text.strip(), mode="eval").body
        term = _term(tree, constants or {})
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise InputError(
            f"cannot read the constraint {text!r}. Use parameters, numbers, + - * / // % **, "
            "comparisons, and, or, not, min and max, as in 'BLOCK_M * BLOCK_N <= 16384'."
        ) from None

    def holds(config: Config) -> bool:
        try:
            return bool(term(config))
        except ArithmeticError:
            return False
        except (TypeError, ValueError):
            raise InputError(f"the constraint {text!r} mixes words and numbers.") from None

    called = {id(node.func) for node in ast.walk(tree) if isinstance(node, ast.Call)}
    names = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and id(node) not in called}
    return Constraint(frozenset(names - set(constants or ())), holds)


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
        case ast.Call(func=ast.Name(id="min" | "max" as name), args=[_, *_], keywords=[]):
            parts, pick = terms(*node.args), min if name == "min" else max
            return lambda config: pick(part(config) for part in parts)
    raise SyntaxError(f"{type(node).__name__} is not allowed")
