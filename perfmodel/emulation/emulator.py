"""Runs whole programs of a kernel's IR, one after another."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from perfmodel.analysis.floats import as_bits
from perfmodel.analysis.integers import Array, Integers, scalar
from perfmodel.analysis.memory import Descriptor, address_of
from perfmodel.emulation.operations import compute, is_opaque, whole
from perfmodel.emulation.virtual_memory import Memory, VirtualMemory
from perfmodel.ir.dataflow import ACCESSES, DESCRIPTOR_ACCESSES, mask_of
from perfmodel.ir.syntax import Block, IRError, Operation, Type, Value
from perfmodel.program import Pointer, Program

OPERATION_ELEMENTS = 4000
"""The elements that take as long to compute as an operation takes to interpret."""
_NO_EFFECT = ("assert", "print", "barrier", "assume", "yield", "condition", "return", "br", "cond_br")

State = list[Any]
"""Arrays, and descriptors."""


class OutOfWork(Exception):
    """The allowance is spent."""


class Emulator:
    """`allowance` counts elements computed, so the outcome does not depend on the machine's speed."""

    def __init__(
        self, program: Program, kernel: Operation, allowance: int, memory: Memory | None = None
    ) -> None:
        self._program, self._kernel, self.allowance = program, kernel, allowance
        self.virtual = VirtualMemory(program.buffers, self._charge)
        self.memory = memory or self.virtual
        self.made_up_functions = False
        self._values: dict[Value, Any] = {}
        self._ids: Sequence[int] = ()

    def run(self, ids: Sequence[int]) -> None:
        """Run the program with these three ids. Raises OutOfWork or IRError."""
        self._ids, parameters = ids, self._kernel.body().arguments
        given = [
            as_bits([value])
            if parameter.type.is_float
            else scalar(address_of(value) if isinstance(value, Pointer) else int(value)).data
            for parameter, value in zip(parameters, self._program.arguments, strict=True)
        ]
        state = [
            _descriptor(given[position:], parameter.type) if parameter.type.descriptor else given[position]
            for position, parameter in enumerate(parameters)
        ]
        self._function(self._kernel.regions[0], state)

    def _charge(self, elements: int) -> None:
        self.allowance -= elements
        if self.allowance < 0:
            raise OutOfWork

    def _function(self, blocks: list[Block], arguments: State) -> State:
        block = blocks[0]
        while True:
            returned, end = self._block(block, arguments), block.operations[-1]
            if not end.successors:
                return returned
            label, passed = end.successors[end.name == "cf.cond_br" and not returned[0].item()]
            block = {other.label: other for other in blocks}[label]
            arguments = [self._values[value] for value in passed]

    def _block(self, block: Block, arguments: State) -> State:
        """Run a block, and return the operands of its last operation."""
        operands: State = []
        self._values.update(zip(block.arguments, arguments, strict=False))
        self._charge(OPERATION_ELEMENTS * (1 + len(block.operations)))
        for operation in block.operations:
            operands = [self._values[value] for value in operation.operands]
            results = self._step(operation, operands)
            self._values.update(zip(operation.results, results, strict=False))
            self._charge(getattr(results[0], "size", 0) if results else 0)
        return operands

    def _step(self, operation: Operation, operands: State) -> State:
        match operation.name:
            case name if name in ACCESSES:
                return [self._access(operation, operands)]
            case "scf.for":
                state = operands[3:]
                for index in range(*(bound.item() for bound in operands[:3])):
                    state = self._block(operation.body(), [np.array([index]), *state])[: len(state)]
                return state
            case "scf.while":
                while (tested := self._block(operation.body(), operands))[0].item():
                    operands = self._block(operation.body(1), tested[1:])
                return tested[1:]
            case "scf.if":
                region = int(not operands[0].item())
                runs = region < len(operation.regions)
                return self._block(operation.body(region), [])[: len(operation.results)] if runs else []
            case "tt.call":
                return self._function(operation.regions[0], operands)
            case "tt.reduce" | "tt.scan":
                return self._fold(operation, operands)
            case "tt.get_program_id" | "tt.get_num_programs" as name:
                source = self._ids if name == "tt.get_program_id" else self._program.grid
                return [np.array([source["xyz".index(operation.keyword)]])]
            case "tt.make_tensor_descriptor":
                return [_descriptor(operands, operation.results[0].type)]
            case name if not operation.results:
                if not name.endswith(_NO_EFFECT):
                    raise IRError(f"{name} cannot be emulated")
                return []
        if any(value.type.descriptor for value in operation.operands):
            raise IRError(f"{operation.name} of a descriptor cannot be emulated")
        self.made_up_functions |= is_opaque(operation)
        return compute(operation, operands)

    def _access(self, operation: Operation, operands: State) -> Array:
        target, guard, name = operation.operands[0].type, mask_of(operation), operation.name
        kind, action = Type(target.shape, target.element), ACCESSES[name]
        if name in DESCRIPTOR_ACCESSES:
            starts = list(map(Integers, operands[1 : 1 + len(target.shape)]))
            addresses, mask = (part.data for part in operands[0].tile(target, starts, corners=False))
        else:
            addresses, mask = operands[0], self._values[guard] if guard else np.ones(1, dtype=np.int64)
        active = whole(mask != 0, kind)
        addresses = whole(addresses, kind)[active]
        self._charge(4 * kind.elements)

        def given(position: int) -> Array:
            return whole(operands[position], operation.operands[position].type).reshape(active.shape)[active]

        has_other = name == "tt.load" and len(operands) > 2
        result = whole(operands[2], kind).copy() if has_other else np.zeros(active.shape, dtype=np.int64)
        if not len(addresses):
            pass
        elif action == "load":
            result[active] = self.memory.load(addresses, kind)
        elif name == "tt.atomic_cas":
            result[active] = before = self.memory.load(addresses, kind)
            self.memory.store(addresses, np.where(before == given(1), given(2), before), kind)
        else:
            values = given(-1 if name in DESCRIPTOR_ACCESSES else 1)
            if action == "store":
                self.memory.store(addresses, values, kind)
            else:
                result[active] = self.memory.update(operation.keyword, addresses, values, kind)
        return result.reshape(1, *operation.results[0].type.shape) if operation.results else result

    def _fold(self, operation: Operation, operands: State) -> State:
        """A reduction joins neighbours in a tree. A scan is that of Hillis and Steele (1986)."""
        axis, kind = (operation.integer("axis") or 0) + 1, operation.operands[0].type
        order = slice(None, None, -1 if operation.word("reverse") == "true" else 1)
        parts = [np.moveaxis(whole(data, kind), axis, 0)[order] for data in operands]

        def combine(earlier: slice, later: slice) -> State:
            flat = [part[side].ravel() for side in (earlier, later) for part in parts]
            joined = self._block(operation.body(), flat)
            return [np.broadcast_to(data, flat[0].shape).reshape(-1, *parts[0].shape[1:]) for data in joined]

        if operation.name == "tt.reduce":
            while len(parts[0]) > 1:
                parts = combine(slice(0, None, 2), slice(1, None, 2))
            return [part[0] for part in parts]
        for step in (2**power for power in range((len(parts[0]) - 1).bit_length())):
            joined = combine(slice(None, -step), slice(step, None))
            parts = [np.concatenate([part[:step], new]) for part, new in zip(parts, joined, strict=True)]
        return [np.moveaxis(part[order], 0, axis) for part in parts]


def _descriptor(parts: Sequence[Array], kind: Type) -> Descriptor:
    return Descriptor.of(list(map(Integers, parts)), len(kind.shape))
