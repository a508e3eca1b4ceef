"""Runs all threads of a few blocks of a CUDA or HIP kernel on the CPU, following addresses and branches.

The result is how often each piece of the code runs, and each memory access, which is passed to an observer.
Only the registers that addresses and branches depend on are computed. ("Block" alone means a block of
threads. A "basic block" is a run of instructions with no branch inside, and is named by its label.)

The threads advance together. Every register is an array with a row for each block and a column for each
thread, and an axis along which it is constant may have length 1. A mask says which threads wait at each basic
block. A basic block runs once for all of them, after all the basic blocks that lead to it.

A long loop is skipped through. Its exit test compares two integers. Once their difference has moved in equal
steps for three iterations, it tells how many iterations are left. The registers that move in equal steps are
then advanced to the middle of the loop, where a few iterations are run and weighted to stand for the rest,
and then to just before the end.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from perfmodel.analysis.integers import Array
from perfmodel.emulation.memory import Mask
from perfmodel.threads.code import ACCESSES, Instruction, Operand, ThreadCode
from perfmodel.threads.flow import CodeLoop, Flow
from perfmodel.threads.local_memory import LocalMemory
from perfmodel.threads.memory import ThreadMemory, ThreadProgram
from perfmodel.threads.operations import COMPARISONS, OPERATIONS, Numbers, decode, evaluate

MAX_STEPS = 150_000
"""After this many instructions, loops that cannot be skipped through are cut short."""
MAX_ITERATIONS = 512
"""The most iterations in one run of a loop that cannot be skipped through."""
SAMPLED_INNERMOST = 8
"""The iterations run in the middle of an innermost loop. Eight walk through a 32-byte sector of floats."""
SAMPLED_OUTER = 2
"""The iterations that are run in the middle of any other loop."""
_HISTORY_LENGTH = 3
"""The iterations that it takes to see two equal steps."""
_ZERO = np.zeros((1, 1), np.int64)

RunCounts = dict[str, NDArray[np.float64]]
"""By the label of a basic block, how often it ran in each block of threads."""


class AccessObserver(Protocol):
    """A receiver of the memory accesses that an executor makes."""

    def add(self, instruction: Instruction, space: str, addresses: Array, mask: Mask, weight: float) -> None:
        """Note one execution of an access by the threads of `mask`. It stands for `weight` executions."""


@dataclass(frozen=True)
class _LoopState:
    """The values that steer a loop, at the end of one iteration."""

    test_differences: dict[str, Numbers]
    """By the result of each exit test, its left operand less its right."""
    carried: dict[str, Numbers]
    """The value of each register that passes to the next iteration."""


class Executor:
    """A run of the blocks whose x, y and z in the grid are given by `ids`."""

    def __init__(
        self,
        code: ThreadCode,
        program: ThreadProgram,
        ids: Sequence[Sequence[int]],
        observer: AccessObserver | None,
        max_steps: int = MAX_STEPS,
    ) -> None:
        self.flow = Flow(code.blocks)
        self.memory = ThreadMemory(code, program, len(ids))
        self._code = code
        self._observer = observer
        self._warp_size = program.warp_size
        self._shape = (len(ids), math.prod(program.block))
        self._registers = _launch_registers(code, program, ids) | self.memory.symbol_addresses
        self._local_memory = LocalMemory(self._registers)
        self._needed_instructions = {
            label: list(filter(self._is_needed, block.instructions)) for label, block in code.blocks.items()
        }
        self._waiting: dict[str, Mask] = {}
        """The threads that are to run each basic block next."""
        self._test_differences: dict[str, Numbers] = {}
        """By the result of each comparison, its left operand less its right when it last ran."""
        self._weight = 1.0
        """How many executions the current one stands for."""
        self._steps_left = max_steps

        no_runs = partial(np.zeros, len(ids))
        self.warp_runs: RunCounts = defaultdict(no_runs)
        """Counts each warp of which any thread ran the basic block."""
        self.block_runs: RunCounts = defaultdict(no_runs)
        """Counts once if any thread of the block ran the basic block."""
        self.thread_runs: RunCounts = defaultdict(no_runs)
        """Counts each thread that ran the basic block."""
        self.guesses: dict[str, None] = {}
        """As an ordered set, sentences that tell the user what had to be assumed."""

    def run(self) -> None:
        """Run all the threads from the kernel's entry to their ends."""
        entry_label = next(iter(self._code.blocks))
        self._waiting[entry_label] = np.ones(self._shape, bool)
        with np.errstate(all="ignore"):
            self._run_in_order(self.flow.body)

    def instructions_by_block(self) -> NDArray[np.float64]:
        """Return the instructions that the warps of each block have executed."""
        instructions = np.zeros(self._shape[0])
        for label, runs in self.warp_runs.items():
            instructions += len(self._code.blocks[label].instructions) * runs
        return instructions

    def _is_needed(self, instruction: Instruction) -> bool:
        """Return whether an instruction has to be executed."""
        return instruction.operation in ACCESSES or not self.flow.needed.isdisjoint(instruction.results)

    def _run_in_order(self, body: Sequence[str | CodeLoop]) -> None:
        for part in body:
            if isinstance(part, CodeLoop):
                self._run_loop(part)
            elif part in self._waiting:
                self._run_basic_block(part, self._waiting.pop(part))

    def _run_basic_block(self, label: str, mask: Mask) -> None:
        """Run a basic block in the threads of `mask`, and send each thread on to its next one."""
        self._count_run(label, mask)
        instructions = self._needed_instructions[label]
        self._steps_left -= 1 + len(instructions)
        has_all_threads = bool(mask.all())
        for instruction in instructions:
            if instruction.guard:
                self._execute(instruction, mask & self._flag(instruction.guard), has_all_threads=False)
            else:
                self._execute(instruction, mask, has_all_threads)

        for flag, target in self._code.blocks[label].exits:
            taken = mask & self._flag(flag) if flag else mask
            self._send(taken, target)
            mask = mask & ~taken

    def _count_run(self, label: str, mask: Mask) -> None:
        first_threads_of_warps = np.arange(0, mask.shape[1], self._warp_size)
        active_warps = np.logical_or.reduceat(mask, first_threads_of_warps, axis=1)
        self.warp_runs[label] += self._weight * active_warps.sum(axis=1)
        self.block_runs[label] += self._weight * active_warps.any(axis=1)
        self.thread_runs[label] += self._weight * mask.sum(axis=1)

    def _send(self, mask: Mask, label: str) -> None:
        """Make some threads wait at a basic block. With an empty label, they end."""
        if label and mask.any():
            self._waiting[label] = self._waiting.get(label, False) | mask

    def _execute(self, instruction: Instruction, mask: Mask, has_all_threads: bool) -> None:
        """Execute an instruction. The threads outside `mask` keep the old values of its results."""
        operands = list(map(self._value, instruction.operands))
        values = self._compute_results(instruction, operands, mask)
        for register, value in zip(instruction.results, values, strict=False):
            old_value = None if has_all_threads else self._registers.get(register)
            self._registers[register] = value if old_value is None else np.where(mask, value, old_value)

    def _compute_results(self, instruction: Instruction, operands: list[Array], mask: Mask) -> list[Array]:
        if instruction.operation in ACCESSES:
            return self._access(instruction, operands, mask)
        if instruction.operation not in OPERATIONS:
            self.guesses[f"`{instruction.operation}` steers the kernel, and is taken to give 0."] = None
            return [_ZERO] * len(instruction.results)
        if instruction.operation in COMPARISONS:
            left, right = (decode(operand, instruction.kind).astype(float) for operand in operands)
            self._test_differences[instruction.results[0]] = left - right
        return [evaluate(instruction, operands)]

    def _access(self, instruction: Instruction, operands: list[Array], mask: Mask) -> list[Array]:
        """Report an access to the observer. Perform it only if an address or a branch depends on it."""
        if not mask.any():
            return []
        space, addresses = self._resolve_addresses(instruction, operands, mask)
        if self._observer:
            self._observer.add(instruction, space, addresses, mask, self._weight)
        if instruction.operation == "store" and space in self.flow.followed_spaces:
            store = self.memory.store_shared if space == "shared" else self._local_memory.store
            store(instruction, addresses, operands[2:], mask)
        if self.flow.needed.isdisjoint(instruction.results):
            return []
        if space == "local":
            return self._local_memory.load(instruction, addresses, mask)
        return self.memory.load(instruction, space, addresses, mask)

    def _resolve_addresses(
        self, instruction: Instruction, operands: list[Array], mask: Mask
    ) -> tuple[str, Array]:
        """Return the memory that an access touches, and each thread's address in it."""
        base, offset = operands[:2]
        return self.memory.resolve(instruction.space, np.broadcast_to(base + offset, self._shape), mask)

    def _value(self, operand: Operand) -> Array:
        """Return the bits of an operand. A register that was never written holds zero."""
        if isinstance(operand, str):
            return self._registers.get(operand, _ZERO)
        return np.array([[operand]])

    def _flag(self, register: str) -> Mask:
        return (self._value(register) & 1).astype(bool)

    def _run_loop(self, loop: CodeLoop) -> None:
        """Run a loop until all threads have left it, skipping iterations where that is possible."""
        history: list[_LoopState] = []
        for _ in range(MAX_ITERATIONS):
            if loop.labels.isdisjoint(self._waiting):
                return
            if history and self._steps_left < 0:
                break
            self._run_in_order(loop.body)
            history = [*history, self._loop_state(loop)][-_HISTORY_LENGTH:]
            may_skip = len(history) == _HISTORY_LENGTH and loop.header in self._waiting
            if may_skip and self._skip_iterations(loop, history):
                history = []

        for label in loop.labels & self._waiting.keys():
            self.guesses["A loop ran for longer than could be followed, and was cut short."] = None
            self._send(self._waiting.pop(label), loop.exit_label)

    def _loop_state(self, loop: CodeLoop) -> _LoopState:
        executed_tests = loop.exit_tests & self._test_differences.keys()
        return _LoopState(
            test_differences={test: self._test_differences[test] for test in executed_tests},
            carried={
                register: self._value(register) for register in loop.carried | self._local_memory.written
            },
        )

    def _skip_iterations(self, loop: CodeLoop, history: Sequence[_LoopState]) -> bool:
        """Go on to just before the first thread leaves a loop. Return False if that is near or unknown."""
        staying = self._waiting[loop.header]
        test_steps = _equal_steps([state.test_differences for state in history], staying)
        iterations_left = math.inf
        for test, steps in test_steps.items():
            iterations_left = min(
                iterations_left, _steps_before_zero(history[-1].test_differences[test], steps)
            )

        sampled = SAMPLED_INNERMOST if loop.innermost else SAMPLED_OUTER
        run_in_full = sampled + 2  # One more is run before the sample, and one is left for the end.
        if not run_in_full + 1 < iterations_left < math.inf:
            return False

        register_steps = _equal_steps([state.carried for state in history], staying)
        skipped = int(iterations_left) - run_in_full
        skipped_before_sample = skipped // 2
        self._advance(loop, register_steps, skipped_before_sample)
        self._run_in_order(loop.body)  # So that the sampled iterations find in the caches what they would.

        outer_weight = self._weight
        self._weight *= 1 + skipped / sampled
        for _ in range(sampled):
            self._run_in_order(loop.body)
        self._weight = outer_weight
        self._advance(loop, register_steps, skipped - skipped_before_sample)
        return True

    def _advance(self, loop: CodeLoop, register_steps: dict[str, Numbers], iterations: int) -> None:
        """Move registers on by some iterations, in the threads that are still in the loop."""
        staying = self._waiting.get(loop.header, False)
        for register, steps in register_steps.items():
            self._registers[register] = self._value(register) + np.where(staying, iterations * steps, 0)


