"""Translates T1, the problem format that Kernel Tuner and KTT share, into the fields of our own."""

import ast
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from collectors.errors import InputError

MAX_VALUES = 100_000
_TYPES = {
    "half": "float16",
    "float": "float32",
    "double": "float64",
    "int": "int32",
    "uint": "uint32",
    "bool": "uint8",
}


def from_t1(document: Any) -> dict[str, Any]:
    """Raises ValueError."""
    try:
        space, kernel = document["ConfigurationSpace"], document["KernelSpecification"]
        if (language := kernel.get("Language", "CUDA")).upper() not in ("CUDA", "HIP"):
            raise InputError(f"its language is {language}. Only CUDA and HIP are covered")
        parameters = {own["Name"]: _values(own) for own in space["TuningParameters"]}
        sizes = {f"ProblemSize{axis}": size for axis, size in enumerate(kernel.get("ProblemSize", ()))}
        block = [kernel["LocalSize"].get(axis, 1) for axis in "XYZ"]
        return {
            "kernel": kernel["KernelName"],
            "source": kernel["KernelFile"],
            "sizes": sizes,
            "parameters": parameters,
            "constraints": [own["Expression"] for own in space.get("Conditions", ())],
            "block": block,
            "grid": [_plain(_blocks(kernel, axis, block[axis]), parameters) for axis in range(3)],
            "shared_bytes": _shared_bytes(kernel, parameters),
            "options": kernel.get("CompilerOptions", []),
            "arguments": _arguments(kernel["Arguments"], parameters),
        }
    except KeyError as error:
        raise InputError(f"it has no field {error}, which the T1 format requires") from None
    except (TypeError, AttributeError, SyntaxError):
        raise InputError("it is not in the T1 format") from None


def _values(parameter: Mapping[str, Any]) -> list[Any]:
    """With the default first. They are a list, or the text of a list or a range."""
    values = parameter["Values"]
    if isinstance(values, str):
        ranged = re.fullmatch(r"(?:list\()?range\(([\d, -]+)\)\)?", values.strip())
        values = range(*map(int, ranged[1].split(","))) if ranged else _listed(values)
    if len(values) > MAX_VALUES:
        raise InputError(f"{parameter['Name']} has over {MAX_VALUES:,} values. Give fewer")
    return sorted(values, key=lambda value: value != parameter.get("Default"))


def _listed(text: str) -> Any:
    try:
        return ast.literal_eval(text)
    except ValueError:
        raise InputError(f"cannot read the values {text!r}. Give a list of numbers, or a range") from None


def _blocks(kernel: Mapping[str, Any], axis: int, block: str) -> str:
    """Kernel Tuner divides the problem's size. Other tuners count blocks, or for OpenCL, threads."""
    letter = "XYZ"[axis]
    if "ProblemSize" in kernel:
        divisor = " * ".join(f"({own})" for own in kernel.get(f"GridDiv{letter}") or [block])
        return f"cdiv(ProblemSize[{axis}], {divisor})" if axis < len(kernel["ProblemSize"]) else "1"
    size = kernel["GlobalSize"].get(letter, 1)
    return f"cdiv({size}, {block})" if kernel.get("GlobalSizeType") == "OpenCL" else str(size)


def _plain(text: object, parameters: Mapping[str, list[Any]]) -> str:
    """Without subscripts, and with each parameter's `min` and `max` as a number."""

    def extreme(found: re.Match[str]) -> str:
        return str({"min": min, "max": max}[found[1]](parameters[found[2]]))

    return re.sub(r"(min|max)\((\w+)\)", extreme, re.sub(r"ProblemSize\[(\d)\]", r"ProblemSize\1", str(text)))


def _shared_bytes(kernel: Mapping[str, Any], parameters: Mapping[str, list[Any]]) -> str:
    """A `Local` argument is not passed to a CUDA kernel, and stands for dynamic shared memory."""
    terms = [str(kernel.get("SharedMemory") or 0)]
    for argument in kernel["Arguments"]:
        if argument["MemoryType"] == "Local":
            dtype, lanes = _element(argument)
            terms.append(f"({_plain(argument['Size'], parameters)}) * {lanes * np.dtype(dtype).itemsize}")
    return " + ".join(terms)


def _arguments(listed: Sequence[Mapping[str, Any]], parameters: Mapping[str, list[Any]]) -> dict[str, Any]:
    arguments = {}
    for index, argument in enumerate(listed):
        if argument["MemoryType"] == "Symbol" and "Name" not in argument:
            raise InputError(f"argument {index} is a Symbol. Give the variable's name as its Name")
        name = argument.get("Name", f"argument{index}")
        if name in arguments:
            raise InputError(f"two arguments are named {name}. Rename one")
        if argument["MemoryType"] != "Local":
            arguments[name] = _argument(name, argument, parameters)
    return arguments


def _element(argument: Mapping[str, Any]) -> tuple[str, int]:
    """Return an element's dtype and lanes. T1 names types as OpenCL does, so `float16` is 16 floats."""
    if argument["Type"] == "custom":
        return "uint8", int(argument["TypeSize"])
    if vector := re.fullmatch(r"(half|float|double)(2|4|8|16)", argument["Type"]):
        return _TYPES[vector[1]], int(vector[2])
    return _TYPES.get(argument["Type"], argument["Type"]), 1


def _argument(name: str, argument: Mapping[str, Any], parameters: Mapping[str, list[Any]]) -> dict[str, Any]:
    dtype, lanes = _element(argument)
    value = argument.get("FillValue", 0)
    memory_type = argument["MemoryType"]
    if memory_type == "Scalar":
        if lanes > 1:
            raise InputError(
                f"{name} is a {argument['Type']} that is passed by value. Only numbers are covered"
            )
        return {"type": dtype, "value": value}
    if memory_type not in ("Vector", "Symbol"):
        raise InputError(f"the MemoryType of {name} is {memory_type}. Give Scalar, Vector, Local or Symbol")
    if (fill := argument.get("FillType", "Constant")) not in ("Constant", "Random"):
        raise InputError(f"{name} is filled by {fill}. Only Constant and Random are covered")
    size = _plain(argument.get("Size", 1) if memory_type == "Symbol" else argument["Size"], parameters)
    memory = "both" if argument.get("MemType") == "Constant" else "argument"
    return {
        "type": dtype,
        "value": "random" if fill == "Random" else value,
        "shape": [size, lanes] if lanes > 1 else [size],
        "memory": "constant" if memory_type == "Symbol" else memory,
        **({"below": 2} if argument["Type"] == "bool" else {}),
    }
