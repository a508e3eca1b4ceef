"""What warps' addresses cost: sectors, lines and bank conflicts, and what blocks have in common."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from perfmodel.analysis.footprint import merge
from perfmodel.analysis.integers import Array
from perfmodel.analysis.memory import address_of, buffer_at
from perfmodel.analysis.requests import wavefronts
from perfmodel.program import Buffer, Pointer
from perfmodel.threads.code import Instruction
from perfmodel.threads.work import SharedTraffic, Traffic
from perfmodel.workload import BANK_BYTES, BANKS, LINE_BYTES, SECTOR_BYTES, Extent

SHARED_THREADS = 128
"""The first so many of a block stand for all of it in shared memory."""


@dataclass(frozen=True)
class _Pattern:
    """One execution of an access by one block."""

    sectors: Array
    """The distinct ones, counted from the line of its first address."""
    amounts: Counter[str]
    """Fields of `Traffic`, summed over the warps."""


@dataclass
class _Stream:
    """All of one block's accesses of one kind to one buffer."""

    sectors: list[Array] = field(default_factory=list)
    weights: list[float] = field(default_factory=list)
    amounts: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    clocks_by_line: dict[int, float] = field(default_factory=lambda: defaultdict(float))

    def touches(self) -> tuple[Array, Any, Any]:
        """Each touched sector with its weight, and the sectors that were touched since it last was, or 0."""
        sectors = np.concatenate(self.sectors)
        weights = np.repeat(self.weights, list(map(len, self.sectors)))
        order, clock = np.argsort(sectors, kind="stable"), np.cumsum(weights)
        distances = np.zeros(len(sectors))
        distances[order[1:]] = np.diff(clock[order]) * (np.diff(sectors[order]) == 0)
        return sectors, weights, distances


