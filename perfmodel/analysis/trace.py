"""Interprets a kernel's Triton IR in two passes, and keeps what was seen for the analysis to describe.

A *program* is one instance of the kernel in the grid, a *tile* is a block of values, and an *access* is a
load, a store or an atomic. Evaluating every address of every program would be too slow, so:

1. The *survey* evaluates only the corners of each tile, in thousands of programs. It gives how often each
   operation runs, how uneven the programs are, which tiles neighbours share, and the range of addresses.
2. The *detailed* pass evaluates whole tiles, in up to eight of those programs. It gives the sectors and
   cache lines that one execution of an access touches.
"""

from collections.abc import Container

import numpy as np
from numpy.typing import NDArray

from perfmodel.analysis import memory
from perfmodel.analysis.integers import Array
from perfmodel.analysis.interpreter import Interpreter
from perfmodel.analysis.masks import mask_alignment
from perfmodel.analysis.survey import ProgramSample, SurveyObserver
from perfmodel.analysis.tiles import TileObserver
from perfmodel.ir.dataflow import ACCESSES, DOTS, LOOPS, POINTER_ACCESSES, Dataflow, enclosing_loop, mask_of
from perfmodel.ir.parser import parse
from perfmodel.ir.syntax import Operation
from perfmodel.program import AccessLayout, Program
from perfmodel.workload import TOP_LEVEL, Loop, Site

MAX_DETAILED_PROGRAMS = 8
TYPICAL_POSITIONS = (0.09, 0.472, 0.854)
"""Where typical programs are taken from the sample. Round fractions would often fall on a row's start."""
MIN_BUSY_WORK_SHARE = 0.1
"""A program with less than this share of the mean work is not typical."""

_DEFAULT_LAYOUT = AccessLayout(axis=-1, elements_per_thread=16)
_MIN_SURVEYED_SHARE = 0.99
"""The survey's count of a loop is corrected if it is below this share of the detailed pass's count."""
_TINY = 1e-9


