"""Imports timings of the fused mixture-of-experts (MoE) Triton kernel from PipeWeave's CSV tables.

PipeWeave is another performance model for GPUs. Two kinds of its tables record a configuration: `moe_dse` has
a row for each that was timed, and `moe_tuned` has the best for each shape. Only the shape, the configuration
and the time are read. Several other columns are computed from the time.
"""

from dataclasses import dataclass
from pathlib import Path

from collectors.dataset.rows import DatasetRow
from collectors.errors import InputError
from collectors.io.tables import TableRow, UserTable, read_table

FAMILY = "fused_moe"
"""The script in `collectors/corpus` whose kernel does the same work."""
GPU_NAMES = {"PRO6000S": "RTX-PRO-6000"}
"""Our name for each GPU that PipeWeave's file names call something else."""

_SHAPE_COLUMNS = ("M", "E", "topk", "H", "N")
"""Tokens, experts, experts for each token, the hidden size and the size of an expert's layer."""
_PARAMETERS = ("BLOCK_SIZE_M", "BLOCK_SIZE_N", "BLOCK_SIZE_K", "GROUP_SIZE_M", "num_warps", "num_stages")
_ROUND_ROBIN_ROUTING = "0"
"""The last argument of the corpus script, if tokens are to go to the experts in turn."""


@dataclass(frozen=True)
class _TableKind:
    """The names that one kind of table gives to its columns."""

    parameter_columns: tuple[str, ...]
    """In the order of `_PARAMETERS`."""
    time_column: str

    @property
    def columns(self) -> tuple[str, ...]:
        return (*self.parameter_columns, self.time_column)


_DSE_TABLE = _TableKind(parameter_columns=_PARAMETERS, time_column="avg_duration")
_TUNED_TABLE = _TableKind(
    parameter_columns=("best_BM", "best_BN", "best_BK", "best_GM", "best_num_warps", "best_num_stages"),
    time_column="optimal_duration",
)


def read(path: Path) -> list[DatasetRow]:
    """Return a table's rows, or raise InputError. A table does not name the GPU, so that is left empty."""
    table = read_table(path, [*_SHAPE_COLUMNS, *_DSE_TABLE.columns, *_TUNED_TABLE.columns])
    for kind in (_DSE_TABLE, _TUNED_TABLE):
        if {*_SHAPE_COLUMNS, *kind.columns} <= set(table.columns):
            return [_dataset_row(table, table_row, kind) for table_row in table.rows]
    raise InputError(
        f"{path} does not record a shape, a configuration and a time. "
        "Of PipeWeave's tables, import those in moe_dse and moe_tuned."
    )


def script_arguments(row: DatasetRow) -> tuple[str, ...]:
    """Return the corpus script's arguments for a row's launch. PipeWeave models routing as round-robin."""
    return (*row.shape.split(), str(row.config["BLOCK_SIZE_M"]), _ROUND_ROBIN_ROUTING)


def _dataset_row(table: UserTable, table_row: TableRow, kind: _TableKind) -> DatasetRow:
    counts = {column: table.count(table_row, column) for column in (*_SHAPE_COLUMNS, *kind.parameter_columns)}
    time_us = table.number(table_row, kind.time_column)
    for column, number in {**counts, kind.time_column: time_us}.items():
        if number <= 0:
            raise table_row.refuse(column, "above zero")
    config = {name: counts[column] for name, column in zip(_PARAMETERS, kind.parameter_columns, strict=True)}
    return DatasetRow(
        source="pipeweave",
        family=FAMILY,
        kernel="fused_moe_kernel",
        shape=" ".join(str(counts[column]) for column in _SHAPE_COLUMNS),
        config=config,
        method="graph",  # PipeWeave gives device time alone, with a warm cache, as that method does.
        time_us=time_us,
        gpu="",
    )
