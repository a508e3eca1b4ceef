"""Describes what a Triton kernel does, in phrases that do not depend on the sizes of its tiles.

A constant that changes a phrase selects an algorithm or a feature. Sums, products and index arithmetic are
left out: the compiler folds them differently for each tiling, and one random input shows any change in them.
"""

from collections.abc import Iterator

from perfmodel.equivalence.triton_uses import Taint, function_name
from perfmodel.ir.dataflow import ACCESSES, DOTS, FOLDS, Dataflow
from perfmodel.ir.syntax import Operation
from perfmodel.program import Program

_ACCESS_PHRASES = {"load": "load from", "store": "store to", "atomic": "atomic update of"}
_BOUNDS = ("cmpf", "maxnumf", "minnumf", "maximumf", "minimumf", "clampf")
_FUNCTIONS = ("math.", "tt.extern_elementwise")


def structure_of(program: Program, flow: Dataflow, taint: Taint) -> frozenset[str]:
    phrases = set()
    for access in taint.accesses:
        kind = _ACCESS_PHRASES[ACCESSES[access.name]]
        phrases |= {f"{kind} `{program.buffers[index].name}`" for index in taint.buffers_of(access)}
    for operation in flow.operations:
        if not (operation.parent and operation.parent.name in FOLDS):
            phrases.update(_phrases(operation, taint))
    return frozenset(phrases)


def _phrases(operation: Operation, taint: Taint) -> Iterator[str]:
    name = function_name(operation)
    if operation.name == "tt.assert":
        yield "assertion"
    if not operation.results or operation.results[0] not in taint.data:
        return
    result = operation.results[0]
    numbers = [number for value in operation.operands if (number := taint.uniform_value(value)) is not None]
    if operation.name in DOTS:
        precision = operation.word("inputPrecision") if operation.operands[0].type.element == "f32" else ""
        yield f"product of {precision or operation.operands[0].type.element} tiles"
    elif name in ("truncf", "fp_to_fp") and any(user.name not in ACCESSES for user in result.users):
        yield f"rounding to {result.type.element}"
    elif name in _BOUNDS:
        yield from (f"comparison with {number:g}" for number in numbers if abs(number) < 1e30)
    elif (
        name == "cmpi" and operation.keyword in ("eq", "ne") and any(map(taint.is_loaded, operation.operands))
    ):
        yield from (f"test for {number}" for number in numbers)
    elif operation.name.startswith(_FUNCTIONS) and name != "fma":
        yield f"`{name}`"
