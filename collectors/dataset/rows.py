"""Reads and writes datasets: measurements of kernels, stored as Parquet.

`tuner collect` and `tuner import` write datasets, and the models are trained and calibrated on them. A
dataset is one file, or a folder of files. Each field of `DatasetRow` is a column; datasets/README.md
describes them.

The columns that hold records, such as `workload`, are stored as JSON text. Many rows share each record, so
these columns are dictionary-encoded: a file has each distinct text once, and an index to it for each row.
pyarrow is slow to import, so it is imported where it is used.
"""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec import convert

from collectors.errors import InputError
from collectors.io.atomic_write import atomic_path, check_folder
from collectors.io.json_text import to_json
from collectors.records.config import Config
from collectors.records.outcomes import Status
from perfmodel.program import CompilerFacts, Options
from perfmodel.workload import Workload

if TYPE_CHECKING:
    import pyarrow

FORMAT = 1
_FORMAT_KEY = b"tuner.dataset.format"
"""The key of the format's number in a file's metadata."""
_RECORD_COLUMNS: dict[str, type] = {
    "config": dict,
    "options": Options,
    "facts": CompilerFacts,
    "workload": Workload,
}
"""The columns that are stored as JSON text, with the type of their records."""
_MAX_DICTIONARY_BYTES = 2**30
"""Beyond this size, Parquet gives up a column's dictionary and repeats each text."""
_SOURCE_FOLDER = re.compile(r'(?:(?<="line":")|(?<="file":"))(?:[^"\\]|\\.)*/')
"""Matches the folder of a source file, in the JSON of a workload."""


@dataclass(frozen=True, kw_only=True)
class DatasetRow:
    """The measurement of one configuration of one launch, on one GPU, by one timing method."""

    # What was measured.
    source: str = "collect"
    """`collect`, or the name of the format that the row was imported from."""
    family: str
    """The name of the script that makes the launch."""
    kernel: str
    shape: str
    """The script's arguments, or an imported table's own description of the problem."""
    signature: str = ""
    """A description of the launch's tensors."""
    launch: str = ""
    """A digest that tells launches apart."""
    config: Config = field(default_factory=dict)

    # The outcome.
    status: Status = Status.OK
    detail: str = ""
    """The reason for a failure."""
    method: str = "cold"
    """`cold` (L2 flushed), `warm` or `graph` (within a CUDA graph). It is empty if nothing was timed."""
    time_us: float | None = None
    """The median of the timed launches."""
    spread_us: float | None = None
    """The interquartile range of the timed launches."""
    power_w: float | None = None
    energy_uj: float | None = None

    # The machine, and its state just after the timing.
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

    # The whole input of the performance model, so that training needs no compiler.
    options: Options | None = None
    """The compiler's options, such as the number of warps."""
    facts: CompilerFacts | None = None
    """What the compiled binary shows, such as its registers."""
    workload: Workload | None = None
    """The work that the kernel does, as its IR shows it."""


def make_folder(folder: Path) -> Path:
    """Create the folder that `--out` names, and return it. Raises InputError if it cannot be written in."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"cannot make the folder {folder}: {error.strerror}. Choose another --out."
        ) from None
    check_folder(folder, "--out")
    return folder


def write_rows(path: Path, rows: Sequence[DatasetRow], compression_level: int = 3) -> None:
    """Write rows to one file, which appears whole or not at all."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    columns = {}
    for column in fields(DatasetRow):
        values = [getattr(row, column.name) for row in rows]
        if column.name in _RECORD_COLUMNS:
            columns[column.name] = _encode_records(values)
        elif column.type is bool:
            columns[column.name] = pa.array(values, pa.bool_())
        elif column.type == float | None:
            columns[column.name] = pa.array(values, pa.float32())
        else:
            columns[column.name] = pa.array(values, pa.string())
    with atomic_path(path, "Free some space, or choose another place.") as partial:
        pq.write_table(
            pa.table(columns, metadata={_FORMAT_KEY: str(FORMAT)}),
            partial,
            compression="zstd",
            compression_level=compression_level,
            dictionary_pagesize_limit=_MAX_DICTIONARY_BYTES,
        )


def without_source_folders(compact_json: str) -> str:
    """Take the folders out of the source lines of any workloads in JSON that has no spaces."""
    return _SOURCE_FOLDER.sub("", compact_json)


def _encode_records(records: Sequence[object]) -> "pyarrow.DictionaryArray":
    """Return a dictionary-encoded column of JSON. An object that many rows share is serialised once."""
    import pyarrow as pa

    index_of_text: dict[str, int] = {}
    index_of_object: dict[int, int | None] = {id(None): None}
    for record in records:
        if id(record) in index_of_object:
            continue
        text = to_json(record, separators=(",", ":"))
        if isinstance(record, Workload):  # Datasets are shared, so they must not reveal the user's folders.
            text = without_source_folders(text)
        index_of_object[id(record)] = index_of_text.setdefault(text, len(index_of_text))
    indices = pa.array([index_of_object[id(record)] for record in records], pa.int32())
    texts = pa.array(list(index_of_text), pa.string())
    return pa.DictionaryArray.from_arrays(indices, texts)


def files_of(dataset: Path) -> list[Path]:
    """Return the Parquet files of a dataset, or raise InputError if it does not exist."""
    if not dataset.exists():
        raise InputError(f"the dataset {dataset} does not exist. `tuner collect --out` makes one.")
    return sorted(dataset.glob("*.parquet")) if dataset.is_dir() else [dataset]


def read_rows(datasets: Iterable[Path], without: Sequence[str] = ()) -> list[DatasetRow]:
    """Read files and folders. Columns named in `without` take their defaults, which saves decoding them."""
    rows = []
    for dataset in datasets:
        for path in files_of(dataset):
            rows += _read_file(path, without)
    return rows


def _read_file(path: Path, without: Sequence[str]) -> list[DatasetRow]:
    """Read one file, or raise InputError. A column that the file lacks takes its default."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        file = pq.ParquetFile(path)
        schema = file.schema_arrow
        metadata = schema.metadata or {}
        version = int(metadata[_FORMAT_KEY])
        if version > FORMAT:
            raise InputError(f"{path} has dataset format {version}, newer than {FORMAT}. Upgrade tuner.")
        wanted_names = [column.name for column in fields(DatasetRow) if column.name not in without]
        table = file.read([name for name in wanted_names if name in schema.names])
        names = table.column_names
        columns = [_decode_column(name, table[name]) for name in names]
        rows = []
        for values in zip(*columns, strict=True):
            row_fields = dict(zip(names, values, strict=True))
            rows.append(DatasetRow(**row_fields))
        return rows
    except InputError:  # It is a ValueError, and must keep its message.
        raise
    except (pa.ArrowException, OSError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is damaged, or is not a tuner dataset. Move it away.") from error


def _decode_column(name: str, column: "pyarrow.ChunkedArray") -> list[Any]:
    """Return a column's values, with the type that `DatasetRow` has for that field."""
    if name in _RECORD_COLUMNS:
        return _decode_records(column, _RECORD_COLUMNS[name])
    if name == "status":
        return [Status(text) for text in column.to_pylist()]
    return list(column.to_pylist())


def _decode_records(column: "pyarrow.ChunkedArray", record_type: type) -> list[object]:
    """Parse each distinct text once, so that rows with the same text share one record."""
    encoded = column.dictionary_encode().combine_chunks()
    records: list[object] = [
        convert(json.loads(text), record_type) for text in encoded.dictionary.to_pylist()
    ]
    return [None if index is None else records[index] for index in encoded.indices.to_pylist()]
