"""Performs a Triton load, store or atomic for the emulator, which runs a batch of programs on the CPU.

In the IR, an access moves a tile: an array of elements, given by pointers or by a tensor descriptor, of which
a mask may leave some out. A memory takes flat addresses within one buffer. So the active elements are picked
out, split by buffer and sent to the memory, and what was loaded is put back in the shape of the tile.
Every array here has a leading axis with a row for each program, or one row that all of them share.
"""

from collections.abc import Sequence

import numpy as np

from perfmodel.analysis.integers import Array, Integers, per_program
from perfmodel.analysis.memory import buffer_numbers
from perfmodel.emulation.memory import EmulatedMemory, Mask, MemoryAccess
from perfmodel.emulation.operations import RuntimeValue, full_tile
from perfmodel.ir.dataflow import ACCESSES, DESCRIPTOR_ACCESSES, mask_of
from perfmodel.ir.syntax import Operation, Type


class TileAccess:
    """A single execution of a memory operation by a batch of programs.

    `operands` are the values of the operation's operands: arrays, a descriptor, or None for a value that a
    partial run did not compute. `active_programs` says which of the `batch_size` programs take part.
    """

    def __init__(
        self, operation: Operation, operands: Sequence[RuntimeValue], active_programs: Mask, batch_size: int
    ) -> None:
        self._operation = operation
        self._operands = operands
        self._active_programs = active_programs
        self._uses_descriptor = operation.name in DESCRIPTOR_ACCESSES
        target_type = operation.operands[0].type
        self.tile_type = Type(target_type.shape, target_type.element)
        self._shape = (batch_size, *self.tile_type.shape)

    def perform(self, memory: EmulatedMemory, operation_number: int, first_program: int) -> Array | None:
        """Access the memory, and return the loaded tile, or None if the operation has no result.

        The two numbers are passed on to the memory, to say who made the access.
        """
        operation = self._operation
        addresses, mask = self._addresses_and_mask()
        addresses = np.broadcast_to(addresses, self._shape)
        active = (mask != 0) & per_program(self._active_programs, addresses)
        atomic = operation.keyword if ACCESSES[operation.name] == "atomic" else ""

        result = self._masked_value()
        for part in self._split_by_buffer(addresses, active):
            selection = None if part.all() else np.broadcast_to(part, self._shape)
            access = MemoryAccess(
                operation_number=operation_number,
                kind=self.tile_type,
                addresses=self._select(addresses, selection),
                active=np.broadcast_to(part, self._shape),
                atomic=atomic,
                first_program=first_program,
            )
            loaded = self._transfer(memory, access, selection)
            if loaded is None:
                continue
            if loaded.size == addresses.size:
                result = loaded.reshape(self._shape)
            else:
                result = np.broadcast_to(result, self._shape).copy()
                result[access.active] = loaded

        if not operation.results:
            return None
        return full_tile(result, self.tile_type).reshape(len(result), *operation.results[0].type.shape)

    def _addresses_and_mask(self) -> tuple[Array, Array]:
        """Return the address of each element of the tile, and whether the mask lets it take part."""
        operation = self._operation
        if self._uses_descriptor:
            block_type = operation.operands[0].type
            starts = [Integers(start) for start in self._operands[1 : 1 + len(block_type.shape)]]
            addresses, mask = self._operands[0].tile(block_type, starts, corners=False)
            return addresses.data, mask.data

        pointers = self._operands[0]
        if mask_operand := mask_of(operation):
            return pointers, self._operands[operation.operands.index(mask_operand)]
        return pointers, np.ones((1,) * pointers.ndim, np.int64)

    def _masked_value(self) -> Array:
        """Return what the masked elements of the result hold: a load's `other` operand, or else zero."""
        if self._operation.name == "tt.load" and len(self._operands) > 2:
            other: Array = self._operands[2]
            return other
        return np.zeros((1,) * len(self._shape), dtype=np.int64)

    def _split_by_buffer(self, addresses: Array, active: Mask) -> list[Mask]:
        """Split the active elements by their buffer, as a pointer may be chosen from several buffers."""
        if not active.any():
            return []
        if self._uses_descriptor:
            return [active]
        pointers = self._operands[0]
        if buffer_numbers(pointers.min()) == buffer_numbers(pointers.max()):
            return [active]
        buffers = buffer_numbers(addresses)
        touched_buffers = np.unique(buffers[np.broadcast_to(active, buffers.shape)])
        return [active & (buffers == buffer) for buffer in touched_buffers]

    def _select(self, tile: Array, selection: Mask | None) -> Array:
        """Return the selected elements of a tile, flat. With no selection, return all of them."""
        elements = np.broadcast_to(tile, self._shape)
        return elements.ravel() if selection is None else elements[selection]

    def _transfer(self, memory: EmulatedMemory, access: MemoryAccess, selection: Mask | None) -> Array | None:
        """Send the part of the tile that lies in one buffer to the memory, and return what is loaded."""
        name = self._operation.name
        if ACCESSES[name] == "load":
            return memory.load(access)
        if name == "tt.atomic_cas":
            expected = self._operand_elements(1, access, selection)
            return memory.swap(access, expected, self._operand_elements(2, access, selection))

        values = self._operand_elements(-1 if self._uses_descriptor else 1, access, selection)
        if access.atomic:
            return memory.update(access, values)
        memory.store(access, values)
        return None

    def _operand_elements(self, position: int, access: MemoryAccess, selection: Mask | None) -> Array:
        """Return an operand's element for each address of the access, or zeros if it was not computed."""
        if self._operands[position] is None:
            return np.zeros(len(access.addresses), dtype=np.int64)
        tile = full_tile(self._operands[position], self._operation.operands[position].type)
        return self._select(tile.reshape(len(tile), *self.tile_type.shape), selection)
