"""The tree that Triton IR is parsed into."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

MAX_ELEMENTS, MAX_BITS = 2**24, 256
"""Sanity limits on a tile, well beyond what Triton allows."""


class IRError(ValueError):
    """The IR is not in a form that we can follow."""


@dataclass(frozen=True)
class Type:
    shape: tuple[int, ...]
    element: str
    """The element type, such as `f16` or `i32`. For pointers and descriptors, the type pointed to."""
    pointer: bool = False
    descriptor: bool = False

    def __post_init__(self) -> None:
        if not 0 < self.elements <= MAX_ELEMENTS or self.bits > MAX_BITS:
            raise IRError(f"no tile has the shape {self.shape} and the type {self.element}")

    @cached_property
    def bits(self) -> int:
        digits = re.search(r"\d+", self.element)
        return int(digits[0]) if digits else 64

    @property
    def element_bytes(self) -> int:
        return max(1, self.bits // 8)

    @property
    def is_float(self) -> bool:
        return not self.pointer and not self.descriptor and self.element.startswith(("f", "bf"))

    @property
    def elements(self) -> int:
        return math.prod(self.shape)


@dataclass(eq=False)
class Value:
    type: Type
    producer: "Operation | None" = field(default=None, repr=False)
    users: "list[Operation]" = field(default_factory=list, repr=False)


@dataclass(eq=False)
class Block:
    label: str = ""
    arguments: list[Value] = field(default_factory=list)
    operations: "list[Operation]" = field(default_factory=list)


@dataclass(eq=False)
class Operation:
    name: str
    text: str
    """The text after the operation's name, from which attributes are read."""
    line: str = ""
    operands: list[Value] = field(default_factory=list)
    results: list[Value] = field(default_factory=list)
    regions: list[list[Block]] = field(default_factory=list)
    successors: list[tuple[str, list[Value]]] = field(default_factory=list)
    parent: "Operation | None" = field(default=None, repr=False)

    def integer(self, attribute: str) -> int | None:
        found = re.search(rf"\b{re.escape(attribute)} = (-?\d+)", self.text)
        return int(found[1]) if found else None

    def word(self, attribute: str) -> str:
        found = re.search(rf'\b{re.escape(attribute)} = "?([\w.]+)', self.text)
        return found[1] if found else ""

    @property
    def keyword(self) -> str:
        """The first word after the name: the predicate of a comparison, the axis of a program id."""
        return re.split(r"[\s,]", self.text, maxsplit=1)[0]

    def body(self, region: int = 0) -> Block:
        return self.regions[region][0]

    def yielded(self, region: int = 0) -> list[Value]:
        operations = self.body(region).operations
        ends = operations and operations[-1].name in ("scf.yield", "scf.condition")
        return operations[-1].operands if ends else []

    def walk(self) -> "Iterator[Operation]":
        """Every operation inside this one, in the order of the text."""
        for region in self.regions:
            for block in region:
                for operation in block.operations:
                    yield operation
                    yield from operation.walk()
