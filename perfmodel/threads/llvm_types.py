"""Parses the types and constants of LLVM IR from their text, for the translation of HIP kernels.

A statement of LLVM IR has fields that commas separate. Most fields are a type and a value, as in `i32 %4` or
`<2 x float> zeroinitializer`. A type may hold commas and spaces inside brackets: `[4 x i32]` is an array,
`<4 x i32>` is a vector, `{ i8, float }` is a structure, and `<{ i8, float }>` is a structure with no padding.
"""

import math
import re
import struct
from typing import NamedTuple

from perfmodel.threads.code import Operand, RegisterType

_FLOAT_BITS = {"half": 16, "bfloat": 16, "float": 32, "double": 64}
_POINTER_BITS = 64
_ARRAY_OR_VECTOR = re.compile(r"[\[<](?P<length>\d+) x (?P<element>.*)[\]>]")
_OPENING_BRACKETS = ("[", "(", "{", "<")
_CLOSING_BRACKETS = ("]", ")", "}", ">")


def split_fields(text: str) -> list[str]:
    """Split a list at the commas that lie outside all brackets and quotes."""
    fields = []
    start = 0
    for comma in _top_level_positions(text, ","):
        fields.append(text[start:comma].strip())
        start = comma + 1
    fields.append(text[start:].strip())
    return [field for field in fields if field]


def split_type(field: str) -> tuple[str, str]:
    """Return a field's type, and the text that follows the type."""
    for space in _top_level_positions(field, " "):
        if not field.startswith(" addrspace(", space):  # `ptr addrspace(1)` is one type.
            return field[:space], field[space + 1 :]
    return field, ""


def type_of(field: str) -> str:
    return split_type(field)[0]


def _top_level_positions(text: str, separator: str) -> list[int]:
    """Return the positions at which a character occurs outside all brackets and quotes."""
    depth = 0
    positions = []
    for token in re.finditer(rf'"[^"]*"|[\[\](){{}}<>{separator}]', text):
        if token[0] in _OPENING_BRACKETS:
            depth += 1
        elif token[0] in _CLOSING_BRACKETS:
            depth -= 1
        elif token[0] == separator and depth == 0:
            positions.append(token.start())
    return positions


def register_type(letter: str, llvm_type: str) -> RegisterType:
    """Return how an instruction reads a value of an LLVM type, or each element of a vector.

    LLVM's integers have no sign, so the instruction supplies `letter`: `s`igned, `u`nsigned, `f`loat or raw
    `b`its. A float is read as a float unless raw bits are asked for, and nothing else is ever read as a
    float.
    """
    element = llvm_type.strip("<>").split()[-1]
    if element in _FLOAT_BITS:
        return RegisterType("b" if letter == "b" else "f", _FLOAT_BITS[element])
    bits = int(element[1:]) if re.fullmatch(r"i\d\d?", element) else _POINTER_BITS
    return RegisterType("b" if letter == "f" else letter, bits)


def parse_operand(llvm_type: str, word: str) -> Operand:
    """Return a register's or a variable's name as it is, and a constant as its bits.

    `null`, `undef`, `poison`, constants of 16-bit floats and anything else that is not understood give 0.
    """
    if word.startswith(("%", "@")):
        return word
    if llvm_type in ("float", "double") and re.fullmatch(r"0x\w+|[-\d.e+]+", word):
        packed = struct.pack("<f" if llvm_type == "float" else "<d", _parse_float(word))
        return int.from_bytes(packed, "little", signed=True)
    if re.fullmatch(r"-?\d{1,19}", word):
        return int(word)
    return 1 if word == "true" else 0


def _parse_float(word: str) -> float:
    """Parse a float's constant. One in hexadecimal gives the bits of a double, whatever its own type."""
    if not word.startswith("0x"):
        return float(word)
    number: float = struct.unpack(">d", bytes.fromhex(word[2:].zfill(16)))[0]
    return number


class LlvmMember(NamedTuple):
    """An element of an array or a vector, or a field of a structure."""

    llvm_type: str
    stride_bytes: int
    """What each step of the index adds to the address. It is 0 for a field of a structure."""
    offset_bytes: int
    """The bytes before a field of a structure. It is 0 for an element."""


class _TypeLayout(NamedTuple):
    """The way in which a type lies in memory."""

    size_bytes: int
    alignment_bytes: int
    field_offsets_bytes: list[int]
    """Empty for anything but a structure."""


class LlvmTypes:
    """The sizes and the members of the types in one module of LLVM IR, which may name its structures."""

    def __init__(self, ir: str) -> None:
        self._definitions = dict(re.findall(r"^(%.+?) = type (.*)$", ir, re.MULTILINE))

    def size_bytes(self, llvm_type: str) -> int:
        """Return the bytes that a value takes in memory, with padding."""
        return self._layout(llvm_type).size_bytes

    def member(self, llvm_type: str, index: Operand) -> LlvmMember:
        """Return the member that an index selects. An index into a structure is always a constant."""
        llvm_type = self._definitions.get(llvm_type, llvm_type)
        if sequence := _ARRAY_OR_VECTOR.fullmatch(llvm_type):
            element = sequence["element"]
            return LlvmMember(llvm_type=element, stride_bytes=self.size_bytes(element), offset_bytes=0)
        return LlvmMember(
            llvm_type=_field_types(llvm_type)[int(index)],
            stride_bytes=0,
            offset_bytes=self._layout(llvm_type).field_offsets_bytes[int(index)],
        )

    def _layout(self, llvm_type: str) -> _TypeLayout:
        llvm_type = self._definitions.get(llvm_type, llvm_type)
        if sequence := _ARRAY_OR_VECTOR.fullmatch(llvm_type):
            length = int(sequence["length"])
            element = self._layout(sequence["element"])
            is_vector = llvm_type.startswith("<")
            alignment_bytes = length * element.alignment_bytes if is_vector else element.alignment_bytes
            return _TypeLayout(length * element.size_bytes, alignment_bytes, field_offsets_bytes=[])
        if llvm_type.endswith(("}", "}>")):
            return self._structure_layout(llvm_type)

        is_integer = re.fullmatch(r"i\d+", llvm_type)
        bits = int(llvm_type[1:]) if is_integer else _FLOAT_BITS.get(llvm_type, _POINTER_BITS)
        size_bytes = math.ceil(bits / 8)
        return _TypeLayout(size_bytes, alignment_bytes=size_bytes, field_offsets_bytes=[])

    def _structure_layout(self, structure: str) -> _TypeLayout:
        """Lay out a structure as C does: each field is aligned, and so is the size of the whole."""
        is_packed = structure.startswith("<")
        end_bytes = 0
        widest_alignment = 1
        offsets_bytes = []
        for field_type in _field_types(structure):
            field = self._layout(field_type)
            alignment = 1 if is_packed else field.alignment_bytes
            offset_bytes = _round_up(end_bytes, alignment)
            offsets_bytes.append(offset_bytes)
            end_bytes = offset_bytes + field.size_bytes
            widest_alignment = max(widest_alignment, alignment)
        return _TypeLayout(_round_up(end_bytes, widest_alignment), widest_alignment, offsets_bytes)


def _field_types(structure: str) -> list[str]:
    in_braces = structure.removeprefix("<").removesuffix(">")
    return split_fields(in_braces[1:-1])


def _round_up(number: int, multiple: int) -> int:
    return number + -number % multiple
