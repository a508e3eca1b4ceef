"""Users' tables of operators, requests and prices."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from collectors.errors import InputError
from collectors.io.specs import read_gpu
from collectors.io.tables import Table, TableRow, read_table
from hardware_specs import GpuSpec, SpecError
from perfmodel.operators.operator import BYTES, LIBRARIES, SIZE_FIELDS, SIZES, STORED_BYTES, Operator

MAX_ROWS, MAX_SIZE, MAX_PRODUCT = 200_000, 2**40, 2**80
DTYPE_NAMES = {
    **{name: name for name in STORED_BYTES},
    **{"float32": "fp32", "float": "fp32", "float16": "fp16", "half": "fp16", "bfloat16": "bf16"},
    **dict.fromkeys(("float8", "float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "e4m3", "e5m2"), "fp8"),
    **dict.fromkeys(("nvfp4", "mxfp4"), "fp4"),
}
_OP_NAMES = {
    **{name: name for name in SIZES},
    **{"matmul": "gemm", "linear": "gemm", "batched_gemm": "bmm", "fused_moe": "moe", "rmsnorm": "rms_norm"},
    **{name.replace("_", ""): name for name in ("layer_norm", "all_reduce", "all_gather", "all_to_all")},
}
_FLAGS = ("causal", "quantize", "cached")
_PROMPTS = ("prompt_tokens", "num_prefill_tokens")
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


def read_requests(path: Path) -> list[InferenceRequest]:
    table = _read(path, [*_PROMPTS, "output_tokens", "arrival_s", "cached_tokens"], ["output_tokens"])
    prompt = next((name for name in table.columns if name in _PROMPTS), _PROMPTS[0])
    _require(path, table, [prompt])
    requests, is_trace = [], any(_given(row, "arrival_s") for row in table.rows)
    for row in table.rows:
        prompt_tokens, output_tokens = _integer(table, row, prompt), _integer(table, row, "output_tokens")
        cached_tokens = _integer(table, row, "cached_tokens") if _given(row, "cached_tokens") else 0
        if cached_tokens > prompt_tokens:
            raise row.refuse("cached_tokens", "at most the prompt's length")
        arrival_s = table.number(row, "arrival_s") if is_trace else None
        requests.append(InferenceRequest(prompt_tokens, output_tokens, cached_tokens, arrival_s))
    return requests


def read_prices(path: Path) -> dict[GpuSpec, float]:
    """The price of each GPU for one hour, in any one currency. Of several rows, the lowest counts."""
    table, prices = _read(path, ["gpu", "price_per_hour"], ["gpu", "price_per_hour"]), dict[GpuSpec, float]()
    for row in table.rows:
        try:
            gpu = read_gpu(row.cells["gpu"])
        except SpecError as error:
            raise InputError(f"{row.where}: {error}") from None
        row.cells["price_per_hour"] = row.cells["price_per_hour"].strip("$€£¥ ")
        price = _positive(table, row, "price_per_hour")
        prices[gpu] = min(price, prices.get(gpu, price))
    return prices


def _read(path: Path, known: Collection[str], required: Collection[str]) -> Table:
    table = read_table(path, known, MAX_ROWS)
    _require(path, table, required)
    return table


def _require(path: Path, table: Table, names: Collection[str]) -> None:
    if missing := [name for name in names if name not in table.columns]:
        raise InputError(f"{path} has no column {missing[0]}. Add it to: {', '.join(table.columns)}.")


def _given(row: TableRow, column: str) -> bool:
    return column in row.cells and not row.is_blank(column)


def _positive(table: Table, row: TableRow, column: str) -> float:
    if (value := table.number(row, column)) <= 0:
        raise row.refuse(column, "above zero")
    return value


def _integer(table: Table, row: TableRow, column: str) -> int:
    value = table.count(row, column)
    if not (column not in _MAY_BE_ZERO) <= value <= MAX_SIZE:
        raise row.refuse(column, "between 1 and 2^40")
    return value


def _word(row: TableRow, column: str, names: Mapping[str, str], offered: Collection[str]) -> str:
    word = names.get(row.cells[column].lower().removeprefix("torch.").replace("-", "_").replace(" ", "_"))
    if word is None or word not in offered:
        raise row.refuse(column, f"one of {', '.join(offered)}")
    return word


def _operator(table: Table, row: TableRow, gpu: GpuSpec) -> Operator:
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
