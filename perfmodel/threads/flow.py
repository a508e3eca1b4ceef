"""A kernel's loops, and the instructions that its addresses and branches depend on."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from graphlib import TopologicalSorter

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from perfmodel.threads.code import ACCESSES, BasicBlock, Instruction, Operand
from perfmodel.threads.operations import COMPARISONS


@dataclass(frozen=True, eq=False)
class Loop:
    header: str
    body: Sequence["str | Loop"]
    """Each comes after all that lead to it."""
    labels: frozenset[str]
    """With those of inner loops."""
    carried: frozenset[str]
    """The registers that one iteration may leave for the next."""
    tests: frozenset[str]
    """The results of the integer comparisons that end it."""
    way_out: str

    @property
    def innermost(self) -> bool:
        return len(self.body) == len(self.labels)


class Flow:
    def __init__(self, blocks: Mapping[str, BasicBlock]) -> None:
        self._blocks = blocks
        self._definitions: dict[Operand, list[Instruction]] = defaultdict(list)
        for instruction in self._instructions(blocks):
            for result in instruction.results:
                self._definitions[result].append(instruction)
        self.needed, self.follows_shared = self._slice()
        """The registers to compute, and whether any of them is loaded from shared memory."""
        self.body = self._nest(list(blocks), header=None)

    def _instructions(self, labels: Iterable[str]) -> Iterator[Instruction]:
        return (instruction for label in labels for instruction in self._blocks[label].instructions)

    def _slice(self) -> tuple[set[Operand], bool]:
        every = list(self._instructions(self._blocks))
        accesses = [own for own in every if own.operation in ACCESSES]
        roots: list[Operand] = [flag for block in self._blocks.values() for flag, _ in block.exits]
        needed = self._sources([*roots, *(name for own in accesses for name in (own.operands[0], own.guard))])
        shared = [own for own in accesses if own.space == "shared"]
        if follows_shared := any(needed.intersection(own.results) for own in shared):
            needed |= self._sources(name for own in shared for name in own.operands[2:])
        return needed, follows_shared

    def _sources(self, registers: Iterable[Operand], past_comparisons: bool = True) -> set[Operand]:
        found, waiting = set(), list(registers)
        while waiting:
            if (register := waiting.pop()) not in found:
                found.add(register)
                for own in self._definitions.get(register, ()):
                    if past_comparisons or own.operation not in COMPARISONS:
                        waiting += [*own.operands[: 2 if own.operation in ACCESSES else None], own.guard]
        return found

    def _nest(self, labels: Sequence[str], header: str | None) -> list[str | Loop]:
        """The strongly connected components in order, without the edges that go back to `header`."""
        place = {label: index for index, label in enumerate(labels)}
        edges = [
            (place[label], place[target])
            for label in labels
            for _, target in self._blocks[label].exits
            if target in place and target != header
        ]
        ends = np.array(edges, dtype=int).reshape(-1, 2).T
        graph = coo_array((np.ones(len(edges)), ends), shape=(len(labels),) * 2)
        parts = connected_components(graph, connection="strong")[1].tolist()
        members, before = defaultdict(list), {part: set[int]() for part in parts}
        for label, part in zip(labels, parts, strict=True):
            members[part].append(label)
        entries, cyclic = {}, set()
        for source, target in edges[::-1]:
            if parts[source] == parts[target]:
                cyclic.add(parts[source])
            else:
                before[parts[target]].add(parts[source])
                entries[parts[target]] = labels[target]
        return [
            self._loop(members[part], entries.get(part, members[part][0]))
            if part in cyclic
            else members[part][0]
            for part in TopologicalSorter(before).static_order()
        ]

    def _loop(self, labels: Sequence[str], header: str) -> Loop:
        inside, exits = frozenset(labels), [self._blocks[label].exits for label in labels]
        leaving = [own for own in exits if any(target not in inside for _, target in own)]
        flags = self._sources((flag for own in leaving for flag, _ in own), past_comparisons=False)
        written = [(result, own) for own in self._instructions(labels) for result in own.results]
        return Loop(
            header,
            self._nest(labels, header),
            inside,
            carried=frozenset(
                name for name, _ in written if name in self.needed and self._definitions[name][1:]
            ),
            tests=frozenset(
                name
                for name, own in written
                if name in flags and own.operation in COMPARISONS and own.kind.letter != "f"
            ),
            way_out=next((target for own in leaving for _, target in own if target not in inside), ""),
        )
