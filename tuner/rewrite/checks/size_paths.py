"""Finds the sizes at which a rewritten kernel's source, on the host or in the kernel, may take another path.

A rewrite may have a fast path under `if n % 64 == 0` or `if n <= 1024`, which ordinary test shapes would
miss. This module reads the numbers in the source's comparisons, without asking what they are compared with.
`cpu_check.py` then checks the rewrite with each axis at each of those sizes.
"""

import ast
from collections.abc import Mapping

SMALLEST_THRESHOLD = 16
LARGEST_THRESHOLD = 2**15
LARGEST_MODULUS = 1024
MAX_SIZES = 6
_ODD_FACTOR = 3
"""A modulus times this passes its own test, and fails that of twice the modulus."""


def telling_sizes(source: str) -> list[int]:
    """Return an odd multiple of each modulus that the source tests, and both sides of each threshold."""
    tree = ast.parse(source)
    values_by_name: dict[str, ast.expr] = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Assign):
            values_by_name |= {
                target.id: node.value for target in node.targets if isinstance(target, ast.Name)
            }
    sizes = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Compare):
            sizes += _sizes_for(node, values_by_name)
    return list(dict.fromkeys(sizes))[:MAX_SIZES]


def _sizes_for(comparison: ast.Compare, values_by_name: Mapping[str, ast.expr]) -> list[int]:
    is_equality = isinstance(comparison.ops[0], ast.Eq | ast.NotEq)
    sizes = []
    for operand in (comparison.left, *comparison.comparators):
        threshold = _integer_value(operand, values_by_name)
        if SMALLEST_THRESHOLD <= threshold <= LARGEST_THRESHOLD:
            sizes += [threshold] if is_equality else [threshold - 1, threshold + 1]
        elif isinstance(operand, ast.BinOp) and isinstance(operand.op, ast.Mod):
            modulus = _integer_value(operand.right, values_by_name)
            if 1 < modulus <= LARGEST_MODULUS:
                sizes.append(_ODD_FACTOR * modulus)
    return sizes


def _integer_value(expression: ast.expr, values_by_name: Mapping[str, ast.expr]) -> int:
    """Return the value of an integer literal, or of a variable that is assigned one. Otherwise return 0."""
    if isinstance(expression, ast.Name):
        expression = values_by_name.get(expression.id, expression)
    if isinstance(expression, ast.Constant) and type(expression.value) is int:
        return expression.value
    return 0
