"""From a thread's code and its launch to a `Workload`."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from perfmodel.analysis.footprint import merge
from perfmodel.program import CompilerFacts
from perfmodel.threads.accesses import AccessLog
from perfmodel.threads.code import ThreadCode
from perfmodel.threads.counts import executed
from perfmodel.threads.executor import Executor
from perfmodel.threads.memory import ThreadProgram
from perfmodel.threads.work import ThreadWork
from perfmodel.workload import Extent, Footprint, Workload

SHARED = "shared memory"
"""Its name in a footprint."""
IDLE_SHARE = 0.1
"""A block that executes less than this share of the busiest one's instructions may have left at once."""


def analyse_threads(code: ThreadCode, program: ThreadProgram, facts: CompilerFacts, file: str) -> Workload:
    """The middle block stands for all. If it is idle, as in a grid that is too large, an earlier one does."""
    place, busy_share = 0.5, 1.0
    while True:
        executor, log, work_by_block = _run(code, program, place)
        if work_by_block[0] >= IDLE_SHARE * work_by_block.max() or math.prod(program.grid) * place < 1:
            break
        place, busy_share = place / 2, place
    warp_runs, block_runs = (
        {label: float(runs[0]) for label, runs in own.items()}
        for own in (executor.warp_runs, executor.block_runs)
    )
    counts, chain = executed(code.blocks, executor.flow.body, warp_runs, block_runs, facts.regions)
    tensor_flops, by_line = defaultdict[str, float](float), defaultdict[str, float](float)
    for label, runs in warp_runs.items():
        for instruction in code.blocks[label].instructions:
            by_line[str(instruction.line)] += runs * bool(instruction.unit)
            if instruction.tensor:
                tensor_flops[instruction.tensor[0]] += runs * instruction.tensor[1]
    threads = ThreadWork(
        *(file, program.block, program.dynamic_shared_bytes, replace(facts, regions=()), counts, chain),
        code_instructions=sum(sum(region.counts.values()) for region in facts.regions),
        float_operations=sum(
            float(runs[0]) * sum(own.unit in ("float", "double") for own in code.blocks[label].instructions)
            for label, runs in executor.thread_runs.items()
        ),
        tensor_flops=dict(tensor_flops),
        traffic=tuple(log.traffic(executor.memory.buffers)),
        shared=log.shared(),
        instructions_by_line=dict(by_line),
        busy_share=busy_share,
    )
    made_up = [
        f"The contents of {name} steer the kernel, and were made up." for name in executor.memory.made_up
    ]
    return Workload(
        *(program.grid, (), (), (), (), (), chain["barrier"], 0, 0),
        longest_program=float(work_by_block.max() / max(work_by_block[0], 1)),
        footprint=_footprint(executor, log, math.prod(program.grid) * busy_share),
        roundings=("f16",) if tensor_flops.keys() - {"fp64", "int8"} else (),
        unknown_operations=code.unknown_operations,
        assumptions=(*made_up[:1], *executor.guesses),
        threads=threads,
    )


def _run(code: ThreadCode, program: ThreadProgram, place: float) -> tuple[Executor, AccessLog, Any]:
    """The block at that share of each axis, the next one along each, and the grid's first and last."""
    grid = program.grid
    middle = tuple(int((size - 1) * place) for size in grid)
    nexts = [_moved(middle, axis) if middle[axis] + 1 < size else middle for axis, size in enumerate(grid)]
    ids = list(dict.fromkeys([middle, *nexts, (0, 0, 0), tuple(size - 1 for size in grid)]))
    log = AccessLog(program.warp_size, list(map(ids.index, nexts)))
    (executor := Executor(code, program, ids, log)).run()
    sizes = Counter({label: len(block.instructions) for label, block in code.blocks.items()})
    return executor, log, sum(sizes[label] * runs for label, runs in executor.warp_runs.items())


def _moved(ids: Sequence[int], axis: int) -> tuple[int, ...]:
    return tuple(index + (along == axis) for along, index in enumerate(ids))


def _footprint(executor: Executor, log: AccessLog, programs: float) -> Footprint:
    """No extent is exact, since any block may hold an end of it: in a loop over the grid, for one."""
    buffers = executor.memory.buffers
    reads, writes = ({SHARED: Extent(0, log.shared_ends[loading], 0.0, False)} for loading in (True, False))
    accumulated = []
    for (index, kind), extent in log.extents.items():
        if index is not None and index < len(buffers):
            name, side = buffers[index].name, reads if kind == "load" else writes
            whole = replace(extent, total_bytes=extent.total_bytes * programs, exact=False)
            side[name] = merge(side.get(name), whole)
            accumulated += [name] * (kind == "atomic")
    sizes = {buffer.name: buffer.size_bytes for buffer in buffers} | {SHARED: executor.memory.shared_bytes}
    return Footprint(sizes, reads, writes, tuple(accumulated), "", "")
