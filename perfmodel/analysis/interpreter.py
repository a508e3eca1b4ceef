"""Follows a batch of programs through the IR, computing only what steers addresses and control flow.

A long loop is not run through. Its body runs for the first, middle and last iteration, each weighted by
the iterations that it stands for, and the values that it carries are extrapolated from the first.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from perfmodel.analysis import floats, integers, memory
from perfmodel.analysis.integers import Array, Integers, derived, per_program, placeholder, scalar
from perfmodel.analysis.memory import Descriptor
from perfmodel.ir.dataflow import ACCESSES, DESCRIPTOR_ACCESSES, VIEWS, Dataflow, in_running_order, mask_of
from perfmodel.ir.syntax import Block, IRError, Operation, Type, Value
from perfmodel.program import Pointer, Program

ExecutionCounts = NDArray[np.float64]
"""For each program, how many executions the current one stands for."""
State = list[Integers | Descriptor | None]

ASSUMED_ITERATIONS = 8
MAX_STEPPED_ITERATIONS = 40
MAX_ITERATIONS = 2**24
_MAY_OVERFLOW = ("arith.muli", "arith.shli")


@dataclass(frozen=True)
class MemoryEvent:
    """One execution of a memory operation."""

    operation: Operation
    addresses: Integers
    mask: Integers
    weights: ExecutionCounts
    iteration: tuple[int, ...]
    """For each enclosing loop, which of its sampled iterations this is."""


Observer = Callable[[MemoryEvent], None]


class Interpreter:
    def __init__(
        self,
        program: Program,
        flow: Dataflow,
        ids: Array,
        corners: bool,
        observe: Observer,
        read: Callable[[Integers, Type], Integers] | None = None,
    ) -> None:
        """`read` gives the integers at some addresses. By default they are the script's."""
        self._read = read or partial(memory.read, buffers=program.buffers)
        self._program, self._flow, self._corners, self._observe = program, flow, corners, observe
        self._ids = np.unravel_index(ids, program.grid, order="F")
        self._values: dict[Value, Integers | Descriptor | None] = {}
        self._iteration: tuple[int, ...] = ()
        self._size = len(ids)
        self.executions: dict[Block, ExecutionCounts] = defaultdict(lambda: np.zeros(self._size))
        self.assumptions: dict[Operation, str] = {}

    def run(self, kernel: Operation) -> None:
        parameters = kernel.body().arguments
        if len(parameters) != len(self._program.arguments):
            raise IRError(f"the IR takes {len(parameters)} arguments, not {len(self._program.arguments)}")
        given = [
            scalar(memory.address_of(value) if isinstance(value, Pointer) else int(value))
            if not parameter.type.is_float
            else Integers(floats.as_bits([value]), loaded=True)
            for parameter, value in zip(parameters, self._program.arguments, strict=True)
        ]
        state: State = list(given)
        for position, parameter in enumerate(parameters):
            if parameter.type.descriptor:
                state[position] = Descriptor.of(given[position:], len(parameter.type.shape))
        self._function(kernel.regions[0], state, np.ones(self._size))

    def _function(self, blocks: list[Block], arguments: State, weights: ExecutionCounts) -> State:
        """Run blocks that are joined by forward branches, which is what an early `return` becomes."""
        arrivals = {blocks[0].label: (arguments, weights)}
        returned: State = []
        for block in in_running_order(blocks):
            if block.label not in arrivals:
                continue
            arguments, weights = arrivals[block.label]
            returned = self._block(block, arguments, weights)
            end = block.operations[-1]
            taken = self._taken_probability(end) if end.name == "cf.cond_br" else np.ones(1)
            for (label, passed), share in zip(end.successors, (taken, 1 - taken), strict=False):
                state, arriving = self._state(passed), weights * share
                if label in arrivals:
                    state = _choose(arriving > 0, state, arrivals[label][0])
                    arriving = arriving + arrivals[label][1]
                arrivals[label] = state, arriving
        return returned

    def _block(self, block: Block, arguments: State, weights: ExecutionCounts) -> State:
        """Run a block and return the operands of its last operation."""
        self._values.update(zip(block.arguments, arguments, strict=False))
        self.executions[block] += weights
        for operation in block.operations:
            self._values.update(zip(operation.results, self._step(operation, weights), strict=False))
        return self._state(block.operations[-1].operands) if block.operations else []

    def _step(self, operation: Operation, weights: ExecutionCounts) -> State:
        name = operation.name
        if name in ACCESSES:
            return [self._access(operation, weights)]
        match name:
            case "scf.for":
                return self._for(operation, weights)
            case "scf.while":
                return self._while(operation, weights)
            case "scf.if":
                return self._if(operation, weights)
            case "tt.call" if operation.regions:
                return self._function(operation.regions[0], self._state(operation.operands), weights)
        if not operation.results or operation.results[0] not in self._flow.steering:
            return []
        operands = [self._integers(value) for value in operation.operands]
        match name:
            case "tt.get_program_id":
                return [derived(self._ids["xyz".index(operation.keyword)])]
            case "tt.get_num_programs":
                return [scalar(self._program.grid["xyz".index(operation.keyword)])]
            case "tt.make_tensor_descriptor":
                return [Descriptor.of(operands, len(operation.results[0].type.shape))]
        if any(value.type.is_float for value in (*operation.operands, *operation.results)):
            return [_with_floats(operation, operands, self._corners)]
        result = integers.evaluate(operation, operands, self._corners)
        if name in _MAY_OVERFLOW and result.known:
            result = replace(result, data=integers.wrapped(result.data, operation.results[0].type))
        return [result]

    def _access(self, operation: Operation, weights: ExecutionCounts) -> Integers | None:
        target = self._values.get(operation.operands[0])
        if operation.name in DESCRIPTOR_ACCESSES and isinstance(target, Descriptor):
            starts = [self._integers(value) for value in operation.operands[1 : 1 + len(target.sizes)]]
            addresses, mask = target.tile(operation.operands[0].type, starts, self._corners)
        else:
            addresses, guard = self._integers(operation.operands[0]), mask_of(operation)
            mask = self._integers(guard) if guard else derived(np.ones((1,) * addresses.data.ndim))
        if weights.any():
            self._observe(MemoryEvent(operation, addresses, mask, weights, self._iteration))
        result = operation.results[0] if operation.results else None
        if result not in self._flow.steering or result is None or result.type.is_float:
            return None
        if not addresses.known or operation.name != "tt.load":
            return placeholder(result.type)
        loaded = self._read(addresses, result.type)
        other = self._integers(operation.operands[2]).data if len(operation.operands) > 2 else 0
        return derived(np.where(mask.data, loaded.data, other), loaded, mask)

    def _if(self, operation: Operation, weights: ExecutionCounts) -> State:
        taken = self._taken_probability(operation)
        then = self._block(operation.body(), [], weights * taken)
        if len(operation.regions) == 1:
            return []
        otherwise = self._block(operation.body(1), [], weights * (1 - taken))
        chosen = _choose(taken > 0, then[: len(operation.results)], otherwise)
        return chosen if operation not in self.assumptions else _as_unknown(chosen)

    def _taken_probability(self, branch: Operation) -> ExecutionCounts:
        condition = self._integers(branch.operands[0])
        if condition.known:
            return np.where(condition.data, 1.0, 0.0)
        self.assumptions[branch] = "a branch depends on unknown data: assumed taken half the time"
        return np.full(1, 0.5)

    def _for(self, loop: Operation, weights: ExecutionCounts) -> State:
        start, stop, step = (self._integers(value) for value in loop.operands[:3])
        trips = np.maximum(0, -((start.data - stop.data) // np.where(step.data == 0, 1, step.data)))
        if not (start.known and stop.known and step.known):
            trips = self._assume_trips(loop)

        def iterate(index: Array, state: State, share: ExecutionCounts) -> State:
            counter = derived(start.data + index * step.data, start, step)
            return self._block(loop.body(), [counter, *state], share)[: len(state)]

        return self._sample(iterate, self._state(loop.operands[3:]), trips, weights)

    def _while(self, loop: Operation, weights: ExecutionCounts) -> State:
        idle = np.zeros(self._size)

        def test(state: State, share: ExecutionCounts = idle) -> tuple[Integers, State]:
            passed = self._block(loop.body(), state, share)[1:]
            return self._integers(loop.yielded()[0]), passed

        def iterate(_: Array, state: State, share: ExecutionCounts) -> State:
            return self._block(loop.body(1), test(state, share)[1], share)

        zero = np.zeros(1, dtype=np.int64)
        initial = self._state(loop.operands)
        second = iterate(zero, initial, idle)
        if not (test(initial)[0].known and test(second)[0].known):
            final = self._sample(iterate, initial, self._assume_trips(loop), weights)
        elif _same(iterate(zero, second, idle), _extrapolate(initial, second, zero + 2)):
            trips = _first_false(lambda index: test(_extrapolate(initial, second, index))[0].data)
            if (trips[weights > 0] if len(trips) > 1 else trips).max(initial=0) >= MAX_ITERATIONS:
                trips = self._assume_trips(loop)
            final = self._sample(iterate, initial, trips, weights)
        else:
            final, running = initial, np.ones(self._size, dtype=bool)
            for _ in range(MAX_STEPPED_ITERATIONS):
                running = running & (test(final)[0].data != 0)
                if not running.any():
                    break
                final = _choose(running, iterate(zero, final, weights * running), final)
            else:
                self.assumptions[loop] = f"a loop was followed for only {MAX_STEPPED_ITERATIONS} iterations"
        return test(final, weights)[1]

    def _assume_trips(self, loop: Operation) -> Array:
        self.assumptions[loop] = f"a loop's length depends on unknown data: assumed {ASSUMED_ITERATIONS}"
        return np.array([ASSUMED_ITERATIONS])

    def _sample(
        self,
        iterate: Callable[[Array, State, ExecutionCounts], State],
        initial: State,
        trips: Array,
        weights: ExecutionCounts,
    ) -> State:
        """Run a loop's first, middle and last iteration, and return the state that it ends in."""
        outer = self._iteration
        self._iteration = (*outer, 0)
        second = iterate(trips * 0, initial, weights * (trips > 0))
        final = _choose(trips > 0, second, initial)
        samples = ((trips // 2, np.maximum(trips - 2, 0)), (np.maximum(trips - 1, 0), trips > 1))
        steady = True
        for position, (index, share) in enumerate(samples, 1):
            if share.any():
                self._iteration = (*outer, position)
                state = _extrapolate(initial, second, index)
                after = iterate(index, state if steady else _as_unknown(state), weights * share)
                steady = steady and _same(after, _extrapolate(initial, second, index + 1))
                final = _choose(share > 0, after, final)
        self._iteration = outer
        return final

    def _state(self, values: Sequence[Value]) -> State:
        return [self._values.get(value) for value in values]

    def _integers(self, value: Value) -> Integers:
        found = self._values.get(value)
        return found if isinstance(found, Integers) else placeholder(value.type)


def _with_floats(operation: Operation, operands: list[Integers], corners: bool) -> Integers:
    """A loaded float counts as zero, so a coordinate with a loaded displacement stays where it was."""
    kind, known = operation.results[0].type, all(operand.known for operand in operands)
    if operation.name in (*VIEWS, "arith.select"):
        return integers.evaluate(operation, operands, corners)
    values = floats.evaluate(operation, [operand.data for operand in operands])
    if values is None or (kind.bits == 1 and not known):
        return placeholder(kind)
    if not kind.is_float:
        values = np.where(abs(values.astype(float)) < 2**40, values, 0)  # From a NaN or an infinity.
    return Integers(values, known, loaded=True)


def _combine(first: State, second: State, merge: Callable[[Array, Array], Array]) -> State:
    return [
        derived(merge(one.data, other.data), one, other)
        if isinstance(one, Integers) and isinstance(other, Integers)
        else one or other
        for one, other in zip(first, second, strict=False)
    ]


def _choose(condition: NDArray[np.bool_], chosen: State, otherwise: State) -> State:
    if condition.all():
        return chosen
    return _combine(chosen, otherwise, lambda one, other: np.where(per_program(condition, one), one, other))


def _extrapolate(initial: State, second: State, steps: Array) -> State:
    return _combine(initial, second, lambda one, other: one + (other - one) * per_program(steps, one))


def _as_unknown(state: State) -> State:
    return [Integers(item.data, known=False) if isinstance(item, Integers) else item for item in state]


def _same(first: State, second: State) -> bool:
    return all(
        (one.data == other.data).all()
        for one, other in zip(first, second, strict=False)
        if isinstance(one, Integers) and isinstance(other, Integers) and one.known and other.known
    )


def _first_false(holds: Callable[[Array], Array]) -> Array:
    """For each program, the first index at which a condition fails, given that it then stays false."""
    low, high = np.zeros(1, dtype=np.int64), np.full(1, MAX_ITERATIONS)
    while (low < high).any():
        middle = (low + high) // 2
        going = (holds(middle) != 0) & (low < high)
        low, high = np.where(going, middle + 1, low), np.where(going, high, middle)
    return low
