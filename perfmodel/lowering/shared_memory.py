"""Forecasts the shared memory that Triton allocates: buffers for loops, and scratch for changes of layout."""

from perfmodel.lowering.layout import register_bits
from perfmodel.lowering.plan import Plan
from perfmodel.workload import Access, Dot

EPILOGUE_SCRATCH_BYTES = 32 * 1024
"""A dot's result passes through shared memory in pieces of about this size at most."""


def shared_bytes(plan: Plan) -> int:
    scratch = max((_scratch_bytes(plan, index) for index in converted_stores(plan)), default=0)
    loops = {dot.loop for dot in plan.workload.dots} | plan.prefetching_loops
    in_loop = _loop_bytes if plan.gpu.vendor == "nvidia" else _loop_bytes_on_amd
    return max([scratch, *(in_loop(plan, loop) for loop in loops)])


def converted_stores(plan: Plan) -> list[int]:
    """Indices of the stores that change layout: from an NVIDIA dot's, or a load's along another axis."""
    found = []
    for index, store in enumerate(plan.workload.accesses):
        if store.kind != "load" and len(store.shape) > 1:
            sources = [plan.workload.accesses[load] for load in _loads_like(plan, store)]
            crosswise = sources and all(access.axis != _axis_before(store) for access in sources)
            if plan.gpu.vendor == "nvidia" if plan.matrices else crosswise:
                found.append(index)
    return found


def _loads_like(plan: Plan, store: Access) -> list[int]:
    shape = store.shape[::-1] if store.transposed else store.shape
    accesses = enumerate(plan.workload.accesses)
    return [index for index, access in accesses if access.kind == "load" and access.shape == shape]


def _axis_before(store: Access) -> int:
    return len(store.shape) - 1 - store.axis if store.transposed else store.axis


def _scratch_bytes(plan: Plan, index: int) -> int:
    """Shared memory for one store's layout change. Elements that stay in a thread go in separate rounds."""
    accesses = plan.workload.accesses
    store = accesses[index]
    tile_bytes = store.elements * store.element_bytes
    if plan.matrices:
        return min(tile_bytes, EPILOGUE_SCRATCH_BYTES)
    before, after = (
        register_bits(plan.layouts[load], accesses[load].axis, plan.vectors[load])
        for load in (_loads_like(plan, store)[0], index)
    )
    pairs = zip(before, after[::-1] if store.transposed else after, strict=True)
    return tile_bytes >> sum(len(first & second) for first, second in pairs)


def _loop_bytes(plan: Plan, loop: int) -> int:
    accesses = plan.workload.accesses
    matrices = [(dot, matrix) for dot, matrix in plan.matrices if dot.loop == loop]
    buffers = {
        index: plan.prefetch_distance(index) * access.elements * access.element_bytes
        for index, access in enumerate(accesses)
        if access.loop == loop and plan.stages[index] > 1
    }
    staged = []
    for dot, matrix in matrices:
        staged.append(0)
        for operand, elements in zip((dot.left, dot.right), _operand_elements(dot), strict=True):
            index, operand_bytes = operand.access, elements * dot.bits // 8
            if index is None and operand is dot.left:
                # A dot's result stays in registers only if every warp holds whole rows.
                split = not matrix.asynchronous and any(matrix.layout.warps[-1] > 1 for _, matrix in matrices)
                staged[-1] += operand_bytes * (operand.from_dot and split)
            elif index is not None and accesses[index].loop != loop:
                buffers[index] = operand_bytes
            elif index is None or plan.stages[index] == 1 or not (operand.direct or operand is dot.left):
                staged[-1] += operand_bytes
            elif matrix.asynchronous and operand.direct:  # One more is being read.
                buffers[index] = (plan.prefetch_distance(index) + 1) * operand_bytes
    one_at_a_time = all(matrix.asynchronous for _, matrix in matrices)
    return sum(buffers.values()) + (max(staged, default=0) if one_at_a_time else sum(staged))


def _loop_bytes_on_amd(plan: Plan, loop: int) -> int:
    """Only whole words that go straight to a dot are buffered. Other operands pass through one by one."""
    accesses, buffers, passing = plan.workload.accesses, {}, 0
    for dot in (dot for dot in plan.workload.dots if dot.loop == loop):
        for operand, elements in zip((dot.left, dot.right), _operand_elements(dot), strict=True):
            index, operand_bytes = operand.access, elements * dot.bits // 8
            if index is None or accesses[index].loop != loop:
                continue
            whole_words = plan.vectors[index] * accesses[index].element_bytes >= 4
            if plan.stages[index] > 1 and operand.direct and whole_words:
                buffers[index] = plan.prefetch_distance(index) * operand_bytes
            else:
                passing = max(passing, operand_bytes)
    return sum(buffers.values()) + passing


def _operand_elements(dot: Dot) -> tuple[int, int]:
    batch, rows, columns, depth = dot.shape
    return batch * rows * depth, batch * depth * columns
