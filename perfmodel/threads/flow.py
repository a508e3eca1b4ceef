"""Finds a CUDA or HIP kernel's loops, and the registers that its addresses and branches depend on.

The interpreter in `executor.py` needs both. It runs basic blocks in an order in which each follows all that
lead to it, so that threads which took different branches meet again. And it computes only the needed
registers.

The code is a graph of basic blocks. A loop is a strongly connected component of that graph. Its inner loops
are the components that remain once the edges back to its header are removed. The needed registers are a
backward slice (Weiser, 1981) that ignores the order of instructions.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from graphlib import TopologicalSorter

import numpy as np

from perfmodel.threads.code import ACCESSES, ON_CHIP_SPACES, BasicBlock, Instruction, Operand
from perfmodel.threads.operations import COMPARISONS


@dataclass(frozen=True, eq=False)
class CodeLoop:
    """A loop among a kernel's basic blocks, which are named by their labels."""

    header: str
    """The basic block at which each iteration starts."""
    body: Sequence["str | CodeLoop"]
    """Its basic blocks and its inner loops. Each comes after all that lead to it."""
    labels: frozenset[str]
    """All its basic blocks, with those of inner loops."""
    carried: frozenset[str]
    """The needed registers that one iteration may leave for the next."""
    exit_tests: frozenset[str]
    """The results of the integer comparisons that decide whether it ends."""
    exit_label: str
    """Where a thread goes on if the loop is cut short. Empty if the thread then ends."""

    @property
    def innermost(self) -> bool:
        """Whether the loop holds no inner loop of more than one basic block."""
        return len(self.body) == len(self.labels)


class Flow:
    """The control flow and the data flow of one kernel, given its basic blocks by label."""

    def __init__(self, blocks: Mapping[str, BasicBlock]) -> None:
        self._blocks = blocks
        self._definitions: dict[Operand, list[Instruction]] = defaultdict(list)
        """The instructions that write each register."""
        for instruction in self._instructions(blocks):
            for result in instruction.results:
                self._definitions[result].append(instruction)

        accesses = [step for step in self._instructions(blocks) if step.operation in ACCESSES]
        self.needed = self._steering_registers(accesses)
        """The registers that must be computed to follow addresses and branches."""
        self.followed_spaces: set[str] = set()
        """Shared or local memory, if a needed register is loaded from it.

        All that is stored there is needed.
        """
        while spaces := self._spaces_read(accesses) - self.followed_spaces:
            self.followed_spaces |= spaces
            stores = [access for access in accesses if access.space in spaces]
            self.needed |= self._sources(value for store in stores for value in store.stored_values)

        self.body = self._nest(list(blocks), header=None)
        """The labels of the basic blocks outside all loops, and the outermost loops, in running order."""

    def _instructions(self, labels: Iterable[str]) -> Iterator[Instruction]:
        for label in labels:
            yield from self._blocks[label].instructions

    def _spaces_read(self, accesses: Iterable[Instruction]) -> set[str]:
        """Return the memories on the chip from which a needed register is loaded."""
        spaces = {access.space for access in accesses if not self.needed.isdisjoint(access.results)}
        return spaces & set(ON_CHIP_SPACES)

    def _steering_registers(self, accesses: Iterable[Instruction]) -> set[Operand]:
        """Return the registers that the branches, and the accesses' addresses and guards, depend on."""
        roots: list[Operand] = []
        for block in self._blocks.values():
            roots += [flag for flag, _ in block.exits]
        for access in accesses:
            roots += [access.base_address, access.guard]
        return self._sources(roots)

    def _sources(self, registers: Iterable[Operand], past_comparisons: bool = True) -> set[Operand]:
        """Return the given registers, and all that they are computed from."""
        sources = set()
        waiting = list(registers)
        while waiting:
            register = waiting.pop()
            if register in sources:
                continue
            sources.add(register)
            for instruction in self._definitions.get(register, ()):
                if instruction.operation in COMPARISONS and not past_comparisons:
                    continue
                if instruction.operation in ACCESSES:
                    waiting += instruction.operands[:2]  # The address, without any stored values.
                else:
                    waiting += instruction.operands
                waiting.append(instruction.guard)
        return sources

    def _nest(self, labels: Sequence[str], header: str | None) -> list[str | CodeLoop]:
        """Group basic blocks into loops, in running order. Edges back to `header` are ignored."""
        edges = self._edges(labels, header)
        component_of = _strong_components(labels, edges)
        members: dict[int, list[str]] = defaultdict(list)
        for label in labels:
            members[component_of[label]].append(label)

        predecessors: dict[int, set[int]] = {component: set() for component in members}
        cyclic_components = set()
        entries: dict[int, str] = {}
        for source, target in reversed(edges):  # Backwards, so that a component's first way in is kept.
            if component_of[source] == component_of[target]:
                cyclic_components.add(component_of[source])
            else:
                predecessors[component_of[target]].add(component_of[source])
                entries[component_of[target]] = target

        body: list[str | CodeLoop] = []
        for component in TopologicalSorter(predecessors).static_order():
            first_label = members[component][0]
            if component in cyclic_components:
                body.append(self._loop(members[component], entries.get(component, first_label)))
            else:
                body.append(first_label)
        return body

    def _edges(self, labels: Sequence[str], header: str | None) -> list[tuple[str, str]]:
        """Return the source and target of each branch among the basic blocks, except those to `header`."""
        targets = set(labels) - {header}
        edges = []
        for label in labels:
            edges += [(label, target) for _, target in self._blocks[label].exits if target in targets]
        return edges

    def _loop(self, labels: Sequence[str], header: str) -> CodeLoop:
        inside = frozenset(labels)
        exit_flags = []
        exit_labels = []
        for label in labels:
            exits = self._blocks[label].exits
            outside_targets = [target for _, target in exits if target not in inside]
            if outside_targets:
                exit_flags += [flag for flag, _ in exits]
                exit_labels += outside_targets
        deciding_exit = self._sources(exit_flags, past_comparisons=False)

        carried = set()
        exit_tests = set()
        for instruction in self._instructions(labels):
            compares_integers = instruction.operation in COMPARISONS and not instruction.kind.is_float
            for register in instruction.results:
                # A register that passes between iterations is written both before the loop and in it.
                if register in self.needed and len(self._definitions[register]) > 1:
                    carried.add(register)
                if compares_integers and register in deciding_exit:
                    exit_tests.add(register)

        return CodeLoop(
            header=header,
            body=self._nest(labels, header),
            labels=inside,
            carried=frozenset(carried),
            exit_tests=frozenset(exit_tests),
            exit_label=exit_labels[0] if exit_labels else "",
        )


def _strong_components(labels: Sequence[str], edges: Sequence[tuple[str, str]]) -> dict[str, int]:
    """Return the number of the strongly connected component that each label belongs to."""
    from scipy.sparse import coo_array  # It is slow to import, and only CUDA and HIP kernels need it.
    from scipy.sparse.csgraph import connected_components

    index_of = {label: index for index, label in enumerate(labels)}
    sources = np.array([index_of[source] for source, _ in edges], dtype=int)
    targets = np.array([index_of[target] for _, target in edges], dtype=int)
    graph = coo_array((np.ones(len(edges)), (sources, targets)), shape=(len(labels), len(labels)))
    _, components = connected_components(graph, connection="strong")
    return dict(zip(labels, components.tolist(), strict=True))
