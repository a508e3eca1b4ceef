"""Finds the integer arguments of a Triton kernel that are mere data, such as seeds.

Such an integer steers no address, mask, loop, branch or grid, so it cannot change the kernel's time. Calls
that differ only in one count as the same launch. The test follows the IR's data flow backwards from those
uses.
"""

from collections.abc import Mapping
from dataclasses import replace

from collectors.backends.triton.call import TritonCall
from collectors.backends.triton.launcher import Launcher
from collectors.records.outcomes import Status
from collectors.runtime import triton_api
from collectors.runtime.failures import CandidateFailed, failing_as
from perfmodel.ir.dataflow import Dataflow
from perfmodel.ir.parser import parse
from perfmodel.ir.syntax import IRError, Operation

NOT_FOLDED = 3
"""Stands in for an argument of 1, which Triton would fold into the code."""


def data_integers(call: TritonCall, integers: Mapping[str, int]) -> set[str]:
    """Return the names of those of a call's run-time `integers` that are mere data."""
    if not integers:
        return set()
    stand_ins = {name: NOT_FOLDED for name, value in integers.items() if value == 1}
    try:
        with failing_as(Status.COMPILE_ERROR):
            arguments, _ = Launcher(call, {}).resolve()
            ir, names = triton_api.ir_with_names(call.kernel, arguments | stand_ins)
        kernel = parse(ir)
    except (CandidateFailed, IRError):
        return set()
    flow = Dataflow(kernel)
    position_tests = [operation for operation in flow.operations if _tests_position(operation, flow)]
    tested = flow.upstream(value for test in position_tests for value in test.operands)
    steering = flow.address_inputs | tested
    parameters = zip(names, kernel.body().arguments, strict=False)
    idle = {name for name, parameter in parameters if parameter not in steering}
    return {name for name in idle & integers.keys() if _leaves_grid(call, name, integers[name])}


def _tests_position(operation: Operation, flow: Dataflow) -> bool:
    """Return whether an operation compares a position in a tile, as in `tl.where(offsets < n, x, 0)`."""
    if operation.name != "arith.cmpi":
        return False
    behind = flow.upstream(operation.operands, lambda value: not value.type.is_float)
    names = {value.producer.name for value in behind if value.producer}
    return "tt.make_range" in names and "tt.mulhiui" not in names  # Random numbers are made with the latter.


def _leaves_grid(call: TritonCall, name: str, value: int) -> bool:
    """Return whether the grid stays the same when an integer argument is made much larger."""
    larger = replace(call, arguments=call.arguments | {name: 4096 + 3 * value})
    try:
        with failing_as(Status.CRASH):
            _, grid = Launcher(call, {}).resolve()
            _, larger_grid = Launcher(larger, {}).resolve()
    except CandidateFailed:
        return False
    return grid == larger_grid
