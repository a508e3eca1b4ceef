"""Finds what one launch of a CUDA or HIP kernel does, and returns it as a `Workload` for the time model.

A few blocks of the launch are run on the CPU, computing only addresses and branches. One of them is studied,
and stands for all: the busy block in the middle. The next block along each axis shows how much data
neighbours share. The first and the last block show the ends of the memory that is touched, and how uneven the
work is. The run tells how often each part of the code executes, and the compiler's machine code tells how
many instructions each part became.
"""

import math
from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from perfmodel.analysis.footprint import merge
from perfmodel.program import CompilerFacts
from perfmodel.thread_work import ThreadWork
from perfmodel.threads.accesses import AccessLog
from perfmodel.threads.busy_blocks import IDLE_SHARE, BusyBlocks, find_busy_blocks
from perfmodel.threads.code import ThreadCode
from perfmodel.threads.counts import count_executed
from perfmodel.threads.executor import Executor, RunCounts
from perfmodel.threads.memory import ThreadProgram
from perfmodel.workload import Extent, Footprint, Workload

SHARED_MEMORY = "shared memory"
"""The name under which a footprint lists shared memory among the buffers."""
_UNROUNDED_DTYPES = {"fp64", "int8"}
"""Matrix instructions on any other data type are taken to round as fp16 does."""


@dataclass(frozen=True)
class _BlockSample:
    """A finished run of a few blocks. The studied block is the first."""

    executor: Executor
    log: AccessLog
    instructions: NDArray[np.float64]
    """For each block, the instructions that its warps executed."""


def analyse_threads(code: ThreadCode, program: ThreadProgram, facts: CompilerFacts, file: str) -> Workload:
    """Return the workload of a launch. `facts` describe the compiled kernel, and `file` names its source."""
    busy = BusyBlocks.all_of(program.grid)
    sample = _run_sample(code, program, busy)
    if sample.instructions.min() < IDLE_SHARE * sample.instructions.max():
        busy = find_busy_blocks(code, program)
        sample = _run_sample(code, program, busy)
    work = _studied_work(code, program, facts, file, sample, busy)

    assumptions = list(sample.executor.guesses)
    if made_up_buffer := next(iter(sample.executor.memory.made_up), None):
        assumptions.insert(0, f"The contents of {made_up_buffer} steer the kernel, and were made up.")
    return Workload(
        grid=program.grid,
        # These describe a Triton kernel. `threads` takes their place.
        loops=(),
        arithmetic=(),
        exchanges=(),
        dots=(),
        accesses=(),
        carried_bytes=0,
        live_bytes=0,
        barriers=work.chain["barrier"],
        longest_program=float(sample.instructions.max() / max(sample.instructions[0], 1)),
        footprint=_footprint(sample, busy.count),
        roundings=("f16",) if work.tensor_flops.keys() - _UNROUNDED_DTYPES else (),
        unknown_operations=code.unknown_operations,
        assumptions=tuple(assumptions),
        threads=work,
    )


def _run_sample(code: ThreadCode, program: ThreadProgram, busy: BusyBlocks) -> _BlockSample:
    """Run the typical busy block, the next along each axis, and the blocks at the ends of the grid."""
    studied = busy.typical
    neighbours = []
    for axis, size in enumerate(busy.box):
        neighbour = list(studied)
        neighbour[axis] = min(studied[axis] + 1, size - 1)
        neighbours.append(tuple(neighbour))
    first = (0, 0, 0)
    last = tuple(size - 1 for size in program.grid)
    last_busy = tuple(size - 1 for size in busy.box)
    ids = list(dict.fromkeys([studied, *neighbours, first, last_busy, last]))

    log = AccessLog(program.warp_size, neighbours=[ids.index(neighbour) for neighbour in neighbours])
    executor = Executor(code, program, ids, log)
    executor.run()
    return _BlockSample(executor=executor, log=log, instructions=executor.instructions_by_block())


