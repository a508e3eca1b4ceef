"""A memory for the emulator that may be of any size, because only what is written takes room.

It lets a few programs of a kernel run on the CPU at the launch's real size. An address that was never written
holds a value that is computed on demand from its buffer's fill, a recipe for made-up data. Writes go to a
log, which is then compared with the log of another configuration. An access outside its buffer is not
refused, but is noted.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from perfmodel.analysis import memory as address_space
from perfmodel.analysis.floats import as_bits
from perfmodel.analysis.integers import Array, Integers, wrapped
from perfmodel.emulation.fills import PLAIN_FLOATS, SMALL_INTEGERS, Fill
from perfmodel.emulation.memory import EmulatedMemory, MemoryAccess
from perfmodel.ir.syntax import Type
from perfmodel.program import Buffer, Pointer

BufferIndex = int | None
"""An index into a launch's buffers, or None for memory that is reached through a table of pointers."""

_UNNAMED_MEMORY = Buffer(name="", size_bytes=2**48)
"""Stands for all memory that lies in none of the launch's buffers."""


@dataclass(frozen=True)
class Writes:
    """A table of writes, held as four arrays of one length."""

    addresses: Array
    values: Array
    programs: Array
    """The number of the program that made each write, in the order in which the programs were run."""
    operation_numbers: Array
    """The operation of the kernel that made each write."""

    @staticmethod
    def merged(tables: Sequence["Writes"]) -> "Writes":
        """Join tables, given oldest first, into one that is sorted and has the last write to each address."""
        joined = Writes(
            addresses=np.concatenate([table.addresses for table in tables]),
            values=np.concatenate([table.values for table in tables]),
            programs=np.concatenate([table.programs for table in tables]),
            operation_numbers=np.concatenate([table.operation_numbers for table in tables]),
        )
        if (joined.addresses[1:] > joined.addresses[:-1]).all():
            return joined

        order = np.argsort(joined.addresses, kind="stable")
        sorted_addresses = joined.addresses[order]
        is_last_write = np.append(sorted_addresses[1:] != sorted_addresses[:-1], True)
        rows = order[is_last_write]
        return Writes(
            addresses=joined.addresses[rows],
            values=joined.values[rows],
            programs=joined.programs[rows],
            operation_numbers=joined.operation_numbers[rows],
        )

    def find(self, addresses: Array) -> tuple[Array, Array]:
        """Look up addresses in a sorted table.

        Return the positions in `addresses` of those that the table has, and the table's row for each of them.
        """
        rows = np.searchsorted(self.addresses, addresses).clip(max=len(self.addresses) - 1)
        hits = np.flatnonzero(self.addresses[rows] == addresses)
        return hits, rows[hits]


class WriteLog:
    """The writes to one buffer, as a log-structured merge tree (O'Neil and others, 1996).

    Writes are sorted only when a load needs them. They are kept in sorted runs, of which each is at most half
    as long as the run before it. So a load searches few runs, and a write is merged only a few times.
    """

    def __init__(self) -> None:
        self.is_float = False
        self.has_atomics = False
        self.adds_floats = False
        """Whether atomics add floats here, which is the one update whose result depends on their order."""
        self._runs: list[Writes] = []
        self._unsorted: list[Writes] = []

    def add(self, access: MemoryAccess, values: Array) -> None:
        self.is_float = access.kind.is_float
        self.has_atomics |= bool(access.atomic)
        self.adds_floats |= self.is_float and access.atomic in ("add", "fadd")
        self._unsorted.append(
            Writes(
                addresses=access.addresses,
                values=values,
                programs=access.programs,
                operation_numbers=np.broadcast_to(access.operation_number, len(values)),
            )
        )

    def runs(self) -> list[Writes]:
        """Sort any new writes, and return the sorted runs, oldest first."""
        if self._unsorted:
            newest = Writes.merged(self._unsorted)
            self._unsorted = []
            while self._runs and len(self._runs[-1].addresses) < 2 * len(newest.addresses):
                newest = Writes.merged([self._runs.pop(), newest])
            self._runs.append(newest)
        return self._runs

    def final(self) -> Writes:
        """Return one sorted table with the last write to each address."""
        self._runs = [Writes.merged([*self._runs, *self._unsorted])]
        self._unsorted = []
        return self._runs[0]


