"""One configuration of a Triton launch, as something that can be run on the CPU to check its results.

This implements `EmulatedLaunch`, the interface through which the judge compares two configurations. A program
is one instance of the kernel in the grid. Two interpreters of the IR are used:

- The emulator computes every value, and runs every iteration. It gives the results that are compared.
- The analysis interpreter computes only addresses and control flow, and skips through long loops. It is much
  cheaper, and is used to choose the programs that are worth emulating, and to see where accesses go.

Costs are counted in elements computed, as the emulator counts them.
"""

import math
from dataclasses import replace
from functools import cached_property

import numpy as np

from perfmodel.analysis.integers import Array, Integers
from perfmodel.analysis.interpreter import Interpreter, MemoryEvent, Observer
from perfmodel.analysis.memory import note_overrun
from perfmodel.emulation.emulator import ACCESS_COST, OPERATION_ELEMENTS, Emulator, Settings
from perfmodel.emulation.memory import Mask, OutOfWork
from perfmodel.emulation.slicing import address_slice
from perfmodel.emulation.virtual_memory import VirtualMemory
from perfmodel.equivalence import triton_schedule
from perfmodel.equivalence.emulated import EmulatedLaunch, ProgramId, Reach, Survey, Trace, corners_of, ids_of
from perfmodel.equivalence.inputs import DataUses, Inputs
from perfmodel.equivalence.triton_structure import structure_of
from perfmodel.equivalence.triton_uses import TritonTaint, describe_operation
from perfmodel.ir.dataflow import ACCESSES, FOLDS, Dataflow, enclosing_loop
from perfmodel.ir.parser import parse
from perfmodel.ir.syntax import Block, Operation, Type
from perfmodel.program import Program

MAX_PERSISTENT_PROGRAMS = 4096
"""A larger grid is not taken for a persistent one, whose few programs share out the tiles in a loop."""
SURVEYED_PROGRAMS = 64
"""A survey looks at this many programs at each end of the grid, and at as many again spread over it."""
_GOLDEN_SHARE = 0.618
"""Steps of this share of the grid spread programs evenly over it, and fall in with no period of the grid."""


