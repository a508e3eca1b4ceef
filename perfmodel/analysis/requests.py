"""What a tile costs as warps request it: one instruction's addresses merge, but no two instructions' do."""

import numpy as np
from numpy.typing import NDArray

from perfmodel.analysis.integers import Array
from perfmodel.workload import BANK_BYTES, BANKS, LINE_BYTES, SECTOR_BYTES

LANES = 32
SAMPLED_WARPS = 4
LINES_PER_WAVEFRONT = 2
_MASKED = np.iinfo(np.int64).max


def count_requests(tile: Array, mask: NDArray[np.bool_], run: int, vector: int) -> NDArray[np.float64]:
    """Of a few warps' instructions: the active elements, then the fields of `Requests`.

    Each thread holds `run` neighbours along the tile's last axis, and moves `vector` of them at a time.
    """
    width, vector = min(LANES * run, tile.size), min(run, vector)
    warps = np.where(mask, tile, _MASKED).reshape(-1, width // run, run)
    lanes = np.sort(warps[:: max(1, len(warps) // SAMPLED_WARPS), :, 0])
    active = lanes != _MASKED

    def starts(unit_bytes: int) -> NDArray[np.bool_]:
        return np.asarray(active & (np.diff(lanes // unit_bytes, prepend=-1) != 0))

    addresses, sectors = starts(1), starts(SECTOR_BYTES)
    repeats = np.bincount(np.cumsum(addresses[active]) - 1)
    updates = np.maximum.reduceat(repeats, np.flatnonzero(sectors[addresses])).sum() if repeats.size else 0
    passes = wavefronts(lanes[active], np.nonzero(active)[0])
    return np.array([vector * active.sum(), starts(LINE_BYTES).sum(), sectors.sum(), updates, passes], float)


def wavefronts(addresses: Array, warps: Array) -> int:
    """Passes through L1, summed over the warps. Each serves one word of each bank, from a few lines."""
    count = int(warps.max(initial=0)) + 1
    words, word_warps = np.divmod(np.unique(addresses // BANK_BYTES * count + warps), count)
    lines = np.bincount(np.unique(addresses // LINE_BYTES * count + warps) % count, minlength=count)
    banks = np.bincount(word_warps * BANKS + words % BANKS, minlength=BANKS * count).reshape(count, BANKS)
    return int(np.maximum(banks.max(1), np.ceil(lines / LINES_PER_WAVEFRONT)).sum())