class KernelTrace:
    """The results of the two passes over one launch. Making a trace runs both.

    Attributes:
        flow: The graph of which values depend on which.
        sample: The programs of the survey.
        detailed: The programs of the detailed pass, as indices into `sample.ids`.
        operations: The operations that ran in some program, in the order of the text.
        loops: The loops among `operations`.
        accesses: The accesses among `operations`.
        layouts: For each access, how the compiler spreads its tile over threads.
        ranges: For each access, what the survey saw.
        tiles: For each access, what the detailed pass saw.
        assumptions: A note for each loop or branch that depends on unknown data.
    """

    def __init__(self, program: Program) -> None:
        self.program = program
        self.kernel = parse(program.ir)
        self.flow = Dataflow(self.kernel)
        self.sample = ProgramSample.of(program.grid)
        self._run_survey()
        self._run_detailed_pass()

    def runs(self, operation: Operation) -> bool:
        """Return whether any program of the sample runs an operation."""
        return operation in self._executions and bool(self._executions[operation].any())

    def operations_named(self, names: Container[str]) -> list[Operation]:
        """Return the operations that ran and have one of these names."""
        return [operation for operation in self.operations if operation.name in names]

    def grid_mean(self, values: NDArray[np.float64]) -> float:
        """Estimate the mean over the whole grid of a quantity that has a value for each sampled program."""
        return float(values[self.sample.spread].mean())

    def count(self, operation: Operation) -> float:
        """Return the mean number of times that a program runs an operation."""
        return self.grid_mean(self._executions[operation])

    def longest_program(self) -> float:
        """Return the work of the longest program, relative to the mean."""
        work = self._work_by_program()[self.sample.spread]
        return float(work.max() / work.mean())

    def loop_index(self, operation: Operation) -> int:
        """Return the index in `loops` of the innermost loop around an operation, or `TOP_LEVEL`."""
        loop = enclosing_loop(operation)
        return self.loops.index(loop) if loop in self.loops else TOP_LEVEL

    def site_of(self, operation: Operation) -> Site:
        """Return an operation's source line, loop and count. The shape is left empty."""
        return Site(
            line=operation.line, loop=self.loop_index(operation), count=self.count(operation), shape=()
        )

    def describe_loop(self, loop: Operation) -> Loop:
        """Return the workload's record of a loop."""
        body = loop.regions[-1][0]  # A `while` loop's first region is its test.
        return Loop(
            parent=self.loop_index(loop),
            entries=self.count(loop),
            iterations=self.grid_mean(self._block_executions[body]),
            num_stages=loop.integer("tt.num_stages"),
            warp_specialized="tt.warp_specialize" in loop.text,
            unroll_factor=loop.integer("tt.loop_unroll_factor") or 1,
        )

    def buffer_index(self, access: Operation) -> int | None:
        """Return the index in `program.buffers` of the buffer that an access starts in, if there is one."""
        return memory.buffer_at(int(self.ranges[access].first[0]), self.program.buffers)

    def _run_survey(self) -> None:
        observer = SurveyObserver(len(self.sample.ids))
        interpreter = Interpreter(self.program, self.flow, self.sample.ids, corners=True, observe=observer)
        interpreter.run(self.kernel)

        self.ranges = observer.ranges
        self.assumptions = interpreter.assumptions
        self._block_executions = interpreter.executions
        # An operation shares its block's array, so a correction to a block reaches its operations.
        self._executions: dict[Operation, NDArray[np.float64]] = {}
        for block, executions in interpreter.executions.items():
            self._executions.update(dict.fromkeys(block.operations, executions))

        self.operations = [operation for operation in self.flow.operations if self.runs(operation)]
        self.loops = self.operations_named(LOOPS)
        self.accesses = [operation for operation in self.operations if operation in self.ranges]

    def _run_detailed_pass(self) -> None:
        self.layouts = self._access_layouts()
        self.detailed = self._choose_detailed_programs()
        observer = TileObserver(self.layouts, self._mask_alignments())
        ids = self.sample.ids[self.detailed]
        interpreter = Interpreter(self.program, self.flow, ids, corners=False, observe=observer)
        interpreter.run(self.kernel)

        self.tiles = observer.totals
        self._lengthen_loops(interpreter)

    def _access_layouts(self) -> dict[Operation, AccessLayout]:
        """Pair each access with the compiler's layout for it, or with a default where none is known."""
        pointer_accesses = [access for access in self.flow.operations if access.name in POINTER_ACCESSES]
        compilers_layouts = {}
        if len(pointer_accesses) == len(self.program.layouts):
            compilers_layouts = dict(zip(pointer_accesses, self.program.layouts, strict=True))
        return {access: compilers_layouts.get(access) or _DEFAULT_LAYOUT for access in self.accesses}

    def _mask_alignments(self) -> dict[Operation, int]:
        """Return, for each access with a tile of masks, the longest vector that the mask allows."""
        arguments = dict(zip(self.kernel.body().arguments, self.program.arguments, strict=True))
        alignments = {}
        for access, layout in self.layouts.items():
            mask = mask_of(access)
            if mask and mask.type.shape:
                alignments[access] = mask_alignment(mask, layout.axis, self.flow, arguments)
        return alignments

    def _work_by_program(self) -> NDArray[np.float64]:
        """Return a rough size of each sampled program, good enough to tell long ones from short ones."""
        work = np.ones(len(self.sample.ids))
        for operation in self.operations_named((*ACCESSES, *DOTS)):
            work += self._executions[operation] * operation.operands[0].type.elements
        return work

    def _choose_detailed_programs(self) -> Array:
        """Choose typical programs, the last program, and those that touch the ends of each access's range."""
        work = self._work_by_program()
        busy = np.flatnonzero(work >= MIN_BUSY_WORK_SHARE * work.mean())
        chosen = [int(busy[int(position * len(busy))]) for position in TYPICAL_POSITIONS]
        chosen.append(len(work) - 1)
        for address_range in self.ranges.values():
            chosen.append(int(address_range.low.argmin()))
            chosen.append(int(address_range.high.argmax()))
        distinct = list(dict.fromkeys(chosen))
        return np.array(distinct[:MAX_DETAILED_PROGRAMS])

    def _lengthen_loops(self, detailed_pass: Interpreter) -> None:
        """Raise the survey's counts where the detailed pass ran a block more often.

        A loop may run to the largest value in a loaded tile, which the survey misses as it reads only the
        corners. Every program's count then moves towards the largest count, by the share that makes the two
        passes agree on the detailed programs.
        """
        for block, counts in self._block_executions.items():
            true_counts = detailed_pass.executions[block]
            surveyed_total = counts[self.detailed].sum()
            if not 0 < surveyed_total < _MIN_SURVEYED_SHARE * true_counts.sum():
                continue
            largest_count = max(true_counts.max(), counts.max())
            gaps = np.where(counts > 0, largest_count - counts, 0.0)
            missing = true_counts.sum() - surveyed_total
            counts += gaps * min(1.0, missing / max(gaps[self.detailed].sum(), _TINY))
