"""The options of `tuner model` and `tuner compare`, and the reading of the two files that both take.

One file is a language model's `config.json`, as Hugging Face keeps it. The other is the workload: a table
with the lengths of each request. Each capitalised name below is an annotation that Typer makes an option of.
"""

import math
from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from collectors.errors import InputError

if TYPE_CHECKING:
    from perfmodel.operators.transformer import Transformer
    from tuner.inference.operator_tables import InferenceRequest


class EngineName(StrEnum):
    """A value of `--engine`: the program that serves the model."""

    VLLM = "vllm"
    SGLANG = "sglang"
    TRTLLM = "trtllm"


def _require_finite(value: float | None) -> float | None:
    """Refuse `nan` and `inf`, which Typer's `min` lets through."""
    if value is not None and not math.isfinite(value):
        raise typer.BadParameter("it must be a finite number.")
    return value


def _limit(meaning: str) -> object:
    return typer.Option(min=1e-6, metavar="MS", callback=_require_finite, help=meaning)


ConfigArgument = Annotated[
    Path,
    typer.Argument(
        metavar="CONFIG.json", help="A model's Hugging Face config, its folder, or its name on the Hub."
    ),
]
WorkloadOption = Annotated[
    Path,
    typer.Option(metavar="REQUESTS.csv", help="A table with the columns prompt_tokens and output_tokens."),
]
WeightsOption = Annotated[
    str | None,
    typer.Option(
        metavar="DTYPE",
        help="bf16, fp16, fp8, fp8_block, int8, fp4, mxfp4, int4 or w8a16. Default: the config's.",
    ),
]
KvDtype = Annotated[str | None, typer.Option(metavar="fp8", help="Keep the KV cache in 8 bits.")]
Graphs = Annotated[bool, typer.Option(help="Whether the engine replays CUDA graphs.")]
LaunchUs = Annotated[
    float,
    typer.Option(
        min=0, callback=_require_finite, help="With --no-graphs, the CPU's microseconds for each launch."
    ),
]
StepUs = Annotated[
    float, typer.Option(min=0, callback=_require_finite, help="The engine's own microseconds between steps.")
]
MaxTtft = Annotated[float | None, _limit("With --rate, the limit on the time to the first token.")]
MaxTpot = Annotated[float | None, _limit("With --rate, the limit on the time per later token.")]
MaxTotal = Annotated[float | None, _limit("For one batch, the limit on its whole time.")]
MaxPrefill = Annotated[float | None, _limit("For one batch, the limit on reading its prompts.")]
MaxStep = Annotated[float | None, _limit("For one batch, the limit on a decode step.")]
Rate = Annotated[
    float | None,
    typer.Option(min=1e-3, max=1e6, callback=_require_finite, help="Requests that arrive each second."),
]
StepTokens = Annotated[
    int | None,
    typer.Option(min=64, max=2**20, help="Under load, the most tokens in a step. Default: the engine's."),
]
MaxRequests = Annotated[
    int | None,
    typer.Option(
        min=1, max=2**16, help="Under load, the most requests that run at once. Default: the engine's."
    ),
]
PrefixHits = Annotated[
    float,
    typer.Option(
        min=0,
        max=1,
        callback=_require_finite,
        help="Under load, the share of prompts' tokens that is cached.",
    ),
]
EngineOption = Annotated[
    EngineName | None,
    typer.Option(case_sensitive=False, help="Under load, the serving engine. Default: vllm."),
]


def read_workload(workload: Path, prefix_hit_rate: float, with_arrivals: bool) -> "list[InferenceRequest]":
    """Read the requests, and with `with_arrivals`, any times at which they arrive.

    A request that gives no number of cached tokens has `prefix_hit_rate` of its prompt cached.
    """
    from tuner.inference.operator_tables import read_requests

    requests = []
    for request in read_requests(workload, with_arrivals):
        cached_tokens = request.cached_tokens or round(prefix_hit_rate * request.prompt_tokens)
        requests.append(replace(request, cached_tokens=cached_tokens))
    return requests


def read_model(config: Path, weights: str | None, kv_dtype: str | None) -> "Transformer":
    """Read a model's architecture, with any formats that `--weights` and `--kv-dtype` give in its own place.

    Raises InputError for a format that is not modelled.
    """
    from collectors.records.dtypes import DTYPE_NAMES
    from perfmodel.operators.transformer import WEIGHT_FORMATS
    from tuner.inference.hugging_face import read_transformer

    transformer = read_transformer(config)
    if weights:
        formats_by_spelling = DTYPE_NAMES | {name: name for name in WEIGHT_FORMATS}
        transformer = transformer.with_weights(formats_by_spelling.get(weights.lower(), weights))
    if transformer.weights not in WEIGHT_FORMATS:
        offered = ", ".join(WEIGHT_FORMATS)
        raise InputError(
            f"weights in {transformer.weights} are not modelled. Give --weights one of {offered}."
        )
    cache_spelling = kv_dtype or transformer.kv_dtype or "bf16"
    cache_dtype = DTYPE_NAMES.get(cache_spelling.lower())
    if cache_dtype not in ("fp8", "bf16", "fp16"):
        raise InputError(f"a KV cache in {kv_dtype} is not modelled. Give fp8, or drop --kv-dtype.")
    return replace(transformer, kv_dtype="fp8" if cache_dtype == "fp8" else "")  # Empty means 16 bits.
