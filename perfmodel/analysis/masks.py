"""Works out how many elements a masked load or store may move with one vector instruction.

One bit of the mask switches a whole vector on or off. So Triton uses a vector only if it can prove that the
mask never changes within one. For the usual mask, `offsets < bound`, that holds if the bound is a multiple of
the vector's length. The analysis of a kernel caps each access's vector by the answer.
"""

import re
from collections.abc import Mapping

from perfmodel.ir.dataflow import VIEWS, Dataflow
from perfmodel.ir.syntax import Value
from perfmodel.program import Pointer

PROVEN_MULTIPLE = 16
"""Of an integer argument, Triton knows only whether it is a multiple of this. No vector is longer."""

_KEEP_THE_NUMBER = (*VIEWS, "arith.extsi")

KernelArguments = Mapping[Value, Pointer | int | float]
"""The launch's argument for each parameter of the kernel."""


def mask_alignment(mask: Value, axis: int, flow: Dataflow, arguments: KernelArguments) -> int:
    """Return the longest vector along an axis of the tile that a mask allows.

    Only bounds that are arguments or constants are followed. Any other bound is taken to allow any vector.
    """

    def is_mask_that_varies_along_axis(value: Value) -> bool:
        if value.type.bits != 1:
            return False
        shape = flow.varying_shape(value)
        if len(shape) == len(mask.type.shape):
            return shape[axis] > 1
        return len(shape) > 0  # With another number of axes, any tile may vary along the axis.

    def is_copy_of_operand(value: Value) -> bool:
        return value.producer is not None and value.producer.name in _KEEP_THE_NUMBER

    # Go back through `&` and `|` to the comparisons, and then through broadcasts to the scalar bounds.
    mask_inputs = flow.upstream([mask], is_mask_that_varies_along_axis)
    upper_bounds = [value for value in mask_inputs if value.type.bits > 1 and _is_upper_bound(value)]
    bound_sources = flow.upstream(upper_bounds, is_copy_of_operand)
    return min((_proven_multiple(bound, arguments) for bound in bound_sources), default=PROVEN_MULTIPLE)


def _is_upper_bound(value: Value) -> bool:
    """Return whether a value is the right side of some comparison by `<`."""
    return any(user.keyword in ("slt", "ult") and user.operands[1] is value for user in value.users)


def _proven_multiple(bound: Value, arguments: KernelArguments) -> int:
    """Return the largest power of two that Triton knows to divide a bound."""
    argument = arguments.get(bound)
    if isinstance(argument, int):
        return PROVEN_MULTIPLE if argument % PROVEN_MULTIPLE == 0 else 1

    if bound.producer is None or bound.producer.name != "arith.constant":
        return PROVEN_MULTIPLE
    match = re.search(r"dense<(\d+)>", bound.producer.text)
    if not match or int(match[1]) == 0:
        return PROVEN_MULTIPLE
    number = int(match[1])
    lowest_set_bit = number & -number
    return lowest_set_bit
