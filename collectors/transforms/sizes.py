"""Passes that tell the compiler what is known of a call's sizes."""

import ast

from collectors.records.config import Config, Setting
from collectors.source.edits import Unpatchable, replacement, wrapping
from collectors.transforms.kernel_code import KernelCode, Place, argument_of
from collectors.transforms.knobs import KnobSettings, Pass, knob_of, parts_of
from collectors.transforms.wide_ids import with_ids_written_out

FIXED = "integers.fixed"
NARROW = "offsets.int32"
_MASK_POSITIONS = {"load": 1, "store": 2}


class FixedIntegers(Pass):
    """Makes integer arguments constants. The transformation's value is text such as `N=4096,K=128`.

    Each stays a value of its own type, which the compiler can now fold. A call that gives any of them another
    value runs with none fixed. So the result is always kept, and varying sizes cost one more binary at most.
    """

    def handles(self, subject: str, option: str) -> bool:
        return subject == "integers"

    def opened(self, code: KernelCode, chosen: Config) -> KernelCode:
        knob = knob_of(FIXED)
        assignments = [
            f"    {name} = {code.tl}.cast({knob}[{index}], {name}.dtype)"
            for index, name in enumerate(fixed_values(chosen[FIXED]))
        ]
        code = code.with_prelude([f"if {knob} is not None:", *assignments])
        return code.with_knob(knob, "None", code.kernel)

    def set_knobs(self, chosen: Config, settings: KnobSettings) -> None:
        values = fixed_values(chosen[FIXED])
        if values.items() <= settings.integers.items():
            settings.knobs[knob_of(FIXED)] = tuple(values.values())


class DroppedMasks(Pass):
    """Drops the mask of a load or a store. That keeps the result if the mask is always true."""

    fits_one_call = True

    def handles(self, subject: str, option: str) -> bool:
        return subject in _MASK_POSITIONS and option == "unmasked"

    def opened(self, code: KernelCode, chosen: Config) -> KernelCode:
        for name in chosen:
            subject, index, _ = parts_of(name)
            access = code.calls_of(subject)[index]
            mask = mask_argument(access.node, subject)
            if not mask:
                raise Unpatchable(f"its {subject} has no mask")
            opening, closing = ("", "") if isinstance(mask, ast.Name) else ("(", ")")
            code = code.edited(access.function, wrapping(mask, opening, f"{closing} | {knob_of(name)}"))
            code = code.with_knob(knob_of(name), "False", access.function)
        return code


class NarrowOffsets(Pass):
    """Leaves out the casts to `tl.int64`, and narrows the parameters of that type.

    That keeps the result if every such integer fits in 32 bits.
    """

    fits_one_call = True

    def handles(self, subject: str, option: str) -> bool:
        return subject == "offsets"

    def opened(self, code: KernelCode, chosen: Config) -> KernelCode:
        code = with_ids_written_out(code)
        knob = knob_of(NARROW)
        either_type = f"{code.tl}.int32 if {knob} else {code.tl}.int64"
        types = wide_types(code)
        functions = list(dict.fromkeys(place.function for place in types))
        for function in functions:
            edits = [replacement(place.node, either_type) for place in types if place.function == function]
            code = code.edited(function, edits)
        if narrowing := [
            f"    {name} = {code.tl}.cast({name}, {code.tl}.int32)" for name in wide_parameters(code)
        ]:
            code = code.with_prelude([f"if {knob}:", *narrowing])
        return code.with_knob(knob, "False", code.kernel, *functions)


def fixed_values(text: Setting) -> dict[str, int]:
    """Read the value of the transformation that fixes integers."""
    pairs = (item.split("=") for item in str(text).split(","))
    return {name: int(value) for name, value in pairs}


def fixing(integers: dict[str, int]) -> Config:
    """Return the transformation that fixes these integers."""
    return {FIXED: ",".join(f"{name}={value}" for name, value in integers.items())}


def mask_argument(access: ast.Call, subject: str) -> ast.expr | None:
    return argument_of(access, "mask", _MASK_POSITIONS[subject])


def wide_parameters(code: KernelCode) -> list[str]:
    """Return the kernel's parameters that are declared as `tl.int64`."""
    parameters = code.definitions[code.kernel].args.args
    return [
        parameter.arg
        for parameter in parameters
        if parameter.annotation and ast.unparse(parameter.annotation) == f"{code.tl}.int64"
    ]


def wide_types(code: KernelCode) -> list[Place[ast.expr]]:
    """Return each `tl.int64` that is the last argument of a `.to` or of a `tl.cast`."""
    types: list[Place[ast.expr]] = []
    for place in code.places(ast.Call):
        call = place.node
        is_cast = isinstance(call.func, ast.Attribute) and call.func.attr in ("to", "cast")
        if is_cast and call.args and not call.keywords and ast.unparse(call.args[-1]) == f"{code.tl}.int64":
            types.append(Place(place.function, call.args[-1]))
    return types
