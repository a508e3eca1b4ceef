"""Runs whole blocks of a CUDA or HIP kernel on the CPU, with every value and every iteration.

All threads advance together, so barriers need no handling. Floats are rounded as on a GPU.
"""

from collections.abc import Container, Sequence
from typing import Any

import numpy as np

from perfmodel.analysis.floats import bitcast
from perfmodel.analysis.integers import Array, wrapped
from perfmodel.emulation.emulator import OPERATION_ELEMENTS
from perfmodel.emulation.memory import COMBINES, Access, OutOfWork
from perfmodel.emulation.virtual_memory import VirtualMemory
from perfmodel.ir.syntax import IRError, Type
from perfmodel.threads.code import ACCESSES, Instruction, Operand, ThreadCode
from perfmodel.threads.executor import Executor, Mask
from perfmodel.threads.flow import Loop
from perfmodel.threads.memory import LOCAL_BASE, ThreadProgram
from perfmodel.threads.operations import OPERATIONS, decode, encode

MAX_LOCAL_BYTES = 4096


class Runner(Executor):
    """`needed` limits the run to the registers that decide where writes go. By default all are computed."""

    def __init__(
        self,
        code: ThreadCode,
        program: ThreadProgram,
        ids: Sequence[Sequence[int]],
        memory: VirtualMemory,
        allowance: int,
        needed: Container[Operand] | None = None,
    ) -> None:
        self._needed = needed
        super().__init__(code, program, ids, log=None)
        self._global = memory
        self.allowance = allowance
        self.faithful = True
        """False once an instruction has been approximated."""
        self.shared_overrun_bytes = 0
        local_bytes = sum(size_bytes for space, size_bytes in code.symbols.values() if space == "local")
        if local_bytes > MAX_LOCAL_BYTES:
            raise IRError("its local arrays are too large to follow")
        blocks, threads = self._shape
        self._spaces = {
            "shared": np.full((blocks, _padded(self.memory.shared_bytes)), 0x41, dtype=np.uint8),
            "local": np.zeros((blocks * threads, _padded(local_bytes)), dtype=np.uint8),
        }

    def _matters(self, instruction: Instruction) -> bool:
        if instruction.operation in ("store", "atomic"):
            return True
        if self._needed is None:
            return bool(instruction.results) or instruction.operation == "load"
        return any(result in self._needed for result in instruction.results)

    def _run_block(self, label: str, mask: Mask) -> None:
        self.allowance -= (2 + len(self._steps[label])) * (OPERATION_ELEMENTS + 2 * mask.size)
        if self.allowance < 0:
            raise OutOfWork
        super()._run_block(label, mask)

    def _run_loop(self, loop: Loop) -> None:
        while not loop.labels.isdisjoint(self._pending):
            self._run_in_order(loop.body)

    def _results(self, instruction: Instruction, operands: list[Array], mask: Mask) -> list[Array]:
        if instruction.operation not in (*ACCESSES, *OPERATIONS) or instruction.tensor:
            raise IRError(f"`{instruction.operation}` cannot be emulated")
        if instruction.operation == "atomic" and instruction.atomic not in COMBINES:
            raise IRError(f"the atomic `{instruction.atomic}` cannot be emulated")
        self.faithful &= not instruction.approximate
        if instruction.shuffle:
            return [self._shuffled(instruction, operands[0])]
        return super()._results(instruction, operands, mask)

    def _shuffled(self, instruction: Instruction, values: Array) -> Array:
        assert instruction.shuffle
        mode, operand = instruction.shuffle
        threads = np.arange(self._shape[1])[None]
        lanes = threads % self._warp_size
        amount = self._value(operand) % self._warp_size
        source = {"up": lanes - amount, "down": lanes + amount, "bfly": lanes ^ amount}.get(mode, amount)
        source = np.where((source >= 0) & (source < self._warp_size), source, lanes)
        places = np.broadcast_to(threads - lanes + source, self._shape).clip(max=self._shape[1] - 1)
        return np.take_along_axis(np.broadcast_to(values, self._shape), places, axis=1)

    def _access(self, instruction: Instruction, operands: list[Array], mask: Mask) -> list[Array]:
        if not mask.any():
            return []
        part_bytes = instruction.kind.bits // 8
        parts = max(len(instruction.results), len(operands) - 2)
        if parts * part_bytes != instruction.size_bytes:
            raise IRError("copies of whole tiles cannot be emulated")
        addresses = np.broadcast_to(operands[0] + operands[1], self._shape)
        space, addresses = self.memory.place(instruction.space, addresses, mask)
        transfer = self._on_chip if space in self._spaces else self._in_global
        results = []
        for part in range(parts):
            given = np.broadcast_to(operands[2 + part], self._shape)[mask] if operands[2:] else None
            loaded = transfer(instruction, space, addresses[mask] + part * part_bytes, mask, given)
            result = np.zeros(self._shape, dtype=np.int64)
            result[mask] = encode(decode(loaded, instruction.kind), instruction.kind)
            results.append(result)
        return results

    def _on_chip(
        self, instruction: Instruction, space: str, addresses: Array, mask: Mask, given: Array | None
    ) -> Array:
        """Access shared or local memory, and return the bits that were there."""
        size_bytes = instruction.kind.bits // 8
        words = self._spaces[space].view(f"i{size_bytes}")
        if space == "shared":
            rows = mask.nonzero()[0]
            excess = max(-addresses.min(), addresses.max() + size_bytes - self.memory.shared_bytes)
            self.shared_overrun_bytes = max(self.shared_overrun_bytes, int(excess))
        else:
            rows = np.flatnonzero(mask)
            addresses = addresses - LOCAL_BASE
        places = rows, (addresses // size_bytes).clip(0, words.shape[1] - 1)
        before: Array = words[places].astype(np.int64)
        if given is not None and instruction.operation == "store":
            words[places] = given
        elif given is not None:
            numbers: Any = words.view(f"f{size_bytes}") if instruction.kind.letter == "f" else words
            COMBINES[instruction.atomic].at(
                numbers, places, decode(given, instruction.kind).astype(numbers.dtype)
            )
        return before

    def _in_global(
        self, instruction: Instruction, space: str, addresses: Array, mask: Mask, given: Array | None
    ) -> Array:
        """Access a buffer one element at a time, as an instruction may move several as one word."""
        index = self._global.buffer_at(int(addresses[0]))
        declared = "" if index is None else self.memory.buffers[index].element
        raw = Type((), f"i{instruction.kind.bits}")
        kind = Type((), "i8" if declared == "i1" else declared) if declared else raw
        if kind.bits > raw.bits:
            raise IRError("a part of an element cannot be emulated")
        self.faithful &= not (kind.is_float and kind.bits < 32)
        integer = Type((), f"i{kind.bits}")
        loaded = np.zeros(len(addresses), dtype=np.int64)
        for shift in range(0, raw.bits, kind.bits):
            access = Access(id(instruction), kind, addresses + shift // 8, mask, instruction.atomic)
            if given is None:
                values = self._global.load(access)
            else:
                stored = (
                    bitcast(given >> shift, integer, kind) if kind.is_float else wrapped(given >> shift, kind)
                )
                if not instruction.atomic:
                    self._global.store(access, stored)
                    continue
                values = self._global.update(access, stored)
            bits = bitcast(values, kind, integer) if kind.is_float else values
            loaded |= (bits if kind.bits == 64 else bits & (2**kind.bits - 1)) << shift
        return loaded


def _padded(size_bytes: int) -> int:
    """Return a size that every type of word divides."""
    return size_bytes + 16 - size_bytes % 16
