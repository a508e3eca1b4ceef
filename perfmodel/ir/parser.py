"""Parses the text of Triton IR into a tree of operations. This is the first step of analysing a kernel.

Triton IR is a dialect of MLIR, and Triton prints one operation to a line:

    %total = scf.for %i = %start to %stop step %step iter_args(%sum = %zero) -> (f32) : i32 {
      %next = arith.addf %sum, %x : f32 loc(#loc3)
      scf.yield %next : f32
    } loc(#loc2)

So the parser reads line by line, with regular expressions and no grammar, which lets it read operations that
it has never seen. Every `%name` to the right of the operation's name is an operand, unless the line defines
it. A line that ends in `{` opens a *region*, and a stack holds the operations that are still open. A
`loc(...)` leads to the line of Python that the operation came from. Attributes stay as text.
"""

import re
from dataclasses import dataclass, field, replace
from functools import lru_cache

from perfmodel.ir.syntax import Block, IRError, Operation, Type, Value

_VALUE_NAME = r"%[\w.$-]+(?:#\d+)?"
_VALUE = re.compile(_VALUE_NAME)
# `%results = name text`, where the results are optional and the name may be in quotes.
_STATEMENT = re.compile(r'(?:(%[^=]*?) = )?"?([\w.]+)"?\s*(.*)')
# `%name`, or `%name:3` for three results.
_RESULT = re.compile(r"(%[\w.$-]+)(?::(\d+))?")
# `%name =` or `%name:`, by which the head of a loop or a function defines an argument of its body.
_DEFINED_VALUE = re.compile(rf"({_VALUE_NAME})(?: =|:)")
# `%name: type`.
_TYPED_ARGUMENT = re.compile(rf"({_VALUE_NAME}): ([\w!.]+(?:<[^%{{)]*>)?)")
# `^label`, or `^label(%values : types)`.
_SUCCESSOR = re.compile(r"(\^\w+)(?:\(([^:]*))?")
_LOCATION_ALIAS = re.compile(r"^(#loc\d*) = loc\((.*)\)$", re.MULTILINE)
_STRING = re.compile(r'"(?:[^"\\]|\\.)*"')
_ATTRIBUTES = re.compile(r"\{[^{}]*\}")

_LOCATION_START = " loc("
_MAX_LOCATION_DEPTH = 32
_MAX_QUOTED_CHARACTERS = 120
_DEFAULT_TYPE = Type((), "i32")


def parse(text: str) -> Operation:
    """Return the kernel's function. Raises IRError if the text is not the IR of a whole kernel.

    Each call to another function is given that function's body as its region.
    """
    parser = _Parser(location_aliases=dict(_LOCATION_ALIAS.findall(text)))
    for number, line in enumerate(text.splitlines(), 1):
        try:
            parser.read_line(line.strip())
        except (LookupError, ValueError) as error:
            quoted = line.strip()[:_MAX_QUOTED_CHARACTERS]
            raise IRError(f"cannot read line {number} of the IR: {quoted}") from error

    operations = list(parser.root.walk())
    functions = [operation for operation in operations if operation.name == "tt.func"]
    kernels = [function for function in functions if function.keyword == "public"]
    if not kernels or not parser.is_complete():
        raise IRError("the IR holds no complete kernel")

    bodies = {_function_name(function): function.regions for function in functions if function not in kernels}
    for operation in operations:
        if operation.name == "tt.call":
            operation.regions = bodies.get(_function_name(operation), [])
    return kernels[0]


@lru_cache(maxsize=4096)
def parse_type(text: str) -> Type:
    """Parse a type such as `f32`, `tensor<16x64x!tt.ptr<f16>>` or `!tt.tensordesc<tensor<16x64xf16>>`."""
    text = text.strip()
    if match := re.fullmatch(r"!tt\.tensordesc<(.*)>", text):
        tile = match[1] if match[1].startswith("tensor<") else f"tensor<{match[1]}>"
        return replace(parse_type(tile), descriptor=True)
    if match := re.fullmatch(r"!tt\.ptr<(.*?)(?:, \d+)?>", text):
        return replace(parse_type(match[1]), pointer=True)
    if match := re.fullmatch(r"tensor<((?:\d+x)*)(.*?)(?:, #.*)?>", text):
        shape = tuple(int(size) for size in match[1].split("x")[:-1])
        return replace(parse_type(match[2]), shape=shape)
    # Signed and unsigned integers, `si32` and `ui32`, both become `i32`.
    return Type((), re.sub(r"^[su]i", "i", text))


