"""Follows each value that a CUDA or HIP kernel loads to where it is used: a taint analysis of registers.

The result, a `DataUses`, says for each buffer whether it holds lengths, indices and so on. From that, inputs
are chosen that could tell two configurations of the kernel apart.

Most questions are answered in one way. The registers of some kind, such as all addresses, are followed
backwards as far as the loads from global memory. A buffer has that use if one of its loads is reached. The
order of instructions is ignored. All of shared memory counts as one register, named "shared", which every
store to it writes and every load from it reads. So does local memory, named "local".
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from perfmodel.equivalence.emulated import ACCESS_PHRASES
from perfmodel.equivalence.inputs import ORDINARY_FLOAT, BufferUse, DataUses
from perfmodel.ir.syntax import Type
from perfmodel.program import Buffer, Pointer
from perfmodel.threads.code import ACCESSES, ON_CHIP_SPACES, Instruction, Operand, ThreadCode
from perfmodel.threads.memory import ThreadProgram, variable_buffer_name
from perfmodel.threads.operations import COMPARISONS

_FUNCTIONS = ("sqrt", "rsqrt", "sin", "cos", "tanh", "ex2", "lg2", "exp", "log")
_STEEP_FUNCTIONS = ("ex2", "exp", "lg2", "log")
"""The functions that can turn moderate operands into an infinite result."""
_PIECEWISE = (*COMPARISONS, "min", "max", "abs")


class ThreadTaint:
    """An analysis of where the data of one kernel come from and go to.

    `buffers` are the launch's, followed by one for each global variable of the kernel.
    """

    def __init__(self, code: ThreadCode, program: ThreadProgram, buffers: Sequence[Buffer]) -> None:
        self._buffers = buffers
        self._arguments = dict(zip(code.parameters, program.arguments, strict=True))
        self._instructions: list[Instruction] = []
        self._branch_flags: list[str] = []
        for block in code.blocks.values():
            self._instructions += block.instructions
            self._branch_flags += [flag for flag, _ in block.exits]
        self._accesses = [step for step in self._instructions if step.operation in ACCESSES]
        self._float_instructions = [step for step in self._instructions if step.kind.is_float]

        self._definitions: dict[Operand, list[Instruction]] = defaultdict(list)
        """The instructions that write each register."""
        for instruction in self._instructions:
            for register in instruction.results:
                self._definitions[register].append(instruction)
            if instruction.operation in ("store", "atomic") and instruction.space in ON_CHIP_SPACES:
                self._definitions[instruction.space].append(instruction)

        self._global_accesses: list[tuple[Instruction, int]] = []
        """Each access to global memory, with the index of a buffer that it may touch."""
        for access in self._accesses:
            self._global_accesses += [(access, buffer_index) for buffer_index in self._buffers_of(access)]

    def uses(self) -> DataUses:
        """Summarise what the kernel does with its data."""
        return DataUses(
            buffers=tuple(self._buffer_uses()),
            free_scalars=tuple(self._zero_float_arguments()),
            is_piecewise=any(step.operation in _PIECEWISE for step in self._float_instructions),
            depends_on_order=self._reads_result_of_atomic(),
        )

    def structure(self) -> frozenset[str]:
        """Return phrases for what the code does, which do not depend on how its work is divided."""
        phrases = set()
        for access, buffer_index in self._global_accesses:
            phrases.add(f"{ACCESS_PHRASES[access.operation]} `{self._buffers[buffer_index].name}`")
        for instruction in self._float_instructions:
            if instruction.operation in _FUNCTIONS:
                phrases.add(f"`{instruction.operation}`")
        return frozenset(phrases)

    def write_slice(self) -> set[Operand]:
        """Return the registers that decide where the kernel writes."""
        roots: list[Operand] = list(self._branch_flags)
        for access in self._accesses:
            if access.operation != "load":
                roots += [access.base_address, access.guard]
        return self._sources(roots, past_loads=True)

    def _sources(self, registers: Iterable[Operand], past_loads: bool = False) -> set[Operand]:
        """Return the registers that the given ones are computed from, back to the loads from global memory.

        With `past_loads`, the addresses of loads and the guards of instructions are followed too. The result
        is then all that must be computed to get the given registers.
        """
        seen = set()
        waiting = list(registers)
        while waiting:
            register = waiting.pop()
            if register in seen:
                continue
            seen.add(register)
            for instruction in self._definitions.get(register, ()):
                if past_loads or instruction.operation not in ACCESSES:
                    waiting += instruction.operands
                if past_loads:
                    waiting.append(instruction.guard)
                if instruction.space in ON_CHIP_SPACES:
                    waiting += [instruction.space, *instruction.stored_values]
                if instruction.shuffle:
                    _, lane_operand = instruction.shuffle
                    waiting.append(lane_operand)
        return seen

    def _buffers_of(self, access: Instruction) -> list[int]:
        """Return the indices of the buffers whose pointer or symbol an access's address is computed from."""
        if access.space in ON_CHIP_SPACES:
            return []
        source_names = [source for source in self._sources([access.base_address]) if isinstance(source, str)]
        arguments = [self._arguments.get(name) for name in source_names]
        buffer_indices = {argument.buffer for argument in arguments if isinstance(argument, Pointer)}

        variable_names = {variable_buffer_name(name) for name in source_names}
        buffer_indices |= {
            index for index, buffer in enumerate(self._buffers) if buffer.name in variable_names
        }
        return sorted(buffer_indices)

    def _buffer_uses(self) -> Iterator[BufferUse]:
        """Yield the use of each buffer that is loaded from and whose type of element is known."""
        global_writes = []
        loads_by_buffer: dict[int, list[Instruction]] = defaultdict(list)
        for access, buffer_index in self._global_accesses:
            if access.operation == "load":
                loads_by_buffer[buffer_index].append(access)
            else:
                global_writes.append(access)

        guards = [step.guard for step in self._instructions]
        select_flags = [step.operands[2] for step in self._instructions if step.operation == "select"]
        steep_calls = [step for step in self._float_instructions if step.operation in _STEEP_FUNCTIONS]
        addressing = self._sources(access.base_address for access in self._accesses)
        placing_writes = self._sources(write.base_address for write in global_writes)
        limiting = self._sources([*self._branch_flags, *guards])
        selecting = self._sources(select_flags)
        amplified = self._sources(call.operands[0] for call in steep_calls)

        for buffer_index, loads in sorted(loads_by_buffer.items()):
            buffer = self._buffers[buffer_index]
            loaded = _results_of(loads)
            if not (loaded and buffer.element):
                continue
            kind = Type((), buffer.element)
            yield BufferUse(
                name=buffer.name,
                is_float=kind.is_float,
                bits=kind.bits,
                addresses=not addressing.isdisjoint(loaded),
                limits=not limiting.isdisjoint(loaded),
                selects=not selecting.isdisjoint(loaded),
                places_writes=not placing_writes.isdisjoint(loaded),
                load_sites=len(loads),
                amplifiers=() if amplified.isdisjoint(loaded) else ("an exponential or a logarithm",),
            )

    def _reads_result_of_atomic(self) -> bool:
        atomic_results = _results_of(access for access in self._accesses if access.operation == "atomic")
        return any(not atomic_results.isdisjoint(step.operands) for step in self._instructions)

    def _zero_float_arguments(self) -> Iterator[tuple[int, int]]:
        """Yield the position of each float argument that is zero, with the bits of an ordinary number for it.

        A zero hides the term that it multiplies. An argument has no type here, so it is taken for a float if
        no address or branch depends on it, and a float instruction reads it or a value made directly from it.
        """
        addresses = [access.base_address for access in self._accesses]
        steering = self._sources([*addresses, *self._branch_flags])
        for position, (parameter, argument) in enumerate(self._arguments.items()):
            if argument != 0 or parameter in steering:
                continue
            copies = _results_of(step for step in self._instructions if parameter in step.operands)
            copies.add(parameter)
            float_users = [step for step in self._float_instructions if not copies.isdisjoint(step.operands)]
            if float_users and float_users[0].kind.bits >= 32:
                size_bytes = float_users[0].kind.bits // 8
                yield position, np.array(ORDINARY_FLOAT, f"f{size_bytes}").view(f"i{size_bytes}").item()


def _results_of(instructions: Iterable[Instruction]) -> set[str]:
    return {result for instruction in instructions for result in instruction.results}
