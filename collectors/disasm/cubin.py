"""Reads registers, spills and the instruction mix from an NVIDIA binary (a cubin), for the performance model.

NVIDIA's disassembler, `nvdisasm`, takes as long as the compile. Decoding the few fields that we need takes
about a millisecond. NVIDIA does not document them, so the tests compare our counts with `nvdisasm`'s listing.

From Volta on, an instruction has 128 bits, and is held here as one integer, a *word*. Its lowest nine bits
are the opcode, which gives its class. Its top bits are the compiler's schedule: how many clocks to stall
after issuing it, and which *scoreboards* it sets and awaits. A scoreboard is one of a warp's six counters of
slow results that have not arrived. `collectors.disasm.regions` adds up these facts for each loop.
"""

from collections.abc import Sequence

from collectors.disasm import elf
from collectors.disasm.regions import MachineCodeError, MachineCodeSummary, split_regions
from perfmodel.program import CodeRegion

_INSTRUCTION_BYTES = 16
_REGISTER_COUNT_ATTRIBUTE = 0x2F
_FRAME_SIZE_ATTRIBUTE = 0x11
"""A thread's stack frame, which holds what was spilled."""

_OPCODES_BY_CLASS = {
    "float": (0x020, 0x021, 0x023, 0x030, 0x031, 0x032, 0x035),
    "double": (0x028, 0x029, 0x02A, 0x02B),
    "special": (0x104, 0x105, 0x106, 0x107, 0x108, 0x110, 0x111, 0x112),
    "tensor": (0x037, 0x03C, 0x03F, 0x07A, 0x1F0, 0x1F1, 0x1F3, 0x1EA),
    "load": (0x181, 0x1AE, 0x1B4),
    "store": (0x186, 0x18E, 0x1A3, 0x1A6, 0x1A8, 0x1A9, 0x1B5),
    "shared": (0x184, 0x188, 0x03B, 0x044, 0x18C),
    "shuffle": (0x189, 0x1C4),
    "spill": (0x183, 0x187),
    "barrier": (0x11D,),
}
_FIRST_UNIFORM_OPCODE = 0x080
"""An opcode that is not listed above runs on the integer lanes if it is below this, and else is `other`."""
_BRANCH = 0x147
_EXIT = 0x14D
_GLOBAL_LOAD = 0x181
_ASYNCHRONOUS_COPIES = (0x1AE, 0x1B4)
_WARPGROUP = 0x1C5
_SHARED_ACCESSES = (0x184, 0x188)
_SHARED_MATRIX_ACCESSES = (0x03B, 0x044)

# The fields of a word. Each `_AT` is the position of a field's lowest bit.
_OPCODE_MASK = 0x1FF
_PREDICATE_AT = 12
_ALWAYS = 7
"""The predicate of an instruction that has no condition."""
_DISTANCE_AT = 34
_DISTANCE_BITS = 48
_LOW_DISTANCE_AT = 16
_AWAITS_MATRIX_GROUP_AT = 47
_MATRIX_COUNT_AT = 72
_ACCESS_WIDTH_AT = 73
_BYTES_OF_ACCESS_WIDTH = (1, 1, 2, 2, 4, 8, 16, 16)
_STALL_CLOCKS_AT = 105
_SETS_SCOREBOARD_AT = 110
_AWAITS_SCOREBOARDS_AT = 116


def _class_of_opcode(opcode: int) -> str:
    for instruction_class, opcodes in _OPCODES_BY_CLASS.items():
        if opcode in opcodes:
            return instruction_class
    return "integer" if opcode < _FIRST_UNIFORM_OPCODE else "other"


_CLASSES = [_class_of_opcode(opcode) for opcode in range(_OPCODE_MASK + 1)]


def read_cubin(cubin: bytes, capability: int, kernel: str = "") -> MachineCodeSummary:
    """Summarise the named kernel of a binary, or else its longest. Raises MachineCodeError.

    `capability` is the GPU's compute capability, such as 90 for Hopper.
    """
    try:
        sections = elf.read_sections(cubin)
        attributes = elf.kernel_attributes(sections, kernel)
    except elf.MALFORMED_ERRORS as error:
        raise MachineCodeError(f"not a whole ELF file ({error})") from error
    code_sections = [content for name, content in sections.items() if name.startswith(".text.")]
    code = sections.get(f".text.{kernel}") or max(code_sections, key=len, default=b"")
    words = [
        int.from_bytes(code[start : start + _INSTRUCTION_BYTES], "little")
        for start in range(0, len(code), _INSTRUCTION_BYTES)
    ]
    main_path = words[: _main_path_length(words)]
    return MachineCodeSummary(
        registers=attributes.get(_REGISTER_COUNT_ATTRIBUTE, 0),
        spill_bytes=attributes.get(_FRAME_SIZE_ATTRIBUTE, 0),
        regions=_regions(main_path, capability) if main_path else (),
    )


