"""Rewrites LLVM IR's statements on vectors and pairs as one statement for each element.

Our own instruction set, into which HIP kernels are translated, has only scalar registers. So the elements of
a vector `%x` live in the registers `%x.0`, `%x.1` and so on. The rewriting works on text. For example,

    %z = fadd <2 x float> %x, %y

becomes `%z.0 = fadd float %x.0, %y.0` and `%z.1 = fadd float %x.1, %y.1`. A statement that only moves
elements becomes `freeze` statements, which the translator reads as plain copies. A field is a type and a
value.
"""

import re

from perfmodel.threads.llvm_types import split_fields, split_type

_VECTOR_TYPE = re.compile(r"<(?P<length>\d+) x (?P<element>[^<>]+)>")
_VECTOR_VALUE = r"%[\w.$-]+|<[^<>]*>|splat \([^)]*\)|zeroinitializer|poison|undef"
_VECTOR_OPERAND = re.compile(
    rf"(?P<before><\d+ x [^<>]+> (?:noundef )?|\[ |, (?=(?:{_VECTOR_VALUE})$))(?P<value>{_VECTOR_VALUE})"
)
"""A vector that follows its type, or one that has no type before it: a phi's choice, or a second operand."""
_VECTOR_IN_FUNCTION_NAME = re.compile(r"\.v\d+(?=[fi]\d)")
"""The `.v4` of a name such as `llvm.fma.v4f32`."""
_CHECKED_ARITHMETIC = re.compile(
    r"@llvm\.[su](?P<operation>add|sub|mul)\.with\.overflow\.\w+\((?P<left>.*), \w+ (?P<right>.*)\)"
)
"""A call that returns a pair: the result, and whether it overflowed."""
_KEPT_WHOLE = ("load", "store", "getelementptr", "alloca")

Statement = tuple[str, str]
"""The register that a statement sets, or an empty text if it sets none, and the text after the `=`."""


def scalar_statements(result: str, text: str) -> list[Statement]:
    """Return statements on scalars that do what one statement does.

    Accesses to memory and AMD's own functions, such as matrix products, are returned as they are.
    """
    name, _, operand_text = text.partition(" ")
    fields = split_fields(operand_text)
    if name == "extractvalue":
        _, pair = split_type(fields[0])
        return [(result, f"freeze i64 {pair}.{fields[1]}")]
    if checked := _CHECKED_ARITHMETIC.search(text):  # It is taken never to overflow.
        arithmetic = f"{checked['operation']} {checked['left']}, {checked['right']}"
        return [(f"{result}.0", arithmetic), (f"{result}.1", "freeze i1 false")]

    vector_type = _VECTOR_TYPE.search(text)
    if not vector_type or name in _KEPT_WHOLE or "amdgcn" in text:
        return [(result, text)]

    match name:
        case "extractelement":
            element = elements_of(fields[0])[_constant_index(fields[1])]
            return [(result, f"freeze {element}")]
        case "insertelement":
            elements = elements_of(fields[0])
            index = _constant_index(fields[2])
            if index < len(elements):
                elements[index] = fields[1]
            return _copies_to_vector(result, elements)
        case "shufflevector":
            choices = [*elements_of(fields[0]), *elements_of(fields[1])]
            indices = [_constant_index(field) for field in elements_of(fields[2])]
            return _copies_to_vector(result, [choices[index] for index in indices])
        case "bitcast":
            return _bitcast(result, operand_text)
    length = int(vector_type["length"])
    return [(f"{result}.{index}", _for_one_element(text, index)) for index in range(length)]


def elements_of(field: str) -> list[str]:
    """Return a field for each element of a vector's field. A scalar's field is its own only element."""
    llvm_type, value = split_type(field)
    vector_type = _VECTOR_TYPE.fullmatch(llvm_type)
    if not vector_type:
        return [field]
    length = int(vector_type["length"])
    return [f"{vector_type['element']} {_element_value(value, index)}" for index in range(length)]


def element_count(llvm_type: str) -> int:
    """Return the length of a vector type, or 1 for any other type."""
    return len(elements_of(f"{llvm_type} poison"))


def _element_value(vector: str, index: int) -> str:
    """Return the register or the constant for one element of a vector's value."""
    if vector.startswith("<"):  # A list of constants, each with its type.
        return split_fields(vector[1:-1])[index].split()[-1]
    if "%" in vector:  # A register, perhaps after attributes.
        return f"{vector.split()[-1]}.{index}"
    return vector.rstrip(")").split()[-1]  # One value for all elements, as in `splat (i32 1)` or `poison`.


def _constant_index(field: str) -> int:
    """Return the index in a field. One that is not a constant is taken to be 0."""
    word = field.split()[-1]
    return int(word) if word.isdecimal() else 0


def _copies_to_vector(result: str, elements: list[str]) -> list[Statement]:
    return [(f"{result}.{index}", f"freeze {element}") for index, element in enumerate(elements)]


def _bitcast(result: str, operand_text: str) -> list[Statement]:
    """Rewrite a cast from or to a vector. If the number of elements changes, the first stands for all."""
    source, _, target_type = operand_text.rpartition(" to ")
    elements = elements_of(source)
    target_length = element_count(target_type)
    if len(elements) != target_length:
        elements = elements[:1] * target_length
    if not target_type.startswith("<"):
        return [(result, f"freeze {elements[0]}")]
    return _copies_to_vector(result, elements)


def _for_one_element(text: str, index: int) -> str:
    """Rewrite an elementwise statement on vectors as the same statement on one element of each."""
    text = _VECTOR_OPERAND.sub(
        lambda operand: operand["before"] + _element_value(operand["value"], index), text
    )
    text = _VECTOR_TYPE.sub(r"\g<element>", text)
    return _VECTOR_IN_FUNCTION_NAME.sub(".", text)
