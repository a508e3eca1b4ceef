"""A synthetic address space, in which an address's high bits identify its buffer."""

from collections.abc import Sequence, Sized
from dataclasses import dataclass
from typing import Any

import numpy as np

from perfmodel.analysis.integers import Array, Integers, derived, per_program, positions
from perfmodel.ir.syntax import Type
from perfmodel.program import Buffer, Pointer

_BUFFER_SHIFT = 49
"""Above any real device address, so that pointers loaded from a table match no buffer."""


def address_of(pointer: Pointer) -> int:
    return ((2 * pointer.buffer + 3) << (_BUFFER_SHIFT - 1)) + pointer.offset_bytes


def buffer_at(address: int, buffers: Sized) -> int | None:
    index = buffer_numbers(address)
    return index if 0 <= index < len(buffers) else None


def buffer_numbers(addresses: Any) -> Any:
    """Return the index of the buffer that each address would lie in, whether or not there is one."""
    return (addresses >> _BUFFER_SHIFT) - 1


def note_overrun(overrun_bytes: dict[str, int], buffers: Sequence[Buffer], first: int, end: int) -> None:
    """Raise a buffer's entry in `overrun_bytes` to how far the addresses from `first` to `end` leave it."""
    index = buffer_at(first, buffers)
    if index is None:
        return
    start = address_of(Pointer(index))
    excess = max(start - first, end - start - buffers[index].size_bytes)
    if excess > overrun_bytes.get(buffers[index].name, 0):
        overrun_bytes[buffers[index].name] = excess


def read(addresses: Integers, kind: Type, buffers: tuple[Buffer, ...]) -> Integers:
    """Load integers. Where the contents are unknown, each element stands for its own index."""
    index = buffer_at(int(addresses.data.flat[0]), buffers)
    offsets = addresses.data if index is None else addresses.data - address_of(Pointer(index))
    elements = offsets // kind.element_bytes
    contents = None if index is None else buffers[index].contents
    if contents is None or len(contents) < kind.element_bytes:
        return Integers(np.ones_like(elements) if kind.bits <= 8 else elements, known=False, loaded=True)
    whole = len(contents) // kind.element_bytes * kind.element_bytes
    values = contents[:whole].view(f"i{kind.element_bytes}").take(elements, mode="clip")
    return Integers(values.astype(np.int64), addresses.known, loaded=True)


@dataclass(frozen=True)
class Descriptor:
    """A tensor descriptor: a base, then a size and a stride in elements for each axis."""

    base: Integers
    sizes: tuple[Integers, ...]
    strides: tuple[Integers, ...]

    @staticmethod
    def of(parts: Sequence[Integers], rank: int) -> "Descriptor":
        return Descriptor(parts[0], tuple(parts[1 : 1 + rank]), tuple(parts[1 + rank : 1 + 2 * rank]))

    def tile(self, kind: Type, starts: list[Integers], corners: bool) -> tuple[Integers, Integers]:
        """Return the addresses and the mask of the block at `starts`. A gather gives rows for axis 0."""
        rank = len(self.sizes)
        address: Array = self.base.data.reshape(-1, *(1,) * rank)
        mask = np.ones_like(address)
        for axis, (start, size, stride) in enumerate(zip(starts, self.sizes, self.strides, strict=True)):
            index = start.data
            if index.ndim == 1:
                index = index[:, None] + positions(kind.shape[axis], corners)
            index = index.reshape(len(index), *(-1 if other == axis else 1 for other in range(rank)))
            address = address + index * per_program(stride.data, index) * kind.element_bytes
            mask = mask & (index >= 0) & (index < per_program(size.data, index))
        return derived(address, self.base, *starts, *self.strides), derived(mask, *starts, *self.sizes)
