"""One thread's code, in the small instruction set that both PTX and LLVM IR are read into."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

Operand = str | int
"""A register, a symbol, or the bits of a constant."""
SPECIAL_REGISTERS = ("tid", "ntid", "ctaid", "nctaid")
"""Each has the axes `.x`, `.y` and `.z`, and a `%` in front. There is also `%laneid`."""


class Kind(NamedTuple):
    """How a register's bits are read: as `s`igned, `u`nsigned, a `f`loat, or raw `b`its."""

    letter: str
    bits: int


RAW, FLAG = Kind("b", 64), Kind("u", 1)


@dataclass(frozen=True)
class Instruction:
    operation: str
    """A key of `OPERATIONS`, one of `ACCESSES`, or the name of something that is only counted."""
    results: tuple[str, ...] = ()
    operands: tuple[Operand, ...] = ()
    """An access has a base and an offset, and then the values that it stores."""
    kind: Kind = RAW
    result_kind: Kind = RAW
    unit: str = ""
    """The class of `CodeRegion.counts` that it belongs to. Empty if it costs nothing."""
    guard: str = ""
    """The flag that a thread must have set to execute it."""
    line: int = 0
    space: str = ""
    """Of an access: global, shared, constant, local, or empty if only its address tells."""
    size_bytes: int = 0
    tensor: tuple[str, float] | None = None
    """The data type of a matrix instruction, and one warp's FLOPs."""
    round_trips: float = 0.0
    """Of a wait for asynchronous copies."""
    atomic: str = ""
    """How an atomic combines its value with the one in memory, such as `add`."""
    shuffle: tuple[str, Operand] | None = None
    """The mode and the lane or distance of a move between the threads of a warp."""
    approximate: bool = False
    """Whether its results are near enough for following addresses, but are not its real values."""


ACCESSES = ("load", "store", "atomic")


@dataclass
class BasicBlock:
    instructions: list[Instruction] = field(default_factory=list)
    exits: list[tuple[str, str]] = field(default_factory=list)
    """Flags and labels. A thread takes the first whose flag it has set, or that has none."""


@dataclass(frozen=True)
class ThreadCode:
    blocks: Mapping[str, BasicBlock]
    """The entry comes first."""
    parameters: Sequence[str]
    symbols: Mapping[str, tuple[str, int]]
    """The space and the bytes of each variable that it uses. Dynamic shared memory has 0."""
    unknown_operations: tuple[str, ...]

    @property
    def static_shared_bytes(self) -> int:
        return sum(size_bytes for space, size_bytes in self.symbols.values() if space == "shared")
