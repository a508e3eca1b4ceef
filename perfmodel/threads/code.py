"""The code of one thread of a CUDA or HIP kernel, in a small instruction set of our own.

NVIDIA's PTX and AMD's LLVM IR are both read into these records, so that one interpreter serves both. The code
is a graph of basic blocks: runs of instructions that are entered at the top and left at the bottom. A
register holds 64 bits, and each instruction says how it reads them. A flag is a register whose lowest bit is
a boolean.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

Operand = str | int
"""The name of a register or of a variable, or the bits of a constant."""

ON_CHIP_SPACES = ("shared", "local")
ACCESSES = ("load", "store", "atomic")
"""The operations that touch memory."""


class RegisterType(NamedTuple):
    """The way in which an instruction reads or writes the bits of a register."""

    letter: str
    """As in PTX: `s` or `u` for an integer, `f` for a float, `bf` for a bfloat16, or `b` for raw bits."""
    bits: int
    is_pair: bool = False
    """Whether the bits hold two floats of half that width."""

    @property
    def is_float(self) -> bool:
        return self.letter in ("f", "bf")


RAW = RegisterType("b", 64)
FLAG = RegisterType("u", 1)


@dataclass(frozen=True)
class Fragment:
    """A warp's matrix in one of CUDA's `wmma` instructions, of which each lane holds a part."""

    registers: tuple[Operand, ...]
    rows: int
    columns: int
    element: RegisterType


@dataclass(frozen=True)
class FragmentMove:
    """The load or store of a fragment."""

    fragment: Fragment
    corner: Operand
    """The address of the matrix's first element."""
    stride_bytes: Operand
    is_row_major: bool


@dataclass(frozen=True)
class Instruction:
    """An instruction of a thread."""

    operation: str
    """A key of `operations.OPERATIONS`, one of `ACCESSES`, or the name of something that is only counted."""
    results: tuple[str, ...] = ()
    """The registers that it writes. A load of a vector has one for each element."""
    operands: tuple[Operand, ...] = ()
    """An access has a base address and an offset in bytes, and then the values that it stores."""
    kind: RegisterType = RAW
    """The type of its operands, or of each element that an access moves."""
    result_kind: RegisterType = RAW
    unit: str = ""
    """The class in which it is counted, such as `float` or `load`. Empty if it costs nothing."""
    guard: str = ""
    """The flag that a thread must have set to execute it. Empty if every thread does."""
    line: int = 0
    """Its line in the kernel's source, or 0 if that is not known."""
    space: str = ""
    """The memory of an access: global, shared, constant or local. Empty if only its address tells."""
    size_bytes: int = 0
    """What an access moves for each thread."""
    tensor: tuple[str, float] | None = None
    """The data type of a matrix instruction, and its FLOPs for one warp."""
    round_trips: float = 0.0
    """How many round trips to memory a wait for asynchronous copies lasts."""
    atomic: str = ""
    """How an atomic combines its value with the one in memory, such as `add`."""
    shuffle: tuple[str, Operand] | None = None
    """The mode, and the lane or the distance, of a move between the threads of a warp."""
    shuffle_limits: Operand | None = None
    """PTX's operand that splits the warp into groups, and gives the last lane that may be read."""
    rounding: str = ""
    """`down`, `up` or `inward`, for a float that is not rounded to the nearest."""
    saturates: bool = False
    """Whether a float result is clamped between 0 and 1."""
    passes_nan: bool = False
    """Whether a comparison holds if either operand is NaN."""
    fragment_move: FragmentMove | None = None
    fragment_product: tuple[Fragment, ...] = ()
    """The result, the two factors and the addend of a `wmma` product."""
    approximate: bool = False
    """Whether its results are near enough for following addresses, but are not its real values."""

    @property
    def base_address(self) -> Operand:
        """The operand of an access to which its offset is added."""
        return self.operands[0]

    @property
    def stored_values(self) -> tuple[Operand, ...]:
        """The operands of a store or an atomic that go to memory."""
        return self.operands[2:]


@dataclass
class BasicBlock:
    """A run of instructions with no branch inside it."""

    instructions: list[Instruction] = field(default_factory=list)
    exits: list[tuple[str, str]] = field(default_factory=list)
    """Pairs of a flag and a label. A thread takes the first pair whose flag is empty or is set for it.

    It goes on at the basic block with that label. If the label is empty, or no pair applies, the thread ends.
    """


@dataclass(frozen=True)
class ThreadCode:
    """A whole kernel."""

    blocks: Mapping[str, BasicBlock]
    """The basic blocks by their labels. The entry comes first."""
    parameters: Sequence[str]
    """The registers that hold the kernel's arguments."""
    symbols: Mapping[str, tuple[str, int]]
    """The memory space and the bytes of each variable that the kernel uses. Dynamic shared memory has 0."""
    unknown_operations: tuple[str, ...]
    """What could not be read, in words such as "the function f"."""

    @property
    def static_shared_bytes(self) -> int:
        return sum(size_bytes for space, size_bytes in self.symbols.values() if space == "shared")


def arithmetic_unit(kind: RegisterType) -> str:
    """Return the class in which plain arithmetic on a type is counted."""
    if not kind.is_float:
        return "integer"
    return "double" if kind.bits == 64 else "float"


def access_unit(operation: str, space: str) -> str:
    """Return the class in which a load, a store or an atomic is counted, given the memory that it touches."""
    if space == "shared":
        return "shared"
    if space == "local":
        return "spill"
    if space == "constant":
        return "other"
    return "load" if operation == "load" else "store"