class TritonLaunch(EmulatedLaunch):
    """A Triton kernel's IR with its grid, arguments and buffers. Raises IRError if the IR cannot be read."""

    def __init__(self, program: Program) -> None:
        super().__init__()
        self.grid = program.grid
        self.buffers = program.buffers
        self._program = program
        self._kernel = parse(program.ir)
        self._flow = Dataflow(self._kernel)
        self._taint = TritonTaint(program, self._kernel, self._flow)
        self.writes_in_loops = any(enclosing_loop(write) for write in self._taint.writes)
        self.is_persistent = self.programs <= MAX_PERSISTENT_PROGRAMS and self._shares_out_tiles()

    @cached_property
    def uses(self) -> DataUses:
        return self._taint.uses()

    @cached_property
    def structure(self) -> frozenset[str]:
        return structure_of(self._program, self._flow, self._taint)

    def schedule_hazards(self, trace: Trace | None) -> tuple[str, str]:
        handovers = set()
        if trace:
            operations = list(self._kernel.walk())
            for store_number, load_number in trace.memory.handovers:
                handovers.add((operations[store_number], operations[load_number]))
        return triton_schedule.schedule_hazards(self._program, self._flow, self._taint, handovers)

    def run_on(
        self, memory: VirtualMemory, ids: tuple[ProgramId, ...], inputs: Inputs, allowance: int
    ) -> Trace:
        settings = Settings(
            bounds_floats=inputs.bounds_floats,
            watched=self._taint.amplifiers,
            forced_branches=dict(inputs.forced_branches),
        )
        emulator = self._emulator(memory, inputs, allowance, settings)
        finished = True
        try:
            if self.uses.depends_on_order:  # With a lock or a queue, programs cannot run side by side.
                for program_id in ids:
                    emulator.run(np.array([program_id]))
            else:
                emulator.run(np.array(ids))
        except OutOfWork:
            finished = False

        peaks: dict[str, float] = {}
        for operation, peak in emulator.peaks.items():
            name = describe_operation(operation)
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
        emulator = self._emulator(memory, inputs, allowance, settings)
        try:
            emulator.run(ids)
        except OutOfWork:
            return None
        return allowance - emulator.allowance

    def reach(self, inputs: Inputs) -> Reach:
        overrun_bytes: dict[str, int] = {}
        response: list[float] = []

        def note_access(event: MemoryEvent) -> None:
            if not (event.addresses.known and event.mask.known):
                return
            addresses = _active_addresses(event)
            if addresses.size:
                end = int(addresses.max()) + event.operation.operands[0].type.element_bytes
                note_overrun(overrun_bytes, self.buffers, int(addresses.min()), end)
                response.extend([addresses.size, end, float(event.weights.sum())])

        corner_ids = np.array(corners_of(self.grid))
        program_numbers = np.ravel_multi_index(tuple(corner_ids.T), self.grid, order="F")
        interpreter = self._follow_addresses(program_numbers, inputs, note_access, tile_corners_only=False)
        fixed_cost, program_cost = self._emulation_costs(interpreter)
        return Reach(
            overrun_bytes=overrun_bytes,
            response=tuple(response),
            cost=fixed_cost + program_cost,
            path=tuple(bool(interpreter.executions[block].any()) for block in self._branch_blocks),
        )

    def _survey(self, inputs: Inputs) -> Survey:
        first_numbers = np.arange(min(self.programs, SURVEYED_PROGRAMS))
        last_numbers = self.programs - 1 - first_numbers
        spread_numbers = (first_numbers * _GOLDEN_SHARE % 1 * self.programs).astype(np.int64)
        program_numbers = np.unique(np.concatenate([first_numbers, last_numbers, spread_numbers]))
        is_writing = np.zeros(len(program_numbers), dtype=bool)

        def note_write(event: MemoryEvent) -> None:
            if ACCESSES[event.operation.name] != "load":
                is_unmasked = event.mask.data.reshape(len(event.mask.data), -1).any(axis=1)
                is_writing[:] |= is_unmasked & (event.weights > 0)

        interpreter = self._follow_addresses(program_numbers, inputs, note_write, tile_corners_only=True)
        seed_ids = ids_of(program_numbers[_seed_rows(is_writing, interpreter)], self.grid)
        seeds = tuple(tuple(program_id) for program_id in seed_ids.tolist())
        fixed_cost, program_cost = self._emulation_costs(interpreter)
        if self.uses.depends_on_order:  # Programs run one at a time, so each pays the fixed cost.
            return Survey(seeds=seeds, fixed_cost=0, program_cost=fixed_cost + program_cost)
        return Survey(seeds=seeds, fixed_cost=fixed_cost, program_cost=program_cost)

    def _shares_out_tiles(self) -> bool:
        """Return whether the grid has one axis, and a loop that writes starts from the program's id."""
        if self.programs != self.grid[0]:
            return False
        id_reads = [operation for operation in self._flow.operations if operation.name == "tt.get_program_id"]
        depending_on_id = self._flow.downstream(operation.results[0] for operation in id_reads)
        for write in self._taint.writes:
            loop = enclosing_loop(write)
            if not loop:
                continue
            for value in loop.operands:
                is_scalar_number = not (value.type.shape or value.type.pointer)
                if is_scalar_number and value in depending_on_id:
                    return True
        return False

    def _emulator(
        self, memory: VirtualMemory, inputs: Inputs, allowance: int, settings: Settings
    ) -> Emulator:
        program = replace(self._program, arguments=inputs.changed_arguments(self._program.arguments))
        return Emulator(program, self._kernel, memory, allowance, settings)

    def _follow_addresses(
        self, program_numbers: Array, inputs: Inputs, observe: Observer, tile_corners_only: bool
    ) -> Interpreter:
        """Run the analysis interpreter on some programs, given in launch order, with the input's integers.

        `observe` is called for each access. With `tile_corners_only`, it sees only the ends of a tile's axes.
        """
        memory = VirtualMemory(self.buffers, dict(inputs.fills))

        def read_integers(addresses: Integers, kind: Type) -> Integers:
            return Integers(memory.initial_values(addresses.data, kind), loaded=True)

        interpreter = Interpreter(
            self._program, self._flow, program_numbers, tile_corners_only, observe, read_integers
        )
        with np.errstate(all="ignore"):
            interpreter.run(self._kernel)
        return interpreter

    def _emulation_costs(self, interpreter: Interpreter) -> tuple[int, int]:
        """Estimate what emulating a batch would cost, and what each of its programs would add.

        Each block of the IR is taken to run as often as it does in the busiest of the interpreted programs.
        """
        fixed_cost = 0.0
        program_cost = 0.0
        for block, executions in interpreter.executions.items():
            operations, elements = self._block_costs[block]
            fixed_cost += executions.max() * operations * OPERATION_ELEMENTS
            program_cost += executions.max() * elements
        return int(fixed_cost), int(program_cost)

    @cached_property
    def _block_costs(self) -> dict[Block, tuple[int, int]]:
        """The operations interpreted, and the elements computed, in one run of each block of the IR."""
        blocks: list[Block] = []
        for operation in (self._kernel, *self._flow.operations):
            for region in operation.regions:
                blocks += region

        costs = {}
        for block in blocks:
            operations = 1 + sum(_interpreted_operations(operation) for operation in block.operations)
            elements = sum(self._computed_elements(operation) for operation in block.operations)
            costs[block] = (operations, elements)
        return costs

    def _computed_elements(self, operation: Operation) -> int:
        if operation.name in ACCESSES:
            return (ACCESS_COST + len(operation.results)) * operation.operands[0].type.elements
        if operation.name in FOLDS:
            return len(operation.body().operations) * operation.operands[0].type.elements
        if not operation.results:
            return 0
        return math.prod(self._flow.varying_shape(operation.results[0]))

    @cached_property
    def _branch_blocks(self) -> list[Block]:
        """The blocks of the IR that run only on one side of a branch."""
        blocks = self._kernel.regions[0][1:]  # A kernel has more than one block only if it returns early.
        for operation in self._flow.operations:
            if operation.name == "scf.if":
                blocks += [side[0] for side in operation.regions]
        return blocks

    @cached_property
    def _write_slice(self) -> set[Operation]:
        """The operations that decide where the kernel writes."""
        return address_slice(self._flow, self._taint.writes)


