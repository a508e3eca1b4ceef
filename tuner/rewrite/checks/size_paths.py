"""Finds the sizes at which a rewrite's source, on the host or in a kernel, may take another path."""

import ast

SMALLEST_THRESHOLD = 16
LARGEST_THRESHOLD = 2**15
LARGEST_MODULUS = 1024
MAX_SIZES = 6


def telling_sizes(source: str) -> list[int]:
    """Return an odd multiple of each modulus that the source tests, and both sides of each threshold."""
    tree = ast.parse(source)
    named = {
        target.id: node.value
        for node in ast.walk(tree)
        if isinstance(node, ast.Assign)
        for target in node.targets
        if isinstance(target, ast.Name)
    }

    def number(node: ast.expr) -> int:
        node = named.get(node.id, node) if isinstance(node, ast.Name) else node
        return node.value if isinstance(node, ast.Constant) and type(node.value) is int else 0

    sizes = []
    for comparison in (node for node in ast.walk(tree) if isinstance(node, ast.Compare)):
        for side in (comparison.left, *comparison.comparators):
            if SMALLEST_THRESHOLD <= number(side) <= LARGEST_THRESHOLD:
                is_equality = isinstance(comparison.ops[0], ast.Eq | ast.NotEq)
                sizes += [number(side)] if is_equality else [number(side) - 1, number(side) + 1]
            elif isinstance(side, ast.BinOp) and isinstance(side.op, ast.Mod):
                sizes += [3 * number(side.right)] if 1 < number(side.right) <= LARGEST_MODULUS else []
    return list(dict.fromkeys(sizes))[:MAX_SIZES]
