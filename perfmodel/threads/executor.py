"""Runs all threads of a few blocks together. Arrays have a row for each block and a column for each thread.

Only what steers addresses and branches is computed. A long loop is skipped through: once its exit test
moves in equal steps, a few iterations from its middle stand for the rest.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from perfmodel.analysis.integers import Array
from perfmodel.threads.code import ACCESSES, SPECIAL_REGISTERS, Instruction, Operand, ThreadCode
from perfmodel.threads.flow import Flow, Loop
from perfmodel.threads.memory import Memory, ThreadProgram
from perfmodel.threads.operations import COMPARISONS, OPERATIONS, decode, evaluate

MAX_STEPS = 150_000
MAX_ITERATIONS = 512
"""Of one run of a loop that cannot be skipped through."""
SAMPLED_INNERMOST, SAMPLED_OUTER = 8, 2
"""Eight iterations walk through a whole sector of floats."""
_ZERO = np.zeros((1, 1), np.int64)

Mask = Any
_State = dict[str, Array]


class Log(Protocol):
    def add(self, instruction: Instruction, space: str, addresses: Array, mask: Mask, weight: float) -> None:
        """Note one execution of an access, which stands for `weight` of them."""


class Executor:
    def __init__(
        self, code: ThreadCode, program: ThreadProgram, ids: Sequence[Sequence[int]], log: Log | None
    ) -> None:
        self.flow, self.memory = Flow(code.blocks), Memory(code, program, len(ids))
        self._code, self._log, self._warp_size = code, log, program.warp_size
        self._shape = len(ids), math.prod(program.block)
        self._registers = _launch_registers(code, program, ids) | self.memory.addresses
        self._steps = {
            label: list(filter(self._matters, own.instructions)) for label, own in code.blocks.items()
        }
        self._pending: dict[str, Mask] = {}
        self._differences: _State = {}
        self._weight, self._steps_left = 1.0, MAX_STEPS
        self.warp_runs: dict[str, Any] = defaultdict(float)
        self.block_runs: dict[str, Any] = defaultdict(float)
        self.thread_runs: dict[str, Any] = defaultdict(float)
        """By label and for each block: how often its warps, any of them, and its threads ran that code."""
        self.guesses: dict[str, None] = {}

    def run(self) -> None:
        self._pending[next(iter(self._code.blocks))] = np.ones(self._shape, bool)
        with np.errstate(all="ignore"):
            self._run_in_order(self.flow.body)

    def _matters(self, instruction: Instruction) -> bool:
        return instruction.operation in ACCESSES or not self.flow.needed.isdisjoint(instruction.results)

    def _run_in_order(self, body: Sequence[str | Loop]) -> None:
        for part in body:
            if isinstance(part, Loop):
                self._run_loop(part)
            elif part in self._pending:
                self._run_block(part, self._pending.pop(part))

    def _run_block(self, label: str, mask: Mask) -> None:
        warps = np.logical_or.reduceat(mask, np.arange(0, mask.shape[1], self._warp_size), axis=1)
        self.warp_runs[label] = self.warp_runs[label] + self._weight * warps.sum(1)
        self.block_runs[label] = self.block_runs[label] + self._weight * warps.any(1)
        self.thread_runs[label] = self.thread_runs[label] + self._weight * mask.sum(1)
        self._steps_left -= 1 + len(self._steps[label])
        whole = bool(mask.all())
        for instruction in self._steps[label]:
            if instruction.guard:
                self._execute(instruction, mask & self._flag(instruction.guard), False)
            else:
                self._execute(instruction, mask, whole)
        for flag, target in self._code.blocks[label].exits:
            taken = mask & self._flag(flag) if flag else mask
            self._send(taken, target)
            mask = mask & ~taken

    def _send(self, mask: Mask, label: str) -> None:
        if label and mask.any():
            self._pending[label] = self._pending.get(label, False) | mask

    def _execute(self, instruction: Instruction, mask: Mask, whole: bool) -> None:
        values = self._results(instruction, list(map(self._value, instruction.operands)), mask)
        for result, value in zip(instruction.results, values, strict=False):
            old = None if whole else self._registers.get(result)
            self._registers[result] = value if old is None else np.where(mask, value, old)

    def _results(self, instruction: Instruction, operands: list[Array], mask: Mask) -> list[Array]:
        if instruction.operation in ACCESSES:
            return self._access(instruction, operands, mask)
        if instruction.operation not in OPERATIONS:
            self.guesses[f"`{instruction.operation}` steers the kernel, and is taken to give 0."] = None
            return [_ZERO] * len(instruction.results)
        if instruction.operation in COMPARISONS:
            left, right = (decode(operand, instruction.kind).astype(float) for operand in operands)
            self._differences[instruction.results[0]] = left - right
        return [evaluate(instruction, operands)]

    def _access(self, instruction: Instruction, operands: list[Array], mask: Mask) -> list[Array]:
        if not mask.any():
            return []
        addresses = np.broadcast_to(operands[0] + operands[1], self._shape)
        space, addresses = self.memory.place(instruction.space, addresses, mask)
        if self._log:
            self._log.add(instruction, space, addresses, mask, self._weight)
        if instruction.operation == "store" and space == "shared" and self.flow.follows_shared:
            self.memory.store_shared(instruction, addresses, operands[2:], mask)
        if self.flow.needed.isdisjoint(instruction.results):
            return []
        return self.memory.load(instruction, space, addresses, mask)

    def _value(self, operand: Operand) -> Array:
        return self._registers.get(operand, _ZERO) if isinstance(operand, str) else np.array([[operand]])

    def _flag(self, register: str) -> Mask:
        return (self._value(register) & 1).astype(bool)

    def _run_loop(self, loop: Loop) -> None:
        history: list[_State] = []
        for _ in range(MAX_ITERATIONS):
            if loop.labels.isdisjoint(self._pending):
                return
            if history and self._steps_left < 0:
                break
            self._run_in_order(loop.body)
            state = {
                f"test {name}": self._differences[name] for name in loop.tests & self._differences.keys()
            }
            history = [*history[-2:], state | {name: self._value(name) for name in loop.carried}]
            if len(history) == 3 and loop.header in self._pending and self._skip(loop, history):
                history = []
        for label in loop.labels & self._pending.keys():
            self.guesses["A loop ran for longer than could be followed, and was cut short."] = None
            self._send(self._pending.pop(label), loop.way_out)

    def _skip(self, loop: Loop, history: Sequence[_State]) -> bool:
        """Go on to just before the first thread leaves. Returns False if that is near, or not known."""
        (first, second, last), mask = history, self._pending[loop.header]
        steps = {
            name: np.where(mask, last[name] - second[name], 0)
            for name in first
            if not ((last[name] - second[name] != second[name] - first[name]) & mask).any()
        }
        left = min(
            (_before_zero(last[name], steps[name]) for name in steps if name not in loop.carried),
            default=math.inf,
        )
        sampled = SAMPLED_INNERMOST if loop.innermost else SAMPLED_OUTER
        if not sampled + 3 < left < math.inf:
            return False
        skipped, weight = int(left) - sampled - 2, self._weight
        self._advance(loop, steps, skipped // 2)
        self._run_in_order(loop.body)  # So that the sampled ones find in the caches what they would.
        self._weight *= 1 + skipped / sampled
        for _ in range(sampled):
            self._run_in_order(loop.body)
        self._weight = weight
        self._advance(loop, steps, skipped - skipped // 2)
        return True

    def _advance(self, loop: Loop, steps: _State, iterations: int) -> None:
        staying = self._pending.get(loop.header, False)
        for name in loop.carried & steps.keys():
            self._registers[name] = self._value(name) + iterations * steps[name] * staying


def _before_zero(differences: Any, steps: Any) -> float:
    """How many more steps every thread takes before its difference reaches zero."""
    closing = (differences * steps <= 0) & (steps != 0)
    return float(np.where(closing, np.ceil(abs(differences / steps)) - 1, math.inf).min())


def _launch_registers(
    code: ThreadCode, program: ThreadProgram, ids: Sequence[Sequence[int]]
) -> dict[str, Array]:
    threads = np.arange(math.prod(program.block))[None]
    axes: Any = (
        np.unravel_index(threads, program.block, order="F"),
        program.block,
        np.array(ids).T[..., None],
        program.grid,
    )
    registers = {
        f"%{name}.{axis}": np.atleast_2d(value)
        for name, values in zip(SPECIAL_REGISTERS, axes, strict=True)
        for axis, value in zip("xyz", values, strict=True)
    }
    arguments = {
        name: np.array([[value]]) for name, value in zip(code.parameters, program.argument_bits, strict=True)
    }
    return (
        registers
        | arguments
        | {"%laneid": threads % program.warp_size, "WARP_SZ": np.array([[program.warp_size]])}
    )