def _main_path_length(words: Sequence[int]) -> int:
    """Return the number of instructions before the padding and the rarely taken slow paths.

    The main path ends at the last exit. But a kernel that ends in a loop exits on a condition and jumps back
    after that, so the path is followed on to the first exit or branch that has no condition.
    """
    exits = [position for position, word in enumerate(words) if word & _OPCODE_MASK == _EXIT]
    if not exits:
        return len(words)
    for position in range(exits[-1], len(words)):
        word = words[position]
        is_unconditional = (word >> _PREDICATE_AT) & 0b1111 == _ALWAYS
        if is_unconditional and word & _OPCODE_MASK in (_EXIT, _BRANCH):
            return position + 1
    return len(words)


def _regions(words: Sequence[int], capability: int) -> tuple[CodeRegion, ...]:
    opcodes = [word & _OPCODE_MASK for word in words]
    branches = []
    for position, opcode in enumerate(opcodes):
        if opcode == _BRANCH:
            target = position + 1 + _branch_distance(words[position], capability)
            branches.append((position, target))
    return split_regions(
        [_CLASSES[opcode] for opcode in opcodes],
        branches,
        stall_clocks=[(word >> _STALL_CLOCKS_AT) & 0b1111 for word in words],
        load_waits=_load_waits(opcodes, words),
        copies=[opcode in _ASYNCHRONOUS_COPIES for opcode in opcodes],
        tensor_waits=list(map(_awaits_matrix_group, opcodes, words)),
        shared_bytes=list(map(_shared_bytes, opcodes, words)),
    )


def _branch_distance(word: int, capability: int) -> int:
    """Return the signed distance from the instruction after a branch to its target, in instructions."""
    distance = (word >> _DISTANCE_AT) & ((1 << _DISTANCE_BITS) - 1)
    if distance >> (_DISTANCE_BITS - 1):  # It is negative, in two's complement.
        distance -= 1 << _DISTANCE_BITS
    if capability >= 90:  # From Hopper on, the lowest eight bits are in a field of their own.
        distance = (distance << 8) | ((word >> _LOW_DISTANCE_AT) & 0xFF)
    return distance // (_INSTRUCTION_BYTES // 4)  # The field counts in steps of four bytes.


def _load_waits(opcodes: Sequence[int], words: Sequence[int]) -> list[bool]:
    """Return, for each instruction, whether it waits for a round trip to global memory.

    Loads that are in flight together share one round trip. So a wait counts only if its load was issued
    after the last wait that counted.
    """
    waits = []
    loading_scoreboards = 0  # One bit for each scoreboard.
    for opcode, word in zip(opcodes, words, strict=True):
        awaited_scoreboards = (word >> _AWAITS_SCOREBOARDS_AT) & 0b111111
        must_wait = loading_scoreboards & awaited_scoreboards != 0
        waits.append(must_wait)
        if must_wait:
            loading_scoreboards = 0
        if opcode == _GLOBAL_LOAD:
            loading_scoreboards |= 1 << ((word >> _SETS_SCOREBOARD_AT) & 0b111)
    return waits


def _awaits_matrix_group(opcode: int, word: int) -> bool:
    """Return whether an instruction waits for Hopper's asynchronous matrix products (`WARPGROUP.DEPBAR`)."""
    return opcode == _WARPGROUP and (word >> _AWAITS_MATRIX_GROUP_AT) & 1 == 1


def _shared_bytes(opcode: int, word: int) -> int:
    """Return the bytes that an instruction moves to or from shared memory, for each thread."""
    if opcode in _SHARED_ACCESSES:
        return _BYTES_OF_ACCESS_WIDTH[(word >> _ACCESS_WIDTH_AT) & 0b111]
    if opcode in _SHARED_MATRIX_ACCESSES:
        matrix_count = 1 << ((word >> _MATRIX_COUNT_AT) & 0b11)
        return 4 * matrix_count  # A thread holds four bytes of each matrix.
    return 0
