"""How a tile is spread over the threads of a program."""

import math
from dataclasses import dataclass

from perfmodel.workload import Access


@dataclass(frozen=True)
class Layout:
    """How a tile maps to lanes, warps and registers along each axis. Spare threads hold copies."""

    shape: tuple[int, ...]
    lanes: tuple[int, ...]
    warps: tuple[int, ...]
    per_thread: tuple[int, ...]

    def elements_per_thread(self, shape: tuple[int, ...]) -> float | None:
        """Elements per thread of the tile, or of a row or column of it. None for an unrelated shape."""
        if len(shape) == len(self.shape) and all(a in (1, b) for a, b in zip(shape, self.shape, strict=True)):
            return math.prod(count for count, size in zip(self.per_thread, shape, strict=True) if size > 1)
        if len(shape) == 1 and shape[0] in self.shape:
            return self.per_thread[self.shape.index(shape[0])]
        return None


def register_bits(layout: Layout, axis: int, vector: int) -> list[set[int]]:
    """For each axis of a `blocked` layout, the bits of an index that pick one of a thread's own elements."""
    bits = []
    for dimension, length in enumerate(layout.shape):
        width = vector if dimension == axis else 1
        spread = width * layout.lanes[dimension] * layout.warps[dimension]
        in_vector = range(width.bit_length() - 1)
        bits.append({*in_vector, *range(spread.bit_length() - 1, length.bit_length() - 1)})
    return bits


def blocked(shape: tuple[int, ...], axis: int, vector: int, num_warps: int, warp_size: int) -> Layout:
    """Triton's coalesced layout: a vector for each thread, then lanes, then warps, along `axis` first."""
    lanes, warps, per_thread = ([1] * len(shape) for _ in range(3))
    lanes_left, warps_left = warp_size, num_warps
    for index in sorted(range(len(shape)), key=lambda other: (other != axis, -other)):
        width = vector if index == axis else 1
        lanes[index] = max(1, min(lanes_left, shape[index] // width))
        warps[index] = max(1, min(warps_left, shape[index] // (width * lanes[index])))
        per_thread[index] = max(1, shape[index] // (lanes[index] * warps[index]))
        lanes_left, warps_left = lanes_left // lanes[index], warps_left // warps[index]
    return Layout(shape, tuple(lanes), tuple(warps), tuple(per_thread))


def vector_elements(access: Access, threads: int) -> int:
    return max(1, min(access.vector_elements, access.elements // threads))
