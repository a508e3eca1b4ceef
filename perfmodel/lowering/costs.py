"""The machine instructions that an elementwise operation takes for each element, as the compiler expands it.

The analysis gives each operation of a kernel's IR a *kind*, such as "exp". These tables turn the kinds into
instruction counts, for a configuration that has not been compiled. The counts are means over the operations
of a kind, so they need not be whole.
"""

from typing import NamedTuple


class InstructionCost(NamedTuple):
    """The instructions for one element, by the lanes (execution units) that run them."""

    float_lanes: float = 0.0
    integer_lanes: float = 0.0
    """Also counts comparisons, selections and packing, which run on the integer lanes."""
    special_lanes: float = 0.0
    """For the special function unit, which approximates `exp2`, `rsqrt` and the like."""


COSTS = {
    "add": InstructionCost(float_lanes=1),
    "multiply": InstructionCost(float_lanes=1),
    # An addition that becomes part of the multiplication before it.
    "fused": InstructionCost(),
    "compare": InstructionCost(integer_lanes=1),
    # A conversion between widths of float.
    "convert": InstructionCost(integer_lanes=0.6),
    # Rounding, or a conversion between float and integer.
    "round": InstructionCost(integer_lanes=0.5, special_lanes=0.5),
    "divide": InstructionCost(float_lanes=2, integer_lanes=0.5, special_lanes=0.5),
    "exp": InstructionCost(float_lanes=2.5, integer_lanes=1, special_lanes=1),
    # A function that the hardware has an instruction for.
    "special": InstructionCost(float_lanes=0.5, integer_lanes=0.2, special_lanes=1),
    # A short routine, such as `log` or `erf`.
    "polynomial": InstructionCost(float_lanes=13, integer_lanes=9, special_lanes=0.7),
    # A long routine, such as `sin` or `pow`.
    "transcendental": InstructionCost(float_lanes=22, integer_lanes=14, special_lanes=1),
    "integer": InstructionCost(integer_lanes=1),
    # An integer division by a constant, and by a value that is known only at run time.
    "constant_divide": InstructionCost(integer_lanes=4),
    "integer_divide": InstructionCost(integer_lanes=12, special_lanes=1),
    # Making a tensor descriptor.
    "describe": InstructionCost(integer_lanes=60),
    "unknown": InstructionCost(float_lanes=4, integer_lanes=4, special_lanes=0.5),
}

DOUBLE_COSTS = {
    "divide": InstructionCost(float_lanes=8, integer_lanes=8, special_lanes=1),
    "exp": InstructionCost(float_lanes=16, integer_lanes=14),
    "special": InstructionCost(float_lanes=9, integer_lanes=6, special_lanes=1),
    "polynomial": InstructionCost(float_lanes=35, integer_lanes=35, special_lanes=1),
    "transcendental": InstructionCost(float_lanes=25, integer_lanes=30, special_lanes=2),
    "integer_divide": InstructionCost(integer_lanes=30, special_lanes=2),
}
"""The kinds that cost more in 64 bits, where the hardware has no instruction and a routine runs instead."""
