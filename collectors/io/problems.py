"""Reads a problem file, which says how to launch a CUDA or HIP kernel that comes with no script.

The file gives the kernel's name, its arguments, its grid and block, and the values of each tunable parameter.
It is in our own format (TOML; see docs/reference/files.md) or in T1 (JSON; see `collectors.io.t1`). Many
fields hold expressions such as `cdiv(n, THREADS)`, which are evaluated for each configuration. The CUDA
backend turns the resulting `Problem` into a call that can be tuned.
"""

import json
import math
import re
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta, Struct, ValidationError, convert, structs

from collectors.errors import InputError
from collectors.io.expressions import GRAMMAR, Operand, Variables, parse_expression
from collectors.io.t1 import from_t1
from collectors.io.text import read_text
from collectors.records.config import Setting

FORMAT = 1
SOURCE_SUFFIXES = (".cu", ".hip")
PROBLEM_SUFFIXES = (".toml", ".json")
MAX_FILE_BYTES = 2**20
MAX_SOURCE_BYTES = 8 * 2**20
MAX_ELEMENTS = 2**33
INDEX = "index"
"""The variable that stands for an element's position, in the expression that fills an array."""

_Axes = Annotated[list[str | int], Meta(min_length=1, max_length=3)]
_Name = Annotated[str, Meta(pattern=r"^[A-Za-z_]\w*$")]
_ParameterValues = Annotated[list[Setting], Meta(min_length=1)]
_Dtype = Literal[
    "float16", "bfloat16", "float32", "float64",
    "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64",
]  # fmt: skip


class ProblemArgument(Struct, frozen=True, forbid_unknown_fields=True):
    """An argument of the kernel: an array or a number."""

    type: _Dtype
    shape: list[str | int] | None = None
    """The sizes of an array, or None for a number."""
    value: str | int | float = "random"
    """The word `random`, a number, or an expression."""
    below: str | int = 100
    """Random integers are less than this."""
    memory: Literal["argument", "constant", "both"] = "argument"
    """Whether an array is passed, is copied to the kernel's variable of the same name, or both."""


class Problem(Struct, frozen=True, forbid_unknown_fields=True):
    """The contents of a problem file, with the text of the kernel's source."""

    kernel: Annotated[str, Meta(min_length=1)]
    grid: _Axes
    block: _Axes
    parameters: Annotated[dict[_Name, _ParameterValues], Meta(min_length=1)]
    """The values of each tunable macro. The first values make the baseline configuration."""
    arguments: dict[_Name, ProblemArgument]
    """In the order of the kernel's parameters."""
    format: int = FORMAT
    source: str = ""
    """The path of the kernel's source. By default that is the .cu or .hip file beside the problem file."""
    sizes: dict[_Name, int | float] = {}
    """Named numbers that any expression may read."""
    constraints: list[str] = []
    """Conditions that a configuration must meet."""
    shared_bytes: str | int = 0
    """The launch's dynamic shared memory."""
    options: list[str] = []
    """The compiler's options."""
    text: str = ""
    """The text of the kernel's source, which `read_problem` fills in."""

    def evaluate(self, text: str | float, values: Variables) -> Operand:
        """Evaluate a field that may read the problem's sizes and `values`, or raise InputError.

        A division by zero or an overflow gives 0, so that it fails a constraint and empties a grid.
        """
        expression = parse_expression(str(text), self.sizes)
        if not expression:
            raise InputError(f"cannot read {text!r}. Use {GRAMMAR}.")
        if unknown_names := sorted(expression.names - values.keys()):
            known_names = ", ".join([*self.sizes, *values])
            raise InputError(f"{text!r} reads {unknown_names[0]}. It may read: {known_names}.")
        try:
            return expression.evaluate(values)
        except ArithmeticError:
            return 0
        except (TypeError, ValueError):
            raise InputError(f"cannot compute {text!r}. Check that it has numbers only.") from None


def problem_file(path: Path) -> Path | None:
    """Return the problem file that a user means by a path, or None if the path is a Python script's.

    The path may be that of the problem file itself, or of a kernel's source that has one beside it.
    """
    suffix = path.suffix.lower()
    if suffix in PROBLEM_SUFFIXES:
        return path
    if suffix not in SOURCE_SUFFIXES:
        return None
    problem_path = _file_beside(path, PROBLEM_SUFFIXES)
    if not problem_path:
        raise InputError(
            f"{path} needs a problem file, with its arguments, grid and parameters. "
            f"Write {path.with_suffix('.toml')}, as docs/reference/files.md shows."
        )
    return problem_path


