"""The problem file of a CUDA or HIP kernel: ours, in TOML, or T1, in JSON. docs/cuda.md has the fields."""

import json
import math
import re
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, ValidationError, convert, structs

from collectors.errors import InputError
from collectors.io.expressions import GRAMMAR, parse_expression
from collectors.io.t1 import from_t1
from collectors.io.text import read_text
from collectors.records.config import Setting

FORMAT = 1
SOURCE_SUFFIXES, PROBLEM_SUFFIXES = (".cu", ".hip"), (".toml", ".json")
MAX_FILE_BYTES, MAX_SOURCE_BYTES, MAX_ELEMENTS = 2**20, 8 * 2**20, 2**33
INDEX = "index"
"""In an array's value, the place of each element."""

_Axes = Annotated[list[str | int], Meta(min_length=1, max_length=3)]
_Name = Annotated[str, Meta(pattern=r"^[A-Za-z_]\w*$")]
_Dtype = Literal[
    "float16", "bfloat16", "float32", "float64",
    "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64",
]  # fmt: skip


class ProblemArgument(Struct, frozen=True, forbid_unknown_fields=True):
    type: _Dtype
    shape: list[str | int] | None = None
    """None for a number."""
    value: str | int | float = "random"
    below: str | int = 100
    """The bound of random integers."""
    memory: Literal["argument", "constant", "both"] = "argument"


class Problem(Struct, frozen=True, forbid_unknown_fields=True):
    kernel: Annotated[str, Meta(min_length=1)]
    grid: _Axes
    block: _Axes
    parameters: Annotated[dict[_Name, Annotated[list[Setting], Meta(min_length=1)]], Meta(min_length=1)]
    arguments: dict[_Name, ProblemArgument]
    format: int = FORMAT
    source: str = ""
    sizes: dict[_Name, int | float] = {}
    constraints: list[str] = []
    shared_bytes: str | int = 0
    options: list[str] = []
    text: str = ""
    """Of the source file, once that has been read."""

    def evaluate(self, text: str | float, values: Mapping[str, Any]) -> Any:
        expression = parse_expression(str(text), self.sizes)
        if not expression:
            raise InputError(f"cannot read {text!r}. Use {GRAMMAR}.")
        if unknown := sorted(expression.names - values.keys()):
            raise InputError(
                f"{text!r} reads {unknown[0]}. It may read: {', '.join([*self.sizes, *values])}."
            )
        try:
            return expression.evaluate(values)
        except ArithmeticError:
            return 0
        except (TypeError, ValueError):
            raise InputError(f"cannot compute {text!r}. Check that it has numbers only.") from None


def problem_file(path: Path) -> Path | None:
    """The file itself, or the one beside a kernel's source. None for a script."""
    if path.suffix.lower() not in SOURCE_SUFFIXES:
        return path if path.suffix.lower() in PROBLEM_SUFFIXES else None
    if not (found := next(filter(Path.is_file, map(path.with_suffix, PROBLEM_SUFFIXES)), None)):
        raise InputError(
            f"{path} needs a problem file, with its arguments, grid and parameters. "
            f"Write {path.with_suffix('.toml')}, as docs/cuda.md shows."
        )
    return found


def read_problem(path: Path, changes: Sequence[str]) -> Problem:
    """`changes` are sizes, each as `NAME=VALUE`. Raises InputError."""
    text = read_text(path, "problem file", MAX_FILE_BYTES, "Is it the right file?")
    text = re.sub(r"\r\n?", "\n", text).replace("\N{NO-BREAK SPACE}", " ")
    try:
        fields = from_t1(json.loads(text)) if path.suffix.lower() == ".json" else tomllib.loads(text)
        if (version := fields.get("format", FORMAT)) != FORMAT:
            raise InputError(f"its format is {version}, and this version reads {FORMAT}. Upgrade tuner.")
        problem = _with_source(_resized(convert(fields, Problem), changes), path)
        _check(problem)
    except (ValueError, ValidationError, RecursionError) as error:
        raise InputError(f"{path}: {str(error).rstrip('.')}.") from None
    return problem


def _resized(problem: Problem, changes: Sequence[str]) -> Problem:
    given = dict(change.partition("=")[::2] for change in changes)
    for name, value in given.items():
        if name not in problem.sizes or not value.isdecimal():
            raise InputError(
                f"give a size as NAME=NUMBER, and not {name}={value}. It has: {', '.join(problem.sizes)}"
            )
    return structs.replace(problem, sizes=problem.sizes | {name: int(value) for name, value in given.items()})


def _with_source(problem: Problem, path: Path) -> Problem:
    places = (
        [path.parent / problem.source] if problem.source else list(map(path.with_suffix, SOURCE_SUFFIXES))
    )
    source = next(filter(Path.is_file, places), places[0]).resolve()
    text = read_text(source, "kernel's source", MAX_SOURCE_BYTES).replace("\r\n", "\n")
    options = [
        f"-I{source.parent / own[2:]}" if own.startswith("-I") else own for own in (*problem.options, "-I")
    ]
    return structs.replace(problem, source=str(source), text=text, options=options)


def _check(problem: Problem) -> None:
    first = {name: values[0] for name, values in problem.parameters.items()}
    for text in (*problem.grid, *problem.block, problem.shared_bytes, *problem.constraints):
        problem.evaluate(text, first)
    for name, argument in problem.arguments.items():
        if argument.shape is None and (argument.value == "random" or argument.type == "bfloat16"):
            raise InputError(f"{name} needs a shape, or a value and a type that numpy has")
        sizes = [problem.evaluate(size, {}) for size in (*(argument.shape or ()), argument.below)]
        if min(sizes) < 1 or math.prod(sizes[:-1]) > MAX_ELEMENTS:
            raise InputError(
                f"{name} must have from 1 to {MAX_ELEMENTS:,} elements, and a bound of 1 or more"
            )
        if argument.value != "random":
            problem.evaluate(argument.value, {INDEX: 1} if argument.shape else {})
