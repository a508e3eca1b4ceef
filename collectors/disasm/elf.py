"""Reads the container of an NVIDIA binary (a cubin), which is a 64-bit little-endian ELF file.

An ELF file is a set of named sections. In a cubin, `.text.NAME` holds the code of the kernel NAME, and
`.nv.info` holds NVIDIA's attributes of each kernel, such as its registers. `collectors.disasm.cubin` decodes
the code. A damaged file raises one of `MALFORMED_ERRORS`.
"""

import struct
from collections.abc import Mapping

MALFORMED_ERRORS = (struct.error, LookupError, ValueError, OverflowError)

_SECTION_TABLE_OFFSET_AT = 0x28
_SECTION_TABLE_SHAPE_AT = 0x3A
"""Where the file's header has the fields `e_shoff`, and `e_shentsize`, `e_shnum` and `e_shstrndx`."""
_SECTION_HEADER = struct.Struct("<I20xQQ")
"""The offset of a section's name among the names, and the offset and the size of its contents."""
_SYMBOL = struct.Struct("<I20x")
"""The offset of a symbol's name in `.strtab`."""

_ATTRIBUTE_HEADER = struct.Struct("<BBH")
"""An attribute's form, its code, and for the form with a payload, the payload's size."""
_FORM_WITH_PAYLOAD = 4
_SYMBOL_AND_NUMBER = struct.Struct("<II")


def read_sections(elf: bytes) -> dict[str, bytes]:
    """Return the contents of each section by its name."""
    [table_offset] = struct.unpack_from("<Q", elf, _SECTION_TABLE_OFFSET_AT)
    header_bytes, section_count, names_index = struct.unpack_from("<HHH", elf, _SECTION_TABLE_SHAPE_AT)
    headers = [
        _SECTION_HEADER.unpack_from(elf, table_offset + index * header_bytes)
        for index in range(section_count)
    ]
    _, names_offset, _ = headers[names_index]  # One of the sections holds the names of all.
    sections = {}
    for name_offset, offset, size in headers:
        name_start = names_offset + name_offset
        name_end = elf.index(b"\0", name_start)
        sections[elf[name_start:name_end].decode()] = elf[offset : offset + size]
    return sections


def kernel_attributes(sections: Mapping[str, bytes], kernel: str) -> dict[int, int]:
    """Return a kernel's numeric attributes by their codes. With an empty name, the largest of any kernel."""
    wanted_symbol = _symbol_index(sections, kernel) if kernel else None
    info = sections.get(".nv.info", b"")
    attributes: dict[int, int] = {}
    position = 0
    while position + _ATTRIBUTE_HEADER.size <= len(info):
        form, code, size = _ATTRIBUTE_HEADER.unpack_from(info, position)
        position += _ATTRIBUTE_HEADER.size
        if form != _FORM_WITH_PAYLOAD:
            continue
        if size == _SYMBOL_AND_NUMBER.size:
            symbol, number = _SYMBOL_AND_NUMBER.unpack_from(info, position)
            if wanted_symbol in (None, symbol):
                attributes[code] = max(attributes.get(code, 0), number)
        position += size
    return attributes


def _symbol_index(sections: Mapping[str, bytes], name: str) -> int:
    terminated_name = f"{name}\0".encode()
    for index, (name_offset,) in enumerate(_SYMBOL.iter_unpack(sections[".symtab"])):
        if sections[".strtab"].startswith(terminated_name, name_offset):
            return index
    raise LookupError(f"it has no symbol {name}")
