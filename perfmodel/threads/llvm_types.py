"""The sizes and the members of LLVM's types, from their text."""

import re

from perfmodel.threads.code import Operand

_FLOAT_BYTES = {"half": 2, "bfloat": 2, "float": 4, "double": 8}


def _outside_brackets(text: str, separator: str) -> list[int]:
    depth, places = 0, []
    for found in re.finditer(rf'"[^"]*"|[\[\](){{}}<>{separator}]', text):
        depth += (found[0] in "[({<") - (found[0] in "])}>")
        places += [found.start()] * (found[0] == separator and not depth)
    return places


def split(text: str) -> list[str]:
    """The fields of a list."""
    commas = [-1, *_outside_brackets(text, ",")]
    fields = (text[start + 1 : end].strip() for start, end in zip(commas, [*commas[1:], None], strict=True))
    return list(filter(None, fields))


def typed(field: str) -> tuple[str, str]:
    """A field's type, and what follows it."""
    ends = (end for end in _outside_brackets(field, " ") if not field.startswith(" addrspace(", end))
    end = next(ends, len(field))
    return field[:end], field[end + 1 :]


class Types:
    def __init__(self, ir: str) -> None:
        self._named = dict(re.findall(r"^(%.+?) = type (.*)$", ir, re.M))

    def size(self, kind: str) -> int:
        """In bytes, with padding."""
        return self._layout(kind)[0]

    def member(self, kind: str, index: Operand) -> tuple[str, int, int]:
        """The member's type, the bytes for each step of the index, and the bytes before a field."""
        kind = self._named.get(kind, kind)
        if sequence := re.fullmatch(r"[\[<]\d+ x (.*)[\]>]", kind):
            return sequence[1], self.size(sequence[1]), 0
        return _fields(kind)[int(index)], 0, self._layout(kind)[2][int(index)]

    def _layout(self, kind: str) -> tuple[int, int, list[int]]:
        """The size, the alignment, and the offsets of any fields."""
        kind = self._named.get(kind, kind)
        if sequence := re.fullmatch(r"[\[<](\d+) x (.*)[\]>]", kind):
            size, alignment, _ = self._layout(sequence[2])
            return int(sequence[1]) * size, alignment * (int(sequence[1]) if kind[0] == "<" else 1), []
        if not kind.endswith(("}", "}>")):
            size = -(-int(kind[1:]) // 8) if re.fullmatch(r"i\d+", kind) else _FLOAT_BYTES.get(kind, 8)
            return size, size, []
        end, widest, offsets = 0, 1, []
        for size, alignment, _ in map(self._layout, _fields(kind)):
            alignment = 1 if kind[0] == "<" else alignment
            offsets.append(end + -end % alignment)
            end, widest = offsets[-1] + size, max(widest, alignment)
        return end + -end % widest, widest, offsets


def _fields(structure: str) -> list[str]:
    return split(structure.removeprefix("<").removesuffix(">")[1:-1])
