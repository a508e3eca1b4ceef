"""A launch of a thread's code, and the memory that it sees."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from perfmodel.analysis.integers import Array
from perfmodel.analysis.memory import address_of, buffer_at
from perfmodel.program import Buffer, Pointer
from perfmodel.threads.code import Instruction, ThreadCode
from perfmodel.threads.operations import decode, encode

LOCAL_BASE = 2**24
"""Shared addresses lie below it, and those of buffers far above."""


@dataclass(frozen=True)
class ThreadProgram:
    grid: tuple[int, ...]
    block: tuple[int, ...]
    """Both have three axes."""
    dynamic_shared_bytes: int
    warp_size: int
    arguments: tuple[Pointer | int, ...]
    """A number is given by its bits."""
    buffers: tuple[Buffer, ...]
    """With any that the host copies to the kernel's own variables, named as those with an `@`."""

    @property
    def argument_bits(self) -> list[int]:
        return [address_of(own) if isinstance(own, Pointer) else own for own in self.arguments]


class Memory:
    def __init__(self, code: ThreadCode, program: ThreadProgram, blocks: int) -> None:
        self.buffers, self.addresses = list(program.buffers), dict[str, Array]()
        self.made_up: dict[str, None] = {}
        """The buffers whose unknown contents steered the kernel."""
        end = 0
        for symbol, (space, size_bytes) in sorted(code.symbols.items(), key=lambda item: not item[1][1]):
            if space == "shared":
                address, end = end + -end % 4, end + -end % 4 + size_bytes
            else:
                address = (
                    LOCAL_BASE if space == "local" else self._address_of(f"@{symbol.lstrip('@')}", size_bytes)
                )
            self.addresses[symbol] = np.array([[address]])
        self.shared_bytes = end + program.dynamic_shared_bytes
        self._shared = np.zeros((blocks, min(self.shared_bytes, 2**18) + 1), np.int64)
        """Each value lies whole at its first byte."""

    def _address_of(self, name: str, size_bytes: int) -> int:
        if name not in (names := [buffer.name for buffer in self.buffers]):
            self.buffers.append(Buffer(name, size_bytes))
        return address_of(Pointer([*names, name].index(name)))

    def place(self, space: str, addresses: Array, mask: Any) -> tuple[str, Array]:
        """The space that the addresses lie in, and the addresses without the upper half of a 32-bit one."""
        first = 0 if space else int(addresses.flat[mask.argmax()])
        space = space or ("shared" if 0 < first + 1 < LOCAL_BASE else "local" if first < 2**32 else "global")
        return space, addresses.astype(np.int32).astype(np.int64) if space == "shared" else addresses

    def store_shared(
        self, instruction: Instruction, addresses: Array, values: Sequence[Array], mask: Any
    ) -> None:
        for part, value in enumerate(values):
            places = self._shared_places(instruction, addresses, part)
            self._shared[mask.nonzero()[0], places[mask]] = np.broadcast_to(value, mask.shape)[mask]

    def load(self, instruction: Instruction, space: str, addresses: Array, mask: Any) -> list[Array]:
        parts = range(len(instruction.results))
        if space == "shared":
            places = (self._shared_places(instruction, addresses, part) for part in parts)
            return [np.take_along_axis(self._shared, own, 1) for own in places]
        index, size = buffer_at(int(addresses.flat[mask.argmax()]), self.buffers), instruction.kind.bits // 8
        elements = (addresses - (0 if index is None else address_of(Pointer(index)))) // max(size, 1)
        return [self.contents(index, elements + part, instruction) for part in parts]

    def _shared_places(self, instruction: Instruction, addresses: Array, part: int) -> Array:
        return np.clip(addresses + part * instruction.kind.bits // 8, 0, self._shared.shape[1] - 1)

    def contents(self, index: int | None, elements: Array, instruction: Instruction) -> Array:
        """Floats that are not known are made up, evenly between 0 and 1."""
        kind, contents = instruction.kind, None if index is None else self.buffers[index].contents
        if contents is not None and 0 < (size := kind.bits // 8) <= min(len(contents), 8):
            values = contents[: len(contents) // size * size].view(f"i{size}").take(elements, mode="clip")
            return encode(decode(values.astype(np.int64), kind), kind)
        self.made_up["memory" if index is None else f"`{self.buffers[index].name}`"] = None
        shares = np.sin(elements % 2**24 * 12.9898) * 43758.5453 % 1
        return encode(shares, kind._replace(letter="f") if kind.bits in (16, 32, 64) else kind)
