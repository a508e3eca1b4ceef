"""A configuration of a Triton launch that can be run on the CPU."""

import itertools
import math
from dataclasses import replace
from functools import cached_property

import numpy as np

from perfmodel.analysis.integers import Array, Integers
from perfmodel.analysis.interpreter import Interpreter, MemoryEvent, Observer
from perfmodel.analysis.memory import note_overrun
from perfmodel.emulation.emulator import ACCESS_COST, OPERATION_ELEMENTS, Emulator, Settings
from perfmodel.emulation.memory import OutOfWork
from perfmodel.emulation.slicing import address_slice
from perfmodel.emulation.virtual_memory import VirtualMemory
from perfmodel.equivalence import triton_schedule
from perfmodel.equivalence.emulated import EmulatedLaunch, Ids, Reach, Survey, Trace, as_tuples, ids_of
from perfmodel.equivalence.inputs import DataUses, Inputs
from perfmodel.equivalence.triton_structure import structure_of
from perfmodel.equivalence.triton_uses import Taint, place_of
from perfmodel.ir.dataflow import ACCESSES, FOLDS, Dataflow, enclosing_loop
from perfmodel.ir.parser import parse
from perfmodel.ir.syntax import Block, Operation, Type
from perfmodel.program import Program

MAX_PERSISTENT_PROGRAMS = 4096
SURVEYED_PROGRAMS = 64
"""At each end of the grid, and as many again spread over it."""


