"""Changes to a kernel's source, each as the `Workload` that the changed kernel would have."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from perfmodel.lowering.costs import COSTS
from perfmodel.lowering.plan import Plan
from perfmodel.threads.advice import improvements
from perfmodel.workload import LINE_BYTES, SECTOR_BYTES, TOP_LEVEL, Access, Dot, Exchange, Site, Workload

VECTOR_BYTES = 16
MIN_ITERATIONS = 8
_Site = TypeVar("_Site", bound=Site)


@dataclass(frozen=True)
class Rewrite:
    kind: str
    line: str
    problem: str
    change: str
    workload: Workload


def rewrites(plan: Plan) -> list[Rewrite]:
    if work := plan.workload.threads:
        return [Rewrite(*found[:4], replace(plan.workload, threads=found[4])) for found in improvements(work)]
    rules: Sequence[Callable[[Plan], Iterator[Rewrite]]] = (
        *(_doubles, _dots, _atomics, _access_patterns, _repeated_loads),
        *(_narrow_loops, _slow_functions, _uneven_programs),
    )
    return [rewrite for rule in rules for rewrite in rule(plan)]


def _swapped(
    sites: tuple[_Site, ...], old: Sequence[_Site], change: Callable[[_Site], _Site]
) -> tuple[_Site, ...]:
    return tuple(change(site) if site in old else site for site in sites)


def _with_accesses(workload: Workload, old: Sequence[Access], change: Callable[[Access], Access]) -> Workload:
    return replace(workload, accesses=_swapped(workload.accesses, old, change))


def _busiest(sites: Sequence[Site]) -> str:
    return max(sites, key=lambda site: site.count * site.elements).line


def _doubles(plan: Plan) -> Iterator[Rewrite]:
    workload = plan.workload
    wide = [site for site in workload.arithmetic if site.bits == 64 and not site.addressing]
    if floats := [site for site in wide if COSTS[site.kind].float_lanes or site.kind == "fused"]:
        narrow = _swapped(workload.arithmetic, wide, lambda site: replace(site, bits=32))
        first = next((site for site in wide if site.kind == "convert"), floats[0])
        change = "compute in fp32, if 7 digits are enough"
        yield Rewrite(
            "fp64", first.line, "the arithmetic is in fp64", change, replace(workload, arithmetic=narrow)
        )


def _is_widened(dot: Dot, workload: Workload) -> bool:
    loads = [side.access for side in (dot.left, dot.right) if not side.from_dot]
    narrow = all(index is not None and workload.accesses[index].element_bytes <= 2 for index in loads)
    return dot.bits == 32 and bool(loads) and narrow


def with_narrow_dots(workload: Workload) -> Workload:
    """Dots multiply in 16 bits wherever their operands were loaded in 16 or fewer."""
    widened = [dot for dot in workload.dots if _is_widened(dot, workload)]

    def narrowed(dot: Dot) -> Dot:
        left, right = (replace(side, direct=not side.from_dot) for side in (dot.left, dot.right))
        return replace(dot, dtype="fp16", bits=16, passes=1, left=left, right=right)

    loops = {dot.loop for dot in widened}
    kept = (
        site
        for site in workload.arithmetic
        if site.kind != "convert" or site.near_dot or site.loop not in loops
    )
    return replace(workload, dots=_swapped(workload.dots, widened, narrowed), arithmetic=tuple(kept))


def _dots(plan: Plan) -> Iterator[Rewrite]:
    workload = plan.workload
    if widened := [dot for dot in workload.dots if _is_widened(dot, workload)]:
        problem = "the dot's operands were loaded in 16 bits or fewer, and are multiplied in 32"
        change = "pass them to `tl.dot` in fp16 or bf16, which still accumulates in fp32"
        yield Rewrite("widened_dot", _busiest(widened), problem, change, with_narrow_dots(workload))
    exact = [dot for dot in workload.dots if dot.dtype == "fp32" and dot not in widened]
    if exact and "tf32" in plan.gpu.tensor_flops_per_clock:
        dots = _swapped(workload.dots, exact, lambda dot: replace(dot, dtype="tf32"))
        change = 'pass `input_precision="tf32"`, if 3 digits are enough'
        problem = "this fp32 dot uses no tensor cores"
        yield Rewrite("exact_dot", _busiest(exact), problem, change, replace(workload, dots=dots))


def _atomics(plan: Plan) -> Iterator[Rewrite]:
    workload = plan.workload
    for access in (access for access in workload.accesses if access.kind == "atomic"):
        distinct = max(1, round(access.distinct_bytes / access.element_bytes))
        if (updates := access.repeats * access.elements * access.active_share / distinct) >= 2:
            once = replace(
                access,
                shape=(distinct,),
                axis=0,
                count=access.count / access.repeats,
                repeats=1.0,
                active_share=1.0,
                requests=(),
            )
            merged = replace(
                workload, accesses=tuple(once if own == access else own for own in workload.accesses)
            )
            if distinct < access.elements:
                total = Exchange(
                    access.line, access.loop, access.count, access.shape, "reduce", 0, 1, 1, False
                )
                merged = replace(merged, exchanges=(*merged.exchanges, total))
            problem = f"a program updates each address {updates:.0f} times"
            change = "add them up first, with `tl.sum` or `tl.histogram`, and update it once"
            yield Rewrite("repeated_atomic", access.line, problem, change, merged)
        if access.awaited:
            relaxed = _with_accesses(workload, [access], lambda own: replace(own, awaited=False))
            change = 'pass `sem="relaxed"`, if its result is unused and it guards no other memory'
            yield Rewrite("ordered_atomic", access.line, "threads wait for this atomic", change, relaxed)


def _contiguous(access: Access) -> Access:
    return replace(
        access,
        sectors=math.ceil(access.distinct_bytes / SECTOR_BYTES),
        lines=math.ceil(access.distinct_bytes / LINE_BYTES),
        requests=(),
        step_bytes=None,
        vector_elements=max(
            1, min(VECTOR_BYTES // access.element_bytes, access.run_bytes // access.element_bytes)
        ),
    )


def _used_share(access: Access) -> float:
    return access.distinct_bytes / max(access.sectors * SECTOR_BYTES, 1)


def _access_patterns(plan: Plan) -> Iterator[Rewrite]:
    """An address that comes from memory is the data's doing, which no edit changes."""
    workload = plan.workload
    tiles = [access for access in workload.accesses if access.elements > 1 and not access.descriptor]
    if strided := [access for access in tiles if access.depth <= 1 and _used_share(access) < 0.6]:
        worst = max(strided, key=lambda access: access.count * access.sectors)
        problem = f"only {_used_share(worst):.0%} of each sector is used"
        change = "extend the tile along the contiguous axis, or lay the tensor out along the tile's"
        yield Rewrite("strided", worst.line, problem, change, _with_accesses(workload, strided, _contiguous))
    narrow = [
        access
        for access in tiles
        if access.kind != "atomic" and access.vector_elements * access.element_bytes < 8
        if _used_share(access) >= 0.6 and access.elements >= 4 * plan.threads
    ]
    if narrow:
        change = "make its sizes and strides multiples of 16, or say that they are with `tl.multiple_of`"
        vectorised = _with_accesses(workload, narrow, _contiguous)
        yield Rewrite("unvectorised", _busiest(narrow), "the access is not vectorised", change, vectorised)


