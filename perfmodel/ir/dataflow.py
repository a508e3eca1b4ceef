"""Dataflow analysis of the IR: where values come from, where they go and how long they live."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from graphlib import TopologicalSorter

from perfmodel.ir.syntax import Block, Operation, Value

LOOPS = ("scf.for", "scf.while")
BRANCHES = ("scf.if", "cf.cond_br")
DOTS = ("tt.dot", "tt.dot_scaled")
FOLDS = ("tt.reduce", "tt.scan")
POINTER_ACCESSES = {
    "tt.load": "load",
    "tt.store": "store",
    "tt.atomic_rmw": "atomic",
    "tt.atomic_cas": "atomic",
}
DESCRIPTOR_ACCESSES = {
    "tt.descriptor_load": "load",
    "tt.descriptor_gather": "load",
    "tt.descriptor_store": "store",
    "tt.descriptor_scatter": "store",
    "tt.descriptor_reduce": "atomic",
}
ACCESSES = POINTER_ACCESSES | DESCRIPTOR_ACCESSES
VIEWS = ("tt.splat", "tt.unsplat", "tt.broadcast", "tt.expand_dims", "tt.reshape", "tt.trans")


def mask_of(access: Operation) -> Value | None:
    position = {"tt.load": 1, "tt.store": 2, "tt.atomic_rmw": 2}.get(access.name)
    return access.operands[position] if position and position < len(access.operands) else None


def address_operands(access: Operation) -> list[Value]:
    """The operands that decide which memory is touched."""
    if access.name in DESCRIPTOR_ACCESSES:
        return access.operands if ACCESSES[access.name] == "load" else access.operands[:-1]
    mask = mask_of(access)
    return [access.operands[0], *([mask] if mask else [])]


def condition_operands(operation: Operation) -> list[Value]:
    """Return the values that decide whether a branch is taken, or how long a loop runs."""
    if operation.name == "scf.for":
        return operation.operands[:3]
    if operation.name == "scf.while":
        return operation.yielded()[:1]
    return operation.operands[:1] if operation.name in BRANCHES else []


def in_running_order(blocks: list[Block]) -> list[Block]:
    """Order a function's blocks so that each follows all that branch to it. A cycle raises ValueError."""
    if len(blocks) == 1:
        return blocks
    by_label = {block.label: block for block in blocks}
    earlier: dict[Block, list[Block]] = {block: [] for block in blocks}
    for block in blocks:
        for label, _ in block.operations[-1].successors:
            earlier[by_label[label]].append(block)
    return list(TopologicalSorter(earlier).static_order())


def enclosing_loop(operation: Operation) -> Operation | None:
    parent = operation.parent
    while parent and parent.name not in LOOPS:
        parent = parent.parent
    return parent