class TritonLaunch(EmulatedLaunch):
    def __init__(self, program: Program) -> None:
        """Raises IRError if the IR cannot be read."""
        super().__init__()
        self.grid = program.grid
        self.buffers = program.buffers
        self._program = program
        self._kernel = parse(program.ir)
        self._flow = Dataflow(self._kernel)
        self._taint = Taint(program, self._kernel, self._flow)
        self._writes = [access for access in self._taint.accesses if ACCESSES[access.name] != "load"]
        self.writes_in_loops = any(map(enclosing_loop, self._writes))
        self.is_persistent = self.programs <= MAX_PERSISTENT_PROGRAMS and self._shares_out_tiles()

    def _shares_out_tiles(self) -> bool:
        """Return whether the grid has one axis, and a loop that writes starts from the program's id."""
        ids = [step.results[0] for step in self._flow.operations if step.name == "tt.get_program_id"]
        from_id = self._flow.downstream(ids)
        loops = filter(None, map(enclosing_loop, self._writes))
        starts = (value for loop in loops for value in loop.operands if not value.type.shape)
        return self.programs == self.grid[0] and any(
            value in from_id and not value.type.pointer for value in starts
        )

    @cached_property
    def uses(self) -> DataUses:
        return self._taint.uses()

    @cached_property
    def structure(self) -> frozenset[str]:
        return structure_of(self._program, self._flow, self._taint)

    def schedule_hazards(self, trace: Trace | None) -> tuple[str, str]:
        operations = list(self._kernel.walk())
        sites = trace.memory.handovers if trace else ()
        handovers = {(operations[store], operations[load]) for store, load in sites}
        return triton_schedule.schedule_hazards(self._program, self._flow, self._taint, handovers)

    def run_on(self, memory: VirtualMemory, ids: tuple[Ids, ...], inputs: Inputs, allowance: int) -> Trace:
        settings = Settings(
            bounds_floats=inputs.bounds_floats,
            watched=self._taint.amplifiers,
            forced_branches=dict(inputs.forced_branches),
        )
        emulator = Emulator(self._with_scalars(inputs), self._kernel, memory, allowance, settings)
        finished = True
        try:
            for batch in [[program] for program in ids] if self.uses.depends_on_order else [ids]:
                emulator.run(np.array(batch))
        except OutOfWork:
            finished = False
        peaks: dict[str, float] = {}
        for operation, peak in emulator.peaks.items():
            name = place_of(operation)
            peaks[name] = max(peak, peaks.get(name, 0.0))
        return Trace(
            ids=ids,
            memory=memory,
            finished=finished,
            faithful=not emulator.made_up_functions,
            peaks=peaks,
            branches_taken=frozenset(emulator.branches_taken),
        )

    def run_addresses(self, memory: VirtualMemory, ids: Array, inputs: Inputs, allowance: int) -> int | None:
        settings = Settings(only=self._write_slice, forced_branches=dict(inputs.forced_branches))
        emulator = Emulator(self._with_scalars(inputs), self._kernel, memory, allowance, settings)
        try:
            emulator.run(ids)
        except OutOfWork:
            return None
        return allowance - emulator.allowance

    def reach(self, inputs: Inputs) -> Reach:
        corners = np.array(list(itertools.product(*({0, size - 1} for size in self.grid))))
        overrun_bytes: dict[str, int] = {}
        response: list[float] = []

        def observe(event: MemoryEvent) -> None:
            if not (event.addresses.known and event.mask.known):
                return
            running = (event.weights > 0).reshape(-1, *(1,) * (event.addresses.data.ndim - 1))
            addresses, active = np.broadcast_arrays(event.addresses.data, (event.mask.data != 0) & running)
            used = addresses if active.all() else addresses[active]
            if used.size:
                end = int(used.max()) + event.operation.operands[0].type.element_bytes
                note_overrun(overrun_bytes, self.buffers, int(used.min()), end)
                response.extend([used.size, end, float(event.weights.sum())])

        numbers = np.ravel_multi_index(tuple(corners.T), self.grid, order="F")
        interpreter = self._interpret(numbers, inputs, False, observe)
        path = tuple(bool(interpreter.executions[block].any()) for block in self._branch_blocks)
        return Reach(overrun_bytes, tuple(response), sum(self._costs(interpreter)), path)

    @cached_property
    def _branch_blocks(self) -> list[Block]:
        """The blocks that run only on one side of a branch."""
        sides = (region for step in self._flow.operations if step.name == "scf.if" for region in step.regions)
        return [*self._kernel.regions[0][1:], *(region[0] for region in sides)]

    def _survey(self, inputs: Inputs) -> Survey:
        ends = np.arange(min(self.programs, SURVEYED_PROGRAMS))
        spread = (ends * 0.618 % 1 * self.programs).astype(np.int64)
        numbers = np.unique(np.concatenate([ends, self.programs - 1 - ends, spread]))
        writing = np.zeros(len(numbers), dtype=bool)

        def observe(event: MemoryEvent) -> None:
            if ACCESSES[event.operation.name] != "load":
                unmasked = event.mask.data.reshape(len(event.mask.data), -1).any(axis=1)
                writing[:] |= unmasked & (event.weights > 0)

        interpreter = self._interpret(numbers, inputs, True, observe)
        busy = np.flatnonzero(writing) if writing.any() else np.arange(len(numbers))
        rows = [busy[0], busy[-1]]
        for executions in interpreter.executions.values():
            if executions.any() and not executions[rows].any():
                rows.append(int(executions.argmax()))
        rows += [busy[len(busy) // 2], len(numbers) - 1, busy[min(1, len(busy) - 1)]]
        seeds = as_tuples(ids_of(numbers[list(dict.fromkeys(rows))], self.grid))
        fixed_cost, program_cost = self._costs(interpreter)
        if self.uses.depends_on_order:  # Its programs run one at a time.
            return Survey(seeds, 0, fixed_cost + program_cost)
        return Survey(seeds, fixed_cost, program_cost)

    def _interpret(self, numbers: Array, inputs: Inputs, corners: bool, observe: Observer) -> Interpreter:
        memory = VirtualMemory(self.buffers, dict(inputs.fills))

        def read(addresses: Integers, kind: Type) -> Integers:
            return Integers(memory.initial_values(addresses.data, kind), loaded=True)

        interpreter = Interpreter(self._program, self._flow, numbers, corners, observe, read)
        with np.errstate(all="ignore"):
            interpreter.run(self._kernel)
        return interpreter

    def _costs(self, interpreter: Interpreter) -> tuple[int, int]:
        """Return what a batch costs to interpret, and what each of its programs adds, in elements."""
        fixed_cost = 0.0
        program_cost = 0.0
        for block, executions in interpreter.executions.items():
            operations, elements = self._block_costs[block]
            fixed_cost += executions.max() * operations * OPERATION_ELEMENTS
            program_cost += executions.max() * elements
        return int(fixed_cost), int(program_cost)

    @cached_property
    def _block_costs(self) -> dict[Block, tuple[int, int]]:
        """The operations interpreted, and the elements computed, in one execution of each block."""
        holders = [self._kernel, *self._flow.operations]
        blocks = [block for holder in holders for region in holder.regions for block in region]
        return {
            block: (1 + sum(map(_steps, block.operations)), sum(map(self._elements, block.operations)))
            for block in blocks
        }

    def _elements(self, operation: Operation) -> int:
        if operation.name in ACCESSES:
            return (ACCESS_COST + len(operation.results)) * operation.operands[0].type.elements
        if operation.name in FOLDS:
            return len(operation.body().operations) * operation.operands[0].type.elements
        return math.prod(self._flow.varying_shape(operation.results[0])) if operation.results else 0

    @cached_property
    def _write_slice(self) -> set[Operation]:
        return address_slice(self._flow, self._writes)

    def _with_scalars(self, inputs: Inputs) -> Program:
        changed = dict(inputs.scalars)
        arguments = (changed.get(position, value) for position, value in enumerate(self._program.arguments))
        return replace(self._program, arguments=tuple(arguments))


def _steps(operation: Operation) -> int:
    """Return how many operations are interpreted for one, which for a fold is its body at each level."""
    if operation.name not in FOLDS or len(operation.body().operations) == 2:
        return 1
    length = operation.operands[0].type.shape[operation.integer("axis") or 0]
    return len(operation.body().operations) * length.bit_length()
