"""Counts what a load, store or atomic costs in the memory system, from the addresses of its tile.

A warp's instruction sends one address for each of its 32 *lanes* (threads). The hardware merges the
addresses of one instruction into requests for *lines* (128 bytes) and *sectors* (32 bytes), but does not
merge those of two instructions. So the cost depends on how the tile is spread over threads, and not only on
the bytes that it covers. A *wavefront* is one pass through the L1 cache, which serves one word from each of
its banks.
"""

import numpy as np
from numpy.typing import NDArray

from perfmodel.analysis.integers import Array
from perfmodel.workload import BANK_BYTES, BANKS, LINE_BYTES, SECTOR_BYTES

LANES = 32
SAMPLED_WARPS = 4
LINES_PER_WAVEFRONT = 2
_MASKED = np.iinfo(np.int64).max
"""The address of a lane that takes no part. It sorts after all others."""


def count_requests(tile: Array, mask: NDArray[np.bool_], run: int, vector: int) -> NDArray[np.float64]:
    """Return the elements, lines, sectors, atomic updates and wavefronts of a sample of warp instructions.

    `tile` holds an address for each element, and `mask` says which elements take part. Each thread holds
    `run` neighbours along the tile's last axis, and moves up to `vector` of them with one instruction.
    """
    addresses = _sampled_instructions(tile, mask, run)
    is_active = addresses != _MASKED

    def is_first_in_unit(unit_bytes: int) -> NDArray[np.bool_]:
        """Mark one lane for each distinct unit of memory that an instruction touches."""
        differs_from_previous = np.diff(addresses // unit_bytes, prepend=-1) != 0
        return np.asarray(is_active & differs_from_previous)

    starts_sector = is_first_in_unit(SECTOR_BYTES)
    instruction_of_lane = np.nonzero(is_active)[0]
    counts = [
        min(run, vector) * is_active.sum(),
        is_first_in_unit(LINE_BYTES).sum(),
        starts_sector.sum(),
        _atomic_updates(is_active, is_first_in_unit(1), starts_sector),
        wavefronts(addresses[is_active], instruction_of_lane),
    ]
    return np.array(counts, dtype=float)


def wavefronts(addresses: Array, warps: Array) -> int:
    """Return the passes through L1 that some warps need. `warps` numbers the warp of each address.

    A warp needs a pass for each distinct word in its busiest bank, and a pass serves only a few lines.
    """
    warp_count = int(warps.max(initial=0)) + 1
    words, warp_of_word = _distinct_in_each_warp(addresses // BANK_BYTES, warps, warp_count)
    _, warp_of_line = _distinct_in_each_warp(addresses // LINE_BYTES, warps, warp_count)

    words_by_warp_and_bank = np.bincount(warp_of_word * BANKS + words % BANKS, minlength=warp_count * BANKS)
    passes_for_banks = words_by_warp_and_bank.reshape(warp_count, BANKS).max(axis=1)
    passes_for_lines = np.ceil(np.bincount(warp_of_line, minlength=warp_count) / LINES_PER_WAVEFRONT)
    return int(np.maximum(passes_for_banks, passes_for_lines).sum())


def _sampled_instructions(tile: Array, mask: NDArray[np.bool_], run: int) -> Array:
    """Return a row for each of a few warp instructions, with the lanes' addresses in ascending order."""
    lanes = min(LANES * run, tile.size) // run
    by_warp_lane_and_element = np.where(mask, tile, _MASKED).reshape(-1, lanes, run)
    stride = max(1, len(by_warp_lane_and_element) // SAMPLED_WARPS)
    first_address_of_lanes = by_warp_lane_and_element[::stride, :, 0]
    return np.sort(first_address_of_lanes)


def _atomic_updates(
    is_active: NDArray[np.bool_], starts_address: NDArray[np.bool_], starts_sector: NDArray[np.bool_]
) -> int:
    """Return the updates of sectors that the instructions would make as atomics.

    Lanes with the same address take turns, so a sector is updated as often as its most repeated address.
    """
    address_number_of_lane = np.cumsum(starts_address[is_active]) - 1
    lanes_per_address = np.bincount(address_number_of_lane)
    if not lanes_per_address.size:
        return 0
    first_address_of_sectors = np.flatnonzero(starts_sector[starts_address])
    return int(np.maximum.reduceat(lanes_per_address, first_address_of_sectors).sum())


def _distinct_in_each_warp(units: Array, warps: Array, warp_count: int) -> tuple[Array, Array]:
    """Return the distinct pairs of a unit of memory and a warp that touches it, as two arrays."""
    pair_keys = np.unique(units * warp_count + warps)
    return np.divmod(pair_keys, warp_count)
