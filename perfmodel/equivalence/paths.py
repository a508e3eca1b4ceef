"""Reads from a Triton kernel's IR the tests that it makes of its sizes, such as `n > 4096` and `n % 32 == 0`.

A size is an integer argument of the kernel. The outcomes of all the tests, at given sizes, are a path. A
configuration that is right on one path may be wrong on another, as with a fast path that has no mask. So
before a tuned configuration is used for a range of sizes, it is checked on each path that the range holds.

Each test is kept as a small formula, which can be sent between processes and evaluated at many sizes at once.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from perfmodel.analysis import integers
from perfmodel.analysis.integers import COMPARISONS, ELEMENTWISE, Array
from perfmodel.ir.parser import parse
from perfmodel.ir.syntax import Value

MAX_TOKENS = 200
"""A longer formula is dropped."""
INT32_LIMIT = 2**31
_LESS_THAN = "<lt>"
_VALUE_PRESERVING = (
    "arith.extsi",
    "arith.extui",
    "arith.trunci",
    "tt.splat",
    "tt.broadcast",
    "tt.expand_dims",
)
_REMAINDERS = ("arith.remsi", "arith.remui")
_MINIMA_AND_MAXIMA = ("arith.minsi", "arith.minui", "arith.maxsi", "arith.maxui")

Expression = tuple[str | int, ...]
"""A formula in postfix order, such as `("n", 32, "arith.remsi")` for `n % 32`.

A word is an operation of the IR, a comparison such as `<lt>`, or else a size's name.
"""


@dataclass(frozen=True)
class SizeTests:
    """The tests that one configuration of a kernel makes of its sizes. A test holds if it is not zero."""

    tests: tuple[Expression, ...] = ()

    def outcomes(self, sizes: Mapping[str, Array]) -> list[Array]:
        """Return whether each test holds at each of many sizes. Tests of other sizes are left out."""
        evaluable = [test for test in self.tests if _size_names(test) <= sizes.keys()]
        return [_evaluate(test, sizes) != 0 for test in evaluable]

    def sizes(self) -> set[str]:
        """Return the sizes that are tested. If the IR could be read, all that it takes are among them."""
        return {name for test in self.tests for name in _size_names(test)}

    def moduli(self) -> set[int]:
        """Return the constants by which sizes are divided with remainder."""
        moduli = set()
        for test in self.tests:
            for token, next_token in pairwise(test):
                if next_token in _REMAINDERS and isinstance(token, int) and token > 1:
                    moduli.add(token)
        return moduli


def size_tests(ir: str, names: Sequence[str | None]) -> SizeTests:
    """Find the comparisons, remainders, bit masks, minima and maxima that depend on sizes alone.

    `names` has an entry for each of the IR's parameters: its name if it is a size, and None otherwise.
    """
    kernel = parse(ir)
    builder = _ExpressionBuilder(dict(zip(kernel.body().arguments, names, strict=True)))

    # Triton compiles a kernel anew, with wider arithmetic, for a size that does not fit in 32 bits.
    tests: list[Expression | None] = [(name, INT32_LIMIT, _LESS_THAN) for name in names if name]
    for operation in kernel.walk():
        if operation.name in ("arith.cmpi", "arith.andi", *_REMAINDERS):
            tests.append(builder.expression_of(operation.results[0]))
        elif operation.name in _MINIMA_AND_MAXIMA:
            tests.append(builder.apply(_LESS_THAN, operation.operands))
    tests_of_sizes = [test for test in tests if test and _size_names(test)]
    return SizeTests(tuple(dict.fromkeys(tests_of_sizes)))


class _ExpressionBuilder:
    """A translator from values of the IR to formulas over the kernel's sizes."""

    def __init__(self, size_names: Mapping[Value, str | None]) -> None:
        self._size_names = size_names
        self._expressions: dict[Value, Expression | None] = {}

    def expression_of(self, value: Value) -> Expression | None:
        """Return a value's formula, or None unless the value depends only on sizes and integer constants."""
        if value not in self._expressions:
            self._expressions[value] = self._translate(value)
        return self._expressions[value]

    def apply(self, word: str, operands: Sequence[Value]) -> Expression | None:
        """Return the formula for an operation, or None if an operand has none or it grows too long."""
        tokens: list[str | int] = []
        for operand in operands:
            expression = self.expression_of(operand)
            if not expression:
                return None
            tokens += expression
        tokens.append(word)
        return tuple(tokens) if len(tokens) <= MAX_TOKENS else None

    def _translate(self, value: Value) -> Expression | None:
        operation = value.producer
        if not operation:
            name = self._size_names.get(value)
            return (name,) if name else None
        if operation.name == "arith.constant":
            constant = integers.evaluate(operation, [], corners=False)
            if constant.known and not value.type.is_float:
                return (int(constant.data.item()),)
            return None
        if operation.name in _VALUE_PRESERVING:
            return self.expression_of(operation.operands[0])
        if operation.name == "arith.cmpi":
            relation = operation.keyword[-2:]  # Without the sign: `slt` and `ult` are both `lt`.
            return self.apply(f"<{relation}>", operation.operands)
        if operation.name in ELEMENTWISE or operation.name == "arith.select":
            return self.apply(operation.name, operation.operands)
        return None


def _size_names(test: Expression) -> set[str]:
    words = [token for token in test if isinstance(token, str)]
    return {word for word in words if not word.startswith(("<", "arith.", "math."))}


def _evaluate(test: Expression, sizes: Mapping[str, Array]) -> Array:
    """Compute a formula with a stack, on arrays of sizes."""
    stack: list[Array] = []
    for token in test:
        if isinstance(token, int):
            stack.append(np.array(token))
        elif token in sizes:
            stack.append(np.asarray(sizes[token]))
        elif token == "arith.select":
            if_false = stack.pop()
            if_true = stack.pop()
            condition = stack.pop()
            stack.append(np.where(condition, if_true, if_false))
        elif token == "math.absi":
            stack.append(abs(stack.pop()))
        else:
            function = COMPARISONS[token.strip("<>")] if token.startswith("<") else ELEMENTWISE[token]
            right = stack.pop()
            left = stack.pop()
            stack.append(np.asarray(function(left, right)).astype(np.int64))
    return np.asarray(stack[0])