def _function_name(operation: Operation) -> str:
    """Return the `@name` of the function that an operation defines or calls."""
    match = re.search(r'@("[^"]*"|[\w.$]+)', operation.text)
    return match[1] if match else ""


def _split_types(text: str) -> list[str]:
    """Split a list of types at the commas that are outside all brackets."""
    text = text.strip()
    if text.startswith("(") and text.endswith(")"):
        text = text[1:-1]
    parts = []
    depth = 0
    start = 0
    for position, character in enumerate(text):
        if character in "<(":
            depth += 1
        elif character in ">)":
            depth -= 1
        elif character == "," and depth == 0:
            parts.append(text[start:position])
            start = position + 1
    parts.append(text[start:])
    return [part for part in parts if part.strip()]


def _parse_types(text: str) -> list[Type]:
    return [parse_type(part) for part in _split_types(text)]


def _strip_locations(line: str) -> tuple[str, str]:
    """Return a line without its `loc(...)` parts, and the contents of the last such part."""
    location = ""
    while (start := line.find(_LOCATION_START)) >= 0:
        contents_start = start + len(_LOCATION_START)
        end = _end_of_brackets(line, contents_start)
        location = line[contents_start : end - 1]
        line = line[:start] + line[end:]
    return line, location


def _end_of_brackets(line: str, position: int) -> int:
    """Return the position after the `)` that closes the bracket open at `position`. Strings are skipped."""
    depth = 1
    while depth:
        character = line[position]
        if character == '"' and (string := _STRING.match(line, position)):
            position = string.end()
            continue
        if character == "(":
            depth += 1
        elif character == ")":
            depth -= 1
        position += 1
    return position


def _result_types(name: str, text: str) -> list[Type]:
    """Return the types of an operation's results, from the text after its name.

    The text ends in a signature. Either the signature names the results after `->` or `to`, or it gives the
    operands' type, from which the result's follows.
    """
    if name == "arith.constant" and text in ("true", "false"):
        return [Type((), "i1")]
    if name in ("scf.for", "scf.if", "scf.while"):
        after_arrow = text.partition("->")[2]
        return _parse_types(after_arrow.partition(" : ")[0])

    signature = text.rpartition(": ")[2]
    for separator in ("->", " to "):
        if separator in signature:
            return _parse_types(signature.rpartition(separator)[2])

    types = _parse_types(signature) or [_DEFAULT_TYPE]
    if name in ("arith.cmpi", "arith.cmpf"):
        return [Type(types[0].shape, "i1")]
    if name == "tt.load":
        return [replace(types[0], pointer=False)]
    if name == "tt.make_tensor_descriptor":  # The result's type may be printed without its prefix.
        tile = _split_types(signature)[-1].strip().removeprefix("!tt.tensordesc")
        return [parse_type("!tt.tensordesc" + tile)]
    if name == "arith.select":  # The condition's type may come first.
        return types[-1:]
    return types[:1]


def _result_names(text: str) -> list[str]:
    """Return the names to the left of a statement's `=`. `%x:2` defines `%x#0` and `%x#1`."""
    names: list[str] = []
    for name, count in _RESULT.findall(text):
        if count:
            names.extend(f"{name}#{index}" for index in range(int(count)))
        else:
            names.append(name)
    return names


@dataclass
class _Scope:
    """An operation whose closing brace is still to come, and the values defined inside it so far."""

    operation: Operation
    values_by_name: dict[str, Value] = field(default_factory=dict)
    result_names: list[str] = field(default_factory=list)
    """The names of the operation's results, which are defined when it closes."""


