"""Estimates how much data a Triton kernel holds in registers, for the forecast of its register count.

A value is *live* from the operation that defines it to the last one that uses it. This is the usual backward
liveness analysis: walk a block from its end, drop each operation's results from the live set, and add its
operands. Sizes are for the whole block of threads. Only data is counted: addresses and masks are not.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

from perfmodel.ir.dataflow import LOOPS, VIEWS, Dataflow
from perfmodel.ir.syntax import Block, Operation, Value

_MIN_ELEMENT_BYTES = 2
"""A narrower element still takes half a register."""
_NEED_NO_REGISTERS = (*VIEWS, "arith.constant")


@dataclass(frozen=True)
class RegisterBytes:
    """The data that a block of threads holds in registers."""

    carried: int
    """The most that any loop passes from one iteration to the next."""
    peak: int
    """The most that is live at once."""


def register_bytes(kernel: Operation, flow: Dataflow, in_shared_memory: set[Value]) -> RegisterBytes:
    """Measure a kernel's live data. The values in `in_shared_memory` take no registers."""

    @cache
    def size_bytes(value: Value) -> int:
        if value.producer and value.producer.name in _NEED_NO_REGISTERS:
            return 0
        if value in in_shared_memory or value in flow.address_inputs or value.type.bits == 1:
            return 0
        distinct_elements = math.prod(flow.varying_shape(value))
        return distinct_elements * max(_MIN_ELEMENT_BYTES, value.type.element_bytes)

    carried_bytes = 0
    for operation in flow.operations:
        if operation.name in LOOPS:
            carried_bytes = max(carried_bytes, sum(map(size_bytes, operation.body().arguments)))
    peak_bytes = max(_peak_live_bytes(block, set(), size_bytes) for block in kernel.regions[0])
    return RegisterBytes(carried=carried_bytes, peak=peak_bytes)


def _peak_live_bytes(block: Block, live_after: set[Value], size_bytes: Callable[[Value], int]) -> int:
    """Return the most bytes that are live at any point of a block, given the values live after its end."""
    live = set(live_after)
    peak_bytes = 0
    for operation in reversed(block.operations):
        peak_bytes = max(peak_bytes, sum(map(size_bytes, live)))
        live.difference_update(operation.results)
        is_loop_or_branch = operation.name.startswith("scf.") and operation.regions
        if is_loop_or_branch:
            # Whatever the body takes from outside stays live through all of the body.
            live |= _outer_values_used(operation)
            for region in operation.regions:
                for inner_block in region:
                    peak_bytes = max(peak_bytes, _peak_live_bytes(inner_block, live, size_bytes))
        live.update(operation.operands)
    return peak_bytes


def _outer_values_used(operation: Operation) -> set[Value]:
    """Return the values that are used inside an operation's regions but defined outside them."""
    inner_operations = list(operation.walk())
    used: set[Value] = set()
    defined: set[Value] = set()
    for inner in inner_operations:
        used.update(inner.operands)
        defined.update(inner.results)
    for holder in (operation, *inner_operations):
        for region in holder.regions:
            defined.update(region[0].arguments)
    return used - defined
