"""Reads and checks the three kinds of CSV table that a user gives to the inference commands.

A table of *operators* has a library call, such as a GEMM, in each row. A table of *requests* has the lengths
of a prompt and its output. A table of *prices* has the hourly price of each GPU. `collectors.io.tables`
parses the CSV, and this module gives the columns their meaning. Every fault raises InputError with the file
and the line.
"""

import difflib
import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from collectors.errors import InputError
from collectors.io.specs import read_gpu
from collectors.io.tables import TableRow, UserTable, fold_name, read_table
from collectors.records.dtypes import DTYPE_NAMES
from hardware_specs import GpuSpec, SpecError
from perfmodel.operators.operator import BYTES, LIBRARIES, SIZE_FIELDS, SIZES, STORED_BYTES, Operator
from perfmodel.timing import Amount
from tuner.inference.arrivals import arrivals_s

MAX_ROWS = 200_000
MAX_SIZE = 2**40
MAX_PRODUCT_OF_SIZES = 2**80
MIN_NAME_SIMILARITY = 0.85
"""An unknown column whose name is this similar to a missing one's is taken for a misspelling."""

_OP_NAMES = {
    **{name: name for name in SIZES},
    "matmul": "gemm",
    "linear": "gemm",
    "batched_gemm": "bmm",
    "fused_moe": "moe",
    "rmsnorm": "rms_norm",
    "layernorm": "layer_norm",
    "allreduce": "all_reduce",
    "allgather": "all_gather",
    "alltoall": "all_to_all",
}
"""Each accepted spelling of an operator, with its usual name."""
_FLAGS = ("causal", "quantize", "cached")
_OTHER_COLUMN_NAMES = {
    "prompt_tokens": ("num_prefill_tokens", "input_tokens"),
    "output_tokens": ("num_decode_tokens", "completion_tokens"),
    "cached_tokens": ("cached_prompt_tokens", "prefix_tokens", "cache_read_tokens"),
    "dtype": ("data_type", "datatype", "precision", "torch_dtype"),
    "stored_dtype": ("weight_dtype", "kv_dtype", "kv_cache_dtype"),
    "kv_heads": ("num_kv_heads", "n_kv_heads", "num_key_value_heads"),
    "window": ("sliding_window", "window_size"),
    "causal": ("is_causal",),
    "calls": ("count", "num_calls"),
}
"""Names that other tools give to these columns."""
_MAY_BE_ZERO = ("window", "kv_heads", "cached_tokens")
_NOT_CHECKED_FOR_MISSPELLING = ("arrival_s", "time_us")


@dataclass(frozen=True)
class OperatorRow:
    """A row of a table of operators."""

    operator: Operator
    line: int
    measured_us: float | None
    """The user's measured time of one call, if it was asked for."""
    calls: int


@dataclass(frozen=True)
class InferenceRequest:
    """A request to a language model."""

    prompt_tokens: int
    output_tokens: int
    cached_tokens: int = 0
    """How much of the prompt is a prefix that the server has kept."""
    arrival_s: float | None = None

    @property
    def skipped_tokens(self) -> int:
        """The prompt's tokens that need no computing. The last is always computed, to start the output."""
        return min(self.cached_tokens, self.prompt_tokens - 1)


def read_operators(path: Path, gpu: GpuSpec, measured: bool = False) -> list[OperatorRow]:
    """Read a table of operators that a GPU can run. With `measured`, each row must have a `time_us`."""
    known = ["op", "dtype", *SIZE_FIELDS, *_FLAGS, "stored_dtype", "library", "time_us", "calls"]
    table = _read_table(path, known, required=["op", "time_us"] if measured else ["op"])
    rows = []
    for row in table.rows:
        operator = _read_operator(table, row, gpu)
        measured_us = _read_positive(table, row, "time_us") if measured else None
        calls = _read_integer(table, row, "calls") if measured and _is_given(row, "calls") else 1
        rows.append(OperatorRow(operator=operator, line=row.line, measured_us=measured_us, calls=calls))
    return rows


def read_requests(path: Path, with_arrivals: bool = True) -> list[InferenceRequest]:
    """Read a table of requests. Its arrival times may be left out, if something else sets the load."""
    required = ["prompt_tokens", "output_tokens"]
    table = _read_table(path, known=[*required, "arrival_s", "cached_tokens"], required=required)
    times_s = arrivals_s(table) if with_arrivals else None
    requests = []
    for index, row in enumerate(table.rows):
        request = InferenceRequest(
            prompt_tokens=_read_integer(table, row, "prompt_tokens"),
            output_tokens=_read_integer(table, row, "output_tokens"),
            cached_tokens=_read_integer(table, row, "cached_tokens")
            if _is_given(row, "cached_tokens")
            else 0,
            arrival_s=times_s[index] if times_s else None,
        )
        if request.cached_tokens > request.prompt_tokens:
            raise row.refuse("cached_tokens", "at most the prompt's length")
        requests.append(request)
    return requests


