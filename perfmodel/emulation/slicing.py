"""Finds the part of a kernel that decides where some of its accesses go: a backward slice (Weiser, 1981)."""

from collections.abc import Iterable

from perfmodel.ir.dataflow import ACCESSES, FOLDS, Dataflow, address_operands, condition_operands
from perfmodel.ir.syntax import Operation, Value


def address_slice(flow: Dataflow, accesses: Iterable[Operation]) -> set[Operation]:
    """Return the accesses, and every operation that their addresses, masks or execution depend on."""
    if any(operation.name == "tt.call" for operation in flow.operations):
        return set(flow.operations)
    kept = {*accesses, *(operation for operation in flow.operations if operation.name == "cf.cond_br")}
    while True:
        values = flow.upstream(value for operation in kept for value in _steering_operands(operation))
        grown = kept | {value.producer for value in values if value.producer}
        grown |= {parent for operation in grown for parent in _parents(operation)}
        grown |= {inner for operation in grown if operation.name in FOLDS for inner in operation.walk()}
        if grown == kept:
            return kept
        kept = grown


def _steering_operands(operation: Operation) -> list[Value]:
    if operation.name in ACCESSES:
        return address_operands(operation)
    if operation.parent and operation.parent.name in FOLDS:
        return operation.operands
    return condition_operands(operation)


def _parents(operation: Operation) -> Iterable[Operation]:
    parent = operation.parent
    while parent and parent.name != "tt.func":
        yield parent
        parent = parent.parent
