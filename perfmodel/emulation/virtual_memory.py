"""Memory of any size, in which only what is written takes room."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from perfmodel.analysis import memory
from perfmodel.analysis.floats import as_bits
from perfmodel.analysis.integers import Array, Integers, wrapped
from perfmodel.emulation.fills import PLAIN_FLOATS, SMALL_INTEGERS, Fill
from perfmodel.emulation.memory import Access, Memory
from perfmodel.ir.syntax import Type
from perfmodel.program import Buffer, Pointer

BufferIndex = int | None
"""An index into a program's buffers, or None for memory that is reached through a table of pointers."""


@dataclass(frozen=True)
class Written:
    """Addresses with their values, and with the program and the operation that wrote each."""

    addresses: Array
    values: Array
    programs: Array
    sites: Array

    @staticmethod
    def merged(parts: Sequence["Written"]) -> "Written":
        """Sort the parts by address, and keep the last write to each address."""
        columns = [np.concatenate(column) for column in zip(*map(_columns, parts), strict=True)]
        addresses = columns[0]
        if (addresses[1:] > addresses[:-1]).all():
            return Written(*columns)
        order = np.argsort(addresses, kind="stable")
        ordered = addresses[order]
        latest = order[np.append(ordered[1:] != ordered[:-1], True)]
        return Written(*(column[latest] for column in columns))

    def find(self, addresses: Array) -> tuple[Array, Array]:
        """Return the positions of the written ones among `addresses`, and their positions in this record."""
        places = np.searchsorted(self.addresses, addresses).clip(max=len(self.addresses) - 1)
        hits = np.flatnonzero(self.addresses[places] == addresses)
        return hits, places[hits]


def _columns(written: Written) -> tuple[Array, ...]:
    return written.addresses, written.values, written.programs, written.sites


class WriteLog:
    """The writes to one buffer, as a log-structured merge tree (O'Neil and others, 1996).

    Writes are sorted only when a load needs them, into runs that at least halve in length.
    """

    def __init__(self) -> None:
        self.is_float = False
        self.has_atomics = False
        self.adds_floats = False
        """Whether atomics add floats here, which is the one update whose result depends on their order."""
        self._runs: list[Written] = []
        self._unsorted: list[Written] = []

    def add(self, access: Access, values: Array) -> None:
        self.is_float = access.kind.is_float
        self.has_atomics |= bool(access.atomic)
        self.adds_floats |= self.is_float and access.atomic in ("add", "fadd")
        sites = np.broadcast_to(access.site, len(values))
        self._unsorted.append(Written(access.addresses, values, access.programs, sites))

    def runs(self) -> list[Written]:
        """Return the sorted runs, oldest first."""
        if self._unsorted:
            newest = Written.merged(self._unsorted)
            self._unsorted = []
            while self._runs and len(self._runs[-1].addresses) < 2 * len(newest.addresses):
                newest = Written.merged([self._runs.pop(), newest])
            self._runs.append(newest)
        return self._runs

    def final(self) -> Written:
        self._runs = [Written.merged([*self._runs, *self._unsorted])]
        self._unsorted = []
        return self._runs[0]


class VirtualMemory(Memory):
    """An address that was never written holds its buffer's fill, or else the script's integers."""

    def __init__(self, buffers: Sequence[Buffer], fills: Mapping[str, Fill]) -> None:
        self._buffers = tuple(buffers)
        self._fills = fills
        self.writes: dict[BufferIndex, WriteLog] = defaultdict(WriteLog)
        self.read_ends: dict[BufferIndex, set[tuple[int, int]]] = defaultdict(set)
        """The program and the address at both ends of each plain load."""
        self.overrun_bytes: dict[str, int] = {}
        """How far the accesses to each buffer went beyond it."""
        self.handovers: set[tuple[int, int]] = set()
        """The sites of a write, and of a load by which the same program read that value back."""

    def load(self, access: Access) -> Array:
        index = self._checked_buffer(access)
        values = self.initial_values(access.addresses, access.kind)
        if not access.atomic:
            self._note_ends(index, access)
        for run in self.writes[index].runs() if index in self.writes else ():
            hits, places = run.find(access.addresses)
            values[hits] = run.values[places]
            if len(hits) and not access.atomic:
                by_same_program = places[run.programs[places] == access.programs[hits]]
                writers = np.unique(run.sites[by_same_program]).tolist()
                self.handovers.update((writer, access.site) for writer in writers)
        return values

    def store(self, access: Access, values: Array) -> None:
        self.writes[self._checked_buffer(access)].add(access, values)

    def buffer_at(self, address: int) -> BufferIndex:
        return memory.buffer_at(address, self._buffers)

    def _checked_buffer(self, access: Access) -> BufferIndex:
        """Return the buffer of an access, and note any overrun."""
        index = self.buffer_at(int(access.addresses[0]))
        if index is not None:
            end = int(access.addresses.max()) + access.kind.element_bytes
            memory.note_overrun(self.overrun_bytes, self._buffers, int(access.addresses.min()), end)
        return index

    def _note_ends(self, index: BufferIndex, access: Access) -> None:
        rows = np.flatnonzero(access.active.reshape(len(access.active), -1).any(axis=1))
        programs = access.first_program + rows
        self.read_ends[index].add((int(programs[0]), int(access.addresses[0])))
        self.read_ends[index].add((int(programs[-1]), int(access.addresses[-1])))

    def initial_values(self, addresses: Array, kind: Type) -> Array:
        """Return what some addresses of one buffer hold before anything is written."""
        index = self.buffer_at(int(addresses.flat[0]))
        buffer = Buffer("", 2**48) if index is None else self._buffers[index]
        fill = self._fills.get(buffer.name)
        if fill is None or fill.is_float != kind.is_float:
            if buffer.contents is not None and not kind.is_float:
                return memory.read(Integers(addresses), kind, self._buffers).data
            fill = PLAIN_FLOATS if kind.is_float else SMALL_INTEGERS
        offsets = addresses if index is None else addresses - memory.address_of(Pointer(index))
        positions = offsets >> (kind.element_bytes.bit_length() - 1)
        length = buffer.size_bytes // kind.element_bytes
        values = fill.values(positions, length, buffer.row_elements or length, salt=index or 0)
        return as_bits(values) if kind.is_float else wrapped(values, kind)
