"""Finds the operations of a Triton kernel that decide where some of its memory accesses go.

This is a backward slice (Weiser, 1981). The emulator can run the slice alone to learn which addresses a
program writes, at a small part of the cost of computing the values that it writes there.
"""

from collections.abc import Iterable, Iterator

from perfmodel.ir.dataflow import ACCESSES, FOLDS, Dataflow, address_operands, condition_operands
from perfmodel.ir.syntax import Operation, Value


def address_slice(flow: Dataflow, accesses: Iterable[Operation]) -> set[Operation]:
    """Return the accesses, and every operation that their addresses, masks or execution depend on.

    A kernel that calls a function is not sliced: all its operations are returned.
    """
    if any(operation.name == "tt.call" for operation in flow.operations):
        return set(flow.operations)

    early_returns = {operation for operation in flow.operations if operation.name == "cf.cond_br"}
    kept = {*accesses, *early_returns}
    while True:
        grown = _with_dependencies(flow, kept)
        if grown == kept:
            return kept
        kept = grown


def _with_dependencies(flow: Dataflow, operations: set[Operation]) -> set[Operation]:
    """Add the producers of what steers the operations, all that encloses them, and the bodies of folds."""
    steering_values = []
    for operation in operations:
        steering_values += _steering_operands(operation)
    grown = operations | {value.producer for value in flow.upstream(steering_values) if value.producer}

    for operation in list(grown):
        grown.update(_enclosing_operations(operation))
    for operation in list(grown):
        if operation.name in FOLDS:
            grown.update(operation.walk())
    return grown


def _steering_operands(operation: Operation) -> list[Value]:
    """Return the operands that must be computed for an operation of the slice, even if its result is not."""
    if operation.name in ACCESSES:
        return address_operands(operation)
    if operation.parent and operation.parent.name in FOLDS:  # The body of a reduction or a scan runs whole.
        return operation.operands
    return condition_operands(operation)


def _enclosing_operations(operation: Operation) -> Iterator[Operation]:
    """Yield the loops, branches and folds that hold an operation, from the innermost outwards."""
    parent = operation.parent
    while parent and parent.name != "tt.func":
        yield parent
        parent = parent.parent
