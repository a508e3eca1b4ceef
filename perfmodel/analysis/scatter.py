"""Models accesses whose addresses come from loaded floats alone, as in a histogram."""

import math
from dataclasses import replace

from perfmodel.workload import LINE_BYTES, SECTOR_BYTES, Access


def spread_over(access: Access, buffer_bytes: int) -> Access:
    """If an access with guessed addresses never left one sector, assume that it is random in its buffer."""
    if access.span_bytes_by_window[-1] > SECTOR_BYTES or buffer_bytes <= SECTOR_BYTES:
        return access

    def distinct(unit_bytes: int) -> float:
        units = math.ceil(buffer_bytes / unit_bytes)
        return -units * math.expm1(-access.elements * access.active_share / units)

    windows = range(len(access.tiles_by_window))
    return replace(
        access,
        distinct_bytes=distinct(access.element_bytes) * access.element_bytes,
        sectors=distinct(SECTOR_BYTES),
        lines=distinct(LINE_BYTES),
        repeats=1.0,
        requests=(),
        tiles_by_window=tuple(2.0**power for power in windows),
        span_bytes_by_window=tuple(float(buffer_bytes) for _ in windows),
    )
