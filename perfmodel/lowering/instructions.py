"""The instructions that one thread executes, by loop and class: forecast from the IR, or counted."""

import math
from collections import defaultdict

from perfmodel.calibration import Calibration, compiler_kind, weigh
from perfmodel.lowering.costs import COSTS, DOUBLE_COSTS
from perfmodel.lowering.plan import Plan
from perfmodel.lowering.shared_memory import converted_stores
from perfmodel.lowering.slow_paths import has_slow_paths, without_slow_paths
from perfmodel.program import CodeRegion, CompilerFacts
from perfmodel.workload import TOP_LEVEL, Arithmetic, Exchange

Tally = defaultdict[str, float]
Tallies = defaultdict[int, Tally]
"""A tally for each loop index."""

CLASSES = [
    *("float", "integer", "special", "double", "tensor"),
    *("load", "store", "shared", "shuffle", "spill", "barrier", "other"),
]
SCHEDULE = ["stall_clocks", "load_waits", "tensor_waits", "shared_bytes"]
"""The fields of a `CodeRegion` that a mix holds beside its classes."""
MAX_UNROLLED = 24
"""`ptxas` overlaps the iterations of a plain loop whose body has at most this many instructions."""
UNROLLED_SIZE_SHARE = 0.6
"""An unrolled iteration keeps at least this share of its instructions."""


def new_tallies() -> Tallies:
    return defaultdict(lambda: defaultdict(float))


def tally_ir(plan: Plan) -> Tallies:
    """Count instructions by class, along with the terms that forecast integer and other instructions."""
    workload, tallies = plan.workload, new_tallies()
    tallies[TOP_LEVEL]["entry"] = plan.busy_share
    tallies[TOP_LEVEL]["dot_entry"] = plan.busy_share * bool(workload.dots)
    tallies[TOP_LEVEL]["barrier"] = workload.barriers
    for index, loop in enumerate(workload.loops):
        tallies[index]["iterations"] = loop.iterations
        if index in plan.prefetching_loops:
            tallies[index]["prefetches"] = loop.iterations
            tallies[index]["barrier"] = 2 * loop.iterations
    for operation in workload.arithmetic:
        _add_arithmetic(tallies[operation.loop], operation, plan)
    for exchange in workload.exchanges:
        _add_exchange(tallies[exchange.loop], exchange, plan)
    for dot, matrix in plan.matrices:
        tally = tallies[dot.loop]
        issued = dot.count * matrix.instructions_per_warp
        tally["float" if matrix.instruction == "fma" else "tensor"] += issued
        tally["async_tensor"] += issued * matrix.asynchronous
        if matrix.asynchronous:
            tally["tensor_waits"] += dot.count
        else:
            tally["shared"] += dot.count * matrix.shared_read_bytes / 16 / plan.threads
            tally["shared_bytes"] += dot.count * matrix.shared_read_bytes / plan.threads
        for operand, elements in ((dot.left, dot.shape[1]), (dot.right, dot.shape[2])):
            if not operand.direct and not operand.from_dot:  # Back to registers, and in again.
                tally["shared_bytes"] += 2 * dot.count * elements * dot.shape[3] * dot.bits / 8 / plan.threads
    _add_accesses(tallies, plan)
    return tallies


def _add_accesses(tallies: Tallies, plan: Plan) -> None:
    workload, converted = plan.workload, converted_stores(plan)
    levels: dict[tuple[int, int], float] = defaultdict(float)
    for index, access in enumerate(workload.accesses):
        tally, issued = tallies[access.loop], access.count * plan.instructions_per_thread(index)
        tally["load" if access.kind == "load" else "store"] += issued
        tally["masked_accesses" if access.masked else "accesses"] += issued
        tally["broadcast_loads"] += access.count * plan.broadcast_loads(index)
        tally["small_loads"] += access.count * (access.kind == "load" and access.elements < plan.threads)
        tally["copies"] += issued * (plan.stages[index] > 1)
        tally["narrow_accesses"] += issued * (plan.vectors[index] * access.element_bytes < 4)
        tally["masked_words"] += issued * access.masked * plan.vectors[index] * access.element_bytes / 4
        if index in converted or (access.feeds_dot and plan.stages[index] == 1):
            tally["shared"] += issued * (1 + (index in converted))
            tally["barrier"] += 2 * access.count
        passes = 2 if index in converted else access.feeds_dot != (plan.stages[index] > 1)
        tally["shared_bytes"] += passes * access.count * access.elements * access.element_bytes / plan.threads
        if access.kind == "load" and plan.stages[index] == 1 and not access.descriptor:
            levels[access.loop, access.depth] = max(levels[access.loop, access.depth], access.count)
            tally["load_sites"] += access.count
            tally["plain_loads"] += issued
    for (loop, _), count in levels.items():
        tallies[loop]["load_levels"] += count


