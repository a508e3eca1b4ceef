"""The pass that gives a loop one of the keywords with which Triton takes a hint."""

import ast

from collectors.records.config import Config
from collectors.source.edits import Unpatchable, replacement
from collectors.source.syntax_edits import keywords_added
from collectors.transforms.kernel_code import KernelCode, Place, argument_of
from collectors.transforms.knobs import Pass, knob_of, parts_of

LOOP_DEFAULTS = {"num_stages": None, "loop_unroll_factor": None, "warp_specialize": False}


class LoopHints(Pass):
    """Pipelines, unrolls or warp-specialises a loop.

    Unrolling keeps the order of all operations. The others issue loads early, and keep the result if no load
    passes a wait, or a store that it must see. The evidence on every candidate checks that.
    """

    def handles(self, subject: str, option: str) -> bool:
        return subject == "loop" and option in LOOP_DEFAULTS

    def opened(self, code: KernelCode, chosen: Config) -> KernelCode:
        for name in chosen:
            _, index, option = parts_of(name)
            loop = loops_of(code)[index]
            code = code.edited(loop.function, [replacement(range_of(loop).node.func, f"{code.tl}.range")])
            code = _with_keyword(code, range_of(loops_of(code)[index]), name, LOOP_DEFAULTS[option])
        return code


def loops_of(code: KernelCode) -> list[Place[ast.For]]:
    """Return the loops that Triton keeps as loops, which leaves out those over `tl.static_range`."""
    ranges = ("range", f"{code.tl}.range")
    loops = code.places(ast.For)
    return [loop for loop in loops if ast.unparse(getattr(loop.node.iter, "func", loop.node.iter)) in ranges]


def range_of(loop: Place[ast.For]) -> Place[ast.Call]:
    assert isinstance(loop.node.iter, ast.Call)
    return Place(loop.function, loop.node.iter)


def is_open(call: ast.Call, option: str) -> bool:
    """Return whether a call leaves a keyword out, or gives it a literal, which a knob can stand in for."""
    return isinstance(argument_of(call, option), ast.Constant | None)


def _with_keyword(
    code: KernelCode, call: Place[ast.Call], transformation: str, default: object
) -> KernelCode:
    """Give a call a transformation's knob as a keyword. A literal that it had becomes the knob's default."""
    _, _, option = parts_of(transformation)
    knob = knob_of(transformation)
    if not is_open(call.node, option):
        raise Unpatchable(f"it computes `{option}` itself")
    if given := argument_of(call.node, option):
        default_code = code.text_of(call.function, given)
        edit = replacement(given, knob)
    else:
        default_code = repr(default)
        edit = keywords_added(code.texts[call.function], call.node, {option: knob})
    return code.edited(call.function, [edit]).with_knob(knob, default_code, call.function)
