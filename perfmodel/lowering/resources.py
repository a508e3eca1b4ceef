"""Forecasts registers and shared memory without compiling, and computes occupancy."""

import math
from collections import Counter

from hardware_specs import GpuSpec
from perfmodel.calibration import Calibration, compiler_kind, weigh
from perfmodel.lowering.plan import Plan
from perfmodel.lowering.shared_memory import shared_bytes
from perfmodel.program import CompilerFacts
from perfmodel.workload import TOP_LEVEL


def forecast_facts(plan: Plan, calibration: Calibration) -> CompilerFacts:
    terms, limit = register_terms(plan), register_limit(plan)
    weights = calibration.compilers[compiler_kind(plan.gpu)]
    registers = min(math.ceil(weigh(weights.registers, terms)), limit)
    spilled = max(0, round(weigh(weights.needed_registers, terms)) - limit)
    columns: Counter[int] = Counter()
    for dot, matrix in plan.matrices:
        columns[dot.loop] += dot.shape[2] * max(1, dot.shape[1] // 128) * (matrix.instruction == "tcgen05")
    return CompilerFacts(registers, 4 * spilled, shared_bytes(plan), max(columns.values(), default=0))


def register_limit(plan: Plan) -> int:
    gpu, options = plan.gpu, plan.options
    threads = max(plan.threads, options.waves_per_eu * gpu.schedulers_per_sm * gpu.warp_size)
    hardware_limit = min(gpu.max_registers_per_thread, gpu.registers_per_sm // threads)
    return max(1, min(hardware_limit, options.maxnreg or 2**16))


def register_terms(plan: Plan) -> dict[str, float]:
    """The features of the register forecast: a thread's peak number of registers, by purpose."""
    workload = plan.workload
    products: Counter[int] = Counter()
    in_registers: Counter[int] = Counter()
    for dot, matrix in plan.matrices:  # Those of different loops are not live together.
        products[dot.loop] += dot.shape[1] * dot.shape[2]
        in_registers[dot.loop] += math.prod(matrix.layout.per_thread) * (matrix.instruction != "tcgen05")
    accumulators = max(in_registers.values(), default=0)
    product_share = max(products.values(), default=0) / plan.threads
    carried, live = (size / 4 / plan.threads for size in (workload.carried_bytes, workload.live_bytes))
    loads: Counter[int] = Counter()
    addresses: Counter[int] = Counter()
    for index, access in enumerate(workload.accesses):
        addresses[access.loop] += round(plan.instructions_per_thread(index))
        if access.kind == "load" and plan.stages[index] == 1 and not access.descriptor:
            vector_bytes = plan.vectors[index] * access.element_bytes
            loads[access.loop] += round(plan.instructions_per_thread(index) * max(1, vector_bytes / 4))
    looped = max((count for loop, count in addresses.items() if loop != TOP_LEVEL), default=0)
    if not plan.matrices:
        return {
            "base": 1,
            "carried": carried,
            "live": live - carried,
            "loads": max(loads.values(), default=0),
            "loop_addresses": looped,
            "addresses": addresses[TOP_LEVEL],
            "loops": bool(workload.loops),
        }
    return {
        "dot_base": 1,
        "accumulators": accumulators,
        "dot_carried": max(0.0, carried - product_share),
        "dot_live": max(0.0, live - product_share),
        "fragments": max(matrix.fragment_registers for _, matrix in plan.matrices),
        "dot_loads": max((count for loop, count in loads.items() if loop != TOP_LEVEL), default=0),
        "dot_addresses": looped,
        "chained": any(dot.feeds_dot for dot in workload.dots),
    }


def resident_programs(facts: CompilerFacts, num_warps: int, gpu: GpuSpec) -> int:
    registers = math.ceil(max(facts.registers, 1) / gpu.register_granule) * gpu.register_granule
    warps_per_scheduler = gpu.registers_per_sm // gpu.schedulers_per_sm // (registers * gpu.warp_size)
    limits = [
        gpu.max_blocks_per_sm,
        min(gpu.max_warps_per_sm, warps_per_scheduler * gpu.schedulers_per_sm) // num_warps,
        gpu.shared_bytes_per_sm // max(1, facts.shared_bytes + gpu.shared_reserved_bytes_per_block),
    ]
    if facts.tensor_memory_columns:
        limits.append(gpu.tensor_memory_columns // facts.tensor_memory_columns)
    return max(1, min(limits))