def _equal_steps(history: Sequence[dict[str, Numbers]], mask: Mask) -> dict[str, Numbers]:
    """Return the step of each value that has moved twice by the same amount in all threads of `mask`.

    `history` has the values by name after three iterations. The step is zero in the other threads.
    """
    first, second, third = history
    steps = {}
    for name in first:
        last_step = third[name] - second[name]
        is_uneven = (last_step != second[name] - first[name]) & mask
        if not is_uneven.any():
            steps[name] = np.where(mask, last_step, 0)
    return steps


def _steps_before_zero(differences: Numbers, steps: Numbers) -> float:
    """Return how many more steps every thread takes before its difference reaches zero, or infinity."""
    is_closing = (differences * steps <= 0) & (steps != 0)
    steps_left = np.ceil(abs(differences / steps)) - 1
    return float(np.where(is_closing, steps_left, math.inf).min())


def _launch_registers(
    code: ThreadCode, program: ThreadProgram, ids: Sequence[Sequence[int]]
) -> dict[str, Array]:
    """Return the registers that are set at a kernel's start: its arguments, and PTX's index registers."""
    thread_numbers = np.arange(math.prod(program.block))[None]
    thread_ids = np.unravel_index(thread_numbers, program.block, order="F")
    block_ids = np.array(ids)

    registers = {}
    for axis, letter in enumerate("xyz"):
        registers[f"%tid.{letter}"] = thread_ids[axis]
        registers[f"%ntid.{letter}"] = np.array([[program.block[axis]]])
        registers[f"%ctaid.{letter}"] = block_ids[:, [axis]]
        registers[f"%nctaid.{letter}"] = np.array([[program.grid[axis]]])
    for parameter, bits in zip(code.parameters, program.argument_bits, strict=True):
        registers[parameter] = np.array([[bits]])
    registers["%laneid"] = thread_numbers % program.warp_size
    registers["WARP_SZ"] = np.array([[program.warp_size]])
    return registers
