"""Runs a batch of programs of a kernel's IR side by side, as a GPU runs the threads of a warp.

Every array has a leading axis with a row for each program, or one row for all. Where programs take different
branches or loop for different lengths, all run together, and a mask says which of them take part.
"""

from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from perfmodel.analysis.floats import as_bits, as_floats, within_range
from perfmodel.analysis.integers import Array, Integers, per_program, scalar
from perfmodel.analysis.memory import Descriptor, address_of, buffer_numbers
from perfmodel.emulation.folds import fold
from perfmodel.emulation.memory import Access, Memory, OutOfWork
from perfmodel.emulation.operations import compute, is_opaque, whole
from perfmodel.ir.dataflow import ACCESSES, DESCRIPTOR_ACCESSES, FOLDS, in_running_order, mask_of
from perfmodel.ir.syntax import Block, IRError, Operation, Type, Value
from perfmodel.program import Pointer, Program

OPERATION_ELEMENTS = 4000
"""The elements that take as long to compute as an operation takes to interpret."""
ACCESS_COST = 4
"""How many elements of arithmetic one element of a load or a store costs."""
_NO_EFFECT = (
    *("assert", "print", "barrier", "assume", "yield", "condition", "return", "br", "cond_br"),
    *("grid_dependency_wait", "grid_dependency_launch_dependents"),
)
_ALL = np.ones(1, dtype=bool)

State = list[Any]
"""Arrays and descriptors. A value that lies outside the slice being run is None."""
Mask = NDArray[np.bool_]
"""Which programs take part: an entry for each, or one for all."""


@dataclass(frozen=True)
class Settings:
    only: Container[Operation] | None = None
    """A slice from `address_slice`. Stores then write zeros."""
    bounds_floats: bool = False
    """Whether floats overflow and underflow as they do at their own width."""
    watched: Container[Operation] = ()
    """The operations whose largest results are noted."""
    forced_branches: Mapping[str, bool] = field(default_factory=dict)
    """By source line, the branches that go one way whatever their condition."""


