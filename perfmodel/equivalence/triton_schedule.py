"""Finds the loads of a Triton kernel that must not be prefetched.

Triton's pipeliner issues a loop's loads some iterations early. It does not look for a wait in the loop, nor
for a store to the same memory. A loop's own `num_stages` pipelines all its loads. The launch's `num_stages`
pipelines only those that feed a product.
"""

from collections.abc import Collection

from perfmodel.equivalence.triton_uses import Taint
from perfmodel.ir.dataflow import ACCESSES, DOTS, Dataflow, enclosing_loop
from perfmodel.ir.syntax import Operation
from perfmodel.program import Program


def schedule_hazards(
    program: Program, flow: Dataflow, taint: Taint, handovers: Collection[tuple[Operation, Operation]]
) -> tuple[str, str]:
    """Return what a loop's own `num_stages` breaks, and what a `num_stages` above 1 in the launch would.

    `handovers` are pairs of a store and a load that was seen to read its value.
    """
    dots = [operation for operation in flow.operations if operation.name in DOTS]
    feeding_dots = flow.upstream(value for dot in dots for value in dot.operands[:2])
    broken = ""
    breakable = ""
    for load in (access for access in taint.accesses if ACCESSES[access.name] == "load"):
        loop = _pipelined_loop(load)
        hazard = _hazard(program, taint, load, loop, handovers) if loop else ""
        if not (loop and hazard):
            continue
        stages = loop.integer("tt.num_stages")
        if stages is not None and stages > 1:
            broken = broken or hazard
        elif stages is None and load.results[0] in feeding_dots:
            breakable = breakable or hazard
    return broken, breakable


def _pipelined_loop(load: Operation) -> Operation | None:
    """Return the loop across whose iterations a load may move."""
    loop = enclosing_loop(load)
    outer = enclosing_loop(loop) if loop else None
    if outer and "tt.flatten" in outer.text:
        return outer
    return loop if loop and loop.name == "scf.for" else None


def _hazard(
    program: Program,
    taint: Taint,
    load: Operation,
    loop: Operation,
    handovers: Collection[tuple[Operation, Operation]],
) -> str:
    buffers = taint.buffers_of(load)
    name = f"`{program.buffers[buffers[0]].name}`" if buffers else "memory"
    for operation in loop.walk():
        place = operation.line.rpartition("/")[2]
        if _waits(operation):
            return f"loads {name} before the wait at {place}"
        if ACCESSES.get(operation.name, "load") != "load" and (
            (operation, load) in handovers or _may_alias(taint, load, operation, loop)
        ):
            return f"loads {name} before the store at {place} has written it"
    return ""


def _waits(operation: Operation) -> bool:
    """Return whether an operation waits for another kernel, program or GPU."""
    if operation.name == "tt.elementwise_inline_asm":
        return operation.word("pure") == "false" and "launch_dependents" not in operation.text
    if operation.name == "scf.while":
        return any(inner.word("isVolatile") == "true" for inner in operation.walk())
    if operation.name.startswith("tt.atomic"):
        return "relaxed" not in operation.text and any(result.users for result in operation.results)
    return operation.name == "tt.grid_dependency_wait"


def _may_alias(taint: Taint, load: Operation, store: Operation, loop: Operation) -> bool:
    """Return whether data could make the two touch one address, which no single run can rule out."""
    loaded = taint.buffers_of(load)
    stored = taint.buffers_of(store)
    same_buffer = not set(loaded).isdisjoint(stored) or not (loaded or stored)
    return same_buffer and any(taint.moves_with_data(access, loop) for access in (load, store))
