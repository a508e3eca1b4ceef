"""One configuration of a CUDA or HIP launch, as something that can be run on the CPU to check its results.

This implements `EmulatedLaunch`, the interface through which the judge compares two configurations. What that
interface calls a program is a block of threads here. Two interpreters of the threads' code are used:

- `ThreadEmulator` computes every value, and runs every iteration. It gives the results that are compared.
- `Executor` computes only addresses and control flow, and skips through long loops. It is much cheaper, and
  is used to choose the blocks that are worth emulating, and to see where accesses go.

Costs are counted in elements computed, as the emulator counts them.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import cast

import numpy as np

from perfmodel.analysis.integers import Array
from perfmodel.analysis.memory import address_of, note_overrun
from perfmodel.emulation.emulator import OPERATION_ELEMENTS
from perfmodel.emulation.memory import Mask, OutOfWork
from perfmodel.emulation.virtual_memory import VirtualMemory
from perfmodel.equivalence.emulated import EmulatedLaunch, ProgramId, Reach, Survey, Trace, corners_of
from perfmodel.equivalence.inputs import DataUses, Inputs
from perfmodel.equivalence.thread_uses import ThreadTaint
from perfmodel.ir.syntax import IRError, Type
from perfmodel.program import Buffer, Pointer
from perfmodel.threads.analyse import SHARED_MEMORY
from perfmodel.threads.code import Instruction, Operand, ThreadCode
from perfmodel.threads.emulator import BRANCH_STEPS, THREAD_STEP_ELEMENTS, ThreadEmulator
from perfmodel.threads.executor import Executor
from perfmodel.threads.memory import ThreadMemory, ThreadProgram
from perfmodel.threads.operations import decode, encode

_SURVEYED_SHARES = (0.0, 1.0, 0.5, 0.25, 0.125, 0.75)
"""A survey looks at the blocks that lie at these shares of the grid's diagonal."""


class ThreadLaunch(EmulatedLaunch):
    """A CUDA or HIP kernel's code with its grid, block, arguments and buffers.

    Raises IRError if the code has an instruction or a call that cannot be followed.
    """

    tolerance = 1e-3  # Floats are rounded as on a GPU, so the order of a sum shows.
    tracks_peaks = False

    def __init__(self, code: ThreadCode, program: ThreadProgram) -> None:
        super().__init__()
        if code.unknown_operations:
            raise IRError(f"it uses {code.unknown_operations[0]}")
        self.grid = program.grid
        self.buffers = tuple(ThreadMemory(code, program, blocks=1).buffers)  # With the kernel's variables.
        self._code = code
        self._program = program
        self._taint = ThreadTaint(code, program, self.buffers)

    @cached_property
    def uses(self) -> DataUses:
        return self._taint.uses()

    @cached_property
    def structure(self) -> frozenset[str]:
        return self._taint.structure()

    def run_on(
        self, memory: VirtualMemory, ids: tuple[ProgramId, ...], inputs: Inputs, allowance: int
    ) -> Trace:
        # For threads, an input gives a float argument by its bits, so every number is an integer.
        arguments = cast(tuple[Pointer | int, ...], inputs.changed_arguments(self._program.arguments))
        program = replace(self._program, arguments=arguments)
        emulator = ThreadEmulator(self._code, program, ids, memory, allowance)
        finished = True
        try:
            emulator.run()
        except OutOfWork:
            finished = False
        if emulator.shared_overrun_bytes > 0:
            memory.overrun_bytes[SHARED_MEMORY] = emulator.shared_overrun_bytes
        return Trace(ids=ids, memory=memory, finished=finished, faithful=emulator.faithful)

    def run_addresses(self, memory: VirtualMemory, ids: Array, inputs: Inputs, allowance: int) -> int | None:
        emulator = ThreadEmulator(
            self._code, self._program, ids.tolist(), memory, allowance, needed_registers=self._write_slice
        )
        try:
            emulator.run()
        except OutOfWork:
            return None
        return allowance - emulator.allowance

    def reach(self, inputs: Inputs) -> Reach:
        log, executor = self._follow_addresses(corners_of(self.grid), inputs)
        fixed_cost, program_cost = self._emulation_costs(executor)
        return Reach(
            overrun_bytes=log.overrun_bytes, response=tuple(log.response), cost=fixed_cost + program_cost
        )

    def _survey(self, inputs: Inputs) -> Survey:
        ids = list(dict.fromkeys(self._block_on_diagonal(share) for share in _SURVEYED_SHARES))
        log, executor = self._follow_addresses(ids, inputs)
        writers = [block for block, is_writing in zip(ids, log.is_writing, strict=True) if is_writing] or ids
        last_of_grid = max(ids)
        seeds = dict.fromkeys([writers[0], max(writers), *writers[1:3], last_of_grid])
        fixed_cost, program_cost = self._emulation_costs(executor)
        return Survey(seeds=tuple(seeds), fixed_cost=fixed_cost, program_cost=program_cost)

    def _block_on_diagonal(self, share: float) -> ProgramId:
        return tuple(int(share * (size - 1)) for size in self.grid)

    @cached_property
    def _write_slice(self) -> set[Operand]:
        """The registers that decide where the kernel writes."""
        return self._taint.write_slice()

    def _follow_addresses(self, ids: Sequence[ProgramId], inputs: Inputs) -> tuple["_ReachLog", Executor]:
        """Run the cheap interpreter on some blocks, with the input's integers."""
        log = _ReachLog(self.buffers, len(ids))
        executor = Executor(self._code, self._program, ids, log)
        executor.memory = _FilledMemory(self._code, self._program, len(ids), inputs)
        executor.run()
        return log, executor

    def _emulation_costs(self, executor: Executor) -> tuple[int, int]:
        """Estimate what emulating a batch would cost, and what each of its blocks would add.

        Each piece of code is taken to run as often as it does in the busiest of the executor's blocks.
        """
        steps = sum(
            runs.max() * (BRANCH_STEPS + len(self._code.blocks[label].instructions))
            for label, runs in executor.block_runs.items()
        )
        threads = math.prod(self._program.block)
        return int(steps * OPERATION_ELEMENTS), int(steps * THREAD_STEP_ELEMENTS * threads)


