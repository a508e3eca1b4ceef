"""Translates T1, the problem format that the tuners Kernel Tuner and KTT share, into our own.

A problem says how to launch a CUDA or HIP kernel, and which values each tunable parameter may take. A T1
document is JSON with two parts: `ConfigurationSpace` has the parameters and their conditions, and
`KernelSpecification` has the source file, the launch's sizes and the arguments. The result has the fields of
`collectors.io.problems.Problem`, which checks them. Sizes stay expressions, such as `cdiv(ProblemSize0, X)`.
"""

import ast
import re
from collections.abc import Mapping, Sequence

from collectors.errors import InputError
from collectors.io.json_text import JsonObject, JsonValue

MAX_VALUES = 100_000
_AXES = "XYZ"
_DTYPES = {
    "half": "float16",
    "float": "float32",
    "double": "float64",
    "int": "int32",
    "uint": "uint32",
    "bool": "uint8",
}
"""Our name for each of T1's types that we name differently."""

_Parameters = Mapping[str, list[JsonValue]]
"""The values of each tunable parameter."""


def from_t1(document: JsonValue) -> dict[str, JsonValue]:
    """Return the fields of a `Problem` for a parsed T1 document. Raises InputError or another ValueError."""
    try:
        return _problem_fields(document["ConfigurationSpace"], document["KernelSpecification"])
    except KeyError as error:
        raise InputError(f"it has no field {error}, which the T1 format requires") from None
    except (TypeError, AttributeError, SyntaxError):
        raise InputError("it is not in the T1 format") from None


def _problem_fields(space: JsonObject, kernel: JsonObject) -> dict[str, JsonValue]:
    language = kernel.get("Language", "CUDA")
    if language.upper() not in ("CUDA", "HIP"):
        raise InputError(f"its language is {language}. Only CUDA and HIP are covered")
    parameters = {parameter["Name"]: _parameter_values(parameter) for parameter in space["TuningParameters"]}
    sizes = {f"ProblemSize{axis}": size for axis, size in enumerate(kernel.get("ProblemSize", ()))}
    block = [kernel["LocalSize"].get(letter, 1) for letter in _AXES]
    return {
        "kernel": kernel["KernelName"],
        "source": kernel["KernelFile"],
        "sizes": sizes,
        "parameters": parameters,
        "constraints": [condition["Expression"] for condition in space.get("Conditions", ())],
        "block": block,
        "grid": [_translate(_block_count(kernel, axis, side), parameters) for axis, side in enumerate(block)],
        "shared_bytes": _shared_bytes(kernel, parameters),
        "options": kernel.get("CompilerOptions", []),
        "arguments": _arguments(kernel["Arguments"], parameters),
    }


def _parameter_values(parameter: JsonObject) -> list[JsonValue]:
    """Return a parameter's values, with its default first, since the first values make our baseline."""
    values = parameter["Values"]
    if isinstance(values, str):
        values = _parse_values(values)
    if len(values) > MAX_VALUES:
        raise InputError(f"{parameter['Name']} has over {MAX_VALUES:,} values. Give fewer")
    return sorted(values, key=lambda value: value != parameter.get("Default"))


def _parse_values(text: str) -> JsonValue:
    """Read values that are written as Python: `[1, 2, 4]`, `range(1, 9)` or `list(range(1, 9))`."""
    if range_call := re.fullmatch(r"(?:list\()?range\(([\d, -]+)\)\)?", text.strip()):
        bounds = [int(bound) for bound in range_call[1].split(",")]
        return range(*bounds)
    try:
        return ast.literal_eval(text)
    except ValueError:
        raise InputError(f"cannot read the values {text!r}. Give a list of numbers, or a range") from None


def _block_count(kernel: JsonObject, axis: int, block_side: str | int) -> str:
    """Return the number of blocks along one axis of the grid, as an expression in T1's syntax.

    Kernel Tuner divides `ProblemSize` by the product of the axis's `GridDiv` list, or else by the block's
    side. Other tuners give a `GlobalSize`, which counts blocks, or in OpenCL's convention threads.
    """
    letter = _AXES[axis]
    if "ProblemSize" in kernel:
        divisors = kernel.get(f"GridDiv{letter}") or [block_side]
        product = " * ".join(f"({divisor})" for divisor in divisors)
        if axis >= len(kernel["ProblemSize"]):
            return "1"
        return f"cdiv(ProblemSize[{axis}], {product})"
    global_size = kernel["GlobalSize"].get(letter, 1)
    if kernel.get("GlobalSizeType") == "OpenCL":
        return f"cdiv({global_size}, {block_side})"
    return str(global_size)


