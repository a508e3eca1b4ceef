"""Reads an NVIDIA binary directly, in about a millisecond. `nvdisasm` takes as long as the compile.

From Volta on, an instruction has 128 bits, and its lowest nine name the operation. The tests hold the
table below against `nvdisasm`.
"""

import struct

from collectors.disasm.regions import MachineCodeError, split_regions
from perfmodel.program import CodeRegion

_OPCODES = {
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
_CLASS_OF = {opcode: kind for kind, opcodes in _OPCODES.items() for opcode in opcodes}
_BRANCH, _EXIT, _GLOBAL_LOAD = 0x147, 0x14D, 0x181
_COPIES, _WARPGROUP, _AWAITS_GROUP = (0x1AE, 0x1B4), 0x1C5, 47
_SHARED_ACCESSES, _SHARED_MATRIX_ACCESSES = (0x184, 0x188), (0x03B, 0x044)
_STALL, _SETS_SCOREBOARD, _AWAITS_SCOREBOARDS = 105, 110, 116
"""Where the scheduling fields of an instruction start, in bits."""
_PREDICATE, _ALWAYS = 12, 7
_FIRST_UNIFORM = 0x080
"""Operations below this that are not listed run on the integer lanes."""
_REGISTER_COUNT, _FRAME_SIZE = 0x2F, 0x11


def read_cubin(cubin: bytes, capability: int, kernel: str = "") -> tuple[int, int, tuple[CodeRegion, ...]]:
    """Return registers, spilled bytes for each thread, and the instruction mix of a kernel."""
    try:
        sections = _sections(cubin)
        attributes = _attributes(sections.get(".nv.info", b""), _symbol(sections, kernel) if kernel else None)
    except (struct.error, LookupError, ValueError, OverflowError) as error:
        raise MachineCodeError(f"not a whole ELF file ({error})") from error
    codes = [data for name, data in sections.items() if name.startswith(".text.")]
    code = sections.get(f".text.{kernel}") or max(codes, key=len, default=b"")
    words = [int.from_bytes(code[start : start + 16], "little") for start in range(0, len(code), 16)]
    words = words[: _main_path_length(words)]
    branches = [
        (index, index + 1 + _jump(word, capability))
        for index, word in enumerate(words)
        if word & 0x1FF == _BRANCH
    ]
    amounts: dict[str, list[int]] = {
        "stall_clocks": [word >> _STALL & 15 for word in words],
        "load_waits": _waits(words),
        "copies": [word & 0x1FF in _COPIES for word in words],
        "tensor_waits": [word & 0x1FF == _WARPGROUP and word >> _AWAITS_GROUP & 1 for word in words],
        "shared_bytes": list(map(_shared_bytes, words)),
    }
    regions = split_regions(list(map(classify, words)), branches, **amounts) if words else ()
    return attributes.get(_REGISTER_COUNT, 0), attributes.get(_FRAME_SIZE, 0), regions


def _main_path_length(words: list[int]) -> int:
    """The number of instructions before the padding and the rarely taken slow paths.

    A kernel that ends in a loop exits on a condition, and jumps back after that.
    """
    last_exit = max((index for index, word in enumerate(words) if word & 0x1FF == _EXIT), default=len(words))
    ends = (
        index + 1
        for index, word in enumerate(words[last_exit:], last_exit)
        if word & 0x1FF in (_EXIT, _BRANCH) and word >> _PREDICATE & 15 == _ALWAYS
    )
    return next(ends, len(words))


def classify(word: int) -> str:
    opcode = word & 0x1FF
    return _CLASS_OF.get(opcode, "integer" if opcode < _FIRST_UNIFORM else "other")


def _shared_bytes(word: int) -> int:
    if word & 0x1FF in _SHARED_ACCESSES:
        return (1, 1, 2, 2, 4, 8, 16, 16)[word >> 73 & 7]
    return 4 << (word >> 72 & 3) if word & 0x1FF in _SHARED_MATRIX_ACCESSES else 0


def _waits(words: list[int]) -> list[int]:
    """For each instruction, 1 if it must wait for a load that was issued after the last such wait."""
    in_flight, waits = 0, []
    for word in words:
        waits.append(int(bool(in_flight & word >> _AWAITS_SCOREBOARDS & 63)))
        in_flight *= 1 - waits[-1]
        if word & 0x1FF == _GLOBAL_LOAD:
            in_flight |= 1 << (word >> _SETS_SCOREBOARD & 7)
    return waits


def _jump(word: int, capability: int) -> int:
    """A branch's distance from the next instruction, in instructions."""
    distance = (word >> 34) & (2**48 - 1)
    distance -= (distance >> 47) << 48
    if capability >= 90:
        distance = (distance << 8) | ((word >> 16) & 0xFF)
    return distance // 4


def _sections(elf: bytes) -> dict[str, bytes]:
    (table,) = struct.unpack_from("<Q", elf, 0x28)
    stride, count, names_index = struct.unpack_from("<HHH", elf, 0x3A)
    headers = [struct.unpack_from("<I20xQQ", elf, table + index * stride) for index in range(count)]
    names = headers[names_index][1]
    return {
        elf[names + name : elf.index(0, names + name)].decode(): elf[offset : offset + size]
        for name, offset, size in headers
    }


def _symbol(sections: dict[str, bytes], name: str) -> int:
    offsets = (offset for (offset,) in struct.iter_unpack("<I20x", sections[".symtab"]))
    return [sections[".strtab"].startswith(f"{name}\0".encode(), offset) for offset in offsets].index(True)


def _attributes(info: bytes, symbol: int | None) -> dict[int, int]:
    """The value of each attribute that is a symbol and a number. With no `symbol`, the largest."""
    found: dict[int, int] = {}
    position = 0
    while position + 4 <= len(info):
        form, attribute, size = struct.unpack_from("<BBH", info, position)
        size = size if form == 4 else 0
        if size == 8 and symbol in (None, struct.unpack_from("<I", info, position + 4)[0]):
            found[attribute] = max(found.get(attribute, 0), struct.unpack_from("<I", info, position + 8)[0])
        position += 4 + size
    return found
