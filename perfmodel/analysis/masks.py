"""How wide a vector a mask allows. The compiler must be able to prove that it never cuts through one."""

import re
from collections.abc import Mapping

from perfmodel.ir.dataflow import VIEWS, Dataflow
from perfmodel.ir.syntax import Value

PROVEN_MULTIPLE = 16
"""Of a run-time integer, Triton knows only whether it is a multiple of this."""


def mask_alignment(mask: Value, axis: int, flow: Dataflow, arguments: Mapping[Value, object]) -> int:
    """Only bounds that are arguments or constants are followed. `arguments` are the kernel's."""

    def varies(value: Value) -> bool:
        shape = flow.varying_shape(value)
        return shape[axis] > 1 if len(shape) == len(mask.type.shape) else bool(shape)

    def combines_masks(value: Value) -> bool:
        return varies(value) and value.type.bits == 1

    def keeps_value(value: Value) -> bool:
        return bool(value.producer and value.producer.name in (*VIEWS, "arith.extsi"))

    compared = [
        value
        for value in flow.upstream([mask], combines_masks)
        if value.type.bits > 1 and _is_upper_bound(value)
    ]
    bounds = flow.upstream(compared, keeps_value)
    return min((_multiple(bound, arguments) for bound in bounds), default=PROVEN_MULTIPLE)


def _is_upper_bound(value: Value) -> bool:
    return any(user.keyword in ("slt", "ult") and user.operands[1] is value for user in value.users)


def _multiple(bound: Value, arguments: Mapping[Value, object]) -> int:
    if isinstance(argument := arguments.get(bound), int):
        return 1 if argument % PROVEN_MULTIPLE else PROVEN_MULTIPLE
    is_constant = bound.producer and bound.producer.name == "arith.constant"
    number = re.search(r"dense<(\d+)>", bound.producer.text) if bound.producer and is_constant else None
    return (int(number[1]) & -int(number[1]) or PROVEN_MULTIPLE) if number else PROVEN_MULTIPLE