def _translate(expression: object, parameters: _Parameters) -> str:
    """Rewrite one of T1's expressions in our syntax.

    `ProblemSize[0]` becomes the name `ProblemSize0`. `max(P)` and `min(P)` become the largest and the
    smallest value of the parameter P.
    """

    def extreme_value(call: re.Match[str]) -> str:
        function, parameter = call.groups()
        values = parameters[parameter]
        return str(min(values) if function == "min" else max(values))

    text = re.sub(r"ProblemSize\[(\d)\]", r"ProblemSize\1", str(expression))
    return re.sub(r"(min|max)\((\w+)\)", extreme_value, text)


def _shared_bytes(kernel: JsonObject, parameters: _Parameters) -> str:
    """Return an expression for the dynamic shared memory, which includes each `Local` argument."""
    import numpy as np

    terms = [str(kernel.get("SharedMemory") or 0)]
    for argument in kernel["Arguments"]:
        if argument["MemoryType"] == "Local":
            dtype, lanes = _element_type(argument)
            elements = _translate(argument["Size"], parameters)
            element_bytes = lanes * np.dtype(dtype).itemsize
            terms.append(f"({elements}) * {element_bytes}")
    return " + ".join(terms)


def _arguments(t1_arguments: Sequence[JsonObject], parameters: _Parameters) -> dict[str, JsonObject]:
    """Return the fields of each argument by its name. A `Local` one is not passed to a CUDA kernel."""
    arguments: dict[str, JsonObject] = {}
    for index, argument in enumerate(t1_arguments):
        memory_type = argument["MemoryType"]
        if memory_type == "Symbol" and "Name" not in argument:
            raise InputError(f"argument {index} is a Symbol. Give the variable's name as its Name")
        name = argument.get("Name", f"argument{index}")
        if name in arguments:
            raise InputError(f"two arguments are named {name}. Rename one")
        if memory_type == "Scalar":
            arguments[name] = _scalar_fields(name, argument)
        elif memory_type != "Local":
            arguments[name] = _array_fields(name, argument, parameters)
    return arguments


def _element_type(argument: JsonObject) -> tuple[str, int]:
    """Return the dtype of an argument's elements, and how many numbers (lanes) each element holds.

    T1 names types as OpenCL does, so its `float16` is a vector of 16 floats.
    """
    t1_type: str = argument["Type"]
    if t1_type == "custom":
        return "uint8", int(argument["TypeSize"])
    if vector := re.fullmatch(r"(half|float|double)(2|4|8|16)", t1_type):
        return _DTYPES[vector[1]], int(vector[2])
    return _DTYPES.get(t1_type, t1_type), 1


def _scalar_fields(name: str, argument: JsonObject) -> JsonObject:
    dtype, lanes = _element_type(argument)
    if lanes > 1:
        raise InputError(f"{name} is a {argument['Type']} that is passed by value. Only numbers are covered")
    return {"type": dtype, "value": argument.get("FillValue", 0)}


def _array_fields(name: str, argument: JsonObject, parameters: _Parameters) -> JsonObject:
    """Translate a `Vector`, which is passed to the kernel, or a `Symbol`, which is one of its variables."""
    dtype, lanes = _element_type(argument)
    memory_type = argument["MemoryType"]
    if memory_type not in ("Vector", "Symbol"):
        raise InputError(f"the MemoryType of {name} is {memory_type}. Give Scalar, Vector, Local or Symbol")
    fill = argument.get("FillType", "Constant")
    if fill not in ("Constant", "Random"):
        raise InputError(f"{name} is filled by {fill}. Only Constant and Random are covered")

    if memory_type == "Symbol":
        size = argument.get("Size", 1)
        memory = "constant"
    else:
        size = argument["Size"]
        memory = "both" if argument.get("MemType") == "Constant" else "argument"
    shape: list[str | int] = [_translate(size, parameters)]
    if lanes > 1:
        shape.append(lanes)
    fields = {
        "type": dtype,
        "value": "random" if fill == "Random" else argument.get("FillValue", 0),
        "shape": shape,
        "memory": memory,
    }
    if argument["Type"] == "bool":
        fields["below"] = 2
    return fields