class _Parser:
    """The state of a parse. A line that cannot be read raises LookupError or ValueError."""

    def __init__(self, location_aliases: dict[str, str]) -> None:
        self.root = Operation(name="root", text="", regions=[[Block()]])
        self._location_aliases = location_aliases
        self._scopes = [_Scope(self.root)]

    def is_complete(self) -> bool:
        """Return whether every region that was opened has been closed."""
        return len(self._scopes) <= 1

    def read_line(self, line: str) -> None:
        """Add one line of the IR to the tree."""
        if not line or line.startswith(("#", "//")):
            return
        line, location = _strip_locations(line)
        if line.startswith("^"):
            self._start_block(line)
        elif line.startswith("}") and line.endswith("{"):  # As in `} else {`.
            self._scopes[-1].operation.regions.append([Block()])
        elif line.startswith("}"):
            self._close_operation(line, location)
        else:
            self._add_operation(line, location)

    def _add_operation(self, line: str, location: str) -> None:
        """Read a statement, and add its operation to the block that is open."""
        statement = _STATEMENT.fullmatch(line)
        if not statement:
            raise ValueError(line)
        results_text, name, text = statement.groups()
        parent = self._scopes[-1].operation
        operation = Operation(name=name, text=text, line=self._source_line(location), parent=parent)
        parent.regions[-1][-1].operations.append(operation)

        opens_region = line.endswith("{")
        unquoted_text = _STRING.sub("", text)
        argument_names = _DEFINED_VALUE.findall(unquoted_text) if opens_region else []
        for value_name in _VALUE.findall(unquoted_text):
            if value_name not in argument_names:
                operand = self._look_up(value_name)
                operation.operands.append(operand)
                operand.users.append(operation)
        for label, passed_text in _SUCCESSOR.findall(unquoted_text):
            passed = [self._look_up(value_name) for value_name in _VALUE.findall(passed_text)]
            operation.successors.append((label, passed))

        result_names = _result_names(results_text or "")
        if opens_region:
            self._open_operation(operation, argument_names, result_names)
        else:
            self._define_results(operation, result_names, unquoted_text)

    def _open_operation(
        self, operation: Operation, argument_names: list[str], result_names: list[str]
    ) -> None:
        """Start an operation's first region, and define the arguments of its body."""
        operation.regions.append([Block()])
        self._scopes.append(_Scope(operation, result_names=result_names))
        if operation.name == "tt.func":
            self._define_typed_arguments(operation.body(), _STRING.sub("", operation.text))
            return
        # Each argument of a loop's body has the type of its initial value.
        initial_values = operation.operands
        if operation.name == "scf.for":  # The operands are start, stop, step and then the carried values.
            initial_values = [operation.operands[0], *operation.operands[3:]]
        for name, initial_value in zip(argument_names, initial_values, strict=False):
            self._define_argument(operation.body(), name, initial_value.type)

    def _close_operation(self, line: str, location: str) -> None:
        """Read the line with an operation's closing brace, and define the operation's results."""
        scope = self._scopes.pop()
        operation = scope.operation
        header = operation.text.removesuffix("{")
        operation.text = header + line
        operation.line = self._source_line(location)
        # Loops and branches give their types before the region. Other operations give them after it.
        typed_text = header if operation.name.startswith("scf.") else line
        self._define_results(operation, scope.result_names, typed_text)

    def _start_block(self, line: str) -> None:
        """Read a label such as `^bb1(%x: i32):`, which starts a block."""
        region = self._scopes[-1].operation.regions[-1]
        if region[-1].operations:
            region.append(Block())
        block = region[-1]
        block.label = re.split(r"[(:]", line)[0]
        self._define_typed_arguments(block, line.partition("//")[0])

    def _define_typed_arguments(self, block: Block, text: str) -> None:
        """Add an argument to a block for each `%name: type` in the text."""
        for name, type_text in _TYPED_ARGUMENT.findall(_ATTRIBUTES.sub("", text)):
            self._define_argument(block, name, parse_type(type_text))

    def _define_argument(self, block: Block, name: str, value_type: Type) -> None:
        argument = Value(value_type)
        self._scopes[-1].values_by_name[name] = argument
        block.arguments.append(argument)

    def _define_results(self, operation: Operation, names: list[str], typed_text: str) -> None:
        """Create an operation's results. If the text gives too few types, the last type is repeated."""
        if not names:
            return
        types = _result_types(operation.name, _ATTRIBUTES.sub("", typed_text).strip())
        for index, name in enumerate(names):
            result = Value(types[min(index, len(types) - 1)], producer=operation)
            self._scopes[-1].values_by_name[name] = result
            operation.results.append(result)

    def _look_up(self, name: str) -> Value:
        """Return the value with this name in the innermost scope that has one."""
        for scope in reversed(self._scopes):
            if name in scope.values_by_name:
                return scope.values_by_name[name]
        raise KeyError(name)

    def _source_line(self, location: str, depth: int = 0) -> str:
        """Follow a location to the innermost `file:line` outside Triton's own library, or return ""."""
        if match := re.match(r'"([^"]*)":(\d+)', location):
            path, number = match.groups()
            return "" if "/triton/language/" in path else f"{path}:{number}"
        if depth >= _MAX_LOCATION_DEPTH:
            return ""
        for alias in re.findall(r"#loc\d*", location):
            if line := self._source_line(self._location_aliases.get(alias, ""), depth + 1):
                return line
        return ""
