"""A memory of real bytes for the emulators, which keeps track of the bytes whose values are known.

A large launch is emulated only in part. What its other programs would have written is then unknown, and must
neither be compared with a reference nor be read by a later launch.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from perfmodel.analysis.floats import from_words, to_words
from perfmodel.analysis.integers import Array
from perfmodel.analysis.memory import address_of, buffer_at
from perfmodel.emulation.memory import EmulatedMemory, MemoryAccess
from perfmodel.emulation.tensor_memory import Bytes, OutOfBounds
from perfmodel.ir.syntax import IRError, Type
from perfmodel.program import Pointer

_STRAY_WORD = 0x4141414141414141
"""What a read outside a buffer finds. As a float of any width it is finite, and not zero."""


class UnknownData(Exception):
    """A kernel has read bytes whose values are not known."""


@dataclass
class CheckedBuffer:
    """A buffer of a launch, with what the launch has done to it so far."""

    name: str
    data: Bytes
    """Stores change it in place."""
    known: Bytes | None
    """For each byte, nonzero if its value is known. None if all are."""
    was_read: bool = False
    stored_bytes: int = 0
    written: Bytes = field(init=False)
    """For each byte, nonzero if the launch has written it."""

    def __post_init__(self) -> None:
        self.written = np.zeros(len(self.data), dtype=np.uint8)


class CheckedMemory(EmulatedMemory):
    """The buffers of one launch. A write outside them raises OutOfBounds, and a read is only noted."""

    def __init__(self, buffers: Sequence[CheckedBuffer]) -> None:
        self.buffers = buffers
        self.has_atomics = False
        self.read_outside = ""
        """The name of a buffer that was read beyond its ends, if any was."""

    def load(self, access: MemoryAccess) -> Array:
        kind = access.kind
        buffer, indices, is_inside = self._locate(access)
        buffer.was_read = True
        data = _words(buffer.data, kind)
        if buffer.known is not None and not _words(buffer.known, kind).take(indices, mode="clip").all():
            raise UnknownData
        words = data.take(indices, mode="clip").astype(np.int64)
        if not is_inside:
            self.read_outside = buffer.name
            words[(indices < 0) | (indices >= len(data))] = _STRAY_WORD >> (64 - 8 * kind.element_bytes)
        return from_words(words, kind)

    def store(self, access: MemoryAccess, values: Array) -> None:
        kind = access.kind
        buffer, indices, is_inside = self._locate(access)
        if not is_inside:
            raise OutOfBounds(f"it writes outside `{buffer.name}`")
        words = to_words(values, kind)
        _words(buffer.data, kind)[indices] = words
        _words(buffer.written, kind)[indices] = -1
        if buffer.known is not None and not access.atomic:
            _words(buffer.known, kind)[indices] = -1
        buffer.stored_bytes += len(indices) * kind.element_bytes

    def update(self, access: MemoryAccess, values: Array) -> Array:
        self.has_atomics = True
        return super().update(access, values)

    def swap(self, access: MemoryAccess, expected: Array, values: Array) -> Array:
        self.has_atomics = True
        return super().swap(access, expected, values)

    def _locate(self, access: MemoryAccess) -> tuple[CheckedBuffer, Array, bool]:
        """Return an access's buffer, the index of each word in it, and whether all of those lie inside."""
        lowest = int(access.addresses.min())
        highest = int(access.addresses.max())
        index = buffer_at(lowest, self.buffers)
        if index is None or index != buffer_at(highest, self.buffers):
            raise IRError("it follows a pointer that is none of its arguments")
        buffer = self.buffers[index]
        start = address_of(Pointer(index))
        word_bytes = access.kind.element_bytes
        is_inside = start <= lowest and highest + word_bytes <= start + len(buffer.data)
        return buffer, (access.addresses - start) >> (word_bytes.bit_length() - 1), is_inside


def _words(data: Bytes, kind: Type) -> Array:
    """View bytes as integers of a type's width, without any bytes that are left over."""
    word_bytes = kind.element_bytes
    return data[: len(data) - len(data) % word_bytes].view(f"i{word_bytes}")