def _add_arithmetic(tally: Tally, operation: Arithmetic, plan: Plan) -> None:
    cost = COSTS[operation.kind]
    amount = operation.count * plan.place(operation.shape, operation.near_dot)[1]
    if operation.addressing:
        words = 2 if operation.bits == 64 else 1
        if operation.elements == 1:
            tally["scalar"] += operation.count * cost.integer_lanes * words
        else:
            # Only the first element of each vector needs an address.
            vector = max(plan.vectors, default=1) if operation.shape[-1] > 1 else 1
            term = "index" if operation.kind == "integer" else "index_division"
            tally[term] += max(operation.count, amount / vector) * cost.integer_lanes
        return
    if operation.bits == 64:
        cost = DOUBLE_COSTS.get(operation.kind, cost)
    packed = 0.5 if operation.bits == 16 and operation.kind in ("add", "multiply") else 1
    tally["double" if operation.bits == 64 else "float"] += amount * cost.float_lanes * packed
    tally["conversions" if operation.kind == "convert" else "data"] += amount * cost.integer_lanes
    tally["special"] += amount * cost.special_lanes


def _add_exchange(tally: Tally, exchange: Exchange, plan: Plan) -> None:
    layout, elements = plan.place(exchange.shape, exchange.near_dot)
    if layout.shape == exchange.shape:
        lanes, warps = layout.lanes[exchange.axis], layout.warps[exchange.axis]
        rows = elements / layout.per_thread[exchange.axis]
    else:
        lanes, warps, rows = plan.gpu.warp_size, 1, 1
    if exchange.kind != "reduce":
        rows = max(rows, elements / max(plan.vectors, default=1))
    steps = math.log2(lanes) + math.log2(warps)
    shuffles = rows * math.log2(lanes) + math.ceil(rows / lanes) * math.log2(warps)
    passes = 1 if exchange.kind == "reduce" else 2
    tally["float"] += exchange.count * exchange.combine_operations * (passes * elements + shuffles)
    tally["shuffle"] += exchange.count * exchange.operands * shuffles
    tally["shuffle_steps"] += exchange.count * steps
    if warps > 1:
        tally["shared"] += exchange.count * exchange.operands * (2 * rows + 2)
        tally["shared_bytes"] += exchange.count * exchange.operands * (2 * rows + 2) * 4
        tally["barrier"] += exchange.count * 2.5


def forecast_mix(plan: Plan, terms: Tallies, facts: CompilerFacts, calibration: Calibration) -> Tallies:
    mix, weights = new_tallies(), calibration.compilers[compiler_kind(plan.gpu)]
    for loop, tally in terms.items():
        mix[loop].update({name: tally[name] for name in (*CLASSES, *SCHEDULE)})
        mix[loop]["integer"] = weigh(weights.integer_instructions, tally)
        mix[loop]["other"] = weigh(weights.other_instructions, tally)
        mix[loop]["stall_clocks"] = weigh(weights.stall_clocks, mix[loop])
        mix[loop]["load_waits"] = weigh(weights.load_waits, wait_terms(loop, tally, plan))
    busiest = max(terms, key=lambda loop: terms[loop]["iterations"])
    repeats = max(1.0, terms[busiest]["iterations"])
    mix[busiest]["spill"] = weights.spill_instructions * facts.spill_bytes / 4 * repeats
    return mix


def wait_terms(loop: int, tally: Tally, plan: Plan) -> dict[str, float]:
    has_inner_loop = any(child.parent == loop for child in plan.workload.loops)
    plain = not (tally["barrier"] or tally["tensor"] or has_inner_loop)
    if plain and _size(tally) <= MAX_UNROLLED * tally["iterations"]:
        return {"unrolled_levels": tally["load_levels"], "unrolled_loads": tally["plain_loads"]}
    if loop in plan.prefetching_loops and tally["plain_loads"] <= tally["iterations"]:
        return {"stray_loads": tally["plain_loads"]}
    return {
        "levels": tally["load_levels"],
        "loads": tally["plain_loads"],
        "sites_beside_dots": tally["load_sites"] * bool(plan.matrices),
    }


