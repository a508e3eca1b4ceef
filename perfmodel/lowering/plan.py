"""The compiler's main decisions for one configuration: layouts, matrix instructions and prefetching."""

import math
from functools import cached_property

from hardware_specs import GpuSpec
from perfmodel.lowering.layout import Layout, blocked, vector_elements
from perfmodel.lowering.matrix import capability, plan_matrix
from perfmodel.program import Options
from perfmodel.workload import TOP_LEVEL, Access, Requests, Workload


class Plan:
    def __init__(self, workload: Workload, options: Options, gpu: GpuSpec) -> None:
        self.workload, self.options, self.gpu = workload, options, gpu
        self.warps = (
            math.ceil(workload.threads.threads / gpu.warp_size) if workload.threads else options.num_warps
        )
        self.threads = self.warps * gpu.warp_size
        self.matrices = [(dot, plan_matrix(dot, self.warps, gpu)) for dot in workload.dots]
        self.vectors = [vector_elements(access, self.threads) for access in workload.accesses]
        self.layouts = [
            blocked(access.shape, access.axis, vector, self.warps, gpu.warp_size)
            for access, vector in zip(workload.accesses, self.vectors, strict=True)
        ]
        self.stages = [self._stages(*pair) for pair in zip(workload.accesses, self.vectors, strict=True)]
        """The pipeline stages of each access. An access with more than one is prefetched."""
        self.prefetching_loops = {
            access.loop for access, stages in zip(workload.accesses, self.stages, strict=True) if stages > 1
        }
        writes = [access.count for access in workload.accesses if access.kind != "load"]
        self.busy_share = min(1.0, max(*writes, 1 / workload.longest_program, 0.0))
        """The share of programs that do work. The others exit at once, like those that only pad a grid."""
        self.largest_access = max((access.elements for access in workload.accesses), default=0)
        self._by_size = sorted(self.layouts, key=lambda layout: -math.prod(layout.shape))
        self._found: dict[tuple[tuple[int, ...], bool], tuple[Layout, float]] = {}

    def place(self, shape: tuple[int, ...], near_dot: bool) -> tuple[Layout, float]:
        """Return the layout that a value of this shape takes, and its elements for each thread."""
        if (shape, near_dot) not in self._found:
            self._found[shape, near_dot] = self._place(shape, near_dot)
        return self._found[shape, near_dot]

    def instructions_per_thread(self, index: int) -> float:
        """Instructions per thread for one execution of the access at `index`."""
        if self.workload.accesses[index].descriptor and capability(self.gpu) >= 90:
            return 1.0
        return max(1.0, math.prod(self.layouts[index].per_thread) / self.vectors[index])

    def requests(self, index: int) -> Requests | None:
        """None where the addresses are not known lane by lane."""
        access = self.workload.accesses[index]
        run = max(1, access.elements // self.threads)
        return access.requests[: run.bit_length()][-1] if access.requests else None

    def broadcast_loads(self, index: int) -> float:
        """The loads per thread that it takes to repeat this one in the layout of a larger tile, or 0.

        Triton does that with a load that has fewer elements than there are threads, to spare a conversion.
        """
        access = self.workload.accesses[index]
        if access.kind != "load" or access.feeds_dot or not 1 < access.elements < self.threads:
            return 0.0
        tile = self._largest_tiles.get(access.loop, 0)
        return min(access.elements, tile / self.threads) if tile > self.largest_access else 0.0

    def prefetch_distance(self, index: int) -> int:
        """How many iterations ahead an access is fetched. Loads that feed its address share its stages."""
        return max(1, (self.stages[index] - 1) // self.workload.accesses[index].depth)

    @cached_property
    def _largest_tiles(self) -> dict[int, int]:
        """By loop, the elements of its largest arithmetic."""
        by_size = sorted(self.workload.arithmetic, key=lambda operation: operation.elements)
        return {operation.loop: operation.elements for operation in by_size}

    def _place(self, shape: tuple[int, ...], near_dot: bool) -> tuple[Layout, float]:
        products = [matrix.layout for _, matrix in self.matrices] if near_dot else []
        for layout in (*products, *self._by_size):
            if (count := layout.elements_per_thread(shape)) is not None:
                return layout, count
        layout = blocked(shape, len(shape) - 1, 1, self.warps, self.gpu.warp_size)
        return layout, math.prod(layout.per_thread)

    def _stages(self, access: Access, vector: int) -> int:
        loops = self.workload.loops
        in_innermost_loop = access.loop != TOP_LEVEL and all(loop.parent != access.loop for loop in loops)
        if access.kind != "load" or not in_innermost_loop:
            return 1
        asked = loops[access.loop].num_stages
        beside_dot = any(dot.loop == access.loop for dot in self.workload.dots)
        whole_words = vector * access.element_bytes >= 4 or access.descriptor or self.gpu.vendor == "amd"
        if not whole_words or not (asked or (access.feeds_dot and beside_dot)):
            return 1
        return max(1, asked or self.options.num_stages)
