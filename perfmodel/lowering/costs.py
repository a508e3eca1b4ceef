"""Instructions for each element of an elementwise operation, as the compiler expands it."""

from typing import NamedTuple


class InstructionCost(NamedTuple):
    float_lanes: float = 0.0
    integer_lanes: float = 0.0
    """Also counts comparisons, selections and packing, which run on the integer lanes."""
    special_lanes: float = 0.0


COSTS = {
    "add": InstructionCost(1),
    "multiply": InstructionCost(1),
    "fused": InstructionCost(),  # An addition that rides on the multiplication before it.
    "compare": InstructionCost(0, 1),
    "convert": InstructionCost(0, 0.6),
    "round": InstructionCost(0, 0.5, 0.5),
    "divide": InstructionCost(2, 0.5, 0.5),
    "exp": InstructionCost(2.5, 1, 1),
    "special": InstructionCost(0.5, 0.2, 1),
    "polynomial": InstructionCost(13, 9, 0.7),
    "transcendental": InstructionCost(22, 14, 1),
    "integer": InstructionCost(0, 1),
    "constant_divide": InstructionCost(0, 4),
    "integer_divide": InstructionCost(0, 12, 1),
    "describe": InstructionCost(0, 60),
    "unknown": InstructionCost(4, 4, 0.5),
}
DOUBLE_COSTS = {
    "divide": InstructionCost(8, 8, 1),
    "exp": InstructionCost(16, 14),
    "special": InstructionCost(9, 6, 1),
    "polynomial": InstructionCost(35, 35, 1),
    "transcendental": InstructionCost(25, 30, 2),
    "integer_divide": InstructionCost(0, 30, 2),
}
"""For 64 bits, where the hardware has no instruction and a routine runs instead."""