class VirtualMemory(EmulatedMemory):
    """The memory of one emulated run, with a record of what the run did to it.

    `fills` gives the made-up contents of some buffers, by name.
    """

    def __init__(self, buffers: Sequence[Buffer], fills: Mapping[str, Fill]) -> None:
        self._buffers = tuple(buffers)
        self._fills = fills
        self.writes: dict[BufferIndex, WriteLog] = defaultdict(WriteLog)
        self.read_ends: dict[BufferIndex, set[tuple[int, int]]] = defaultdict(set)
        """A sample of the reads: the program and the address of the first and last element of each load."""
        self.overrun_bytes: dict[str, int] = {}
        """By the buffer's name, how far accesses went outside it."""
        self.handovers: set[tuple[int, int]] = set()
        """The operation numbers of a write, and of a load by which the same program read that value back."""

    def load(self, access: MemoryAccess) -> Array:
        buffer_index = self._check_bounds(access)
        values = self.initial_values(access.addresses, access.kind)
        if not access.atomic:
            self._note_read_ends(buffer_index, access)
        if buffer_index not in self.writes:
            return values

        for run in self.writes[buffer_index].runs():
            hits, rows = run.find(access.addresses)
            values[hits] = run.values[rows]
            if len(hits) and not access.atomic:
                rows_of_same_program = rows[run.programs[rows] == access.programs[hits]]
                for writer in np.unique(run.operation_numbers[rows_of_same_program]).tolist():
                    self.handovers.add((writer, access.operation_number))
        return values

    def store(self, access: MemoryAccess, values: Array) -> None:
        buffer_index = self._check_bounds(access)
        self.writes[buffer_index].add(access, values)

    def buffer_at(self, address: int) -> BufferIndex:
        """Return the buffer that an address belongs to, even if the address lies beyond the buffer's end."""
        return address_space.buffer_at(address, self._buffers)

    def initial_values(self, addresses: Array, kind: Type) -> Array:
        """Return what some addresses of one buffer hold before anything is written.

        That is the buffer's fill, if it has one of the right type. Otherwise it is the integers that the
        user's script passed, if they are known, or else ordinary made-up numbers.
        """
        buffer_index = self.buffer_at(int(addresses.flat[0]))
        buffer = _UNNAMED_MEMORY if buffer_index is None else self._buffers[buffer_index]
        fill = self._fills.get(buffer.name)
        if fill is None or fill.is_float != kind.is_float:
            if buffer.contents is not None and not kind.is_float:
                return address_space.read(Integers(addresses), kind, self._buffers).data
            fill = PLAIN_FLOATS if kind.is_float else SMALL_INTEGERS

        offsets_bytes = addresses
        if buffer_index is not None:
            offsets_bytes = addresses - address_space.address_of(Pointer(buffer_index))
        element_shift = kind.element_bytes.bit_length() - 1  # A shift is faster than a division.
        length = buffer.size_bytes // kind.element_bytes
        values = fill.values(
            positions=offsets_bytes >> element_shift,
            length=length,
            row_length=buffer.row_elements or length,
            salt=buffer_index or 0,
        )
        return as_bits(values) if kind.is_float else wrapped(values, kind)

    def _check_bounds(self, access: MemoryAccess) -> BufferIndex:
        """Note how far an access goes outside its buffer, and return the buffer."""
        buffer_index = self.buffer_at(int(access.addresses[0]))
        if buffer_index is not None:
            first = int(access.addresses.min())
            end = int(access.addresses.max()) + access.kind.element_bytes
            address_space.note_overrun(self.overrun_bytes, self._buffers, first, end)
        return buffer_index

    def _note_read_ends(self, buffer_index: BufferIndex, access: MemoryAccess) -> None:
        reads_anything = access.active.reshape(len(access.active), -1).any(axis=1)
        programs = access.first_program + np.flatnonzero(reads_anything)
        self.read_ends[buffer_index].add((int(programs[0]), int(access.addresses[0])))
        self.read_ends[buffer_index].add((int(programs[-1]), int(access.addresses[-1])))
