"""PipeWeave's timings of the fused-MoE Triton kernel, from the tables that record a configuration.

Only the shape, the configuration and the time are read. Several other columns are computed from the time.
"""

from pathlib import Path

from collectors.dataset.rows import Row
from collectors.errors import InputError
from collectors.io.tables import read_table

FAMILY = "fused_moe"
"""The corpus kernel that does the same work."""
GPU_NAMES = {"PRO6000S": "RTX-PRO-6000"}

_SHAPE = ("M", "E", "topk", "H", "N")
_PARAMETERS = ("BLOCK_SIZE_M", "BLOCK_SIZE_N", "BLOCK_SIZE_K", "GROUP_SIZE_M", "num_warps", "num_stages")
_LAYOUTS = (
    (_PARAMETERS, "avg_duration"),
    (("best_BM", "best_BN", "best_BK", "best_GM", "best_num_warps", "best_num_stages"), "optimal_duration"),
)


def read(path: Path) -> list[Row]:
    table = read_table(path, [*_SHAPE, *(name for names, time in _LAYOUTS for name in (*names, time))])
    layouts = [(names, time) for names, time in _LAYOUTS if {*_SHAPE, *names, time} <= set(table.columns)]
    if not layouts:
        raise InputError(
            f"{path} does not record a shape, a configuration and a time. "
            "Of PipeWeave's tables, import those in moe_dse and moe_tuned."
        )
    columns, time = layouts[0]
    rows = []
    for row in table.rows:
        numbers = {name: int(table.setting(row, name, 0)) for name in (*_SHAPE, *columns)}
        time_us = table.number(row, time)
        for name, number in {**numbers, time: time_us}.items():
            if number <= 0:
                raise row.refuse(name, "above zero")
        rows.append(
            Row(
                source="pipeweave",
                family=FAMILY,
                kernel="fused_moe_kernel",
                shape=" ".join(str(numbers[name]) for name in _SHAPE),
                config={name: numbers[column] for name, column in zip(_PARAMETERS, columns, strict=True)},
                method="graph",  # Device time alone, with a warm cache.
                time_us=time_us,
                gpu="",
            )
        )
    return rows


def arguments(row: Row) -> tuple[str, ...]:
    """The corpus script's arguments for a row. PipeWeave models routing as round-robin."""
    return (*row.shape.split(), str(row.config["BLOCK_SIZE_M"]), "0")
