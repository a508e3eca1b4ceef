"""Describes what a Triton kernel does, in phrases that do not depend on the sizes of its tiles.

Examples are "store to `out`", "`exp`" and "comparison with 0". Two configurations of a kernel are compared by
their sets of phrases. A constant that changes a phrase selects an algorithm or a feature, and so must not be
tuned. Sums, products and index arithmetic are left out: the compiler folds them differently for each size of
tile, and running both configurations on one random input shows any change in them.
"""

from perfmodel.equivalence.emulated import ACCESS_PHRASES
from perfmodel.equivalence.triton_uses import TritonTaint, function_name
from perfmodel.ir.dataflow import ACCESSES, DOTS, FOLDS, Dataflow
from perfmodel.ir.syntax import Operation
from perfmodel.program import Program

_FLOAT_COMPARISONS = ("cmpf", "maxnumf", "minnumf", "maximumf", "minimumf", "clampf")
_ROUNDINGS = ("truncf", "fp_to_fp")
_FUNCTION_CALLS = ("math.", "tt.extern_elementwise")
_PRACTICALLY_INFINITE = 1e30
"""A number this large only starts a running maximum or minimum, which some sizes of tile do without."""


def structure_of(program: Program, flow: Dataflow, taint: TritonTaint) -> frozenset[str]:
    """Return a phrase for each kind of access to each buffer, and for each notable operation on data."""
    phrases = set()
    for access in taint.accesses:
        access_phrase = ACCESS_PHRASES[ACCESSES[access.name]]
        for buffer_index in taint.buffers_of(access):
            phrases.add(f"{access_phrase} `{program.buffers[buffer_index].name}`")
    for operation in flow.operations:
        is_in_reduction_or_scan = operation.parent and operation.parent.name in FOLDS
        if not is_in_reduction_or_scan:
            phrases.update(_phrases_for(operation, taint))
    return frozenset(phrases)


def _phrases_for(operation: Operation, taint: TritonTaint) -> list[str]:
    """Return the phrases for one operation. Most operations have none."""
    if operation.name == "tt.assert":
        return ["assertion"]
    if not operation.results or operation.results[0] not in taint.depending_on_loads:
        return []

    name = function_name(operation)
    result = operation.results[0]
    constants = taint.constant_operands(operation)
    if operation.name in DOTS:
        element = operation.operands[0].type.element
        precision = operation.word("inputPrecision") if element == "f32" else ""
        return [f"product of {precision or element} tiles"]
    if name in _ROUNDINGS and any(user.name not in ACCESSES for user in result.users):
        return [f"rounding to {result.type.element}"]
    if name in _FLOAT_COMPARISONS:
        return [f"comparison with {number:g}" for number in constants if abs(number) < _PRACTICALLY_INFINITE]
    is_equality_test = name == "cmpi" and operation.keyword in ("eq", "ne")
    if is_equality_test and any(taint.is_loaded(operand) for operand in operation.operands):
        return [f"test for {number}" for number in constants]
    if operation.name.startswith(_FUNCTION_CALLS) and name != "fma":
        return [f"`{name}`"]
    return []
