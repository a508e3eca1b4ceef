"""Measurements as Parquet. A dataset is one file, or a folder of them. datasets/README.md has the columns."""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from msgspec import convert

from collectors.errors import InputError
from collectors.io.atomic_write import atomic_path, check_folder
from collectors.io.json_text import to_json
from collectors.records.config import Config
from collectors.records.outcomes import Status
from perfmodel.program import CompilerFacts, Options
from perfmodel.workload import Workload

FORMAT = 1
_FORMAT_KEY = b"tuner.dataset.format"


@dataclass(frozen=True, kw_only=True)
class Row:
    """One configuration of one launch, on one GPU, by one timing method."""

    source: str = "collect"
    family: str
    kernel: str
    shape: str
    """The script's arguments, or an imported table's own description of the problem."""
    signature: str = ""
    launch: str = ""
    """A digest that tells launches apart."""
    config: Config = field(default_factory=dict)

    status: Status = Status.OK
    detail: str = ""
    method: str = "cold"
    time_us: float | None = None
    spread_us: float | None = None
    power_w: float | None = None
    energy_uj: float | None = None

    gpu: str
    clock_mhz: float | None = None
    memory_clock_mhz: float | None = None
    temperature_c: float | None = None
    throttled: bool = False
    shared: bool = False
    """Whether another process was using the GPU."""
    driver_version: str = ""
    triton_version: str = ""
    torch_version: str = ""

    options: Options | None = None
    facts: CompilerFacts | None = None
    workload: Workload | None = None
    """With `options` and `facts`, this is the whole input of the performance model."""


_RECORDS: dict[str, Any] = {"config": dict, "options": Options, "facts": CompilerFacts, "workload": Workload}
"""Stored as JSON text. Many rows share each value, and Parquet's dictionaries keep it once."""
_SOURCE_FOLDER = re.compile(r'(?<="line":")(?:[^"\\]|\\.)*/')
"""Datasets are shared, so a source line keeps its file's name and loses the folder."""


def write_rows(path: Path, rows: Sequence[Row], compression_level: int = 3) -> None:
    """Write one file, which appears whole or not at all."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    columns = {}
    for column in fields(Row):
        values = [getattr(row, column.name) for row in rows]
        if column.name in _RECORDS:
            columns[column.name] = _encoded(values)
        else:
            optional = column.default is None
            kind = pa.bool_() if column.type is bool else pa.float32() if optional else pa.string()
            columns[column.name] = pa.array(values, kind)
    with atomic_path(path, "Free some space, or choose another place.") as partial:
        pq.write_table(
            pa.table(columns, metadata={_FORMAT_KEY: str(FORMAT)}),
            partial,
            compression="zstd",
            compression_level=compression_level,
            dictionary_pagesize_limit=2**30,
        )


def _encoded(records: Sequence[Any]) -> Any:
    import pyarrow as pa

    positions: dict[str, int] = {}
    known: dict[int, int | None] = {id(None): None}
    for record in records:
        if id(record) not in known:
            text = to_json(record, separators=(",", ":"))
            if isinstance(record, Workload):
                text = _SOURCE_FOLDER.sub("", text)
            known[id(record)] = positions.setdefault(text, len(positions))
    indices = pa.array([known[id(record)] for record in records], pa.int32())
    return pa.DictionaryArray.from_arrays(indices, pa.array(list(positions), pa.string()))


def make_folder(folder: Path) -> Path:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"cannot make the folder {folder}: {error.strerror}. Choose another --out."
        ) from None
    check_folder(folder, "--out")
    return folder


def files_of(dataset: Path) -> list[Path]:
    if not dataset.exists():
        raise InputError(f"the dataset {dataset} does not exist. `tuner collect --out` makes one.")
    return sorted(dataset.glob("*.parquet")) if dataset.is_dir() else [dataset]


def read_rows(datasets: Iterable[Path], without: Sequence[str] = ()) -> list[Row]:
    """Read files and folders. Columns named in `without` take their defaults, which saves decoding them."""
    return [row for dataset in datasets for path in files_of(dataset) for row in _read_file(path, without)]


def _read_file(path: Path, without: Sequence[str]) -> list[Row]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        file = pq.ParquetFile(path)
        version = int((file.schema_arrow.metadata or {})[_FORMAT_KEY])
        if version > FORMAT:
            raise InputError(f"{path} has dataset format {version}, newer than {FORMAT}. Upgrade tuner.")
        names = [field.name for field in fields(Row) if field.name in file.schema_arrow.names]
        table = file.read([name for name in names if name not in without])
        columns = {name: _decoded(name, table[name]) for name in table.column_names}
        return [
            Row(**dict(zip(columns, values, strict=True))) for values in zip(*columns.values(), strict=True)
        ]
    except InputError:
        raise
    except (pa.ArrowException, OSError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is damaged, or is not a tuner dataset. Move it away.") from error


def _decoded(name: str, column: Any) -> list[Any]:
    if name not in _RECORDS:
        values: list[Any] = column.to_pylist()
        return list(map(Status, values)) if name == "status" else values
    column = column.dictionary_encode().combine_chunks()
    records = [convert(json.loads(text), _RECORDS[name]) for text in column.dictionary.to_pylist()]
    return [None if index is None else records[index] for index in column.indices.to_pylist()]
