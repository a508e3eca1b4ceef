"""Turns LLVM's statements on vectors and pairs into one for each element: `%x.0`, `%x.1` and so on."""

import re

from perfmodel.threads.llvm_types import split, typed

_VECTOR = re.compile(r"<(\d+) x ((?:[^<>])+)>")
_VALUE = r"%[\w.$-]+|<[^<>]*>|splat \([^)]*\)|zeroinitializer|poison|undef"


def elements_of(field: str) -> list[str]:
    """Each with its type, of a type and a value. A scalar is its own one element."""
    kind, value = typed(field)
    if not (vector := _VECTOR.fullmatch(kind)):
        return [field]
    return [f"{vector[2]} {_element(value, index)}" for index in range(int(vector[1]))]


def _element(value: str, index: int) -> str:
    if value.startswith("<"):
        return split(value[1:-1])[index].split()[-1]
    return f"{value.split()[-1]}.{index}" if "%" in value else value.rstrip(")").split()[-1]


def scalar_statements(result: str, text: str) -> list[tuple[str, str]]:
    """Results and what computes them. Loads, stores and matrix instructions stay whole."""
    name, _, rest = text.partition(" ")
    fields = split(rest)
    if name == "extractvalue":
        return [(result, f"freeze i64 {typed(fields[0])[1]}.{fields[1]}")]
    if checked := re.search(r"@llvm\.[su](add|sub|mul)\.with\.overflow\.\w+\((.*), \w+ (.*)\)", text):
        return [(f"{result}.0", "{} {}, {}".format(*checked.groups())), (f"{result}.1", "freeze i1 false")]
    if (
        not (vector := _VECTOR.search(text))
        or name in ("load", "store", "getelementptr", "alloca")
        or "amdgcn" in text
    ):
        return [(result, text)]
    if name == "extractelement":
        return [(result, f"freeze {elements_of(fields[0])[_index(fields[1])]}")]
    if name == "insertelement":
        parts = [
            fields[1] if at == _index(fields[2]) else own for at, own in enumerate(elements_of(fields[0]))
        ]
    elif name == "shufflevector":
        both = [*elements_of(fields[0]), *elements_of(fields[1])]
        parts = [both[_index(own)] for own in elements_of(fields[2])]
    elif name == "bitcast":  # Between lengths, the first element stands for all.
        source, _, target = rest.rpartition(" to ")
        parts, wanted = elements_of(source), len(elements_of(f"{target} poison"))
        parts = parts if len(parts) == wanted else parts[:1] * wanted
        if not target.startswith("<"):
            return [(result, f"freeze {parts[0]}")]
    else:
        return [(f"{result}.{index}", _for_element(text, index)) for index in range(int(vector[1]))]
    return [(f"{result}.{index}", f"freeze {part}") for index, part in enumerate(parts)]


def _index(field: str) -> int:
    """0 unless it is a constant."""
    return int(word) if (word := field.split()[-1]).isdecimal() else 0


def _for_element(text: str, index: int) -> str:
    """A vector follows its type, or else is a phi's choice or a second operand, which have none."""
    places = rf"(<\d+ x [^<>]+> (?:noundef )?|\[ |, (?=(?:{_VALUE})$))({_VALUE})"
    text = re.sub(places, lambda found: found[1] + _element(found[2], index), text)
    return re.sub(r"\.v\d+(?=[fi]\d)", ".", _VECTOR.sub(r"\2", text))