class Emulator:
    """`allowance` counts elements computed, so the outcome does not depend on the machine's speed."""

    def __init__(
        self,
        program: Program,
        kernel: Operation,
        memory: Memory,
        allowance: int,
        settings: Settings = Settings(),
    ) -> None:
        self._program = program
        self._kernel = kernel
        self._memory = memory
        self._settings = settings
        self._sites = {operation: site for site, operation in enumerate(kernel.walk())}
        self._values: dict[Value, Any] = {}
        self._ids: Array = np.zeros((0, 3), dtype=np.int64)
        self._programs_run = 0
        self.allowance = allowance
        self.made_up_functions = False
        self.peaks: dict[Operation, float] = {}
        self.branches_taken: set[tuple[str, bool]] = set()
        """The source line of each branch, with each way that some program went."""

    def run(self, ids: Array) -> None:
        """Run the programs with these ids, which have three columns. Raises OutOfWork or IRError."""
        self._ids = ids
        parameters = self._kernel.body().arguments
        pairs = zip(parameters, self._program.arguments, strict=True)
        given = [_argument(parameter, value) for parameter, value in pairs]
        state = [
            _descriptor(given[position:], parameter.type) if parameter.type.descriptor else given[position]
            for position, parameter in enumerate(parameters)
        ]
        with np.errstate(all="ignore"):
            self._function(self._kernel.regions[0], state, _ALL)
        self._programs_run += len(ids)

    def _charge(self, elements: int) -> None:
        self.allowance -= elements
        if self.allowance < 0:
            raise OutOfWork

    def _function(self, blocks: list[Block], arguments: State, active: Mask) -> State:
        """Run blocks that are joined by forward branches, which is what an early `return` becomes."""
        arrivals = {blocks[0].label: (arguments, active)}
        returned: State = []
        for block in in_running_order(blocks):
            if block.label not in arrivals:
                continue
            arguments, active = arrivals.pop(block.label)
            operands = self._block(block, arguments, active)
            end = block.operations[-1]
            if not end.successors:
                returned = _merged(active, operands, returned) if returned else operands
                continue
            sides = self._sides(end, operands[0], active) if end.name == "cf.cond_br" else [active]
            for (label, passed), arriving in zip(end.successors, sides, strict=True):
                state = [self._values.get(value) for value in passed]
                if label in arrivals and arriving.any():
                    earlier_state, earlier_programs = arrivals[label]
                    arrivals[label] = _merged(arriving, state, earlier_state), arriving | earlier_programs
                elif arriving.any():
                    arrivals[label] = state, arriving
        return returned

    def _block(self, block: Block, arguments: State, active: Mask) -> State:
        """Run a block, and return the operands of its last operation."""
        values = self._values
        only = self._settings.only
        values.update(zip(block.arguments, arguments, strict=False))
        for operation in block.operations:
            if only is None or operation in only:
                results = self._step(operation, [values.get(value) for value in operation.operands], active)
                values.update(zip(operation.results, results, strict=False))
                self._charge(OPERATION_ELEMENTS + (getattr(results[0], "size", 0) if results else 0))
        return [values.get(value) for value in block.operations[-1].operands] if block.operations else []

    def _step(self, operation: Operation, operands: State, active: Mask) -> State:
        match operation.name:
            case name if name in ACCESSES:
                return [self._access(operation, operands, active)]
            case "scf.for":
                return self._for(operation, operands, active)
            case "scf.while":
                return self._while(operation, operands, active)
            case "scf.if":
                return self._if(operation, operands[0], active)
            case "tt.call":
                return self._function(operation.regions[0], operands, active)
            case "tt.get_program_id":
                return [self._ids[:, "xyz".index(operation.keyword)]]
            case "tt.get_num_programs":
                return [np.array([self._program.grid["xyz".index(operation.keyword)]])]
            case "tt.make_tensor_descriptor":
                return [_descriptor(operands, operation.results[0].type)]
            case name if not operation.results:
                if not name.endswith(_NO_EFFECT):
                    raise IRError(f"{name} cannot be emulated")
                return []
        if not any(result.users for result in operation.results):
            return []
        return self._compute(operation, operands, active)

    def _compute(self, operation: Operation, operands: State, active: Mask) -> State:
        if operation.name in FOLDS:
            self._charge(sum(operand.size for operand in operands))
            results = fold(operation, operands, lambda pairs: self._block(operation.body(), pairs, _ALL))
        elif any(value.type.descriptor for value in operation.operands):
            raise IRError(f"{operation.name} of a descriptor cannot be emulated")
        else:
            self.made_up_functions |= is_opaque(operation)
            results = compute(operation, operands)
        if operation in self._settings.watched:
            self._note_peak(operation, results[0], active)
        if self._settings.bounds_floats:
            pairs = zip(results, operation.results, strict=True)
            return [within_range(data, value.type) for data, value in pairs]
        return results

    def _note_peak(self, operation: Operation, result: Array, active: Mask) -> None:
        magnitudes = abs(as_floats(result[active] if len(result) == len(active) else result))
        peak = float(np.max(magnitudes, initial=0.0, where=np.isfinite(magnitudes)))
        self.peaks[operation] = max(peak, self.peaks.get(operation, 0.0))

    def _sides(self, branch: Operation, condition: Array, active: Mask) -> list[Mask]:
        """Return the programs for which a branch's condition holds, and those for which it fails."""
        holds = condition != 0
        if branch.line in self._settings.forced_branches:
            holds = np.full(1, self._settings.forced_branches[branch.line])
        sides = [active & holds, active & ~holds]
        ways = zip((True, False), sides, strict=True)
        self.branches_taken.update((branch.line, way) for way, programs in ways if programs.any())
        return sides

    def _if(self, operation: Operation, condition: Array, active: Mask) -> State:
        results: State = []
        for region, programs in zip(
            operation.regions, self._sides(operation, condition, active), strict=False
        ):
            if programs.any():
                yielded = self._block(region[0], [], programs)[: len(operation.results)]
                results = _merged(programs, yielded, results) if results else yielded
        return results

    def _for(self, loop: Operation, operands: State, active: Mask) -> State:
        start, stop, step = operands[:3]
        state = operands[3:]
        trips = np.where(active, -((start - stop) // np.where(step == 0, 1, step)), 0)
        all_run_until = int(np.where(active, trips, trips.max()).min())
        for trip in range(int(trips.max())):
            self._charge(OPERATION_ELEMENTS)
            running = active if trip < all_run_until else trips > trip
            after = self._block(loop.body(), [start + trip * step, *state], running)[: len(state)]
            state = after if trip < all_run_until else _merged(running, after, state)
        return state

    def _while(self, loop: Operation, state: State, active: Mask) -> State:
        results: State = []
        while True:
            self._charge(OPERATION_ELEMENTS)
            condition, *passed = self._block(loop.body(), state, active)
            results = _merged(active, passed, results) if results else passed
            active = active & (condition != 0)
            if not active.any():
                return results
            state = self._block(loop.body(1), passed, active)

    def _access(self, operation: Operation, operands: State, programs: Mask) -> Array | None:
        target = operation.operands[0].type
        kind = Type(target.shape, target.element)
        addresses, mask = self._addresses(operation, operands)
        shape = (len(self._ids), *kind.shape)
        self._charge(ACCESS_COST * len(self._ids) * kind.elements)
        addresses = np.broadcast_to(addresses, shape)
        active = (mask != 0) & per_program(programs, addresses)
        has_other = operation.name == "tt.load" and len(operands) > 2
        result = operands[2] if has_other else np.zeros((1,) * len(shape), dtype=np.int64)
        for part in _by_buffer(addresses, active, operands[0]):
            select = _selector(part, shape)
            access = Access(
                site=self._sites[operation],
                kind=kind,
                addresses=select(addresses),
                active=np.broadcast_to(part, shape),
                atomic=operation.keyword if ACCESSES[operation.name] == "atomic" else "",
                first_program=self._programs_run,
            )
            loaded = self._transfer(operation, access, operands, select)
            if loaded is not None and loaded.size == addresses.size:
                result = loaded.reshape(shape)
            elif loaded is not None:
                result = np.broadcast_to(result, shape).copy()
                result[access.active] = loaded
        if not operation.results:
            return None
        return whole(result, kind).reshape(len(result), *operation.results[0].type.shape)

    def _addresses(self, operation: Operation, operands: State) -> tuple[Array, Array]:
        """Return the addresses of an access, and its mask."""
        target = operation.operands[0].type
        if operation.name in DESCRIPTOR_ACCESSES:
            starts = list(map(Integers, operands[1 : 1 + len(target.shape)]))
            addresses, mask = operands[0].tile(target, starts, corners=False)
            return addresses.data, mask.data
        guard = mask_of(operation)
        return operands[0], self._values[guard] if guard else np.ones((1,) * operands[0].ndim, np.int64)

    def _transfer(
        self, operation: Operation, access: Access, operands: State, select: Callable[[Array], Array]
    ) -> Array | None:
        """Perform an access, and return what it loads."""

        def given(position: int) -> Array:
            if operands[position] is None:
                return np.zeros(len(access.addresses), dtype=np.int64)
            tile = whole(operands[position], operation.operands[position].type)
            return select(tile.reshape(len(tile), *access.kind.shape))

        if ACCESSES[operation.name] == "load":
            return self._memory.load(access)
        if operation.name == "tt.atomic_cas":
            before = self._memory.load(access)
            self._memory.store(access, np.where(before == given(1), given(2), before))
            return before
        values = given(-1 if operation.name in DESCRIPTOR_ACCESSES else 1)
        if access.atomic:
            return self._memory.update(access, values)
        self._memory.store(access, values)
        return None


def _argument(parameter: Value, value: Pointer | int | float) -> Array:
    if isinstance(value, Pointer):
        return scalar(address_of(value)).data
    return as_bits([value]) if parameter.type.is_float else scalar(int(value)).data


def _descriptor(parts: Sequence[Array], kind: Type) -> Descriptor:
    return Descriptor.of(list(map(Integers, parts)), len(kind.shape))


def _merged(programs: Mask, chosen: State, others: State) -> State:
    """Return `chosen` in the rows of `programs`, and `others` in the remaining rows."""
    if programs.all():
        return chosen

    def merge(new: Any, old: Any) -> Any:
        if new is old or new is None or old is None:
            return old if new is None else new
        if isinstance(new, Descriptor):
            raise IRError("descriptors that differ between branches cannot be emulated")
        return np.where(per_program(programs, new), new, old)

    return [merge(new, old) for new, old in zip(chosen, others, strict=True)]


def _selector(active: Mask, shape: tuple[int, ...]) -> Callable[[Array], Array]:
    """Return a function that gives the active elements of a tile, flat."""
    if active.all():
        return lambda tile: np.broadcast_to(tile, shape).ravel()
    return lambda tile: np.broadcast_to(tile, shape)[np.broadcast_to(active, shape)]


def _by_buffer(addresses: Array, active: Mask, target: Any) -> list[Mask]:
    """Split the active elements by buffer, as a pointer may be chosen from several."""
    if not active.any():
        return []
    if isinstance(target, Descriptor) or buffer_numbers(target.min()) == buffer_numbers(target.max()):
        return [active]
    numbers = buffer_numbers(addresses)
    present = np.unique(numbers[np.broadcast_to(active, numbers.shape)])
    return [active & (numbers == number) for number in present]
