"""The made-up address space in which a kernel is interpreted or emulated, with no GPU.

Each buffer (an allocation that the kernel's arguments point into) owns a slot of 2**49 bytes, and starts in
the middle of its slot. So the high bits of an address name its buffer, even if the address runs off either
end of the buffer. Slot 0 is left empty: any real device address lies there, so a pointer that was loaded
from a table of pointers matches no buffer.

Arrays of addresses have the program (one instance of the kernel) as their first axis, and then the axes of a
*tile*, which is the block of elements that one load or store moves.
"""

from collections.abc import Sequence, Sized
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from perfmodel.analysis.integers import Array, Integers, derived, per_program, positions
from perfmodel.ir.syntax import Type
from perfmodel.program import Buffer, Pointer

_SLOT_BITS = 49
_Addresses = TypeVar("_Addresses", int, Array)


def address_of(pointer: Pointer) -> int:
    """Return the address that a pointer argument stands for."""
    slot_start = (pointer.buffer + 1) << _SLOT_BITS
    half_slot_bytes = 1 << (_SLOT_BITS - 1)
    return slot_start + half_slot_bytes + pointer.offset_bytes


def buffer_numbers(addresses: _Addresses) -> _Addresses:
    """Return the index of the buffer that each address would lie in, whether or not there is one."""
    return (addresses >> _SLOT_BITS) - 1


def buffer_at(address: int, buffers: Sized) -> int | None:
    """Return the index of the buffer whose slot holds an address, or None if there is no such buffer."""
    index = buffer_numbers(address)
    return index if 0 <= index < len(buffers) else None


def note_overrun(overrun_bytes: dict[str, int], buffers: Sequence[Buffer], first: int, end: int) -> None:
    """Record how far the addresses from `first` up to `end` reach outside their buffer.

    `overrun_bytes` keeps the largest overrun so far, by the name of the buffer.
    """
    index = buffer_at(first, buffers)
    if index is None:
        return
    buffer = buffers[index]
    buffer_start = address_of(Pointer(index))
    bytes_before = buffer_start - first
    bytes_after = end - (buffer_start + buffer.size_bytes)
    excess_bytes = max(bytes_before, bytes_after)
    if excess_bytes > overrun_bytes.get(buffer.name, 0):
        overrun_bytes[buffer.name] = excess_bytes


def read(addresses: Integers, kind: Type, buffers: tuple[Buffer, ...]) -> Integers:
    """Load integers of type `kind`, all from the buffer of the first address.

    An address outside the buffer reads the nearest element. Where the buffer's contents are unknown, the
    result is marked as a guess: a byte reads as 1 (a flag that is set), and a wider element as its own index.
    """
    index = buffer_at(int(addresses.data.flat[0]), buffers)
    contents = None
    offsets_bytes = addresses.data
    if index is not None:
        contents = buffers[index].contents
        offsets_bytes = addresses.data - address_of(Pointer(index))
    element_indices = offsets_bytes // kind.element_bytes

    if contents is None or len(contents) < kind.element_bytes:
        guess = np.ones_like(element_indices) if kind.bits <= 8 else element_indices
        return Integers(guess, known=False, loaded=True)
    whole_elements_bytes = len(contents) // kind.element_bytes * kind.element_bytes
    elements = contents[:whole_elements_bytes].view(f"i{kind.element_bytes}")
    values = elements.take(element_indices, mode="clip")
    return Integers(values.astype(np.int64), known=addresses.known, loaded=True)


@dataclass(frozen=True)
class Descriptor:
    """A tensor descriptor: a base address, and a size and a stride in elements for each axis."""

    base: Integers
    sizes: tuple[Integers, ...]
    strides: tuple[Integers, ...]

    @staticmethod
    def of(parts: Sequence[Integers], rank: int) -> "Descriptor":
        """Build a descriptor from values in the IR's order: the base, `rank` sizes and `rank` strides."""
        sizes = parts[1 : 1 + rank]
        strides = parts[1 + rank : 1 + 2 * rank]
        return Descriptor(base=parts[0], sizes=tuple(sizes), strides=tuple(strides))

    def tile(self, kind: Type, starts: list[Integers], corners: bool) -> tuple[Integers, Integers]:
        """Return the addresses of a tile of type `kind`, and a mask of the elements inside the tensor.

        `starts` holds the tile's first index along each axis. For a gather, its first entry lists every row.
        With `corners`, only the first and last element along each axis are returned.
        """
        rank = len(self.sizes)
        addresses: Array = self.base.data.reshape([-1] + [1] * rank)
        mask = np.ones_like(addresses)
        for axis, (start, size, stride) in enumerate(zip(starts, self.sizes, self.strides, strict=True)):
            indices = start.data
            if indices.ndim == 1:
                indices = indices[:, None] + positions(kind.shape[axis], corners)
            tile_shape = [1] * rank
            tile_shape[axis] = -1
            indices = indices.reshape(len(indices), *tile_shape)
            addresses = addresses + indices * per_program(stride.data, indices) * kind.element_bytes
            mask = mask & (indices >= 0) & (indices < per_program(size.data, indices))
        return derived(addresses, self.base, *starts, *self.strides), derived(mask, *starts, *self.sizes)
