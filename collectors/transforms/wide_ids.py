"""Sees through the functions by which a library reads program ids as 64-bit integers, as FlagGems does.

Such a function has the name of Triton's own, and only adds a cast. A pass that reads or changes the ids first
writes its calls out. `is_wide_id` must have been shown for each of them.
"""

import ast

from collectors.source.edits import replacement
from collectors.source.syntax import last_name
from collectors.transforms.kernel_code import KernelCode, Place

_BUILTINS = ("program_id", "num_programs")


def library_id_calls(code: KernelCode) -> list[Place[ast.Call]]:
    """Return the calls of a `program_id` or a `num_programs` that is not Triton's."""
    return [
        place
        for place in code.places(ast.Call)
        if (name := last_name(place.node.func)) in _BUILTINS and not code.is_call_of(place.node, name)
    ]


def is_wide_id(function: KernelCode) -> bool:
    """Return whether a function does nothing but cast what Triton's function of its name returns."""
    definition = function.definitions[function.kernel]
    tl = function.tl
    has_one_parameter = [parameter.arg for parameter in definition.args.args] == ["axis"]
    body = [ast.unparse(statement) for statement in definition.body]
    return has_one_parameter and body == [f"return {tl}.{function.kernel}(axis).to({tl}.int64)"]


def with_ids_written_out(code: KernelCode) -> KernelCode:
    while calls := library_id_calls(code):
        place = calls[0]
        arguments = ", ".join(map(ast.unparse, [*place.node.args, *place.node.keywords]))
        written_out = f"{code.tl}.{last_name(place.node.func)}({arguments}).to({code.tl}.int64)"
        code = code.edited(place.function, [replacement(place.node, written_out)])
    return code
