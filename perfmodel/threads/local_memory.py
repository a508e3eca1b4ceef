"""Follows what a thread keeps in its local memory, such as a `volatile` index or a small table.

Each local address becomes a register of the executor. A loop can then be skipped through even if its counter
lies in memory.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from perfmodel.analysis.integers import Array
from perfmodel.emulation.memory import Mask
from perfmodel.threads.code import ACCESSES, BasicBlock, Instruction, Operand, ThreadCode, access_unit

_POINTER_ARITHMETIC = ("mov", "add")


def name_local_accesses(code: ThreadCode) -> None:
    """Give the space `local` to each access that names no space, and whose address can only be local."""
    symbols = [symbol for symbol, (space, _) in code.symbols.items() if space == "local"]
    if not symbols:
        return
    pointers = _pointers_into(symbols, code.blocks)
    for block in code.blocks.values():
        for position, step in enumerate(block.instructions):
            if step.operation in ACCESSES and not step.space and step.base_address in pointers:
                unit = access_unit(step.operation, "local")
                block.instructions[position] = replace(step, space="local", unit=unit)


def _pointers_into(symbols: Sequence[str], blocks: Mapping[str, BasicBlock]) -> set[Operand]:
    """Return the registers whose every value is the address of one of the symbols, plus an offset."""
    steps = [step for block in blocks.values() for step in block.instructions]
    pointers: set[Operand] = set(symbols)

    def is_derived(step: Instruction) -> bool:
        return step.operation in _POINTER_ARITHMETIC and not pointers.isdisjoint(step.operands)

    while found := {result for step in steps if is_derived(step) for result in step.results} - pointers:
        pointers |= found
    while mixed := {result for step in steps if not is_derived(step) for result in step.results} & pointers:
        pointers -= mixed
    return pointers


class LocalMemory:
    """The values in the threads' local memories. They are kept among an executor's `registers`."""

    def __init__(self, registers: dict[str, Array]) -> None:
        self._registers = registers
        self.written: set[str] = set()
        """The registers that stand for local addresses. A value lies whole at its first byte."""

    def store(self, instruction: Instruction, addresses: Array, values: Sequence[Array], mask: Mask) -> None:
        """Store in the threads of `mask`. `values` has the parts of a vector."""
        for part, value in enumerate(values):
            for register, threads in _registers_at(instruction, addresses, part, mask):
                self._registers[register] = np.where(threads, value, self._registers.get(register, 0))
                self.written.add(register)

    def load(self, instruction: Instruction, addresses: Array, mask: Mask) -> list[Array]:
        """Return the bits that a load puts in each of its results. What was never written is zero."""
        results = []
        for part in range(len(instruction.results)):
            loaded = np.zeros(mask.shape, np.int64)
            for register, threads in _registers_at(instruction, addresses, part, mask):
                loaded = np.where(threads, self._registers.get(register, 0), loaded)
            results.append(loaded)
        return results


def _registers_at(
    instruction: Instruction, addresses: Array, part: int, mask: Mask
) -> list[tuple[str, Mask]]:
    """Return the register for each address that one part of an access has, with the threads that use it."""
    offset = part * instruction.kind.bits // 8
    distinct = np.unique(addresses[mask]).tolist()
    return [(f"local {address + offset}", mask & (addresses == address)) for address in distinct]
