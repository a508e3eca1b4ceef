"""Follows each value that a CUDA or HIP kernel loads to where it is used: a taint analysis of registers."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from perfmodel.equivalence.inputs import ORDINARY_FLOAT, BufferUse, DataUses
from perfmodel.ir.syntax import Type
from perfmodel.program import Buffer, Pointer
from perfmodel.threads.code import ACCESSES, Instruction, Operand, ThreadCode
from perfmodel.threads.memory import ThreadProgram
from perfmodel.threads.operations import COMPARISONS

_ACCESS_PHRASES = {"load": "load from", "store": "store to", "atomic": "atomic update of"}
_FUNCTIONS = ("sqrt", "rsqrt", "sin", "cos", "tanh", "ex2", "lg2", "exp", "log")
_STEEP = ("ex2", "exp", "lg2", "log")


class ThreadTaint:
    """Answers where one kernel's data come from and go to. Shared and local memory count as one register."""

    def __init__(self, code: ThreadCode, program: ThreadProgram, buffers: Sequence[Buffer]) -> None:
        self._buffers = buffers
        self._parameters = dict(zip(code.parameters, program.arguments, strict=True))
        self._instructions = [
            instruction for block in code.blocks.values() for instruction in block.instructions
        ]
        self._flags = [flag for block in code.blocks.values() for flag, _ in block.exits]
        self._definitions: dict[Operand, list[Instruction]] = defaultdict(list)
        for instruction in self._instructions:
            on_chip = instruction.operation in ACCESSES and instruction.space in ("shared", "local")
            written = [instruction.space] if on_chip and instruction.operation != "load" else []
            for register in (*instruction.results, *written):
                self._definitions[register].append(instruction)
        accesses = [instruction for instruction in self._instructions if instruction.operation in ACCESSES]
        self._accesses = accesses
        self.targets = [(access, index) for access in accesses for index in self._buffers_of(access)]
        """Each access to global memory, with the index of its buffer."""

    def behind(self, registers: Iterable[Operand], past_loads: bool = False) -> set[Operand]:
        """Return the registers that these are computed from, back to the loads from global memory."""
        seen = set()
        waiting = list(registers)
        while waiting:
            register = waiting.pop()
            if register in seen:
                continue
            seen.add(register)
            for instruction in self._definitions.get(register, ()):
                on_chip = instruction.space in ("shared", "local")
                if instruction.operation not in ACCESSES or past_loads:
                    waiting += instruction.operands
                if on_chip:
                    waiting += [instruction.space, *instruction.operands[2:]]
                waiting += [instruction.guard] if past_loads else []
                waiting += instruction.shuffle[1:] if instruction.shuffle else ()
        return seen

    def write_slice(self) -> set[Operand]:
        """Return the registers that decide where the kernel writes."""
        writes = [access for access in self._accesses if access.operation != "load"]
        roots = [name for access in writes for name in (access.operands[0], access.guard)]
        return self.behind([*roots, *self._flags], past_loads=True)

    def structure(self) -> frozenset[str]:
        """Return phrases for what the code does, which do not depend on how its work is divided."""
        phrases = {
            f"{_ACCESS_PHRASES[access.operation]} `{self._buffers[index].name}`"
            for access, index in self.targets
        }
        floats = (one for one in self._instructions if one.kind.letter == "f")
        return frozenset(phrases | {f"`{one.operation}`" for one in floats if one.operation in _FUNCTIONS})

    def uses(self) -> DataUses:
        floats = [instruction for instruction in self._instructions if instruction.kind.letter == "f"]
        return DataUses(
            buffers=tuple(self._buffer_uses(floats)),
            free_scalars=tuple(self._zero_floats(floats)),
            is_piecewise=any(one.operation in (*COMPARISONS, "min", "max", "abs") for one in floats),
            depends_on_order=not self._used().isdisjoint(
                result
                for access in self._accesses
                if access.operation == "atomic"
                for result in access.results
            ),
        )

    def _used(self) -> set[Operand]:
        return {operand for instruction in self._instructions for operand in instruction.operands}

    def _buffers_of(self, access: Instruction) -> list[int]:
        if access.space in ("shared", "local"):
            return []
        sources = self.behind(access.operands[:1])
        arguments = (self._parameters.get(source) for source in sources if isinstance(source, str))
        indices = {argument.buffer for argument in arguments if isinstance(argument, Pointer)}
        symbols = {f"@{source.lstrip('@')}" for source in sources if isinstance(source, str)}
        return sorted(
            indices | {index for index, buffer in enumerate(self._buffers) if buffer.name in symbols}
        )

    def _buffer_uses(self, floats: list[Instruction]) -> Iterable[BufferUse]:
        addressing = self.behind(access.operands[0] for access in self._accesses)
        placing = self.behind(access.operands[0] for access, _ in self.targets if access.operation != "load")
        limiting = self.behind([*self._flags, *(instruction.guard for instruction in self._instructions)])
        selecting = self.behind(one.operands[2] for one in self._instructions if one.operation == "select")
        steep = self.behind(one.operands[0] for one in floats if one.operation in _STEEP)
        loads: dict[int, list[Instruction]] = defaultdict(list)
        for access, index in self.targets:
            loads[index] += [access] if access.operation == "load" else []
        for index, accesses in sorted(loads.items()):
            buffer = self._buffers[index]
            loaded = {result for access in accesses for result in access.results}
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
                places_writes=not placing.isdisjoint(loaded),
                load_sites=len(accesses),
                amplifiers=() if steep.isdisjoint(loaded) else ("an exponential or a logarithm",),
            )

    def _zero_floats(self, floats: list[Instruction]) -> Iterable[tuple[int, int]]:
        """Yield the bits of an ordinary number for each float argument that is zero, and so hides a term."""
        integers = self.behind([*(access.operands[0] for access in self._accesses), *self._flags])
        for position, (name, argument) in enumerate(self._parameters.items()):
            if argument != 0 or name in integers:
                continue
            copies = {result for one in self._instructions if name in one.operands for result in one.results}
            user = next((one for one in floats if not {name, *copies}.isdisjoint(one.operands)), None)
            if user and user.kind.bits >= 32:
                size_bytes = user.kind.bits // 8
                yield position, np.array(ORDINARY_FLOAT, f"f{size_bytes}").view(f"i{size_bytes}").item()
