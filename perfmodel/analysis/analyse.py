"""Builds a `Workload` in two passes: tile corners in many programs, then whole tiles in a few."""

import math
from collections.abc import Container

import numpy as np
from numpy.typing import NDArray

from perfmodel.analysis import classify, footprint, memory
from perfmodel.analysis.dots import describe_dot, matrices, staged_value
from perfmodel.analysis.integers import Array
from perfmodel.analysis.interpreter import Interpreter
from perfmodel.analysis.masks import mask_alignment
from perfmodel.analysis.scatter import spread_over
from perfmodel.analysis.survey import ProgramSample, SurveyObserver
from perfmodel.analysis.tiles import TileObserver, TileTotals
from perfmodel.ir.dataflow import (
    ACCESSES,
    DOTS,
    LOOPS,
    POINTER_ACCESSES,
    Dataflow,
    address_operands,
    enclosing_loop,
    mask_of,
)
from perfmodel.ir.parser import parse
from perfmodel.ir.syntax import IRError, Operation
from perfmodel.program import AccessLayout, Pointer, Program
from perfmodel.workload import (
    TOP_LEVEL,
    Access,
    Arithmetic,
    Exchange,
    Extent,
    Footprint,
    Loop,
    Requests,
    Site,
    Workload,
)

TYPICAL_PROGRAMS = 3


def analyse(program: Program) -> Workload:
    """Work out what a program does. Raises `IRError` if its IR cannot be followed."""
    if min(program.grid) < 1:
        raise IRError(f"the grid {program.grid} is empty")
    try:
        with np.errstate(all="ignore"):
            return _Analysis(program).workload()
    except IRError:
        raise
    except (ArithmeticError, LookupError, TypeError, ValueError, RecursionError) as error:
        raise IRError(f"cannot follow the IR ({type(error).__name__}: {error})") from error


