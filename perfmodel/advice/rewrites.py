"""Spots common faults in a kernel, and describes the work that the kernel would do with each one mended.

No source code is changed here. A `Workload` lists a kernel's operations, with how often each runs and what
memory it touches. Each *rule* below looks for one family of faults in the workload, and yields a `Rewrite`:
words for the user, and a copy of the workload that is edited as if the user had followed them. The
performance model then times the copy, which says what the change would gain.

A `Plan` is the workload with a GPU and compiler options. A *dot* is a matrix product, an *access* is a load,
store or atomic, and a *sector* is 32 bytes of memory. A *program* is one block of threads.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

from perfmodel.lowering.costs import COSTS
from perfmodel.lowering.plan import Plan
from perfmodel.threads.advice import improvements
from perfmodel.workload import LINE_BYTES, SECTOR_BYTES, TOP_LEVEL, Access, Dot, Exchange, Site, Workload

VECTOR_BYTES = 16
"""The most that a thread moves with one instruction."""
MIN_ITERATIONS = 8
"""A loop with fewer iterations is not worth changing."""

_MIN_USED_SECTOR_SHARE = 0.6
_MIN_GOOD_VECTOR_BYTES = 8
_GOOD_ELEMENTS_PER_THREAD = 4
_MAX_EVEN_WORK = 1.5
"""Programs are uneven if the longest does more than this many times the mean work."""
_TINY = 1e-9

_Operation = TypeVar("_Operation", bound=Site)


@dataclass(frozen=True)
class Rewrite:
    """A change to a kernel's source, with the workload that the changed kernel would have."""

    kind: str
    """A short name for the problem, such as "strided"."""
    line: str
    """`file:line`."""
    problem: str
    change: str
    workload: Workload


def rewrites(plan: Plan) -> list[Rewrite]:
    """Return every change that applies to a kernel, whether or not it would gain anything."""
    workload = plan.workload
    if workload.threads:  # A CUDA or HIP kernel has rules of its own.
        return [
            Rewrite(
                kind=kind, line=line, problem=problem, change=change, workload=replace(workload, threads=work)
            )
            for kind, line, problem, change, work in improvements(workload.threads)
        ]
    rules = (
        _double_precision,
        _widened_dots,
        _exact_dots,
        _atomics,
        _strided_accesses,
        _unvectorised_accesses,
        _invariant_loads,
        _second_passes,
        _narrow_loops,
        _run_time_divisors,
        _precise_functions,
        _uneven_programs,
    )
    return [rewrite for rule in rules for rewrite in rule(plan)]


def with_narrow_dots(workload: Workload) -> Workload:
    """Return the workload with 16-bit dots wherever 32-bit dots take operands loaded in 16 bits or fewer."""
    widened_dots = [dot for dot in workload.dots if _is_widened(dot, workload)]

    def narrowed(dot: Dot) -> Dot:
        left = replace(dot.left, direct=not dot.left.from_dot)
        right = replace(dot.right, direct=not dot.right.from_dot)
        return replace(dot, dtype="fp16", bits=16, passes=1, left=left, right=right)

    # The conversions that widened the operands go too.
    loops = {dot.loop for dot in widened_dots}
    arithmetic = []
    for operation in workload.arithmetic:
        widens_operand = operation.kind == "convert" and not operation.near_dot and operation.loop in loops
        if not widens_operand:
            arithmetic.append(operation)
    return replace(workload, dots=_edit(workload.dots, widened_dots, narrowed), arithmetic=tuple(arithmetic))


# Editing a workload.


def _edit(
    operations: tuple[_Operation, ...], chosen: Sequence[_Operation], edit: Callable[[_Operation], _Operation]
) -> tuple[_Operation, ...]:
    """Return the operations, with `edit` applied to those that are among `chosen`."""
    return tuple(edit(operation) if operation in chosen else operation for operation in operations)


def _edit_accesses(
    workload: Workload, chosen: Sequence[Access], edit: Callable[[Access], Access]
) -> Workload:
    return replace(workload, accesses=_edit(workload.accesses, chosen, edit))


def _busiest_line(operations: Sequence[Site]) -> str:
    """Return the source line of the operation that handles the most elements."""
    return max(operations, key=lambda operation: operation.count * operation.elements).line


