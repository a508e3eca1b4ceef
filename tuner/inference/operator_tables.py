"""Users' tables of operators, requests and prices."""

import difflib
import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from collectors.errors import InputError
from collectors.io.specs import read_gpu
from collectors.io.tables import TableRow, UserTable, fold, read_table
from collectors.records.dtypes import DTYPE_NAMES
from hardware_specs import GpuSpec, SpecError
from perfmodel.operators.operator import BYTES, LIBRARIES, SIZE_FIELDS, SIZES, STORED_BYTES, Operator
from tuner.inference.arrivals import arrivals_s

MAX_ROWS, MAX_SIZE, MAX_PRODUCT = 200_000, 2**40, 2**80
_OP_NAMES = {
    **{name: name for name in SIZES},
    **{"matmul": "gemm", "linear": "gemm", "batched_gemm": "bmm", "fused_moe": "moe", "rmsnorm": "rms_norm"},
    **{name.replace("_", ""): name for name in ("layer_norm", "all_reduce", "all_gather", "all_to_all")},
}
_FLAGS = ("causal", "quantize", "cached")
_OTHER_NAMES = {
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
"""Names that other tools give to our columns."""
_MAY_BE_ZERO = ("window", "kv_heads", "cached_tokens")


@dataclass(frozen=True)
class OperatorRow:
    operator: Operator
    line: int
    measured_us: float | None
    calls: int


@dataclass(frozen=True)
class InferenceRequest:
    prompt_tokens: int
    output_tokens: int
    cached_tokens: int = 0
    """How much of the prompt is a prefix that the server has kept."""
    arrival_s: float | None = None


def read_operators(path: Path, gpu: GpuSpec, measured: bool = False) -> list[OperatorRow]:
    """With `measured`, each row must have a `time_us`. Columns that are not ours are left alone."""
    known = ["op", "dtype", *SIZE_FIELDS, *_FLAGS, "stored_dtype", "library", "time_us", "calls"]
    table = _read(path, known, ["op", "time_us"] if measured else ["op"])
    return [
        OperatorRow(
            _operator(table, row, gpu),
            row.line,
            _positive(table, row, "time_us") if measured else None,
            _integer(table, row, "calls") if measured and _given(row, "calls") else 1,
        )
        for row in table.rows
    ]


def read_requests(path: Path, with_arrivals: bool = True) -> list[InferenceRequest]:
    """Read a table of requests. Its arrival times may be left out, if something else sets the load."""
    known = ["prompt_tokens", "output_tokens", "arrival_s", "cached_tokens"]
    table = _read(path, known, required=known[:2])
    times_s = arrivals_s(table) if with_arrivals else None
    requests = []
    for index, row in enumerate(table.rows):
        prompt_tokens = _integer(table, row, "prompt_tokens")
        output_tokens = _integer(table, row, "output_tokens")
        cached_tokens = _integer(table, row, "cached_tokens") if _given(row, "cached_tokens") else 0
        if cached_tokens > prompt_tokens:
            raise row.refuse("cached_tokens", "at most the prompt's length")
        arrival_s = times_s[index] if times_s else None
        requests.append(InferenceRequest(prompt_tokens, output_tokens, cached_tokens, arrival_s))
    return requests


def read_prices(path: Path) -> dict[GpuSpec, float]:
    """The price of each GPU for one hour, in any one currency. Of several rows, the lowest counts."""
    table = _read(path, ["gpu", "price_per_hour"], ["gpu", "price_per_hour"])
    for row in table.rows:
        row.cells["price_per_hour"] = row.cells["price_per_hour"].strip("$€£¥ ")
    prices: dict[GpuSpec, float] = {}
    for row in table.rows:
        try:
            gpu = read_gpu(row.cells["gpu"])
        except SpecError as error:
            raise InputError(f"{row.where}: {error}") from None
        price = _positive(table, row, "price_per_hour")
        prices[gpu] = min(price, prices.get(gpu, price))
    return prices


def _read(path: Path, known: Collection[str], required: Collection[str]) -> UserTable:
    """Read a table. A column that is nearly named like a missing one is refused, and not left out."""
    other_names = {other: name for name in known for other in _OTHER_NAMES.get(name, ())}
    table = read_table(path, known, MAX_ROWS, other_names)
    if missing := [name for name in required if name not in table.columns]:
        raise InputError(f"{path} has no column {missing[0]}. Add it to: {', '.join(table.columns)}.")
    absent = [name for name in known if name not in (*table.columns, "arrival_s", "time_us")]
    for column in (column for column in table.columns if column not in known):
        if meant := difflib.get_close_matches(fold(column), absent, n=1, cutoff=0.85):
            raise InputError(
                f"{path}: is the column {column} meant as {meant[0]}? "
                "Name it so, or start its name with _ to leave it out."
            )
    return table


def _given(row: TableRow, column: str) -> bool:
    return column in row.cells and not row.is_blank(column)


def _positive(table: UserTable, row: TableRow, column: str) -> float:
    if (value := table.number(row, column)) <= 0:
        raise row.refuse(column, "above zero")
    return value


def _integer(table: UserTable, row: TableRow, column: str) -> int:
    value = table.count(row, column)
    if not (column not in _MAY_BE_ZERO) <= value <= MAX_SIZE:
        raise row.refuse(column, "between 1 and 2^40")
    return value


def _word(row: TableRow, column: str, names: Mapping[str, str], offered: Collection[str]) -> str:
    word = names.get(row.cells[column].lower().removeprefix("torch.").replace("-", "_").replace(" ", "_"))
    if word is None or word not in offered:
        raise row.refuse(column, f"one of {', '.join(offered)}")
    return word


def _operator(table: UserTable, row: TableRow, gpu: GpuSpec) -> Operator:
    op = _word(row, "op", _OP_NAMES, SIZES)
    given: dict[str, Any] = {name: _integer(table, row, name) for name in SIZE_FIELDS if _given(row, name)}
    if missing := [name for name in SIZES[op] if name not in given]:
        raise InputError(f"{row.where}: {op} needs {', '.join(SIZES[op])}, but {missing[0]} is not given.")
    given |= {name: table.setting(row, name, True) for name in _FLAGS if _given(row, name)}
    words = {"dtype": (DTYPE_NAMES, BYTES), "stored_dtype": (DTYPE_NAMES, STORED_BYTES)}
    given |= {name: _word(row, name, *word) for name, word in words.items() if _given(row, name)}
    if _given(row, "library"):
        given["library"] = row.cells["library"].lower()
        if given["library"] != LIBRARIES.get(op):
            allowed = " or ".join(filter(None, [LIBRARIES.get(op), "empty"]))
            raise row.refuse("library", f"{allowed} for {op}")
    if math.prod(given.get(name, 1) for name in SIZE_FIELDS) > MAX_PRODUCT:
        raise InputError(f"{row.where}: its sizes multiply to over 2^80. Are they in the right columns?")
    operator = Operator(op, **given)
    try:
        operator.check_on(gpu)
    except SpecError as error:
        raise InputError(f"{row.where}: {error}") from None
    if operator.top_k > operator.experts:
        raise row.refuse("top_k", "at most the number of experts")
    if operator.kv_heads and operator.heads % operator.kv_heads:
        raise row.refuse("kv_heads", "a divisor of heads")
    if "gpus" in SIZES[op] and operator.gpus < 2:
        raise row.refuse("gpus", "at least 2")
    return operator