class _Analysis:
    def __init__(self, program: Program) -> None:
        kernel = parse(program.ir)
        self.program, self.flow = program, Dataflow(kernel)
        self.sample = ProgramSample.of(program.grid)
        survey = SurveyObserver(len(self.sample.ids))
        self.grid = Interpreter(program, self.flow, self.sample.ids, True, survey)
        self.grid.run(kernel)
        self.ranges = survey.ranges
        self.executions = {
            operation: weights
            for block, weights in self.grid.executions.items()
            for operation in block.operations
        }
        self.operations = [operation for operation in self.flow.operations if self._runs(operation)]
        self.loops = self._named(LOOPS)
        self.accesses = [operation for operation in self.operations if operation in self.ranges]
        self.layouts = self._layouts()
        self.work = self._work()
        self.detailed = self._choose_detailed()
        tiles = TileObserver(self.layouts, self._mask_alignments(kernel))
        whole = Interpreter(program, self.flow, self.sample.ids[self.detailed], False, tiles)
        whole.run(kernel)
        self.tiles = tiles.totals
        self._lengthen_loops(whole)

    def workload(self) -> Workload:
        dots = self._named(DOTS)
        operands = [value for dot in dots for value in matrices(dot)]
        staged = {value for value in map(staged_value, operands) if value.producer in self.ranges}
        carried_bytes, live_bytes = self.flow.register_bytes(staged)
        feeding = self.flow.upstream(operands, lambda value: value not in self.flow.address_inputs)
        accesses = [
            self._access(operation, not feeding.isdisjoint(operation.results)) for operation in self.accesses
        ]
        kinds = {op: kind for op in self.operations if (kind := classify.arithmetic_kind(op))}
        unknown = {classify.describe_unknown(op) for op, kind in kinds.items() if kind == classify.UNKNOWN}
        work = self.work[self.sample.spread] / self.work[self.sample.spread].mean()
        return Workload(
            grid=self.program.grid,
            loops=tuple(map(self._loop, self.loops)),
            arithmetic=tuple(self._arithmetic(operation, kind) for operation, kind in kinds.items()),
            exchanges=tuple(map(self._exchange, self._named(classify.EXCHANGES))),
            dots=tuple(describe_dot(dot, self._site(dot), self.flow, self.accesses) for dot in dots),
            accesses=tuple(accesses),
            barriers=sum(map(self._count, self._named(classify.BARRIERS))),
            carried_bytes=carried_bytes,
            live_bytes=live_bytes,
            longest_program=float(work.max()),
            footprint=self._footprint(accesses),
            roundings=self._roundings(),
            unknown_operations=tuple(sorted(unknown)),
            assumptions=self._assumptions(),
        )

    def _named(self, names: Container[str]) -> list[Operation]:
        return [operation for operation in self.operations if operation.name in names]

    def _runs(self, operation: Operation) -> bool:
        return operation in self.executions and bool(self.executions[operation].any())

    def _mean(self, values: NDArray[np.float64]) -> float:
        return float(values[self.sample.spread].mean())

    def _count(self, operation: Operation) -> float:
        return self._mean(self.executions[operation])

    def _layouts(self) -> dict[Operation, AccessLayout]:
        plain = [operation for operation in self.flow.operations if operation.name in POINTER_ACCESSES]
        known = len(plain) == len(self.program.layouts)
        given = dict(zip(plain, self.program.layouts, strict=True)) if known else {}
        return {operation: given.get(operation) or AccessLayout(-1, 16) for operation in self.accesses}

    def _mask_alignments(self, kernel: Operation) -> dict[Operation, int]:
        arguments = dict(zip(kernel.body().arguments, self.program.arguments, strict=True))
        return {
            access: mask_alignment(mask, layout.axis, self.flow, arguments)
            for access, layout in self.layouts.items()
            if (mask := mask_of(access)) and mask.type.shape
        }

    def _work(self) -> NDArray[np.float64]:
        """A rough size of each sampled program, good enough to tell long ones from short ones."""
        work = np.ones(len(self.sample.ids))
        for operation in self._named((*ACCESSES, *DOTS)):
            work += self.executions[operation] * operation.operands[0].type.elements
        return work

    def _choose_detailed(self) -> Array:
        """Indices into the sample for the second pass: typical programs, and those at each buffer's ends."""
        busy = np.flatnonzero(self.work >= 0.1 * self.work.mean())
        typical = busy[(np.arange(TYPICAL_PROGRAMS) * 0.382 + 0.09).dot(len(busy)).astype(int)]
        ends = [end for span in self.ranges.values() for end in (span.low.argmin(), span.high.argmax())]
        return np.array(list(dict.fromkeys([*typical, len(self.work) - 1, *ends]))[:8])

    def _lengthen_loops(self, whole: Interpreter) -> None:
        """A bound that is the largest of a loaded tile falls short where only its corners are read."""
        for block, counts in self.grid.executions.items():
            seen, real = counts[self.detailed].sum(), whole.executions[block]
            if 0 < seen < 0.99 * real.sum():
                gaps = (max(real.max(), counts.max()) - counts) * (counts > 0)
                counts += gaps * min(1.0, (real.sum() - seen) / max(gaps[self.detailed].sum(), 1e-9))
                self.work = self._work()

    def _site(self, operation: Operation, shape: tuple[int, ...] = ()) -> Site:
        return Site(operation.line, self._loop_index(operation), self._count(operation), shape)

    def _loop_index(self, operation: Operation) -> int:
        loop = enclosing_loop(operation)
        return self.loops.index(loop) if loop in self.loops else TOP_LEVEL

    def _loop(self, loop: Operation) -> Loop:
        iterations = self._mean(self.grid.executions[loop.regions[-1][0]])
        attributes = loop.integer("tt.num_stages"), "tt.warp_specialize" in loop.text
        return Loop(self._loop_index(loop), self._count(loop), iterations, *attributes)

    def _arithmetic(self, operation: Operation, kind: str) -> Arithmetic:
        values = [*operation.results, *operation.operands]
        result = values[0] if values else None
        return Arithmetic(
            **vars(self._site(operation, self.flow.varying_shape(result) if result else ())),
            kind=kind,
            bits=max((64 if value.type.pointer else value.type.bits for value in values), default=32),
            addressing=result in self.flow.address_inputs
            and not any(value.type.is_float for value in values),
            near_dot=result in self.flow.near_dot,
        )

    def _exchange(self, operation: Operation) -> Exchange:
        shape, axis = operation.operands[0].type.shape, operation.integer("axis") or 0
        if not 0 <= axis < len(shape):
            raise IRError(f"{operation.name} runs along axis {axis} of {shape}")
        return Exchange(
            **vars(self._site(operation, shape)),
            kind=classify.EXCHANGES[operation.name],
            axis=axis,
            operands=len(operation.results),
            combine_operations=max(1, len(list(operation.walk())) - 1),
            near_dot=operation.operands[0] in self.flow.near_dot,
        )

    def _buffer(self, access: Operation) -> int | None:
        return memory.buffer_at(int(self.ranges[access].first[0]), self.program.buffers)

    def _access(self, operation: Operation, feeds_dot: bool) -> Access:
        kind, layout = operation.operands[0].type, self.layouts[operation]
        address_range, totals = self.ranges[operation], self.tiles[operation]
        buffer = self._buffer(operation)
        share = self._active_share(operation)
        scale = share * kind.elements / totals.active_elements if totals.active_elements else 0.0
        access = Access(
            **vars(self._site(operation, kind.shape)),
            kind=ACCESSES[operation.name],
            buffer="" if buffer is None else self.program.buffers[buffer].name,
            element_bytes=kind.element_bytes,
            axis=layout.axis % max(1, len(kind.shape)),
            vector_elements=min(totals.vector_elements, layout.elements_per_thread, kind.elements),
            masked=mask_of(operation) is not None,
            descriptor=kind.descriptor,
            active_share=share,
            distinct_bytes=totals.distinct_elements * scale * kind.element_bytes,
            sectors=totals.sectors * scale,
            lines=totals.lines * scale,
            fresh_share=totals.fresh_sectors / totals.sectors if totals.sectors else 1.0,
            repeats=self._repeats(operation),
            rereads=self._rereads(operation),
            depth=self.flow.load_depth(operation),
            feeds_dot=feeds_dot,
            tiles_by_window=address_range.tiles_by_window(self.sample.neighbours),
            span_bytes_by_window=address_range.span_bytes_by_window(
                self.sample.neighbours, totals.span_bytes
            ),
            transposed=self.flow.stores_transposed(operation),
            awaited=classify.is_awaited_atomic(operation),
            requests=_requests(totals, share * kind.elements),
            step_bytes=self._step_bytes(operation),
        )
        if address_range.guessed and buffer is not None:
            return spread_over(access, self.program.buffers[buffer].size_bytes)
        return access

    def _active_share(self, access: Operation) -> float:
        """The unmasked share of elements. The first pass counts full tiles, the second measures the rest."""
        address_range, totals = self.ranges[access], self.tiles[access]
        full = self._mean(address_range.full_tiles) / max(self._mean(address_range.executions), 1e-9)
        full_seen = address_range.full_tiles[self.detailed].sum()
        partial_seen = totals.weight - full_seen
        active_tiles = totals.active_elements / access.operands[0].type.elements
        fill = np.clip((active_tiles - full_seen) / partial_seen, 0, 1) if partial_seen > 1e-6 else 0.5
        return float(full + (1 - full) * fill)

    def _repeats(self, access: Operation) -> float:
        nest: list[Loop] = []
        loop = enclosing_loop(access)
        while loop in self.loops and loop is not None:
            nest.insert(0, self._loop(loop))
            loop = enclosing_loop(loop)
        still = [loop for depth, loop in enumerate(nest) if depth not in self.ranges[access].moving_loops]
        return math.prod(max(1.0, loop.iterations / max(loop.entries, 1e-9)) for loop in still)

    def _step_bytes(self, access: Operation) -> float | None:
        if (loop := enclosing_loop(access)) not in self.loops or loop is None:
            return None
        steps = self._loop(loop).iterations / max(self._count(loop), 1e-9) - 1
        return round(self.ranges[access].travel_bytes / steps, 1) if steps > 0 else None

    def _rereads(self, access: Operation) -> bool:
        return any(
            ACCESSES[earlier.name] == ACCESSES[access.name] == "load"
            and enclosing_loop(earlier) is not enclosing_loop(access)
            and np.array_equal(self.ranges[earlier].first, self.ranges[access].first)
            for earlier in self.accesses[: self.accesses.index(access)]
        )

    def _footprint(self, accesses: list[Access]) -> Footprint:
        extents: dict[bool, dict[str, Extent]] = {False: {}, True: {}}
        after_guesses = self._steered_by_assumed_loops()
        for operation, access in zip(self.accesses, accesses, strict=True):
            address_range, totals = self.ranges[operation], self.tiles[operation]
            buffer = self._buffer(operation)
            if buffer is None or not (address_range.high.any() or totals.high):
                continue
            base = memory.address_of(Pointer(buffer))
            low = min(int(address_range.low.min()), totals.low or 2**63)
            high = max(int(address_range.high.max()), totals.high or 0)
            moved = math.prod(self.program.grid) * access.count * access.distinct_bytes
            exact = address_range.exact and operation not in after_guesses
            extent = Extent(low - base, high - base, max(moved, 1.0), exact)
            side = extents[access.kind != "load"]
            side[access.buffer] = footprint.merge(side.get(access.buffer), extent)
        starts = [(ACCESSES[access.name] == "load", self.ranges[access].first) for access in self.accesses]
        return Footprint(
            sizes={buffer.name: buffer.size_bytes for buffer in self.program.buffers},
            reads=extents[False],
            writes=extents[True],
            accumulated=tuple(sorted({access.buffer for access in accesses if access.kind == "atomic"})),
            read_order=footprint.digest(first for load, first in starts if load),
            write_order=footprint.digest(first for load, first in starts if not load),
        )

    def _steered_by_assumed_loops(self) -> set[Operation]:
        """Operations in a loop whose length was assumed, or that use its results. Branches were all taken."""
        loops = [operation for operation in self.grid.assumptions if operation.name in LOOPS]
        results = self.flow.downstream(result for loop in loops for result in loop.results)
        steered = {access for access in self.accesses if not results.isdisjoint(address_operands(access))}
        return steered.union(*(loop.walk() for loop in loops))

    def _roundings(self) -> tuple[str, ...]:
        """The float types, other than f64, that intermediate results are rounded to."""
        found = set()
        for operation in self.operations:
            if operation.name in DOTS:
                element = operation.operands[0].type.element
                tf32 = operation.word("inputPrecision") == "tf32" and element == "f32"
                found |= {"f16"} if tf32 else {"bf16"} if element.startswith("f8") else set()
            for result in operation.results:
                rounded = operation.name.startswith(("arith.", "math.", "tt.dot", "tt.reduce", "tt.fp_to_fp"))
                used = any(user.name not in ACCESSES for user in result.users)
                if rounded and used and result.type.is_float and operation.name != "arith.constant":
                    found.add(result.type.element)
        return tuple(sorted(found - {"f64"}))

    def _assumptions(self) -> tuple[str, ...]:
        notes = dict(self.grid.assumptions)
        for access in self.accesses:
            if self.ranges[access].guessed:
                notes[access] = "an address depends on unknown data: its pattern is a guess"
        ran = [(operation, note) for operation, note in notes.items() if self._runs(operation)]
        return tuple(dict.fromkeys(f"{operation.line.rpartition('/')[2]}: {note}" for operation, note in ran))


def _requests(totals: TileTotals, active_elements: float) -> tuple[Requests, ...]:
    rows = np.sum(totals.requests, axis=0) if totals.requests else ()
    scaled = (row[1:] * active_elements / max(row[0], 1) for row in rows)
    return tuple(Requests(*amounts.round(1).tolist()) for amounts in scaled)
