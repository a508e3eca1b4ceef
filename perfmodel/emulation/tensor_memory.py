"""A memory for the emulator that is backed by the real bytes of tensors.

It is used to run a whole launch on the CPU, as when a rewritten kernel is checked with no GPU. It refuses any
access outside a tensor, and it notes which bytes the kernel has touched.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from perfmodel.analysis.floats import from_words, to_words
from perfmodel.analysis.integers import Array
from perfmodel.analysis.memory import address_of, buffer_at
from perfmodel.emulation.memory import EmulatedMemory, Mask, MemoryAccess
from perfmodel.ir.syntax import IRError
from perfmodel.program import Pointer

Bytes = NDArray[np.uint8]


class OutOfBounds(RuntimeError):
    """A kernel has read or written outside the region of a buffer that it may use."""


@dataclass(frozen=True)
class Region:
    """The part of a buffer that a kernel may use."""

    name: str
    data: Bytes
    """The bytes of the region. Stores change them in place."""
    start_bytes: int
    """Where the region starts in its buffer."""
    touched: Mask
    """For each byte of `data`, whether the kernel has read or written it."""

    @staticmethod
    def of(name: str, data: Bytes, start_bytes: int = 0) -> "Region":
        """Return a region of which nothing has been touched yet."""
        return Region(name=name, data=data, start_bytes=start_bytes, touched=np.zeros(len(data), dtype=bool))


class TensorMemory(EmulatedMemory):
    """A memory with one region for each of a launch's buffers, in the order of the buffers.

    The emulator holds every float as the bits of a float64, so floats are converted on the way in and out.
    """

    def __init__(self, regions: Sequence[Region]) -> None:
        self._regions = regions
        self._operations: defaultdict[int, set[int]] = defaultdict(set)
        """For each buffer, the numbers of the operations that have accessed it."""
        self._stored_buffers: set[int] = set()

    @property
    def order_may_matter(self) -> bool:
        """Whether one operation stored to a buffer that another accessed, so that programs may race."""
        return any(len(self._operations[index]) > 1 for index in self._stored_buffers)

    def load(self, access: MemoryAccess) -> Array:
        kind = access.kind
        data, byte_indices = self._touch(access, "reads")
        words = data[byte_indices].view(f"i{kind.element_bytes}")[:, 0].astype(np.int64)
        return from_words(words, kind)

    def store(self, access: MemoryAccess, values: Array) -> None:
        kind = access.kind
        data, byte_indices = self._touch(access, "writes")
        words = to_words(values, kind)
        data[byte_indices] = words.astype(f"i{kind.element_bytes}")[:, None].view(np.uint8)

    def _touch(self, access: MemoryAccess, verb: str) -> tuple[Bytes, Array]:
        """Check the bounds of an access, and mark its bytes as touched.

        Return its region's bytes, and a row of indices into them for each element.
        `verb` is "reads" or "writes".
        """
        buffer_index = buffer_at(int(access.addresses[0]), self._regions)
        if buffer_index is None:
            raise IRError("it follows a pointer out of its arguments")
        region = self._regions[buffer_index]
        first_bytes = access.addresses - address_of(Pointer(buffer_index, region.start_bytes))
        byte_indices = first_bytes[:, None] + np.arange(access.kind.element_bytes)
        if byte_indices.min() < 0 or byte_indices.max() >= len(region.data):
            raise OutOfBounds(f"it {verb} outside `{region.name}`")
        region.touched[byte_indices] = True
        self._operations[buffer_index].add(access.operation_number)
        if verb == "writes":
            self._stored_buffers.add(buffer_index)
        return region.data, byte_indices