def read_problem(path: Path, changes: Sequence[str]) -> Problem:
    """Read and check a problem file, or raise InputError. `changes` override sizes, each as `NAME=VALUE`."""
    text = read_text(path, "problem file", MAX_FILE_BYTES, "Is it the right file?")
    text = re.sub(r"\r\n?", "\n", text)
    text = text.replace("\N{NO-BREAK SPACE}", " ")
    try:
        problem = _parse(text, is_t1=path.suffix.lower() == ".json")
        problem = _with_sizes(problem, changes)
        problem = _with_source(problem, path)
        _check_launch(problem)
        for name, argument in problem.arguments.items():
            _check_argument(problem, name, argument)
    except (ValueError, ValidationError, RecursionError) as error:  # An InputError is a ValueError.
        raise InputError(f"{path}: {str(error).rstrip('.')}.") from None
    return problem


def _file_beside(path: Path, suffixes: Sequence[str]) -> Path | None:
    """Return the first existing file that has the same stem as `path` and one of the suffixes."""
    for suffix in suffixes:
        if path.with_suffix(suffix).is_file():
            return path.with_suffix(suffix)
    return None


def _parse(text: str, is_t1: bool) -> Problem:
    fields = from_t1(json.loads(text)) if is_t1 else tomllib.loads(text)
    version = fields.get("format", FORMAT)
    if version != FORMAT:
        raise InputError(f"its format is {version}, and this version reads {FORMAT}. Upgrade tuner.")
    return convert(fields, Problem)


def _with_sizes(problem: Problem, changes: Sequence[str]) -> Problem:
    """Return the problem with the sizes that the command line gives. The last value for a name counts."""
    texts = {}
    for change in changes:
        name, _, text = change.partition("=")
        texts[name] = text
    sizes = dict(problem.sizes)
    for name, text in texts.items():
        if name not in sizes or not text.isdecimal():
            raise InputError(
                f"give a size as NAME=NUMBER, and not {name}={text}. It has: {', '.join(problem.sizes)}"
            )
        sizes[name] = int(text)
    return structs.replace(problem, sizes=sizes)


def _with_source(problem: Problem, problem_path: Path) -> Problem:
    """Return the problem with its source's text, and with absolute paths for the source and the includes."""
    if problem.source:
        source = problem_path.parent / problem.source
    else:
        source = _file_beside(problem_path, SOURCE_SUFFIXES) or problem_path.with_suffix(".cu")
    source = source.resolve()
    text = read_text(source, "kernel's source", MAX_SOURCE_BYTES).replace("\r\n", "\n")
    options = []
    for option in problem.options:
        if option.startswith("-I"):
            option = f"-I{source.parent / option.removeprefix('-I')}"
        options.append(option)
    options.append(f"-I{source.parent}")
    return structs.replace(problem, source=str(source), text=text, options=options)


def _check_launch(problem: Problem) -> None:
    """Raise InputError if an expression over the parameters cannot be evaluated for the baseline."""
    baseline = {name: values[0] for name, values in problem.parameters.items()}
    for text in (*problem.grid, *problem.block, problem.shared_bytes, *problem.constraints):
        problem.evaluate(text, baseline)


def _check_argument(problem: Problem, name: str, argument: ProblemArgument) -> None:
    """Raise InputError if an argument could not be made."""
    if argument.shape is None and (argument.value == "random" or argument.type == "bfloat16"):
        raise InputError(f"{name} needs a shape, or a value and a type that numpy has")
    shape = [problem.evaluate(size, {}) for size in argument.shape or ()]
    bound = problem.evaluate(argument.below, {})
    if min([*shape, bound]) < 1 or math.prod(shape) > MAX_ELEMENTS:
        raise InputError(f"{name} must have from 1 to {MAX_ELEMENTS:,} elements, and a bound of 1 or more")
    if argument.value != "random":
        problem.evaluate(argument.value, {INDEX: 1} if argument.shape else {})
