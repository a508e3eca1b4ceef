"""The interface between an emulator, which runs a kernel on the CPU, and the memory that the kernel sees.

An emulator runs a batch of programs (instances of the kernel) side by side. It hands each load, store or
atomic of the whole batch to the memory as one `MemoryAccess`.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from perfmodel.analysis.floats import as_bits, as_floats
from perfmodel.analysis.integers import Array
from perfmodel.emulation.atomics import combine_in_turn, swap_in_turn
from perfmodel.ir.syntax import Type

Mask = NDArray[np.bool_]


class OutOfWork(Exception):
    """An emulator has computed as many elements as it was allowed to."""


@dataclass(frozen=True)
class MemoryAccess:
    """A single execution of a load, a store or an atomic, by a batch of programs."""

    operation_number: int
    """Tells the kernel's memory operations apart. In Triton IR it is the operation's position in the text."""
    kind: Type
    """The type of the elements that are moved."""
    addresses: Array
    """The byte addresses of the active elements, flat, and all within one buffer."""
    active: Mask
    """Which elements of the tile take part, with a row for each program of the batch."""
    atomic: str = ""
    """How an atomic combines its value with the one in memory, such as `fadd`. Empty for a plain access."""
    first_program: int = 0
    """How many programs ran on this memory in earlier batches, which is the number of this batch's first."""

    @cached_property
    def programs(self) -> Array:
        """For each address, the number of the program that uses it, counted over all batches."""
        batch_size = len(self.active)
        addresses_per_program = np.count_nonzero(self.active.reshape(batch_size, -1), axis=1)
        return np.repeat(self.first_program + np.arange(batch_size), addresses_per_program)


class EmulatedMemory(ABC):
    """The global memory of an emulated kernel.

    Values come and go as flat int64 arrays, with an entry for each address of the access. A float of any
    width is held as the bits of a float64.
    """

    @abstractmethod
    def load(self, access: MemoryAccess) -> Array:
        """Return the value at each address of the access."""

    @abstractmethod
    def store(self, access: MemoryAccess, values: Array) -> None:
        """Write a value to each address of the access. If an address occurs twice, the later value stays."""

    def update(self, access: MemoryAccess, values: Array) -> Array:
        """Apply an atomic, and return the value that each element finds at its turn."""
        held = self.load(access)
        if access.kind.is_float:
            seen, final = combine_in_turn(access.atomic, access.addresses, as_floats(held), as_floats(values))
            seen = as_bits(seen)
            final = as_bits(final)
        else:
            seen, final = combine_in_turn(access.atomic, access.addresses, held, values)
        self.store(access, final)
        return seen

    def swap(self, access: MemoryAccess, expected: Array, values: Array) -> Array:
        """Apply a compare-and-swap, and return the value that each element finds at its turn."""
        seen, final = swap_in_turn(access.addresses, self.load(access), expected, values)
        self.store(access, final)
        return seen
