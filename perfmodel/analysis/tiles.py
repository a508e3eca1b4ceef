"""The second pass, over a few programs: the sectors, lines and bytes that each memory operation touches."""

from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from perfmodel.analysis.integers import Array
from perfmodel.analysis.interpreter import MemoryEvent
from perfmodel.analysis.requests import count_requests
from perfmodel.ir.dataflow import ACCESSES, enclosing_loop
from perfmodel.ir.syntax import Operation
from perfmodel.program import AccessLayout
from perfmodel.workload import LINE_BYTES, SECTOR_BYTES

WIDEST_VECTOR_BYTES = 16
REQUEST_SAMPLES = 2


@dataclass
class TileTotals:
    """Sums over the executions of one operation, each times its weight."""

    weight: float = 0.0
    active_elements: float = 0.0
    distinct_elements: float = 0.0
    sectors: float = 0.0
    fresh_sectors: float = 0.0
    lines: float = 0.0
    vector_elements: int = WIDEST_VECTOR_BYTES
    low: int | None = None
    high: int | None = None
    span_bytes: int = 0
    """Of the widest execution."""
    requests: list[NDArray[np.float64]] = field(default_factory=list)
    """For a few executions, `count_requests` with runs of 1, 2, 4, ... elements."""


class TileObserver:
    def __init__(self, layouts: dict[Operation, AccessLayout], alignments: dict[Operation, int]) -> None:
        """`alignments` are the widest vectors that masks allow."""
        self._layouts, self._alignments = layouts, alignments
        self._seen: dict[tuple[object, ...], Array] = {}
        self.totals: dict[Operation, TileTotals] = defaultdict(TileTotals)

    def __call__(self, event: MemoryEvent) -> None:
        kind = event.operation.operands[0].type
        axis = self._layouts[event.operation].axis
        for program in np.flatnonzero(event.weights):
            address = event.addresses.data[program % len(event.addresses.data)]
            mask = event.mask.data[program % len(event.mask.data)] != 0 if event.mask.known else np.True_
            address, mask = (np.atleast_1d(part) for part in np.broadcast_arrays(address, mask))
            address, mask = np.moveaxis(address, axis, -1), np.moveaxis(mask, axis, -1)
            self._add(event, int(program), address, address[mask], kind.element_bytes)
            sampled = len(self.totals[event.operation].requests) >= REQUEST_SAMPLES
            if not (sampled or kind.descriptor) and mask.any():
                self._add_requests(event.operation, address, mask)

    def _add_requests(self, operation: Operation, tile: Array, mask: NDArray[np.bool_]) -> None:
        layout, totals, kind = self._layouts[operation], self.totals[operation], operation.operands[0].type
        shape = list(kind.shape or (1,))
        shape.append(shape.pop(layout.axis))
        tile, mask = np.broadcast_to(tile, shape), np.broadcast_to(mask, shape)
        longest = min(
            layout.elements_per_thread, shape[-1], max(1, WIDEST_VECTOR_BYTES // kind.element_bytes)
        )
        runs = (2**power for power in range(longest.bit_length()))
        one_by_one = ACCESSES[operation.name] == "atomic" and "fadd" not in operation.text
        vector = 1 if one_by_one else totals.vector_elements
        totals.requests.append(np.array([count_requests(tile, mask, run, vector) for run in runs]))

    def _add(self, event: MemoryEvent, program: int, tile: Array, active: Array, element_bytes: int) -> None:
        operation, weight = event.operation, float(event.weights[program])
        totals = self.totals[operation]
        totals.weight += weight
        if not active.size:
            return
        elements = weight * active.size * max(1, operation.operands[0].type.elements // tile.size)
        totals.active_elements += elements
        if totals.low is None:
            widest = self._alignments.get(operation, WIDEST_VECTOR_BYTES)
            totals.vector_elements = min(widest, _vector_elements(tile, element_bytes))
        sectors = _distinct(active // SECTOR_BYTES)
        low, high = int(active.min()), int(active.max()) + element_bytes
        totals.low, totals.high = min(low, totals.low or low), max(high, totals.high or high)
        totals.span_bytes = max(totals.span_bytes, high - low)
        totals.distinct_elements += weight * min(active.size, len(sectors) * SECTOR_BYTES / element_bytes)
        totals.sectors += weight * len(sectors)
        totals.lines += weight * len(_distinct(sectors // (LINE_BYTES // SECTOR_BYTES)))
        group = (ACCESSES[operation.name], enclosing_loop(operation), event.iteration, program, low >> 48)
        earlier = self._seen.get(group, sectors[:0])
        self._seen[group] = _distinct(np.concatenate([earlier, sectors])) if earlier.size else sectors
        totals.fresh_sectors += weight * max(len(self._seen[group]) - len(earlier), 0)


def _distinct(values: Array) -> Array:
    """Sorted distinct values. Dropping runs first makes the sort short."""
    values = np.sort(values[np.append(True, values[1:] != values[:-1])], kind="stable")
    return np.compress(np.append(True, values[1:] != values[:-1]), values)


def _vector_elements(tile: Array, element_bytes: int) -> int:
    """The longest aligned run of neighbours that one instruction could move."""
    rows = tile.reshape(-1, tile.shape[-1])[:4]
    width = min(WIDEST_VECTOR_BYTES // element_bytes, rows.shape[1])
    while width > 1:
        groups = rows.reshape(-1, width)
        if (np.diff(groups) == element_bytes).all() and not (groups[:, 0] % (width * element_bytes)).any():
            break
        width //= 2
    return max(1, width)
