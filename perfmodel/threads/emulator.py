"""Runs whole blocks of a CUDA or HIP kernel on the CPU, with every value and every iteration.

It is used to check that two configurations of a launch give the same results. It extends `Executor`, which
follows only addresses and branches, with real values in global, shared and local memory. As there, a register
is an array of bits with a row for each block and a column for each thread. All threads advance together, so
barriers need no handling. Floats are rounded as on a GPU.

Work is counted in elements computed and not in seconds, so that the outcome of a run with a limit does not
depend on the machine's speed.
"""

from collections.abc import Container, Sequence

import numpy as np

from perfmodel.analysis.floats import bitcast
from perfmodel.analysis.integers import Array, wrapped
from perfmodel.emulation.emulator import OPERATION_ELEMENTS
from perfmodel.emulation.memory import ATOMIC_FUNCTIONS, Mask, MemoryAccess, OutOfWork
from perfmodel.emulation.virtual_memory import VirtualMemory
from perfmodel.ir.syntax import IRError, Type
from perfmodel.threads.code import ACCESSES, Instruction, Operand, ThreadCode
from perfmodel.threads.executor import Executor
from perfmodel.threads.flow import CodeLoop
from perfmodel.threads.memory import LOCAL_BASE, ThreadProgram
from perfmodel.threads.operations import OPERATIONS, decode, encode

MAX_LOCAL_BYTES = 4096
"""The most local memory that a thread may have."""
BRANCH_STEPS = 2
"""What entering and leaving a run of instructions costs, as a number of instructions."""
THREAD_STEP_ELEMENTS = 2
"""What one instruction costs for each thread, in elements."""
_UNWRITTEN_BYTE = 0x41
"""Fills shared memory at the start. It is not zero, so that reading what was never written shows."""
_WIDEST_WORD_BYTES = 16


