"""A configuration of a CUDA or HIP launch that can be run on the CPU."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from perfmodel.analysis.integers import Array
from perfmodel.analysis.memory import address_of, note_overrun
from perfmodel.emulation.emulator import OPERATION_ELEMENTS
from perfmodel.emulation.memory import OutOfWork
from perfmodel.emulation.virtual_memory import VirtualMemory
from perfmodel.equivalence.emulated import EmulatedLaunch, Ids, Reach, Survey, Trace
from perfmodel.equivalence.inputs import DataUses, Inputs
from perfmodel.equivalence.thread_uses import ThreadTaint
from perfmodel.ir.syntax import IRError, Type
from perfmodel.program import Buffer, Pointer
from perfmodel.threads.analyse import SHARED
from perfmodel.threads.code import Instruction, ThreadCode
from perfmodel.threads.executor import Executor
from perfmodel.threads.memory import Memory, ThreadProgram
from perfmodel.threads.operations import decode, encode
from perfmodel.threads.runner import Runner


class ThreadLaunch(EmulatedLaunch):
    tolerance = 1e-3
    tracks_peaks = False

    def __init__(self, code: ThreadCode, program: ThreadProgram) -> None:
        super().__init__()
        if code.unknown_operations:
            raise IRError(f"it uses {code.unknown_operations[0]}")
        self.grid = program.grid
        self.buffers = tuple(Memory(code, program, blocks=1).buffers)
        self._code = code
        self._program = program
        self._taint = ThreadTaint(code, program, self.buffers)

    @cached_property
    def uses(self) -> DataUses:
        return self._taint.uses()

    @cached_property
    def structure(self) -> frozenset[str]:
        return self._taint.structure()

    def run_on(self, memory: VirtualMemory, ids: tuple[Ids, ...], inputs: Inputs, allowance: int) -> Trace:
        changed = dict(inputs.scalars)
        arguments: Any = (
            changed.get(position, value) for position, value in enumerate(self._program.arguments)
        )
        runner = Runner(
            self._code, replace(self._program, arguments=tuple(arguments)), ids, memory, allowance
        )
        finished = True
        try:
            runner.run()
        except OutOfWork:
            finished = False
        if runner.shared_overrun_bytes > 0:
            memory.overrun_bytes[SHARED] = runner.shared_overrun_bytes
        return Trace(ids, memory, finished, runner.faithful)

    def run_addresses(self, memory: VirtualMemory, ids: Array, inputs: Inputs, allowance: int) -> int | None:
        runner = Runner(self._code, self._program, ids.tolist(), memory, allowance, self._write_slice)
        try:
            runner.run()
        except OutOfWork:
            return None
        return allowance - runner.allowance

    def reach(self, inputs: Inputs) -> Reach:
        corners = list(itertools.product(*({0, size - 1} for size in self.grid)))
        log, executor = self._sample(corners, inputs)
        return Reach(log.overrun_bytes, tuple(log.response), sum(self._costs(executor)))

    def _survey(self, inputs: Inputs) -> Survey:
        shares = (0.0, 1.0, 0.5, 0.25, 0.125, 0.75)
        ids = list(dict.fromkeys(tuple(int(share * (size - 1)) for size in self.grid) for share in shares))
        log, executor = self._sample(ids, inputs)
        busy = [program for program, writes in zip(ids, log.writing, strict=True) if writes] or ids
        seeds = dict.fromkeys([busy[0], max(busy), *busy[1:3], ids[min(1, len(ids) - 1)]])
        return Survey(tuple(seeds), *self._costs(executor))

    @cached_property
    def _write_slice(self) -> set[Any]:
        return self._taint.write_slice()

    def _sample(self, ids: Sequence[Ids], inputs: Inputs) -> tuple["_ReachLog", Executor]:
        """Follow the addresses of some blocks, skipping through long loops."""
        log = _ReachLog(self.buffers, len(ids))
        executor = Executor(self._code, self._program, ids, log)
        executor.memory = _FilledMemory(self._code, self._program, len(ids), inputs)
        executor.run()
        return log, executor

    def _costs(self, executor: Executor) -> tuple[int, int]:
        blocks = self._code.blocks
        steps = sum(
            runs.max() * (2 + len(blocks[label].instructions)) for label, runs in executor.block_runs.items()
        )
        return int(steps * OPERATION_ELEMENTS), int(steps * 2 * math.prod(self._program.block))


class _ReachLog:
    """Notes how far the accesses to global memory go."""

    def __init__(self, buffers: Sequence[Buffer], blocks: int) -> None:
        self._buffers = buffers
        self.overrun_bytes: dict[str, int] = {}
        self.response: list[float] = []
        self.writing = np.zeros(blocks, dtype=bool)

    def add(self, instruction: Instruction, space: str, addresses: Array, mask: Any, weight: float) -> None:
        if space not in ("global", "constant"):
            return
        used = addresses[mask]
        end = int(used.max()) + instruction.size_bytes
        note_overrun(self.overrun_bytes, self._buffers, int(used.min()), end)
        self.response += [len(used), end, weight]
        if instruction.operation != "load":
            self.writing |= mask.any(axis=1)


class _FilledMemory(Memory):
    """Gives the analysis made-up integers in place of the script's."""

    def __init__(self, code: ThreadCode, program: ThreadProgram, blocks: int, inputs: Inputs) -> None:
        super().__init__(code, program, blocks)
        self._filled = {name for name, fill in inputs.fills if not fill.is_float}
        self._virtual = VirtualMemory(self.buffers, dict(inputs.fills))

    def contents(self, index: int | None, elements: Array, instruction: Instruction) -> Array:
        if index is None or self.buffers[index].name not in self._filled:
            return super().contents(index, elements, instruction)
        kind = Type((), f"i{instruction.kind.bits}")
        addresses = address_of(Pointer(index)) + elements.clip(0) * kind.element_bytes
        values = self._virtual.initial_values(addresses, kind)
        return encode(decode(values, instruction.kind), instruction.kind)