def _repeated_loads(plan: Plan) -> Iterator[Rewrite]:
    workload = plan.workload
    loads = [access for access in workload.accesses if access.kind == "load" and not access.feeds_dot]
    if invariant := [access for access in loads if access.repeats >= 2]:
        hoisted = _with_accesses(
            workload,
            invariant,
            lambda own: replace(own, count=own.count / own.repeats, repeats=1.0, loop=TOP_LEVEL),
        )
        problem = "each iteration loads the same addresses"
        yield Rewrite("invariant_load", _busiest(invariant), problem, "load them before the loop", hoisted)
    if again := [access for access in loads if access.rereads]:
        kept = _with_accesses(workload, again, lambda own: replace(own, count=0.0))
        change = "merge the passes, or hold the data in one tile"
        yield Rewrite("second_pass", _busiest(again), "an earlier loop has read this already", change, kept)


def _narrow_loops(plan: Plan) -> Iterator[Rewrite]:
    """Loops that leave most threads idle."""
    workload = plan.workload
    for index, loop in enumerate(workload.loops):
        inside = [access for access in workload.accesses if access.loop == index]
        trips, widest = (
            loop.iterations / max(loop.entries, 1e-9),
            max((own.elements for own in inside), default=0),
        )
        nests = any(other.parent == index for other in workload.loops)
        if nests or trips < MIN_ITERATIONS or not 0 < widest < plan.gpu.warp_size:
            continue
        factor = min(2 ** int(math.log2(trips)), 4 * plan.threads // widest)
        problem = f"the loop takes {widest} element{'s' * (widest > 1)} at a time, on {plan.threads} threads"
        change = f"take {widest * factor} with `tl.arange`"
        yield Rewrite("narrow_loop", _busiest(inside), problem, change, _widened(workload, index, factor))


def _widened(workload: Workload, loop: int, factor: int) -> Workload:
    def wider(site: _Site) -> _Site:
        return replace(site, count=site.count / factor, shape=(site.elements * factor,))

    def wider_access(access: Access) -> Access:
        whole = replace(wider(access), axis=0, distinct_bytes=access.distinct_bytes * factor, fresh_share=1.0)
        return _contiguous(replace(whole, repeats=max(1.0, access.repeats / factor)))

    fewer = replace(workload.loops[loop], iterations=workload.loops[loop].iterations / factor)
    return replace(
        workload,
        loops=(*workload.loops[:loop], fewer, *workload.loops[loop + 1 :]),
        arithmetic=tuple(wider(own) if own.loop == loop else own for own in workload.arithmetic),
        accesses=tuple(wider_access(own) if own.loop == loop else own for own in workload.accesses),
        exchanges=tuple(
            replace(wider(own), axis=0) if own.loop == loop else own for own in workload.exchanges
        ),
    )


_CHEAPER = (
    (
        ("integer_divide",),
        "constant_divide",
        "the divisor is known only at run time",
        "make it a `tl.constexpr`",
    ),
    (
        ("transcendental", "polynomial"),
        "special",
        "this function is computed to the last digit, in software",
        "use a `libdevice.fast_` function or `tl.exp2`, and multiply out whole powers",
    ),
)


def _slow_functions(plan: Plan) -> Iterator[Rewrite]:
    workload = plan.workload
    for kinds, cheaper, problem, change in _CHEAPER:
        if slow := [site for site in workload.arithmetic if site.kind in kinds]:
            arithmetic = tuple(
                replace(own, kind=cheaper) if own in slow else own for own in workload.arithmetic
            )
            yield Rewrite(kinds[0], _busiest(slow), problem, change, replace(workload, arithmetic=arithmetic))


def _uneven_programs(plan: Plan) -> Iterator[Rewrite]:
    workload = plan.workload
    if workload.longest_program > 1.5 and workload.loops and workload.accesses and plan.busy_share == 1:
        problem = f"the longest program does {workload.longest_program:.1f} times the mean's work"
        change = "split the long ones among several programs"
        yield Rewrite(
            "uneven", _busiest(workload.accesses), problem, change, replace(workload, longest_program=1.0)
        )
