"""Corrects the description of a load, store or atomic whose addresses come from loaded floats alone.

A histogram is the usual case: the bin is computed from the data. The analysis does not know float data and
reads it as zero, so every element seems to go to one address. That would predict far too little traffic and
far too much contention. This module assumes instead that the addresses are uniformly random in the buffer.
A *sector* is 32 bytes of memory, and a *line* is 128 bytes.
"""

import math
from dataclasses import replace

from perfmodel.workload import LINE_BYTES, SECTOR_BYTES, Access


def spread_over(access: Access, buffer_bytes: int) -> Access:
    """Spread an access with guessed addresses over its buffer, if all of them fell within one sector."""
    whole_span_bytes = access.span_bytes_by_window[-1]
    if whole_span_bytes > SECTOR_BYTES or buffer_bytes <= SECTOR_BYTES:
        return access

    def distinct_units(unit_bytes: int) -> float:
        """Return how many units n random draws are expected to hit: units * (1 - exp(-n / units))."""
        units = math.ceil(buffer_bytes / unit_bytes)
        draws = access.elements * access.active_share
        return -units * math.expm1(-draws / units)

    # Among any 1, 2, 4, ... programs, each has a tile of its own, and together they span the buffer.
    windows = len(access.tiles_by_window)
    return replace(
        access,
        distinct_bytes=distinct_units(access.element_bytes) * access.element_bytes,
        sectors=distinct_units(SECTOR_BYTES),
        lines=distinct_units(LINE_BYTES),
        repeats=1.0,
        requests=(),
        tiles_by_window=tuple(2.0**power for power in range(windows)),
        span_bytes_by_window=(float(buffer_bytes),) * windows,
    )
