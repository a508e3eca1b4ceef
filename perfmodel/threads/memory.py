"""A launch of a CUDA or HIP kernel, and the memory that the kernel sees while it is analysed on the CPU.

The analysis runs a few blocks, and computes only what addresses and branches depend on. So this memory is a
simple one. Stores to shared memory are kept, since a kernel may stage its indices there. Stores to global
memory are dropped, and a load from it gives the script's data where those are known, or else made-up floats.

All memories lie in one made-up space of addresses. Shared memory starts at 0, local memory starts at
`LOCAL_BASE`, and each buffer of global memory has a range of its own, far above both. Arrays of addresses and
of values have a row for each block and a column for each thread.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from perfmodel.analysis.integers import Array
from perfmodel.analysis.memory import address_of, buffer_at
from perfmodel.emulation.memory import Mask
from perfmodel.program import Buffer, Pointer
from perfmodel.threads.code import Instruction, RegisterType, ThreadCode
from perfmodel.threads.operations import Numbers, decode, encode

LOCAL_BASE = 2**24
"""The address of the first local array."""
_LOCAL_END = 2**32
_SHARED_ALIGNMENT_BYTES = 4
_LOCAL_ALIGNMENT_BYTES = 16
_MAX_KEPT_SHARED_BYTES = 2**18


@dataclass(frozen=True)
class ThreadProgram:
    """The grid, arguments and buffers of a launch: all that is needed, beside the code, to run the kernel."""

    grid: tuple[int, ...]
    """The number of blocks along each of three axes."""
    block: tuple[int, ...]
    """The number of threads along each of three axes."""
    dynamic_shared_bytes: int
    warp_size: int
    arguments: tuple[Pointer | int, ...]
    """One for each parameter. A number, even a float, is given by its bits."""
    buffers: tuple[Buffer, ...]
    """The arguments' buffers, and any that the host copies to the kernel's variables, named `@variable`."""

    @property
    def argument_bits(self) -> list[int]:
        """The bits that the register of each parameter holds."""
        return [
            address_of(argument) if isinstance(argument, Pointer) else argument for argument in self.arguments
        ]


def variable_buffer_name(symbol: str) -> str:
    """Return the name of the buffer that holds a global or constant variable of the kernel."""
    return "@" + symbol.lstrip("@")


class ThreadMemory:
    """The memory of `blocks` blocks that are analysed together."""

    def __init__(self, code: ThreadCode, program: ThreadProgram, blocks: int) -> None:
        self.buffers = list(program.buffers)
        """The launch's buffers, followed by one for each of the kernel's variables that they lack."""
        self.symbol_addresses: dict[str, Array] = {}
        self.made_up: dict[str, None] = {}
        """As an ordered set, the quoted names of the buffers whose unknown contents steered the kernel."""
        self.local_bytes = 0
        static_shared_bytes = self._place_symbols(code)
        self.shared_bytes = static_shared_bytes + program.dynamic_shared_bytes
        self._shared = np.zeros((blocks, min(self.shared_bytes, _MAX_KEPT_SHARED_BYTES) + 1), np.int64)
        """An entry for each byte of each block's shared memory. A value lies whole at its first byte."""

    def _place_symbols(self, code: ThreadCode) -> int:
        """Give each variable of the kernel an address. Return the bytes of shared memory that they take."""
        sized = [symbol for symbol, (_, size_bytes) in code.symbols.items() if size_bytes]
        unsized = [symbol for symbol in code.symbols if symbol not in sized]
        shared_end = 0
        for symbol in (*sized, *unsized):  # Dynamic shared memory has no size, and follows the static.
            space, size_bytes = code.symbols[symbol]
            if space == "shared":
                padding_bytes = -shared_end % _SHARED_ALIGNMENT_BYTES
                address = shared_end + padding_bytes
                shared_end = address + size_bytes
            elif space == "local":
                address = LOCAL_BASE + self.local_bytes
                self.local_bytes += size_bytes + -size_bytes % _LOCAL_ALIGNMENT_BYTES
            else:
                address = self._address_of_variable(variable_buffer_name(symbol), size_bytes)
            self.symbol_addresses[symbol] = np.array([[address]])
        return shared_end

    def _address_of_variable(self, buffer_name: str, size_bytes: int) -> int:
        """Return the address of a variable's buffer, which is added if the launch has none by that name."""
        names = [buffer.name for buffer in self.buffers]
        if buffer_name not in names:
            self.buffers.append(Buffer(buffer_name, size_bytes))
            names.append(buffer_name)
        return address_of(Pointer(names.index(buffer_name)))

    def resolve(self, space: str, addresses: Array, mask: Mask) -> tuple[str, Array]:
        """Return the memory that an access touches, and its addresses there.

        If the instruction names no `space`, the first active address decides. A shared address has 32 bits,
        so the upper half of its register is dropped.
        """
        if not space:
            first_address = int(addresses.flat[mask.argmax()])
            if 0 <= first_address < LOCAL_BASE - 1:
                space = "shared"
            elif first_address < _LOCAL_END:
                space = "local"
            else:
                space = "global"
        if space == "shared":
            addresses = addresses.astype(np.int32).astype(np.int64)
        return space, addresses

    def store_shared(
        self, instruction: Instruction, addresses: Array, values: Sequence[Array], mask: Mask
    ) -> None:
        """Store to shared memory in the threads of `mask`. `values` has the parts of a vector."""
        block_rows = mask.nonzero()[0]
        for part, value in enumerate(values):
            columns = self._shared_columns(instruction, addresses, part)
            self._shared[block_rows, columns[mask]] = np.broadcast_to(value, mask.shape)[mask]

    def load(self, instruction: Instruction, space: str, addresses: Array, mask: Mask) -> list[Array]:
        """Return the bits that a load puts in each of its results."""
        parts = range(len(instruction.results))
        if space == "shared":
            columns_by_part = [self._shared_columns(instruction, addresses, part) for part in parts]
            return [np.take_along_axis(self._shared, columns, axis=1) for columns in columns_by_part]

        buffer_index = buffer_at(int(addresses.flat[mask.argmax()]), self.buffers)
        buffer_start = 0 if buffer_index is None else address_of(Pointer(buffer_index))
        element_bytes = max(instruction.kind.bits // 8, 1)
        elements = (addresses - buffer_start) // element_bytes
        return [self.read_elements(buffer_index, elements + part, instruction) for part in parts]

    def _shared_columns(self, instruction: Instruction, addresses: Array, part: int) -> Array:
        part_addresses = addresses + part * instruction.kind.bits // 8
        return np.clip(part_addresses, 0, self._shared.shape[1] - 1)

    def read_elements(self, buffer_index: int | None, elements: Array, instruction: Instruction) -> Array:
        """Return the bits at some positions of a buffer. Unknown contents are made-up floats from 0 to 1."""
        kind = instruction.kind
        element_bytes = kind.bits // 8
        contents = None if buffer_index is None else self.buffers[buffer_index].contents
        if contents is not None and 0 < element_bytes <= min(len(contents), 8):
            whole_bytes = len(contents) // element_bytes * element_bytes
            words = contents[:whole_bytes].view(f"i{element_bytes}").take(elements, mode="clip")
            return encode(decode(words.astype(np.int64), kind), kind)

        name = "memory" if buffer_index is None else f"`{self.buffers[buffer_index].name}`"
        self.made_up[name] = None
        if kind.bits in (16, 32, 64):
            kind = RegisterType("f", kind.bits)
        return encode(_random_shares(elements), kind)


def _random_shares(positions: Array) -> Numbers:
    """Return a number from 0 to 1 for each position: the fraction of a scaled sine, a cheap hash."""
    shares: Numbers = np.sin(positions % 2**24 * 12.9898) * 43758.5453 % 1
    return shares
