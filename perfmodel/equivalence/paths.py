"""Reads from a kernel's IR the tests that it makes of its sizes, such as `n > 4096` and `n % 32 == 0`.

The outcomes of all those tests are a path. A tiling that is right on one path may be wrong on another.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np

from perfmodel.analysis import integers
from perfmodel.analysis.integers import COMPARISONS, ELEMENTWISE, Array
from perfmodel.ir.parser import parse
from perfmodel.ir.syntax import Value

MAX_TOKENS = 200
INT32_LIMIT = 2**31
_UNCHANGED = ("arith.extsi", "arith.extui", "arith.trunci", "tt.splat", "tt.broadcast", "tt.expand_dims")
_REMAINDERS = ("arith.remsi", "arith.remui")
_EXTREMES = ("arith.minsi", "arith.minui", "arith.maxsi", "arith.maxui")

Expression = tuple[str | int, ...]
"""In postfix order. A word is an operation of the IR, a comparison such as `<lt>`, or else a size's name."""


@dataclass(frozen=True)
class SizeTests:
    tests: tuple[Expression, ...] = ()

    def outcomes(self, sizes: Mapping[str, Array]) -> list[Array]:
        """Return whether each test holds at each of many sizes. Tests of other sizes are left out."""
        known = [test for test in self.tests if _names(test) <= sizes.keys()]
        return [_evaluate(test, sizes) != 0 for test in known]

    def moduli(self) -> set[int]:
        """Return the constants by which sizes are divided with remainder."""
        pairs = (pair for test in self.tests for pair in pairwise(test))
        return {
            number for number, word in pairs if word in _REMAINDERS and isinstance(number, int) and number > 1
        }


def size_tests(ir: str, names: Sequence[str | None]) -> SizeTests:
    """`names` has the name of each of the IR's parameters that is a size."""
    kernel = parse(ir)
    sizes = dict(zip(kernel.body().arguments, names, strict=True))

    @cache
    def expression(value: Value) -> Expression | None:
        """Return a value's formula, if it depends on sizes alone."""
        operation = value.producer
        if not operation:
            return (name,) if (name := sizes.get(value)) else None
        if operation.name == "arith.constant":
            constant = integers.evaluate(operation, [], corners=False)
            return (int(constant.data.item()),) if constant.known and not value.type.is_float else None
        if operation.name in _UNCHANGED:
            return expression(operation.operands[0])
        if operation.name not in (*ELEMENTWISE, "arith.cmpi", "arith.select"):
            return None
        word = f"<{operation.keyword[-2:]}>" if operation.name == "arith.cmpi" else operation.name
        return applied(word, operation.operands)

    def applied(word: str, operands: Sequence[Value]) -> Expression | None:
        parts = [expression(operand) for operand in operands]
        tokens = (*(token for part in parts for token in part or ()), word)
        return tokens if all(parts) and len(tokens) <= MAX_TOKENS else None

    tests: list[Expression | None] = [(name, INT32_LIMIT, "<lt>") for name in names if name]
    for operation in kernel.walk():
        if operation.name in ("arith.cmpi", "arith.andi", *_REMAINDERS):
            tests.append(expression(operation.results[0]))
        elif operation.name in _EXTREMES:
            tests.append(applied("<lt>", operation.operands))
    return SizeTests(tuple(dict.fromkeys(test for test in tests if test and _names(test))))


def _names(test: Expression) -> set[str]:
    words = (token for token in test if isinstance(token, str))
    return {word for word in words if not word.startswith(("<", "arith.", "math."))}


def _evaluate(test: Expression, sizes: Mapping[str, Array]) -> Array:
    stack: list[Any] = []
    for token in test:
        if isinstance(token, int):
            stack.append(np.array(token))
        elif token in sizes:
            stack.append(np.asarray(sizes[token]))
        elif token == "arith.select":
            stack[-3:] = [np.where(*stack[-3:])]
        elif token == "math.absi":
            stack[-1] = abs(stack[-1])
        else:
            function = COMPARISONS[token[1:-1]] if token.startswith("<") else ELEMENTWISE[token]
            stack[-2:] = [np.asarray(function(*stack[-2:])).astype(np.int64)]
    return np.asarray(stack[0])
