"""Forecasts the registers and memory that a Triton kernel needs, and how many programs then fit on an SM.

The compiler reports these resources as `CompilerFacts`, but a compile takes seconds. So for a configuration
that has not been compiled, they are forecast from its `Plan`. Registers are a linear model, with weights
fitted on compiled kernels. A thread that needs more registers than it may have *spills* the others to memory.

A *program* is one block of threads, a *dot* is a matrix product, and its *accumulator* is its result.
"""

import math
from collections import Counter

from hardware_specs import GpuSpec
from perfmodel.calibration import Calibration, compiler_kind, weigh
from perfmodel.lowering.plan import Plan
from perfmodel.lowering.shared_memory import shared_bytes
from perfmodel.program import CompilerFacts
from perfmodel.workload import TOP_LEVEL

_REGISTER_BYTES = 4
_TENSOR_MEMORY_ROWS = 128


def forecast_facts(plan: Plan, calibration: Calibration) -> CompilerFacts:
    """Forecast what the compiler would report for a plan."""
    weights = calibration.compilers[compiler_kind(plan.gpu)]
    terms = register_terms(plan)
    limit = register_limit(plan)
    wanted_registers = math.ceil(weigh(weights.registers, terms))
    needed_registers = round(weigh(weights.needed_registers, terms))
    return CompilerFacts(
        registers=min(wanted_registers, limit),
        spill_bytes=_REGISTER_BYTES * max(0, needed_registers - limit),
        shared_bytes=shared_bytes(plan),
        tensor_memory_columns=_tensor_memory_columns(plan),
    )


def register_limit(plan: Plan) -> int:
    """Return the most registers that the compiler may give a thread, by the hardware and the options."""
    gpu = plan.gpu
    options = plan.options
    # AMD's `waves_per_eu` asks that this many threads fit on an SM.
    requested_threads = options.waves_per_eu * gpu.schedulers_per_sm * gpu.warp_size
    threads = max(plan.threads, requested_threads)
    limit = min(gpu.max_registers_per_thread, gpu.registers_per_sm // threads)
    if options.maxnreg:
        limit = min(limit, options.maxnreg)
    return max(1, limit)


def register_terms(plan: Plan) -> dict[str, float]:
    """Return the features of the register forecast: a thread's peak number of registers, by purpose.

    Kernels with a dot have other features than kernels without. The names are those of the stored weights.
    Registers of different loops are not live together, so only the loop that needs the most is counted.
    """
    workload = plan.workload
    # Data that is kept from one iteration to the next, and the most data that is held at once.
    carried = workload.carried_bytes / _REGISTER_BYTES / plan.threads
    live = workload.live_bytes / _REGISTER_BYTES / plan.threads
    loads, addresses = _access_registers_by_loop(plan)
    if not plan.matrices:
        return {
            "base": 1,
            "carried": carried,
            "live": live - carried,
            "loads": max(loads.values(), default=0),
            "loop_addresses": _most_in_a_loop(addresses),
            "addresses": addresses[TOP_LEVEL],
            "loops": bool(workload.loops),
        }

    result_elements: Counter[int] = Counter()
    accumulators: Counter[int] = Counter()
    for dot, matrix in plan.matrices:
        _, rows, columns, _ = dot.shape
        result_elements[dot.loop] += rows * columns
        if matrix.instruction != "tcgen05":  # That instruction accumulates in tensor memory.
            accumulators[dot.loop] += math.prod(matrix.layout.per_thread)
    # `carried` and `live` include the dots' results, which have a feature of their own.
    results_per_thread = max(result_elements.values()) / plan.threads
    return {
        "dot_base": 1,
        "accumulators": max(accumulators.values(), default=0),
        "dot_carried": max(0.0, carried - results_per_thread),
        "dot_live": max(0.0, live - results_per_thread),
        "fragments": max(matrix.fragment_registers for _, matrix in plan.matrices),
        "dot_loads": _most_in_a_loop(loads),
        "dot_addresses": _most_in_a_loop(addresses),
        "chained": any(dot.feeds_dot for dot in workload.dots),
    }


def resident_programs(facts: CompilerFacts, num_warps: int, gpu: GpuSpec) -> int:
    """Return how many programs fit on one SM (the occupancy), and at least 1."""
    allocated_registers = math.ceil(max(facts.registers, 1) / gpu.register_granule) * gpu.register_granule
    # Each scheduler has its own part of the registers, and holds whole warps.
    registers_per_scheduler = gpu.registers_per_sm // gpu.schedulers_per_sm
    warps_per_scheduler = registers_per_scheduler // (allocated_registers * gpu.warp_size)
    warps_per_sm = min(gpu.max_warps_per_sm, warps_per_scheduler * gpu.schedulers_per_sm)
    shared_bytes_per_program = facts.shared_bytes + gpu.shared_reserved_bytes_per_block
    limits = [
        gpu.max_blocks_per_sm,
        warps_per_sm // num_warps,
        gpu.shared_bytes_per_sm // max(1, shared_bytes_per_program),
    ]
    if facts.tensor_memory_columns:
        limits.append(gpu.tensor_memory_columns // facts.tensor_memory_columns)
    return max(1, min(limits))


def _access_registers_by_loop(plan: Plan) -> tuple[Counter[int], Counter[int]]:
    """Return, by loop, a thread's registers that receive loaded data, and its number of addresses."""
    loads: Counter[int] = Counter()
    addresses: Counter[int] = Counter()
    for index, access in enumerate(plan.workload.accesses):
        instructions = plan.instructions_per_thread(index)
        addresses[access.loop] += round(instructions)
        if plan.is_awaited_load(index):
            vector_bytes = plan.vectors[index] * access.element_bytes
            loads[access.loop] += round(instructions * max(1, vector_bytes / _REGISTER_BYTES))
    return loads, addresses


def _most_in_a_loop(counts_by_loop: Counter[int]) -> int:
    """Return the largest count of any loop, leaving out the code outside all loops."""
    return max((count for loop, count in counts_by_loop.items() if loop != TOP_LEVEL), default=0)


def _tensor_memory_columns(plan: Plan) -> int:
    """Return the columns of Blackwell's tensor memory that the accumulators of the busiest loop take."""
    columns_by_loop: Counter[int] = Counter()
    for dot, matrix in plan.matrices:
        if matrix.instruction == "tcgen05":
            _, rows, columns, _ = dot.shape
            columns_by_loop[dot.loop] += columns * max(1, rows // _TENSOR_MEMORY_ROWS)
    return max(columns_by_loop.values(), default=0)
