"""The tree that the text of Triton IR is parsed into.

Triton IR is a dialect of MLIR, and these classes follow MLIR's structure. An `Operation` takes values as
operands and defines new values as results. An operation may hold *regions*, such as a loop's body or the two
arms of an `if`. A region is a list of `Block`s, and a block is a list of operations. Each `Value` is defined
once, and is a scalar or a *tile* (a small tensor of fixed shape). In this line:

    %sum = arith.addi %left, %right : tensor<128xi32>

the operation `arith.addi` has two operands and one result, all tiles of 128 integers.
"""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

# Sanity limits on a tile's elements and on the width of one, well beyond what Triton allows.
MAX_ELEMENTS = 2**24
MAX_BITS = 256

_INDEX_BITS = 64
"""The width of a type whose name holds no number, such as `index`."""


class IRError(ValueError):
    """IR that is malformed, or that uses something which the performance model cannot follow."""


@dataclass(frozen=True)
class Type:
    """The type of a scalar or of a tile."""

    shape: tuple[int, ...]
    """Empty for a scalar. For a descriptor, the shape of the tile that it moves."""
    element: str
    """The element type, such as `f16` or `i32`. For pointers and descriptors, the type pointed to."""
    pointer: bool = False
    descriptor: bool = False
    """Whether this is a tensor descriptor: a base address with sizes and strides."""

    def __post_init__(self) -> None:
        if not 0 < self.elements <= MAX_ELEMENTS or self.bits > MAX_BITS:
            raise IRError(f"no tile has the shape {self.shape} and the type {self.element}")

    @cached_property
    def bits(self) -> int:
        """The width of `element`. A boolean, such as a mask, has one bit."""
        digits = re.search(r"\d+", self.element)
        return int(digits[0]) if digits else _INDEX_BITS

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
    """The result of an operation, or an argument of a block. Values compare by identity."""

    type: Type
    producer: "Operation | None" = field(default=None, repr=False)
    """The operation that defines the value, or None for an argument."""
    users: "list[Operation]" = field(default_factory=list, repr=False)
    """The operations that take the value as an operand."""


@dataclass(eq=False)
class Block:
    """A sequence of operations that run in order."""

    label: str = ""
    """The name by which a branch refers to the block, such as `^bb1`."""
    arguments: list[Value] = field(default_factory=list)
    """The values that the block is entered with, such as a function's parameters or a loop's counter."""
    operations: "list[Operation]" = field(default_factory=list)


@dataclass(eq=False)
class Operation:
    """A statement of the IR, with any regions that it holds. Operations compare by identity."""

    name: str
    """The dialect and the operation, such as `tt.load`."""
    text: str
    """The text after the operation's name, from which attributes are read."""
    line: str = ""
    """`file:line` in the kernel's Python source, or empty if it is not known."""
    operands: list[Value] = field(default_factory=list)
    results: list[Value] = field(default_factory=list)
    regions: list[list[Block]] = field(default_factory=list)
    successors: list[tuple[str, list[Value]]] = field(default_factory=list)
    """For a branch, the label of each block that it may jump to, with the values that it passes there."""
    parent: "Operation | None" = field(default=None, repr=False)
    """The operation whose region holds this one."""

    def integer(self, attribute: str) -> int | None:
        """Return the value of an attribute such as `axis = 1`, or None if the attribute is absent."""
        match = re.search(rf"\b{re.escape(attribute)} = (-?\d+)", self.text)
        return int(match[1]) if match else None

    def word(self, attribute: str) -> str:
        """Return the value of an attribute such as `symbol = "exp"`, or "" if the attribute is absent."""
        match = re.search(rf'\b{re.escape(attribute)} = "?([\w.]+)', self.text)
        return match[1] if match else ""

    @property
    def keyword(self) -> str:
        """The first word after the name: the predicate of a comparison, or the axis of a program id."""
        return re.split(r"[\s,]", self.text, maxsplit=1)[0]

    def body(self, region: int = 0) -> Block:
        """Return the first block of a region."""
        return self.regions[region][0]

    def yielded(self, region: int = 0) -> list[Value]:
        """Return the operands of the operation that ends a region of a loop or an `if`.

        Those are the values that it hands on. In the test of a `while`, the condition comes before them.
        """
        operations = self.body(region).operations
        if operations and operations[-1].name in ("scf.yield", "scf.condition"):
            return operations[-1].operands
        return []

    def walk(self) -> "Iterator[Operation]":
        """Yield every operation inside this one, at any depth, in the order of the text."""
        for region in self.regions:
            for block in region:
                for operation in block.operations:
                    yield operation
                    yield from operation.walk()