class _ReachLog:
    """An observer of an executor's accesses, which notes how far those to global memory go."""

    def __init__(self, buffers: Sequence[Buffer], blocks: int) -> None:
        self._buffers = buffers
        self.overrun_bytes: dict[str, int] = {}
        """By the buffer's name, how far accesses went outside it."""
        self.response: list[float] = []
        """Numbers that change whenever the accesses do."""
        self.is_writing = np.zeros(blocks, dtype=bool)
        """For each block, whether it wrote anything."""

    def add(self, instruction: Instruction, space: str, addresses: Array, mask: Mask, weight: float) -> None:
        if space not in ("global", "constant"):
            return
        active_addresses = addresses[mask]
        end = int(active_addresses.max()) + instruction.size_bytes
        note_overrun(self.overrun_bytes, self._buffers, int(active_addresses.min()), end)
        self.response += [len(active_addresses), end, weight]
        if instruction.operation != "load":
            self.is_writing |= mask.any(axis=1)


class _FilledMemory(ThreadMemory):
    """An executor's memory in which an input's made-up integers take the place of the script's."""

    def __init__(self, code: ThreadCode, program: ThreadProgram, blocks: int, inputs: Inputs) -> None:
        super().__init__(code, program, blocks)
        self._filled_names = {name for name, fill in inputs.fills if not fill.is_float}
        self._virtual_memory = VirtualMemory(self.buffers, dict(inputs.fills))

    def read_elements(self, buffer_index: int | None, elements: Array, instruction: Instruction) -> Array:
        if buffer_index is None or self.buffers[buffer_index].name not in self._filled_names:
            return super().read_elements(buffer_index, elements, instruction)
        element_type = Type((), f"i{instruction.kind.bits}")
        addresses = address_of(Pointer(buffer_index)) + elements.clip(0) * element_type.element_bytes
        values = self._virtual_memory.initial_values(addresses, element_type)
        return encode(decode(values, instruction.kind), instruction.kind)