class ThreadEmulator(Executor):
    """A full run of the blocks whose x, y and z in the grid are given by `ids`.

    `global_memory` receives their writes. `run` raises OutOfWork once `allowance` elements have been
    computed, and IRError for code that cannot be emulated. If `needed_registers` is given, only those are
    computed, which is enough to learn where writes go.
    """

    def __init__(
        self,
        code: ThreadCode,
        program: ThreadProgram,
        ids: Sequence[Sequence[int]],
        global_memory: VirtualMemory,
        allowance: int,
        needed_registers: Container[Operand] | None = None,
    ) -> None:
        self._needed_registers = needed_registers  # The base class reads it, through `_is_needed`.
        super().__init__(code, program, ids, observer=None)
        self._global_memory = global_memory
        self.allowance = allowance
        """How many more elements may be computed."""
        self.faithful = True
        """False once an instruction has been approximated."""
        self.shared_overrun_bytes = 0
        """How far accesses went outside shared memory."""

        local_bytes = self.memory.local_bytes
        if local_bytes > MAX_LOCAL_BYTES:
            raise IRError("its local arrays are too large to follow")
        blocks, threads = self._shape
        self._on_chip_bytes = {
            "shared": np.full((blocks, _padded(self.memory.shared_bytes)), _UNWRITTEN_BYTE, dtype=np.uint8),
            "local": np.zeros((blocks * threads, _padded(local_bytes)), dtype=np.uint8),
        }
        """Shared memory has a row for each block, and local memory has one for each thread."""

    def _is_needed(self, instruction: Instruction) -> bool:
        if instruction.operation in ("store", "atomic"):
            return True
        if self._needed_registers is None:
            return bool(instruction.results) or instruction.operation == "load"
        return any(result in self._needed_registers for result in instruction.results)

    def _run_basic_block(self, label: str, mask: Mask) -> None:
        steps = BRANCH_STEPS + len(self._needed_instructions[label])
        self.allowance -= steps * (OPERATION_ELEMENTS + THREAD_STEP_ELEMENTS * mask.size)
        if self.allowance < 0:
            raise OutOfWork
        super()._run_basic_block(label, mask)

    def _run_loop(self, loop: CodeLoop) -> None:
        """Run every iteration of a loop."""
        while not loop.labels.isdisjoint(self._waiting):
            self._run_in_order(loop.body)

    def _compute_results(self, instruction: Instruction, operands: list[Array], mask: Mask) -> list[Array]:
        is_known = instruction.operation in ACCESSES or instruction.operation in OPERATIONS
        if not is_known or instruction.tensor:
            raise IRError(f"`{instruction.operation}` cannot be emulated")
        if instruction.operation == "atomic" and instruction.atomic not in ATOMIC_FUNCTIONS:
            raise IRError(f"the atomic `{instruction.atomic}` cannot be emulated")
        if instruction.approximate:
            self.faithful = False
        if instruction.shuffle:
            mode, lane_operand = instruction.shuffle
            return [self._shuffle(mode, self._value(lane_operand), operands[0])]
        return super()._compute_results(instruction, operands, mask)

    def _shuffle(self, mode: str, lane_or_distance: Array, values: Array) -> Array:
        """Give each thread the value of another lane of its warp, or its own if that lane does not exist."""
        thread_count = self._shape[1]
        threads = np.arange(thread_count)[None]
        lanes = threads % self._warp_size
        amount = lane_or_distance % self._warp_size
        match mode:
            case "up":
                source_lanes = lanes - amount
            case "down":
                source_lanes = lanes + amount
            case "bfly":
                source_lanes = lanes ^ amount
            case _:
                source_lanes = amount
        is_in_warp = (source_lanes >= 0) & (source_lanes < self._warp_size)
        source_threads = threads - lanes + np.where(is_in_warp, source_lanes, lanes)
        source_threads = np.broadcast_to(source_threads, self._shape).clip(max=thread_count - 1)
        return np.take_along_axis(np.broadcast_to(values, self._shape), source_threads, axis=1)

    def _access(self, instruction: Instruction, operands: list[Array], mask: Mask) -> list[Array]:
        """Perform an access, one part of a vector at a time. Return what each part loads."""
        if not mask.any():
            return []
        stored_parts = operands[2:]
        part_bytes = instruction.kind.bits // 8
        part_count = max(len(instruction.results), len(stored_parts))
        if part_count * part_bytes != instruction.size_bytes:
            raise IRError("copies of whole tiles cannot be emulated")

        space, addresses = self._resolve_addresses(instruction, operands, mask)
        results = []
        for part in range(part_count):
            part_addresses = addresses[mask] + part * part_bytes
            stored = np.broadcast_to(stored_parts[part], self._shape)[mask] if stored_parts else None
            if space in self._on_chip_bytes:
                loaded = self._access_on_chip(instruction, space, part_addresses, mask, stored)
            else:
                loaded = self._access_global(instruction, part_addresses, mask, stored)
            result = np.zeros(self._shape, dtype=np.int64)
            result[mask] = encode(decode(loaded, instruction.kind), instruction.kind)
            results.append(result)
        return results

    def _access_on_chip(
        self, instruction: Instruction, space: str, addresses: Array, mask: Mask, stored: Array | None
    ) -> Array:
        """Access shared or local memory, and return the bits that were there before.

        `addresses` and `stored` have an entry for each thread of `mask`. `stored` is None for a load.
        """
        word_bytes = instruction.kind.bits // 8
        words = self._on_chip_bytes[space].view(f"i{word_bytes}")
        if space == "shared":
            rows = mask.nonzero()[0]
            excess_bytes = max(-addresses.min(), addresses.max() + word_bytes - self.memory.shared_bytes)
            self.shared_overrun_bytes = max(self.shared_overrun_bytes, int(excess_bytes))
        else:
            rows = np.flatnonzero(mask)
            addresses = addresses - LOCAL_BASE
        columns = (addresses // word_bytes).clip(0, words.shape[1] - 1)

        previous: Array = words[rows, columns].astype(np.int64)
        if stored is None:
            return previous
        if instruction.operation == "store":
            words[rows, columns] = stored
        else:
            numbers = words.view(f"f{word_bytes}") if instruction.kind.is_float else words
            updates = decode(stored, instruction.kind).astype(numbers.dtype)
            ATOMIC_FUNCTIONS[instruction.atomic].at(numbers, (rows, columns), updates)
        return previous

    def _access_global(
        self, instruction: Instruction, addresses: Array, mask: Mask, stored: Array | None
    ) -> Array:
        """Access a buffer, and return the bits that are loaded. The arguments are as for shared memory.

        An instruction may move several elements as one word, such as two halves in 32 bits. The memory holds
        elements, so the word is taken apart and put together here.
        """
        element_type = self._element_type(instruction, int(addresses[0]))
        if element_type.is_float and element_type.bits < 32:
            self.faithful = False  # Arithmetic on packed or narrow floats is only approximated.

        loaded = np.zeros(len(addresses), dtype=np.int64)
        for shift in range(0, instruction.kind.bits, element_type.bits):
            access = MemoryAccess(
                operation_number=id(instruction),
                kind=element_type,
                addresses=addresses + shift // 8,
                active=mask,
                atomic=instruction.atomic,
            )
            if stored is None:
                elements = self._global_memory.load(access)
            elif instruction.atomic:
                elements = self._global_memory.update(access, _from_bits(stored >> shift, element_type))
            else:
                self._global_memory.store(access, _from_bits(stored >> shift, element_type))
                continue
            loaded |= _to_bits(elements, element_type) << shift
        return loaded

    def _element_type(self, instruction: Instruction, address: int) -> Type:
        """Return the type of the elements at an address: the buffer's, or else the instruction's own word."""
        buffer_index = self._global_memory.buffer_at(address)
        element = "" if buffer_index is None else self.memory.buffers[buffer_index].element
        if element == "i1":  # A boolean takes a byte.
            element = "i8"
        element_type = Type((), element or f"i{instruction.kind.bits}")
        if element_type.bits > instruction.kind.bits:
            raise IRError("a part of an element cannot be emulated")
        return element_type


def _from_bits(bits: Array, element_type: Type) -> Array:
    """Turn the low bits of registers into elements as the memory holds them: floats as 64 bits."""
    if element_type.is_float:
        return bitcast(bits, Type((), f"i{element_type.bits}"), element_type)
    return wrapped(bits, element_type)


def _to_bits(elements: Array, element_type: Type) -> Array:
    """Turn elements of the memory into the low bits of registers, with all higher bits clear."""
    bits = elements
    if element_type.is_float:
        bits = bitcast(elements, element_type, Type((), f"i{element_type.bits}"))
    if element_type.bits < 64:
        bits = bits & (2**element_type.bits - 1)
    return bits


def _padded(size_bytes: int) -> int:
    """Return the next larger size that every type of word divides."""
    return size_bytes + _WIDEST_WORD_BYTES - size_bytes % _WIDEST_WORD_BYTES