class Dataflow:
    """The graph of one kernel, with edges through loops, branches and calls."""

    def __init__(self, kernel: Operation) -> None:
        self.operations = list(dict.fromkeys(kernel.walk()))
        self._kernel = kernel
        self._sources: dict[Value, list[Value]] = defaultdict(list)
        self._varying: dict[Value, tuple[int, ...]] = {}
        self._link_branches(kernel)
        for operation in self.operations:
            self._link(operation)
        self._targets: dict[Value, list[Value]] = defaultdict(list)
        for target, sources in self._sources.items():
            for source in sources:
                self._targets[source].append(target)
        self.address_inputs = self.upstream(self._address_roots(), lambda value: not value.type.is_float)
        """Values that addresses, masks and control flow depend on, up to the nearest floats."""
        self.steering = self.upstream(self._address_roots(), _is_followed)
        """Those, and the arithmetic behind the floats among them."""
        dot_results = [result for dot in self.operations if dot.name in DOTS for result in dot.results]
        self.near_dot = self.downstream(dot_results)

    def upstream(self, values: Iterable[Value], through: Callable[[Value], bool] = bool) -> set[Value]:
        return _reachable(values, self._sources, through)

    def downstream(self, values: Iterable[Value], through: Callable[[Value], bool] = bool) -> set[Value]:
        return _reachable(values, self._targets, through)

    def varying_shape(self, value: Value) -> tuple[int, ...]:
        """The value's shape, with 1 for each axis along which it is a broadcast."""
        return self._varying.get(value, value.type.shape)

    def load_depth(self, access: Operation) -> int:
        """The length of the chain of loads, within one loop iteration, that ends in this access."""
        loop = enclosing_loop(access)
        behind = self.upstream(address_operands(access), lambda value: value.producer is not None)
        loads = [
            value.producer
            for value in behind
            if value.producer and value.producer.name in ACCESSES and enclosing_loop(value.producer) is loop
        ]
        return 1 + (self.load_depth(max(loads, key=self.operations.index)) if loads else 0)

    def stores_transposed(self, access: Operation) -> bool:
        if ACCESSES[access.name] == "load":
            return False
        stored = access.operands[-1 if access.name in DESCRIPTOR_ACCESSES else 1]
        behind = self.upstream([stored], lambda value: value not in self.near_dot)
        return any(value.producer and value.producer.name == "tt.trans" for value in behind)

    def register_bytes(self, in_shared_memory: set[Value]) -> tuple[int, int]:
        """Return the bytes carried across loop iterations, and the peak bytes that are live at once."""

        def size(value: Value) -> int:
            view = value.producer and value.producer.name in (*VIEWS, "arith.constant")
            if view or value in in_shared_memory or value in self.address_inputs or value.type.bits == 1:
                return 0
            return math.prod(self.varying_shape(value)) * max(2, value.type.element_bytes)

        loops = [operation for operation in self.operations if operation.name in LOOPS]
        carried = max((sum(map(size, loop.body().arguments)) for loop in loops), default=0)
        return carried, max(_peak_live_bytes(block, set(), size) for block in self._kernel.regions[0])

    def _address_roots(self) -> Iterable[Value]:
        for operation in self.operations:
            yield from address_operands(operation) if operation.name in ACCESSES else ()
            yield from condition_operands(operation)

    def _link(self, operation: Operation) -> None:
        name, results = operation.name, operation.results
        if name == "scf.for":
            self._sources[operation.body().arguments[0]] += operation.operands[:3]
            for targets in (operation.body().arguments[1:], results):
                self._pair(targets, operation.operands[3:])
                self._pair(targets, operation.yielded())
        elif name == "scf.while":
            self._pair(operation.body().arguments, operation.operands)
            self._pair(operation.body().arguments, operation.yielded(1))
            self._pair(operation.body(1).arguments, operation.yielded()[1:])
            self._pair(results, operation.yielded()[1:])
        elif name == "scf.if":
            for region in range(len(operation.regions)):
                self._pair(results, operation.yielded(region))
        elif name == "tt.call" and operation.regions:
            self._pair(operation.body().arguments, operation.operands)
            self._pair(results, operation.regions[0][-1].operations[-1].operands)
            self._link_branches(operation)
        else:
            for result in results:
                self._sources[result] += operation.operands
                self._varying[result] = self._find_varying(operation, result)

    def _link_branches(self, function: Operation) -> None:
        blocks = {block.label: block for block in function.regions[0]}
        for block in blocks.values():
            for label, passed in block.operations[-1].successors:
                self._pair(blocks[label].arguments, passed)

    def _pair(self, targets: list[Value], sources: list[Value]) -> None:
        for target, source in zip(targets, sources, strict=False):
            self._sources[target].append(source)

    def _find_varying(self, operation: Operation, result: Value) -> tuple[int, ...]:
        shape = result.type.shape
        if operation.name in ("tt.splat", "arith.constant"):
            return (1,) * len(shape)
        if operation.name == "tt.broadcast":
            return self.varying_shape(operation.operands[0])
        elementwise = operation.name.startswith(("arith.", "math.", "tt.addptr"))
        shapes = [self.varying_shape(value) for value in operation.operands if value.type.shape == shape]
        return tuple(map(max, zip(*shapes, strict=True))) if elementwise and shapes else shape


def _is_followed(value: Value) -> bool:
    return not (value.type.is_float and value.producer and value.producer.name in (*ACCESSES, *DOTS, *FOLDS))


def _reachable(
    start: Iterable[Value], edges: dict[Value, list[Value]], through: Callable[[Value], bool]
) -> set[Value]:
    """The values reachable from `start`. Those for which `through` is false are reached but not passed."""
    seen, pending = set(), list(start)
    while pending:
        value = pending.pop()
        if value not in seen:
            seen.add(value)
            pending += edges.get(value, ()) if through(value) else ()
    return seen


def _peak_live_bytes(block: Block, live_after: set[Value], size: Callable[[Value], int]) -> int:
    live, peak = set(live_after), 0
    for operation in reversed(block.operations):
        peak = max(peak, sum(map(size, live)))
        live -= set(operation.results)
        if operation.name.startswith("scf.") and operation.regions:
            blocks = [inner for region in operation.regions for inner in region]
            inside = list(operation.walk())
            local = {value for nested in inside for value in nested.results}
            regions = [region for nested in (operation, *inside) for region in nested.regions]
            local |= {value for region in regions for value in region[0].arguments}
            live |= {value for nested in inside for value in nested.operands} - local
            peak = max(peak, *(_peak_live_bytes(inner, live, size) for inner in blocks))
        live |= set(operation.operands)
    return peak