def counted_mix(plan: Plan, terms: Tallies, regions: tuple[CodeRegion, ...]) -> Tallies:
    """Weight each region of machine code by how often the IR says that it runs."""
    loops, mix = plan.workload.loops, new_tallies()
    regions = without_slow_paths(regions) if has_slow_paths(plan) and plan.gpu.vendor == "nvidia" else regions
    inner = [index for index in range(len(loops)) if all(loop.parent != index for loop in loops)]
    outer = [index for index in range(len(loops)) if index not in inner]
    bodies = [region for region in regions if region.depth and region.innermost and _does_work(region)]
    # Loops pair off unless the compiler split or removed some. Then they are weighted as one.
    if len(bodies) == len(inner):
        groups = [([loop], [body]) for loop, body in zip(inner, bodies, strict=True)]
    else:
        groups = [(inner, bodies)] if inner and bodies else []
    weights: dict[int, tuple[int, float]] = {}
    unrolled = False
    for members, code in groups:
        iterations = sum(loops[loop].iterations for loop in members) / len(code)
        factor = _unrolling([terms[loop] for loop in members], code, iterations)
        weights |= {id(body): (members[0], iterations / factor) for body in code}
        unrolled |= factor > 1
    for region in regions:
        nested = outer and region.depth and not region.innermost
        loop, weight = (outer[0], loops[outer[0]].iterations) if nested else (TOP_LEVEL, plan.busy_share)
        loop, weight = weights.get(id(region), (loop, weight))
        for name, count in region.counts.items():
            mix[loop][name] += weight * count
        for name in SCHEDULE:
            if (amount := getattr(region, name)) is not None:
                mix[loop][name] += weight * amount
    if unrolled or (inner and plan.workload.dots):
        _discount_remainders(mix, terms, ("tensor",) if plan.workload.dots else ("load", "store"))
    return mix


def _unrolling(terms: list[Tally], code: list[CodeRegion], iterations: float) -> float:
    """How many of the IR's iterations one pass through the machine code does."""

    def ratio(*names: str) -> float:
        executed = sum(tally[name] for tally in terms for name in names)
        written = sum(body.counts.get(name, 0) for body in code for name in names)
        return max(1.0, iterations * written / executed) if executed else 1.0

    if any(tally["tensor"] for tally in terms):  # Either count alone may be forecast badly.
        return max(1, math.floor(min(ratio("load", "store"), ratio("tensor")) + 0.25))
    # Each thread may load again a small tile that is broadcast or reduced. Unrolling repeats all alike.
    alike = any(math.isclose(ratio("load", "store"), factor, rel_tol=0.02) for factor in (2, 4, 8))
    reduced = any(tally["small_loads"] and tally["shuffle_steps"] for tally in terms)
    if reduced or (any(tally["broadcast_loads"] for tally in terms) and not alike):
        return 1.0
    size = iterations * sum(sum(body.counts.values()) for body in code) / sum(map(_size, terms))
    factor = max(1.0, min(ratio("load", "store"), size / UNROLLED_SIZE_SHARE))
    return factor if code[1:] else math.floor(factor + 0.1)


def _size(tally: Tally) -> float:
    """Roughly, the instructions of all of a loop's iterations."""
    return 1e-9 + sum(tally[name] for name in (*CLASSES, "data", "conversions", "index"))


def _discount_remainders(mix: Tallies, terms: Tallies, key_classes: tuple[str, ...]) -> None:
    """Scale down top-level counts that include an unrolled loop's remainder, which rarely runs."""
    counted, real = (sum(counts[TOP_LEVEL][name] for name in key_classes) for counts in (mix, terms))
    if counted > 1.5 * real + 1:
        share = max((real + 2) / (counted + 2), 0.5 * ("tensor" in key_classes))
        for name in mix[TOP_LEVEL]:
            mix[TOP_LEVEL][name] *= share if name == "load_waits" else math.sqrt(share)


def _does_work(region: CodeRegion) -> bool:
    """Whether a region computes or accesses memory, unlike a loop that only waits."""
    return any(region.counts.get(name) for name in ("load", "store", "tensor", "float", "double"))
