"""Runs whole blocks of a CUDA or HIP kernel on the CPU, with every value and every iteration.

It is used to check that two configurations of a launch give the same results. It extends `Executor`, which
follows only addresses and branches, with real values in global, shared and local memory. As there, a register
is an array of bits with a row for each block and a column for each thread. All threads advance together, so
barriers need no handling. Floats are rounded as on a GPU.

Work is counted in elements computed and not in seconds, so that the outcome of a run with a limit does not
depend on the machine's speed.
"""

import math
from collections.abc import Container, Sequence
from dataclasses import replace

import numpy as np

from perfmodel.analysis.floats import from_words, to_words
from perfmodel.analysis.integers import Array, wrapped
from perfmodel.analysis.memory import buffer_at
from perfmodel.emulation.atomics import ATOMIC_FUNCTIONS, combine_in_turn, swap_in_turn
from perfmodel.emulation.emulator import OPERATION_ELEMENTS
from perfmodel.emulation.memory import EmulatedMemory, Mask, MemoryAccess, OutOfWork
from perfmodel.ir.syntax import IRError, Type
from perfmodel.threads import warps
from perfmodel.threads.code import ACCESSES, FragmentMove, Instruction, Operand, RegisterType, ThreadCode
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
        global_memory: EmulatedMemory,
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
        self.is_misaligned = False
        """Whether an address in global memory was no multiple of its access's size, which is a fault."""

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
        self._charge(BRANCH_STEPS + len(self._needed_instructions[label]))
        super()._run_basic_block(label, mask)

    def _charge(self, steps: int) -> None:
        self.allowance -= steps * (OPERATION_ELEMENTS + THREAD_STEP_ELEMENTS * math.prod(self._shape))
        if self.allowance < 0:
            raise OutOfWork

    def _run_loop(self, loop: CodeLoop) -> None:
        """Run every iteration of a loop."""
        while not loop.labels.isdisjoint(self._waiting):
            self._run_in_order(loop.body)

    def _compute_results(self, instruction: Instruction, operands: list[Array], mask: Mask) -> list[Array]:
        if instruction.approximate:
            self.faithful = False
        if instruction.shuffle:
            mode, lane_operand = instruction.shuffle
            limits = None if instruction.shuffle_limits is None else self._value(instruction.shuffle_limits)
            return warps.shuffle(mode, operands[0], self._value(lane_operand), limits, mask, self._warp_size)
        if instruction.operation in warps.VOTES:
            return [warps.vote(instruction.operation, operands[0] if operands else self._value(0), mask)]
        if fragments := instruction.fragment_product:
            registers = [list(map(self._value, fragment.registers)) for fragment in fragments[1:]]
            return warps.multiply(fragments, registers, mask)
        if instruction.operation not in ACCESSES and instruction.operation not in OPERATIONS:
            raise IRError(f"`{instruction.operation}` cannot be emulated")
        if instruction.operation == "atomic" and instruction.atomic not in (*ATOMIC_FUNCTIONS, "cas"):
            raise IRError(f"the atomic `{instruction.atomic}` cannot be emulated")
        return super()._compute_results(instruction, operands, mask)

    def _access(self, instruction: Instruction, operands: list[Array], mask: Mask) -> list[Array]:
        """Perform an access, one part of a vector at a time. Return what each part loads."""
        if not mask.any():
            return []
        if instruction.fragment_move:
            return self._move_fragment(instruction, instruction.fragment_move, mask)
        stored = [np.broadcast_to(operand, self._shape)[mask] for operand in operands[2:]]
        stored_by_part = [stored] if instruction.atomic == "cas" else [[values] for values in stored]
        part_bytes = instruction.kind.bits // 8
        part_count = max(len(instruction.results), len(stored_by_part))
        if part_count * part_bytes != instruction.size_bytes:
            raise IRError("copies of whole tiles cannot be emulated")

        space, all_addresses = self._resolve_addresses(instruction, operands, mask)
        addresses = all_addresses[mask]
        if space not in self._on_chip_bytes and np.bitwise_or.reduce(addresses) % instruction.size_bytes:
            self.is_misaligned = True
        results = []
        for part in range(part_count):
            part_addresses = addresses + part * part_bytes
            part_values = stored_by_part[part] if stored else []
            if space in self._on_chip_bytes:
                loaded = self._access_on_chip(instruction, space, part_addresses, mask, part_values)
            else:
                loaded = self._access_global(instruction, part_addresses, mask, part_values)
            if instruction.results:
                result = np.zeros(self._shape, dtype=np.int64)
                is_integer = instruction.kind.letter in ("s", "u")
                result[mask] = decode(loaded, instruction.kind) if is_integer else loaded
                results.append(result)
        return results

    def _move_fragment(self, instruction: Instruction, move: FragmentMove, mask: Mask) -> list[Array]:
        """Load or store a `wmma` fragment, one element of each lane at a time."""
        fragment = move.fragment
        element_bytes = fragment.element.bits // 8
        count = warps.lane_elements(fragment)
        is_store = instruction.operation == "store"
        stored = warps.elements_of(fragment, list(map(self._value, fragment.registers))) if is_store else []
        one_element = replace(
            instruction,
            results=instruction.results[:1],
            kind=RegisterType("b", fragment.element.bits),
            size_bytes=element_bytes,
            fragment_move=None,
        )
        self._charge(count)
        loaded = []
        for index in range(count):
            rows, columns = np.divmod(self._value("%laneid") * count + index, fragment.columns)
            lines, places = (rows, columns) if move.is_row_major else (columns, rows)
            stride_bytes = decode(self._value(move.stride_bytes), RegisterType("s", 32))
            offsets = lines * stride_bytes + places * element_bytes
            operands = [self._value(move.corner), offsets, *stored[index : index + 1]]
            loaded += self._access(one_element, operands, mask)
        return [] if is_store else warps.registers_of(fragment, loaded)

    def _access_on_chip(
        self, instruction: Instruction, space: str, addresses: Array, mask: Mask, stored: list[Array]
    ) -> Array:
        """Access shared or local memory, and return the bits that were there before.

        The arrays have an entry for each thread of `mask`. `stored` is empty for a load, and for a
        compare-and-swap it has the expected value and then the new one.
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
        if instruction.operation == "store":
            words[rows, columns] = stored[0]
        elif stored:
            places = rows * words.shape[1] + columns
            previous, words[rows, columns] = _apply_atomic(instruction, places, previous, stored)
        return previous

    def _access_global(
        self, instruction: Instruction, addresses: Array, mask: Mask, stored: list[Array]
    ) -> Array:
        """Access a buffer, and return the bits that are loaded. The arguments are as for shared memory.

        An instruction may move several elements as one word, such as two halves in 32 bits. The memory holds
        elements, so the word is taken apart and put together here.
        """
        element_type = self._element_type(instruction, int(addresses[0]))
        if element_type.is_float and element_type.bits < 32:
            self.faithful = False  # Two right orders of such a sum differ too much to be compared.

        loaded = np.zeros(len(addresses), dtype=np.int64)
        for shift in range(0, instruction.kind.bits, element_type.bits):
            access = MemoryAccess(
                operation_number=id(instruction),
                kind=element_type,
                addresses=addresses + shift // 8,
                active=mask,
                atomic=_atomic_of(instruction),
            )
            values = [_from_bits(bits >> shift, element_type) for bits in stored]
            if not values:
                elements = self._global_memory.load(access)
            elif instruction.atomic == "cas":
                elements = self._global_memory.swap(access, *values)
            elif instruction.atomic:
                elements = self._global_memory.update(access, *values)
            else:
                self._global_memory.store(access, *values)
                continue
            loaded |= _to_bits(elements, element_type) << shift
        return loaded

    def _element_type(self, instruction: Instruction, address: int) -> Type:
        """Return the type of the elements at an address: the buffer's, or else the instruction's own word."""
        buffer_index = buffer_at(address, self.memory.buffers)
        element = "" if buffer_index is None else self.memory.buffers[buffer_index].element
        if element == "i1":  # A boolean takes a byte.
            element = "i8"
        kind = instruction.kind
        if not element and instruction.atomic and kind.is_float:
            element = f"{kind.letter}{kind.bits // 2 if kind.is_pair else kind.bits}"
        element_type = Type((), element or f"i{kind.bits}")
        if element_type.bits > kind.bits:
            raise IRError("a part of an element cannot be emulated")
        if element_type.is_float and instruction.atomic and not kind.is_float:
            self.faithful = False  # It combines the bits of floats as integers.
        return element_type


def _atomic_of(instruction: Instruction) -> str:
    """Return the name that a memory has for an instruction's atomic."""
    is_unsigned_extreme = instruction.atomic in ("min", "max") and instruction.kind.letter == "u"
    return f"u{instruction.atomic}" if is_unsigned_extreme else instruction.atomic


