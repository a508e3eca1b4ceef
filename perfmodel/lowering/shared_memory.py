"""Forecasts the shared memory that Triton allocates for a kernel that has not been compiled.

Shared memory limits how many programs (blocks of threads) fit on an SM, and whether the kernel fits at all.
Triton uses it in three ways:

- *Buffers* hold the tiles that a loop has prefetched for later iterations.
- An operand of a *dot* (a matrix product) that is not prefetched is *staged*: written there just before use.
- *Scratch* space changes a tile's *layout*, which is its spread over threads, before the tile is stored.

Different loops and the stores reuse the same memory, so the kernel needs only the largest amount. A load or
store is named by its index in the workload's accesses.
"""

from perfmodel.lowering.layout import register_bits
from perfmodel.lowering.plan import Plan
from perfmodel.workload import Access, Dot

EPILOGUE_SCRATCH_BYTES = 32 * 1024
"""A dot's result passes through shared memory in pieces of about this size at most."""
_WORD_BYTES = 4


def shared_bytes(plan: Plan) -> int:
    """Forecast the shared memory of one program."""
    needs_bytes = [_scratch_bytes(plan, index) for index in converted_stores(plan)]
    loops_with_dots = {dot.loop for dot in plan.workload.dots}
    for loop in loops_with_dots | plan.prefetching_loops:
        if plan.gpu.vendor == "nvidia":
            needs_bytes.append(_loop_bytes_on_nvidia(plan, loop))
        else:
            needs_bytes.append(_loop_bytes_on_amd(plan, loop))
    return max(needs_bytes, default=0)


def converted_stores(plan: Plan) -> list[int]:
    """Return the indices of the stores and atomics whose tile changes its layout through shared memory."""
    return [index for index, access in enumerate(plan.workload.accesses) if _changes_layout(plan, access)]


def _changes_layout(plan: Plan, store: Access) -> bool:
    """Return whether an access writes an NVIDIA dot's result, or a tile loaded along another axis."""
    if store.kind == "load" or len(store.shape) <= 1:
        return False
    if plan.matrices:
        return plan.gpu.vendor == "nvidia"
    # The axis along which the store's threads lie, as it was numbered before any transpose.
    axis = len(store.shape) - 1 - store.axis if store.transposed else store.axis
    sources = [plan.workload.accesses[index] for index in _source_loads(plan, store)]
    return bool(sources) and all(load.axis != axis for load in sources)


def _source_loads(plan: Plan, store: Access) -> list[int]:
    """Return the indices of the loads that a stored tile may come from, judging by their shape."""
    shape = store.shape[::-1] if store.transposed else store.shape
    accesses = plan.workload.accesses
    return [index for index, access in enumerate(accesses) if access.kind == "load" and access.shape == shape]


def _scratch_bytes(plan: Plan, store_index: int) -> int:
    """Return the scratch space for one store's change of layout."""
    store = plan.workload.accesses[store_index]
    tile_bytes = store.elements * store.element_bytes
    if plan.matrices:
        return min(tile_bytes, EPILOGUE_SCRATCH_BYTES)

    # If a bit of an element's index chooses among a thread's own elements in both layouts, then the two
    # halves of the tile that the bit tells apart can go in separate rounds. Each such bit halves the space.
    load_bits = _bits_within_thread(plan, _source_loads(plan, store)[0])
    store_bits = _bits_within_thread(plan, store_index)
    if store.transposed:
        store_bits.reverse()
    common_bits = sum(len(before & after) for before, after in zip(load_bits, store_bits, strict=True))
    return tile_bytes >> common_bits


def _bits_within_thread(plan: Plan, index: int) -> list[set[int]]:
    return register_bits(plan.layouts[index], plan.workload.accesses[index].axis, plan.vectors[index])


def _loop_bytes_on_nvidia(plan: Plan, loop: int) -> int:
    """Return the buffers of one loop, plus the space in which its dots' other operands are staged."""
    accesses = plan.workload.accesses
    matrices = [(dot, matrix) for dot, matrix in plan.matrices if dot.loop == loop]
    buffer_bytes: dict[int, int] = {}
    for index, access in enumerate(accesses):
        if access.loop == loop and plan.is_prefetched(index):
            buffer_bytes[index] = plan.prefetch_distance(index) * access.elements * access.element_bytes
    warps_split_rows = any(matrix.layout.warps[-1] > 1 for _, matrix in matrices)

    staged_bytes_by_dot = []
    for dot, matrix in matrices:
        staged_bytes = 0
        left_bytes, right_bytes = _operand_bytes(dot)
        for operand, operand_bytes, is_left in (
            (dot.left, left_bytes, True),
            (dot.right, right_bytes, False),
        ):
            load = operand.access
            if load is None and is_left:
                # Another dot's result stays in registers only if every warp holds whole rows.
                if operand.from_dot and warps_split_rows and not matrix.asynchronous:
                    staged_bytes += operand_bytes
            elif load is None:
                staged_bytes += operand_bytes
            elif accesses[load].loop != loop:
                buffer_bytes[load] = operand_bytes  # It is loaded once, and kept for the whole loop.
            elif not plan.is_prefetched(load) or not (operand.direct or is_left):
                # Only the left operand can come from registers, after arithmetic on a prefetched tile.
                staged_bytes += operand_bytes
            elif matrix.asynchronous and operand.direct:
                # The tensor core is still reading one tile while the others are being fetched.
                buffer_bytes[load] = (plan.prefetch_distance(load) + 1) * operand_bytes
        staged_bytes_by_dot.append(staged_bytes)

    dots_share_space = all(matrix.asynchronous for _, matrix in matrices)
    total_staged_bytes = max(staged_bytes_by_dot, default=0) if dots_share_space else sum(staged_bytes_by_dot)
    return sum(buffer_bytes.values()) + total_staged_bytes


def _loop_bytes_on_amd(plan: Plan, loop: int) -> int:
    """Return the buffers of one loop, plus the space through which other operands pass one at a time.

    Only a tile that is loaded in whole words and goes straight to a dot is buffered.
    """
    accesses = plan.workload.accesses
    buffer_bytes: dict[int, int] = {}
    staged_bytes = 0
    for dot in plan.workload.dots:
        if dot.loop != loop:
            continue
        for operand, operand_bytes in zip((dot.left, dot.right), _operand_bytes(dot), strict=True):
            load = operand.access
            if load is None or accesses[load].loop != loop:
                continue
            is_whole_words = plan.vectors[load] * accesses[load].element_bytes >= _WORD_BYTES
            if plan.is_prefetched(load) and operand.direct and is_whole_words:
                buffer_bytes[load] = plan.prefetch_distance(load) * operand_bytes
            else:
                staged_bytes = max(staged_bytes, operand_bytes)
    return sum(buffer_bytes.values()) + staged_bytes


def _operand_bytes(dot: Dot) -> tuple[int, int]:
    """Return the sizes of a dot's left and right operand."""
    batch, rows, columns, depth = dot.shape
    left_elements = batch * rows * depth
    right_elements = batch * depth * columns
    return left_elements * dot.bits // 8, right_elements * dot.bits // 8