def read_prices(path: Path) -> dict[GpuSpec, float]:
    """Read the price of each GPU for one hour, in any one currency. Of several rows, the lowest counts."""
    columns = ["gpu", "price_per_hour"]
    table = _read_table(path, known=columns, required=columns)
    # All the currency signs go first, since the whole column decides how any one number is read.
    for row in table.rows:
        row.cells["price_per_hour"] = row.cells["price_per_hour"].strip("$€£¥ ")
    prices: dict[GpuSpec, float] = {}
    for row in table.rows:
        try:
            gpu = read_gpu(row.cells["gpu"])
        except SpecError as error:
            raise InputError(f"{row.where}: {error}") from None
        price = _read_positive(table, row, "price_per_hour")
        prices[gpu] = min(price, prices.get(gpu, price))
    return prices


def _read_table(path: Path, known: Collection[str], required: Collection[str]) -> UserTable:
    """Read a table. Unknown columns are left alone, unless one looks like a misspelling of a missing one."""
    usual_names = {}
    for name in known:
        for other_name in _OTHER_COLUMN_NAMES.get(name, ()):
            usual_names[other_name] = name
    table = read_table(path, known, MAX_ROWS, usual_names)
    for name in required:
        if name not in table.columns:
            raise InputError(f"{path} has no column {name}. Add it to: {', '.join(table.columns)}.")

    absent = [name for name in known if name not in (*table.columns, *_NOT_CHECKED_FOR_MISSPELLING)]
    unknown = [column for column in table.columns if column not in known]
    for column in unknown:
        similar = difflib.get_close_matches(fold_name(column), absent, n=1, cutoff=MIN_NAME_SIMILARITY)
        if similar:
            raise InputError(
                f"{path}: is the column {column} meant as {similar[0]}? "
                "Name it so, or start its name with _ to leave it out."
            )
    return table


def _is_given(row: TableRow, column: str) -> bool:
    return column in row.cells and not row.is_blank(column)


def _read_positive(table: UserTable, row: TableRow, column: str) -> float:
    value = table.number(row, column)
    if value <= 0:
        raise row.refuse(column, "above zero")
    return value


def _read_integer(table: UserTable, row: TableRow, column: str) -> int:
    value = table.count(row, column)
    minimum = 0 if column in _MAY_BE_ZERO else 1
    if not minimum <= value <= MAX_SIZE:
        raise row.refuse(column, "between 1 and 2^40")
    return value


def _read_word(row: TableRow, column: str, spellings: Mapping[str, str], offered: Collection[str]) -> str:
    """Read a cell that must be one of the `offered` words. `spellings` maps other ways to write them."""
    written = row.cells[column].lower().removeprefix("torch.").replace("-", "_").replace(" ", "_")
    word = spellings.get(written)
    if word is None or word not in offered:
        raise row.refuse(column, f"one of {', '.join(offered)}")
    return word


def _read_operator(table: UserTable, row: TableRow, gpu: GpuSpec) -> Operator:
    """Build a row's operator. The fields whose cells are blank keep their defaults."""
    op = _read_word(row, "op", _OP_NAMES, SIZES)
    sizes: dict[str, Amount] = {
        name: _read_integer(table, row, name) for name in SIZE_FIELDS if _is_given(row, name)
    }
    for name in SIZES[op]:
        if name not in sizes:
            raise InputError(f"{row.where}: {op} needs {', '.join(SIZES[op])}, but {name} is not given.")
    flags = {name: bool(table.setting(row, name, like=True)) for name in _FLAGS if _is_given(row, name)}
    operator = Operator(
        op=op,
        causal=flags.get("causal", Operator.causal),
        quantize=flags.get("quantize", Operator.quantize),
        cached=flags.get("cached", Operator.cached),
        dtype=_read_dtype(row, "dtype", BYTES) or Operator.dtype,
        stored_dtype=_read_dtype(row, "stored_dtype", STORED_BYTES),
        library=_read_library(row, op),
        **sizes,
    )
    if math.prod(sizes.values()) > MAX_PRODUCT_OF_SIZES:
        raise InputError(f"{row.where}: its sizes multiply to over 2^80. Are they in the right columns?")
    _check_operator(operator, row, gpu)
    return operator


def _read_dtype(row: TableRow, column: str, offered: Collection[str]) -> str:
    """Read a data type, or return an empty string if the row gives none."""
    return _read_word(row, column, DTYPE_NAMES, offered) if _is_given(row, column) else ""


def _read_library(row: TableRow, op: str) -> str:
    """Read the alternative library of the operator `op`, or return an empty string if the row gives none."""
    if not _is_given(row, "library"):
        return ""
    library = row.cells["library"].lower()
    if library != LIBRARIES.get(op):
        allowed = f"{LIBRARIES[op]} or empty" if op in LIBRARIES else "empty"
        raise row.refuse("library", f"{allowed} for {op}")
    return library


def _check_operator(operator: Operator, row: TableRow, gpu: GpuSpec) -> None:
    """Raise InputError if the GPU cannot run a row's operator, or if its sizes contradict one another."""
    try:
        operator.check_on(gpu)
    except SpecError as error:
        raise InputError(f"{row.where}: {error}") from None
    if operator.top_k > operator.experts:
        raise row.refuse("top_k", "at most the number of experts")
    if operator.kv_heads and operator.heads % operator.kv_heads:
        raise row.refuse("kv_heads", "a divisor of heads")
    if "gpus" in SIZES[operator.op] and operator.gpus < 2:
        raise row.refuse("gpus", "at least 2")