def _apply_atomic(
    instruction: Instruction, places: Array, held: Array, stored: list[Array]
) -> tuple[Array, Array]:
    """Return the bits that each thread's atomic finds at its place, and the bits that are left there."""
    kind = instruction.kind
    if instruction.atomic == "cas":
        words = [decode(bits, RegisterType("s", kind.bits)) for bits in (held, *stored)]
        return swap_in_turn(places, *words)
    seen, final = combine_in_turn(instruction.atomic, places, decode(held, kind), decode(stored[0], kind))
    return encode(seen, kind), encode(final, kind)


def _from_bits(bits: Array, element_type: Type) -> Array:
    """Turn the low bits of registers into elements as the memory holds them: floats as 64 bits."""
    if element_type.is_float:
        return from_words(bits, element_type)
    return wrapped(bits, element_type)


def _to_bits(elements: Array, element_type: Type) -> Array:
    """Turn elements of the memory into the low bits of registers, with all higher bits clear."""
    bits = to_words(elements, element_type)
    if element_type.bits < 64:
        bits = bits & (2**element_type.bits - 1)
    return bits


def _padded(size_bytes: int) -> int:
    """Return the next larger size that every type of word divides."""
    return size_bytes + _WIDEST_WORD_BYTES - size_bytes % _WIDEST_WORD_BYTES