def _made_contiguous(access: Access) -> Access:
    """Return an access to the same number of bytes, side by side and in the widest vectors."""
    vector_bytes = min(VECTOR_BYTES, access.run_bytes)
    return replace(
        access,
        sectors=math.ceil(access.distinct_bytes / SECTOR_BYTES),
        lines=math.ceil(access.distinct_bytes / LINE_BYTES),
        requests=(),
        step_bytes=None,
        vector_elements=max(1, vector_bytes // access.element_bytes),
    )


# Rules on arithmetic.


def _double_precision(plan: Plan) -> Iterator[Rewrite]:
    """Suggest fp32 in place of fp64."""
    workload = plan.workload
    wide = [
        operation for operation in workload.arithmetic if operation.bits == 64 and not operation.addressing
    ]
    wide_floats = [
        operation for operation in wide if COSTS[operation.kind].float_lanes or operation.kind == "fused"
    ]
    if not wide_floats:
        return
    # The conversion to fp64, if there is one, is the line to change.
    conversions = [operation for operation in wide if operation.kind == "convert"]
    culprit = conversions[0] if conversions else wide_floats[0]
    arithmetic = _edit(workload.arithmetic, wide, lambda operation: replace(operation, bits=32))
    yield Rewrite(
        kind="fp64",
        line=culprit.line,
        problem="the arithmetic is in fp64",
        change="compute in fp32, if 7 digits are enough",
        workload=replace(workload, arithmetic=arithmetic),
    )


def _run_time_divisors(plan: Plan) -> Iterator[Rewrite]:
    """Suggest constant divisors, which the compiler turns into multiplications."""
    workload = plan.workload
    divisions = [operation for operation in workload.arithmetic if operation.kind == "integer_divide"]
    if divisions:
        arithmetic = _edit(workload.arithmetic, divisions, partial(replace, kind="constant_divide"))
        yield Rewrite(
            kind="integer_divide",
            line=_busiest_line(divisions),
            problem="the divisor is known only at run time",
            change="make it a `tl.constexpr`",
            workload=replace(workload, arithmetic=arithmetic),
        )


def _precise_functions(plan: Plan) -> Iterator[Rewrite]:
    """Suggest the hardware's approximations in place of library routines such as `log` and `sin`."""
    workload = plan.workload
    calls = [
        operation for operation in workload.arithmetic if operation.kind in ("transcendental", "polynomial")
    ]
    if calls:
        arithmetic = _edit(workload.arithmetic, calls, partial(replace, kind="special"))
        yield Rewrite(
            kind="transcendental",
            line=_busiest_line(calls),
            problem="this function is computed to the last digit, in software",
            change="use a `libdevice.fast_` function or `tl.exp2`, and multiply out whole powers",
            workload=replace(workload, arithmetic=arithmetic),
        )


# Rules on dots.


def _is_widened(dot: Dot, workload: Workload) -> bool:
    """Return whether a dot multiplies in 32 bits, though all its loaded operands have 16 bits or fewer."""
    loads = [operand.access for operand in (dot.left, dot.right) if not operand.from_dot]
    if dot.bits != 32 or not loads:
        return False
    return all(index is not None and workload.accesses[index].element_bytes <= 2 for index in loads)


def _widened_dots(plan: Plan) -> Iterator[Rewrite]:
    """Suggest multiplying narrow data without first converting it to fp32."""
    workload = plan.workload
    widened_dots = [dot for dot in workload.dots if _is_widened(dot, workload)]
    if widened_dots:
        yield Rewrite(
            kind="widened_dot",
            line=_busiest_line(widened_dots),
            problem="the dot's operands were loaded in 16 bits or fewer, and are multiplied in 32",
            change="pass them to `tl.dot` in fp16 or bf16, which still accumulates in fp32",
            workload=with_narrow_dots(workload),
        )


def _exact_dots(plan: Plan) -> Iterator[Rewrite]:
    """Suggest tf32 for a dot of true fp32 data, on a GPU whose tensor cores take tf32."""
    workload = plan.workload
    exact_dots = [dot for dot in workload.dots if dot.dtype == "fp32" and not _is_widened(dot, workload)]
    if exact_dots and "tf32" in plan.gpu.tensor_flops_per_clock:
        dots = _edit(workload.dots, exact_dots, partial(replace, dtype="tf32"))
        yield Rewrite(
            kind="exact_dot",
            line=_busiest_line(exact_dots),
            problem="this fp32 dot uses no tensor cores",
            change='pass `input_precision="tf32"`, if 3 digits are enough',
            workload=replace(workload, dots=dots),
        )


# Rules on accesses.


def _atomics(plan: Plan) -> Iterator[Rewrite]:
    """Suggest, for each atomic, fewer updates of the same address and no waiting."""
    workload = plan.workload
    for access in workload.accesses:
        if access.kind != "atomic":
            continue
        addresses = max(1, round(access.distinct_bytes / access.element_bytes))
        updates_per_address = access.repeats * access.elements * access.active_share / addresses
        if updates_per_address >= 2:
            yield Rewrite(
                kind="repeated_atomic",
                line=access.line,
                problem=f"a program updates each address {updates_per_address:.0f} times",
                change="add them up first, with `tl.sum` or `tl.histogram`, and update it once",
                workload=_with_updates_summed(workload, access, addresses),
            )
        if access.awaited:
            yield Rewrite(
                kind="ordered_atomic",
                line=access.line,
                problem="threads wait for this atomic",
                change='pass `sem="relaxed"`, if its result is unused and it guards no other memory',
                workload=_edit_accesses(workload, [access], partial(replace, awaited=False)),
            )


def _with_updates_summed(workload: Workload, atomic: Access, addresses: int) -> Workload:
    """Return the workload in which an atomic updates each of its addresses once, after a reduction."""
    single_update = replace(
        atomic,
        shape=(addresses,),
        axis=0,
        count=atomic.count / atomic.repeats,
        repeats=1.0,
        active_share=1.0,
        requests=(),
    )
    workload = _edit_accesses(workload, [atomic], lambda _: single_update)
    if addresses >= atomic.elements:  # Only iterations repeat an address, and each thread can sum those.
        return workload
    reduction = Exchange(
        line=atomic.line,
        loop=atomic.loop,
        count=atomic.count,
        shape=atomic.shape,
        kind="reduce",
        axis=0,
        operands=1,
        combine_operations=1,
        near_dot=False,
    )
    return replace(workload, exchanges=(*workload.exchanges, reduction))


def _pointer_tiles(workload: Workload) -> list[Access]:
    """Return the accesses through tiles of pointers, whose pattern of addresses the author chooses."""
    return [access for access in workload.accesses if access.elements > 1 and not access.descriptor]


def _used_sector_share(access: Access) -> float:
    """Return the share of the bytes in an access's sectors that the access wants."""
    return access.distinct_bytes / max(access.sectors * SECTOR_BYTES, 1)


def _strided_accesses(plan: Plan) -> Iterator[Rewrite]:
    """Suggest contiguous addresses for accesses that waste most of each sector."""
    # A greater depth means that the address was loaded. That is the data's doing, which no edit changes.
    strided = [
        access
        for access in _pointer_tiles(plan.workload)
        if access.depth <= 1 and _used_sector_share(access) < _MIN_USED_SECTOR_SHARE
    ]
    if strided:
        worst = max(strided, key=lambda access: access.count * access.sectors)
        yield Rewrite(
            kind="strided",
            line=worst.line,
            problem=f"only {_used_sector_share(worst):.0%} of each sector is used",
            change="extend the tile along the contiguous axis, or lay the tensor out along the tile's",
            workload=_edit_accesses(plan.workload, strided, _made_contiguous),
        )


def _unvectorised_accesses(plan: Plan) -> Iterator[Rewrite]:
    """Suggest alignment for large, dense tiles that move in short vectors."""
    unvectorised = [
        access
        for access in _pointer_tiles(plan.workload)
        if access.kind != "atomic"
        and access.vector_elements * access.element_bytes < _MIN_GOOD_VECTOR_BYTES
        and _used_sector_share(access) >= _MIN_USED_SECTOR_SHARE
        and access.elements >= _GOOD_ELEMENTS_PER_THREAD * plan.threads
    ]
    if unvectorised:
        yield Rewrite(
            kind="unvectorised",
            line=_busiest_line(unvectorised),
            problem="the access is not vectorised",
            change="make its sizes and strides multiples of 16, or say that they are with `tl.multiple_of`",
            workload=_edit_accesses(plan.workload, unvectorised, _made_contiguous),
        )


def _loads_outside_dots(workload: Workload) -> list[Access]:
    return [access for access in workload.accesses if access.kind == "load" and not access.feeds_dot]


def _invariant_loads(plan: Plan) -> Iterator[Rewrite]:
    """Suggest moving a load out of a loop that does not change its addresses."""

    def hoisted(load: Access) -> Access:
        return replace(load, count=load.count / load.repeats, repeats=1.0, loop=TOP_LEVEL)

    invariant_loads = [load for load in _loads_outside_dots(plan.workload) if load.repeats >= 2]
    if invariant_loads:
        yield Rewrite(
            kind="invariant_load",
            line=_busiest_line(invariant_loads),
            problem="each iteration loads the same addresses",
            change="load them before the loop",
            workload=_edit_accesses(plan.workload, invariant_loads, hoisted),
        )


def _second_passes(plan: Plan) -> Iterator[Rewrite]:
    """Suggest reading data once where two loops each read it."""
    rereads = [load for load in _loads_outside_dots(plan.workload) if load.rereads]
    if rereads:
        yield Rewrite(
            kind="second_pass",
            line=_busiest_line(rereads),
            problem="this loop reloads data that an earlier loop has read",
            change="merge the passes, or hold the data in one tile",
            workload=_edit_accesses(plan.workload, rereads, partial(replace, count=0.0)),
        )


# Rules on loops and the grid.


def _narrow_loops(plan: Plan) -> Iterator[Rewrite]:
    """Suggest wider tiles for each long innermost loop whose tiles do not fill even one warp."""
    workload = plan.workload
    for index, loop in enumerate(workload.loops):
        accesses = [access for access in workload.accesses if access.loop == index]
        width = max((access.elements for access in accesses), default=0)
        trips = loop.iterations / max(loop.entries, _TINY)
        has_inner_loop = any(other.parent == index for other in workload.loops)
        if has_inner_loop or trips < MIN_ITERATIONS or not 0 < width < plan.gpu.warp_size:
            continue
        largest_power_of_two = 2 ** int(math.log2(trips))
        factor = min(largest_power_of_two, _GOOD_ELEMENTS_PER_THREAD * plan.threads // width)
        noun = "elements" if width > 1 else "element"
        yield Rewrite(
            kind="narrow_loop",
            line=_busiest_line(accesses),
            problem=f"the loop takes {width} {noun} at a time, on {plan.threads} threads",
            change=f"take {width * factor} with `tl.arange`",
            workload=_with_wider_loop(workload, index, factor),
        )


def _with_wider_loop(workload: Workload, loop: int, factor: int) -> Workload:
    """Return the workload in which each iteration of a loop does the work of `factor` iterations."""

    def in_loop(operations: tuple[_Operation, ...]) -> list[_Operation]:
        return [operation for operation in operations if operation.loop == loop]

    def widened(operation: _Operation) -> _Operation:
        return replace(operation, count=operation.count / factor, shape=(operation.elements * factor,))

    def widened_exchange(exchange: Exchange) -> Exchange:
        return replace(widened(exchange), axis=0)

    def widened_access(access: Access) -> Access:
        wide_access = replace(
            widened(access),
            axis=0,
            distinct_bytes=access.distinct_bytes * factor,
            fresh_share=1.0,
            repeats=max(1.0, access.repeats / factor),
        )
        return _made_contiguous(wide_access)

    loops = list(workload.loops)
    loops[loop] = replace(loops[loop], iterations=loops[loop].iterations / factor)
    return replace(
        workload,
        loops=tuple(loops),
        arithmetic=_edit(workload.arithmetic, in_loop(workload.arithmetic), widened),
        exchanges=_edit(workload.exchanges, in_loop(workload.exchanges), widened_exchange),
        accesses=_edit(workload.accesses, in_loop(workload.accesses), widened_access),
    )


def _uneven_programs(plan: Plan) -> Iterator[Rewrite]:
    """Suggest sharing out the work where all programs are busy, but some loop far longer than others."""
    workload = plan.workload
    is_uneven = workload.longest_program > _MAX_EVEN_WORK and plan.busy_share == 1
    if is_uneven and workload.loops and workload.accesses:
        yield Rewrite(
            kind="uneven",
            line=_busiest_line(workload.accesses),
            problem=f"the longest program does {workload.longest_program:.1f} times the mean's work",
            change="split the long ones among several programs",
            workload=replace(workload, longest_program=1.0),
        )