def _active_addresses(event: MemoryEvent) -> Array:
    """Return the addresses of an access that are not masked, in the programs that execute it."""
    tile_axes = event.addresses.data.ndim - 1
    row_shape = (-1,) + (1,) * tile_axes
    is_running = (event.weights > 0).reshape(row_shape)
    addresses, is_active = np.broadcast_arrays(event.addresses.data, (event.mask.data != 0) & is_running)
    active_addresses: Array = addresses if is_active.all() else addresses[is_active]
    return active_addresses


def _seed_rows(is_writing: Mask, interpreter: Interpreter) -> list[int]:
    """Choose the seeds among the surveyed programs, the most telling first. Return their positions.

    They are the first and the last program that write, then one for each block of the IR that those do not
    run, then the middle one that writes, the last of the grid, and the second that writes.
    """
    writers = np.flatnonzero(is_writing) if is_writing.any() else np.arange(len(is_writing))
    rows = [writers[0], writers[-1]]
    for executions in interpreter.executions.values():
        if executions.any() and not executions[rows].any():
            rows.append(int(executions.argmax()))
    rows.append(writers[len(writers) // 2])
    rows.append(len(is_writing) - 1)
    rows.append(writers[min(1, len(writers) - 1)])
    return list(dict.fromkeys(rows))


def _interpreted_operations(operation: Operation) -> int:
    """Return how many operations the emulator interprets for one.

    A reduction or a scan runs its body once for each level of a tree, unless the body is a single step.
    """
    if operation.name not in FOLDS:
        return 1
    body_length = len(operation.body().operations)
    if body_length == 2:  # One step, and the return of its result.
        return 1
    folded_length = operation.operands[0].type.shape[operation.integer("axis") or 0]
    return body_length * folded_length.bit_length()