def _studied_work(
    code: ThreadCode,
    program: ThreadProgram,
    facts: CompilerFacts,
    file: str,
    sample: _BlockSample,
    busy: BusyBlocks,
) -> ThreadWork:
    """Sum up what the studied block did."""
    executor = sample.executor
    warp_runs = _of_studied_block(executor.warp_runs)
    block_runs = _of_studied_block(executor.block_runs)
    counts, chain = count_executed(code.blocks, executor.flow.body, warp_runs, block_runs, facts.regions)
    return ThreadWork(
        file=file,
        block=program.block,
        dynamic_shared_bytes=program.dynamic_shared_bytes,
        facts=replace(facts, regions=()),
        counts=counts,
        chain=chain,
        code_instructions=sum(sum(region.counts.values()) for region in facts.regions),
        float_operations=_float_operations(code, _of_studied_block(executor.thread_runs)),
        tensor_flops=_tensor_flops(code, warp_runs),
        traffic=tuple(sample.log.global_traffic(executor.memory.buffers)),
        shared=sample.log.shared_traffic(),
        instructions_by_line=_instructions_by_line(code, warp_runs),
        busy_share=busy.count / math.prod(program.grid),
        busy_box=busy.box,
    )


def _of_studied_block(run_counts: RunCounts) -> dict[str, float]:
    """Return how often the studied block ran each part of the code, by the part's label."""
    return {label: float(runs[0]) for label, runs in run_counts.items()}


def _float_operations(code: ThreadCode, thread_runs: dict[str, float]) -> float:
    total = 0.0
    for label, runs in thread_runs.items():
        units = [instruction.unit for instruction in code.blocks[label].instructions]
        total += runs * (units.count("float") + units.count("double"))
    return total


def _tensor_flops(code: ThreadCode, warp_runs: dict[str, float]) -> dict[str, float]:
    """Return the FLOPs of matrix instructions, by data type."""
    flops_by_dtype: dict[str, float] = defaultdict(float)
    for label, runs in warp_runs.items():
        for instruction in code.blocks[label].instructions:
            if instruction.tensor:
                dtype, flops = instruction.tensor
                flops_by_dtype[dtype] += runs * flops
    return dict(flops_by_dtype)


def _instructions_by_line(code: ThreadCode, warp_runs: dict[str, float]) -> dict[str, float]:
    """Return the instructions that each line of the source executed. One that costs nothing counts as 0."""
    counts: dict[str, float] = defaultdict(float)
    for label, runs in warp_runs.items():
        for instruction in code.blocks[label].instructions:
            counts[str(instruction.line)] += runs if instruction.unit else 0.0
    return dict(counts)


def _footprint(sample: _BlockSample, busy_blocks: float) -> Footprint:
    """Return the ranges of memory that the sampled blocks touched, with the bytes scaled to the whole grid.

    No range is exact, since any block may hold an end of it, as in a loop that strides over the grid.
    """
    log = sample.log
    memory = sample.executor.memory
    reads = {
        SHARED_MEMORY: Extent(first_byte=0, end_byte=log.shared_read_end_bytes, total_bytes=0.0, exact=False)
    }
    writes = {
        SHARED_MEMORY: Extent(first_byte=0, end_byte=log.shared_write_end_bytes, total_bytes=0.0, exact=False)
    }
    accumulated = []
    for (buffer_index, kind), extent in log.extents.items():
        if buffer_index is None or buffer_index >= len(memory.buffers):
            continue
        name = memory.buffers[buffer_index].name
        grid_extent = replace(extent, total_bytes=extent.total_bytes * busy_blocks, exact=False)
        extents = reads if kind == "load" else writes
        extents[name] = merge(extents.get(name), grid_extent)
        if kind == "atomic":
            accumulated.append(name)

    sizes = {buffer.name: buffer.size_bytes for buffer in memory.buffers}
    sizes[SHARED_MEMORY] = memory.shared_bytes
    return Footprint(
        sizes=sizes, reads=reads, writes=writes, accumulated=tuple(accumulated), read_order="", write_order=""
    )
