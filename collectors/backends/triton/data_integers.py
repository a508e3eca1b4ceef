"""Finds the numbers of a Triton kernel that are mere data, such as seeds, and the tensors that are not.

Such an integer steers no address, mask, loop, branch or grid, so it cannot change the kernel's time. Nor
can it decide whether two tilings agree. Calls that differ only in one count as the same launch. The test
follows the IR's data flow backwards from those uses.
"""

from collections.abc import Mapping
from dataclasses import replace

from collectors.backends.triton.call import TritonCall
from collectors.backends.triton.launcher import Launcher
from collectors.records.outcomes import Status
from collectors.runtime import triton_api
from collectors.runtime.failures import CandidateFailed, failing_as
from perfmodel.equivalence.tile_dependence import RANDOM_STEP, values_that_hide_tiling
from perfmodel.ir.dataflow import ACCESSES, Dataflow
from perfmodel.ir.parser import parse
from perfmodel.ir.syntax import IRError, Operation, Value

NOT_FOLDED = 3
"""Stands in for an argument of 1, which Triton would fold into the code."""


def data_integers(call: TritonCall, integers: Mapping[str, int]) -> set[str]:
    """Return the names of those of a call's run-time `integers` that are mere data."""
    if not integers:
        return set()
    stand_ins = {name: NOT_FOLDED for name, value in integers.items() if value == 1}
    idle = _idle_arguments(call, stand_ins)
    return {name for name in idle & integers.keys() if _leaves_grid(call, name, integers[name])}


def data_floats(call: TritonCall) -> set[str]:
    """Return the names of a call's run-time floats that are mere data."""
    floats = {name: value for name, value in call.arguments.items() if isinstance(value, float)}
    idle = _idle_arguments(call, stand_ins={}) if floats else set()
    return {name for name in idle & floats.keys() if _leaves_grid(call, name, floats[name])}


def steering_tensors(call: TritonCall) -> set[str]:
    """Return the arguments from which a kernel loads values that decide an address, a loop or a branch."""
    traced = _trace(call, stand_ins={}, with_hooks=False)  # The running script would notice its hooks.
    if not traced:
        return set()
    flow, parameters = traced
    producers = {value.producer for value in flow.upstream(flow.steering) if value.producer}
    addresses = [producer.operands[0] for producer in producers if producer.name in ACCESSES]
    bases = flow.upstream(addresses, lambda value: not (value.producer and value.producer.name in ACCESSES))
    return {name for name, parameter in parameters if parameter in bases}


def _trace(
    call: TritonCall, stand_ins: Mapping[str, int], with_hooks: bool = True
) -> tuple[Dataflow, list[tuple[str, Value]]] | None:
    """Return a kernel's data flow with the names and values of its parameters, or None if it has no IR."""
    try:
        with failing_as(Status.COMPILE_ERROR):
            arguments, _ = Launcher(call, {}).resolve(with_hooks)
            ir, names = triton_api.ir_with_names(call.kernel, {**arguments, **stand_ins})
        kernel = parse(ir)
        flow = Dataflow(kernel)
    except (CandidateFailed, IRError):
        return None
    return flow, list(zip(names, kernel.body().arguments, strict=False))


def _idle_arguments(call: TritonCall, stand_ins: Mapping[str, int]) -> set[str]:
    """Return the run-time arguments that steer nothing inside a kernel."""
    traced = _trace(call, stand_ins)
    if not traced:
        return set()
    flow, parameters = traced
    position_tests = [operation for operation in flow.operations if _tests_position(operation, flow)]
    steering = flow.address_inputs | flow.upstream(
        value for test in position_tests for value in test.operands
    )
    constants = [call.arguments.get(name) for name in triton_api.constexpr_names(call.kernel)]
    steering |= values_that_hide_tiling(flow, [size for size in constants if type(size) is int and size > 1])
    for value in flow.address_inputs:
        if value.type.is_float:  # As in a loop over `int(0.5 * step)`.
            behind = flow.upstream([value])
            if RANDOM_STEP not in _producer_names(behind):
                steering |= behind
    return {name for name, parameter in parameters if parameter not in steering}


def _producer_names(values: set[Value]) -> set[str]:
    return {value.producer.name for value in values if value.producer}


def _tests_position(operation: Operation, flow: Dataflow) -> bool:
    """Return whether an operation compares a position in a tile, as in `tl.where(offsets < n, x, 0)`."""
    if operation.name != "arith.cmpi":
        return False
    behind = flow.upstream(operation.operands, lambda value: not value.type.is_float)
    names = _producer_names(behind)
    return "tt.make_range" in names and RANDOM_STEP not in names


def _leaves_grid(call: TritonCall, name: str, value: float) -> bool:
    """Return whether the grid stays the same when an argument is made much larger."""
    larger = replace(call, arguments=call.arguments | {name: 4096 + 3 * value})
    try:
        with failing_as(Status.CRASH):
            _, grid = Launcher(call, {}).resolve()
            _, larger_grid = Launcher(larger, {}).resolve()
    except CandidateFailed:
        return False
    return grid == larger_grid
