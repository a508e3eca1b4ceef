"""The pass that loads a tile through a tensor descriptor, and so by TMA, in place of a block of pointers."""

import ast
import re
from dataclasses import dataclass

from collectors.records.config import Config, Setting
from collectors.source.edits import Edit, Unpatchable, wrapping
from collectors.source.syntax_edits import statement_after
from collectors.transforms.kernel_code import KernelCode, Place, argument_of
from collectors.transforms.knobs import DescriptorOf, KnobSettings, Pass, knob_of, parts_of

_TEXT = re.compile(r"(\w+)\[(\d+)x(\d+)\]by(\d+)x(\d+)(\.T)?")
_HINTS = ("multiple_of", "max_contiguous", "max_constancy")


@dataclass(frozen=True)
class TileSource:
    """The value of the transformation. As text it reads `a[4096x512]by128x64`, with `.T` if it is turned."""

    descriptor: DescriptorOf
    is_transposed: bool

    @staticmethod
    def parse(text: Setting) -> "TileSource":
        match = _TEXT.fullmatch(str(text))
        assert match
        rows, columns, block_rows, block_columns = map(int, match.groups()[1:5])
        return TileSource(
            DescriptorOf(match[1], (rows, columns), (block_rows, block_columns)), bool(match[6])
        )

    def __str__(self) -> str:
        rows, columns = self.descriptor.shape
        block_rows, block_columns = self.descriptor.block
        turned = ".T" if self.is_transposed else ""
        return f"{self.descriptor.argument}[{rows}x{columns}]by{block_rows}x{block_columns}{turned}"


class Descriptors(Pass):
    """Takes an argument as a matrix, and loads the block that starts where the tile's first pointer does.

    That keeps the result if the tile is always a whole block of the matrix, with no element masked, and the
    kernel never writes the argument. The first pointer's offset is computed by a scalar copy of the code
    that computes all the pointers.
    """

    fits_one_call = True

    def handles(self, subject: str, option: str) -> bool:
        return (subject, option) == ("load", "descriptor")

    def opened(self, code: KernelCode, chosen: Config) -> KernelCode:
        for name, value in chosen.items():
            load = code.calls_of("load")[parts_of(name)[1]]
            if load.function != code.kernel:
                raise Unpatchable("the load is in a helper")
            source = TileSource.parse(value)
            code = code.edited(code.kernel, _edits(code, load, name, source))
            code = code.with_knob(_descriptor_parameter(name), "None", code.kernel, is_constant=False)
            code = code.with_knob(_columns_knob(name), "None", code.kernel)
            code = code.with_prelude([f"{source.descriptor.argument}{_suffix(name)} = 0"])
        return code

    def set_knobs(self, chosen: Config, settings: KnobSettings) -> None:
        for name, value in chosen.items():
            descriptor = TileSource.parse(value).descriptor
            settings.knobs[_descriptor_parameter(name)] = descriptor
            settings.knobs[_columns_knob(name)] = descriptor.shape[1]


def _edits(code: KernelCode, load: Place[ast.Call], name: str, source: TileSource) -> list[Edit]:
    pointers = argument_of(load.node, "pointer", position=0)
    assert pointers
    corner = _Corner(code, source.descriptor.argument, _suffix(name))
    offset = f"{code.tl}.cast({corner.of(pointers)}, {code.tl}.int32)"
    columns = _columns_knob(name)
    block = f"{_descriptor_parameter(name)}.load([{offset} // {columns}, {offset} % {columns}])"
    if source.is_transposed:
        block += ".T"
    return [*wrapping(load.node, "(", f" if {columns} is None else {block})"), *corner.copied_assignments()]


def _descriptor_parameter(name: str) -> str:
    return knob_of(name).lower()


def _columns_knob(name: str) -> str:
    return f"{knob_of(name)}_COLUMNS"


def _suffix(name: str) -> str:
    """Return the ending of the variables that follow one load's corner."""
    return f"_{name.partition('.')[0]}"


class _Corner:
    """Writes the scalar code for the first element of a tile of pointers, as an offset from an argument."""

    def __init__(self, code: KernelCode, argument: str, suffix: str) -> None:
        self._code = code
        self._suffix = suffix
        self._assignments: dict[ast.Assign | ast.AugAssign, str] = {}
        for node in ast.walk(code.definitions[code.kernel]):
            if isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name):
                self._assignments[node] = node.targets[0].id
            elif isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
                self._assignments[node] = node.target.id
        self._copied = self._variables_from(argument)
        """The variables that hold tiles, or pointers into the argument. Any other is a scalar, as it is."""
        self._needed: list[str] = []

    def of(self, expression: ast.expr) -> str:
        """Return the code for the first element of an expression."""
        if not self._is_copied(expression, self._copied):
            return f"({ast.unparse(expression)})"
        match expression:
            case ast.Name(id=name):
                if name not in self._needed:
                    self._needed.append(name)
                return name + self._suffix
            case ast.Subscript(value=tile):
                return self.of(tile)
            case ast.BinOp(left=left, op=operator, right=right):
                sides = [ast.parse(self.of(side), mode="eval").body for side in (left, right)]
                return f"({ast.unparse(ast.BinOp(sides[0], operator, sides[1]))})"
            case ast.Call(args=[start, *_]) if self._code.is_call_of(expression, "arange"):
                return self.of(start)
            case ast.Call(args=[tile, *_]) if any(self._code.is_call_of(expression, hint) for hint in _HINTS):
                return self.of(tile)
            case ast.Call(func=ast.Attribute(value=tile, attr="to")):  # The offset fits in 32 bits.
                return self.of(tile)
        raise Unpatchable(f"its pointers come from `{ast.unparse(expression)}`")

    def copied_assignments(self) -> list[Edit]:
        """Return the edits that set each variable which `of` has used, wherever its tile is set."""
        text = self._code.texts[self._code.kernel]
        edits = []
        for name in self._needed:  # The list grows on the way.
            for statement, target in self._assignments.items():
                if target != name:
                    continue
                value = statement.value
                if isinstance(statement, ast.AugAssign):
                    value = ast.BinOp(ast.Name(name), statement.op, value)
                first = ast.unparse(ast.parse(self.of(value)))
                edits.append(statement_after(text, statement, f"{name}{self._suffix} = {first}"))
        return edits

    def _variables_from(self, argument: str) -> set[str]:
        variables = {argument}
        while True:
            targets = {
                target
                for statement, target in self._assignments.items()
                if self._is_copied(statement.value, variables)
            }
            if targets <= variables:
                return variables
            variables |= targets

    def _is_copied(self, expression: ast.expr, variables: set[str]) -> bool:
        return any(
            (isinstance(node, ast.Name) and node.id in variables) or self._code.is_call_of(node, "arange")
            for node in ast.walk(expression)
        )