class AccessLog:
    """Block 0 is the one that is studied. `neighbours` has, for each axis, the next block along it or 0."""

    def __init__(self, warp_size: int, neighbours: Sequence[int]) -> None:
        self._warp_size, self._neighbours = warp_size, neighbours
        self._streams: dict[tuple[int | None, str, int], _Stream] = defaultdict(_Stream)
        self._patterns: dict[object, _Pattern] = {}
        self._conflicts: dict[object, tuple[float, float]] = {}
        self._shared: dict[str, float] = defaultdict(float)
        self.wavefronts_by_line: dict[int, float] = defaultdict(float)
        self.shared_ends = {False: 0, True: 0}
        """The bytes up to the last that is written, and that is read."""
        self.extents: dict[tuple[int | None, str], Extent] = {}

    def add(self, instruction: Instruction, space: str, addresses: Array, mask: Any, weight: float) -> None:
        low, high = int((used := addresses[mask]).min()), int(used.max()) + instruction.size_bytes
        if space == "shared":
            loading = instruction.operation == "load"
            self.shared_ends[loading] = max(self.shared_ends[loading], high if low >= 0 else 2**31)
            self._add_shared(instruction, addresses[0], mask[0], weight)
        elif space == "global":
            self._add_global(instruction, addresses, mask, weight, (low, high))

    def _add_global(
        self, instruction: Instruction, addresses: Array, mask: Any, weight: float, ends: tuple[int, int]
    ) -> None:
        low, high = ends
        buffer, kind = buffer_at(low, range(2**12)), instruction.operation
        base, moved_bytes = address_of(Pointer(buffer or 0)), weight * mask[0].sum() * instruction.size_bytes
        extent = Extent(low - base, high - base, float(moved_bytes), True)
        self.extents[buffer, kind] = merge(self.extents.get((buffer, kind)), extent)
        for block in {0, *self._neighbours}:
            if len(own := addresses[block][mask[block]]):
                start, stream = own[0] // LINE_BYTES * LINE_BYTES, self._streams[buffer, kind, block]
                pattern = self._pattern(own - start, mask[block], instruction.size_bytes)
                stream.sectors.append(pattern.sectors + start // SECTOR_BYTES)
                stream.weights.append(weight)
                stream.clocks_by_line[instruction.line] += weight * pattern.amounts["lines"]
                for name, amount in pattern.amounts.items():
                    stream.amounts[name] += weight * amount

    def _pattern(self, offsets: Array, mask: Any, size_bytes: int) -> _Pattern:
        if (key := (offsets.tobytes(), mask.tobytes(), size_bytes)) not in self._patterns:
            warps, starts = mask.nonzero()[0] // self._warp_size, np.unique(offsets)
            parts = offsets[:, None] + np.arange(0, size_bytes, min(size_bytes, 16))

            def per_warp(unit_bytes: int) -> int:
                return len(np.unique(parts // unit_bytes * 64 + warps[:, None]))

            amounts = Counter(
                requests=len(np.unique(warps)),
                lines=per_warp(LINE_BYTES),
                wavefronts=wavefronts(offsets, warps),
                sectors=per_warp(SECTOR_BYTES),
                requested_bytes=len(offsets) * size_bytes,
                distinct_bytes=per_warp(1) * min(size_bytes, 16),
                runs=1 + int((np.diff(starts) > max(size_bytes, SECTOR_BYTES)).sum()),
            )
            self._patterns[key] = _Pattern(np.unique(parts // SECTOR_BYTES), amounts)
        return self._patterns[key]

    def _add_shared(self, instruction: Instruction, addresses: Array, mask: Any, weight: float) -> None:
        if not len(lanes := mask.nonzero()[0]):
            return
        studied, atomic = (
            lanes[lanes < lanes[0] // BANKS * BANKS + SHARED_THREADS],
            instruction.operation == "atomic",
        )
        words = addresses[studied] // BANK_BYTES - addresses[studied[0]] // BANK_BYTES
        if (
            key := (words.tobytes(), studied.tobytes(), instruction.size_bytes, atomic)
        ) not in self._conflicts:
            self._conflicts[key] = _shared_wavefronts(words, studied, instruction.size_bytes, atomic)
        clocks, ideal = (weight * len(lanes) / len(studied) * own for own in self._conflicts[key])
        self._shared["wavefronts"] += clocks
        self._shared["data_wavefronts"] += ideal
        self._shared["requests"] += weight * len(np.unique(lanes // BANKS))
        self.wavefronts_by_line[instruction.line] += clocks

    def shared(self) -> SharedTraffic:
        line = max(self.wavefronts_by_line, key=self.wavefronts_by_line.__getitem__, default=0)
        return SharedTraffic(line, **self._shared)

    def traffic(self, buffers: Sequence[Buffer]) -> list[Traffic]:
        found = []
        for (index, kind, _), stream in [item for item in self._streams.items() if not item[0][2]]:
            sectors, weights, distances = stream.touches()
            fresh, repeats = weights[distances == 0].sum(), weights[distances > 0]
            distance = (
                np.average(np.log(np.minimum(distances[distances > 0], fresh)), weights=repeats)
                if len(repeats)
                else 0
            )
            others = (block and self._streams.get((index, kind, block)) for block in self._neighbours)
            extent, known = self.extents[index, kind], index is not None and index < len(buffers)
            found.append(
                Traffic(
                    buffers[index or 0].name if known else "",
                    kind,
                    max(stream.clocks_by_line, key=stream.clocks_by_line.__getitem__),
                    block_bytes=float(fresh) * SECTOR_BYTES,
                    touched_bytes=float(weights.sum()) * SECTOR_BYTES,
                    reuse_distance_bytes=math.exp(distance) * SECTOR_BYTES,
                    new_shares=tuple(_new_share(other, sectors) if other else 1.0 for other in others),
                    span_bytes=extent.end_byte - extent.first_byte,
                    **stream.amounts,
                )
            )
        return found


def _new_share(stream: _Stream, others: Array) -> float:
    sectors, weights, distances = stream.touches()
    return float(np.average(~np.isin(sectors[distances == 0], others), weights=weights[distances == 0]))


def _shared_wavefronts(words: Array, threads: Array, size_bytes: int, atomic: bool) -> tuple[float, float]:
    """The clocks that the busiest bank takes, and those that the data would fill, summed over warps.

    Wide accesses are served by halves or quarters of a warp, unless most lanes share their addresses.
    """
    spans = words[:, None] + np.arange(width := -(-size_bytes // BANK_BYTES))
    shared_widely = 2 * len(np.unique(words * 1024 + threads // BANKS)) <= len(words)
    groups = (threads - threads[0] // BANKS * BANKS) // (BANKS if shared_widely else BANKS // min(width, 4))
    keys = (spans * 64 + groups[:, None]).ravel()
    words, groups = np.divmod(keys if atomic else np.unique(keys), 64)
    loads = np.bincount(groups * BANKS + words % BANKS, minlength=64 * BANKS).reshape(64, BANKS)
    return float(loads.max(1).sum()), len(words) / BANKS
