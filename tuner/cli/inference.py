"""The commands for operators and whole models."""

import math
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from collectors.errors import InputError
from collectors.io.atomic_write import write_atomically
from hardware_specs import list_gpus
from tuner.cli.options import GPU_HELP, Gpu, Json, finish, named_gpu, open_console, split_gpus
from tuner.inference.host import Host

if TYPE_CHECKING:
    from perfmodel.operators.transformer import Transformer
    from tuner.inference.batch import RequestBatch


def _finite(value: float | None) -> float | None:
    if value is not None and not math.isfinite(value):
        raise typer.BadParameter("it must be a finite number.")
    return value


ConfigArgument = Annotated[
    Path, typer.Argument(metavar="CONFIG.json", help="From Hugging Face, or its folder.")
]
WorkloadOption = Annotated[
    Path, typer.Option(metavar="REQUESTS.csv", help="One batch, with prompt_tokens and output_tokens.")
]
WeightsOption = Annotated[
    str | None,
    typer.Option(
        metavar="DTYPE", help="bf16, fp16, fp8, fp8_block, int8, fp4 or int4. Default: the config's."
    ),
]
KvDtype = Annotated[str | None, typer.Option(metavar="fp8", help="Keep the KV cache narrower.")]
Graphs = Annotated[bool, typer.Option(help="Whether the engine replays CUDA graphs.")]
LaunchUs = Annotated[
    float, typer.Option(min=0, callback=_finite, help="The host's time for a kernel, with --no-graphs.")
]
StepUs = Annotated[float, typer.Option(min=0, callback=_finite, help="The engine's own time between steps.")]
LimitOption = Annotated[float | None, typer.Option(min=1e-6, metavar="MS", callback=_finite)]
PLOT_KINDS = (".png", ".svg", ".pdf")


def ops(table: Annotated[Path, typer.Argument(metavar="OPS.csv")], gpu: Gpu, as_json: Json = False) -> None:
    """Predict library operators: GEMM, attention, MoE, norms and collectives."""
    from tuner.cli.display_inference import show_operators
    from tuner.inference.operators import predict_operators

    predictions = predict_operators(table, spec := named_gpu(gpu))
    if not as_json:
        show_operators(predictions, spec.name, open_console(as_json))
    finish(as_json and {"gpu": spec.name, "timing": "graph", "ops": predictions}, True)


def headroom(
    table: Annotated[Path, typer.Argument(metavar="OPS.csv", help="As for `ops`, with your own time_us.")],
    gpu: Gpu,
    top: Annotated[int, typer.Option(min=1, help="How many to show. JSON has them all.")] = 20,
    as_json: Json = False,
) -> None:
    """List the measured operators that are furthest below what well-tuned kernels reach."""
    from tuner.cli.display_inference import show_headroom
    from tuner.inference.operators import find_headroom

    found = find_headroom(table, spec := named_gpu(gpu))
    show_headroom(found[:top], spec.name, open_console(as_json))
    finish(as_json and {"gpu": spec.name, "ops": found}, True)


def model(
    config: ConfigArgument,
    gpu: Gpu,
    workload: WorkloadOption,
    tp: Annotated[int, typer.Option(min=1, help="GPUs that split each layer.")] = 1,
    pp: Annotated[int, typer.Option(min=1, help="Stages that split the layers.")] = 1,
    weights: WeightsOption = None,
    kv_dtype: KvDtype = None,
    graphs: Graphs = True,
    launch_us: LaunchUs = Host.launch_us,
    step_us: StepUs = Host.step_us,
    as_json: Json = False,
) -> None:
    """Predict a language model's time, memory and power for a batch of requests."""
    from perfmodel.operators.transformer import Shard
    from tuner.cli.display_inference import show_inference
    from tuner.inference.whole_model import infer

    transformer, batch = _read(config, workload, weights, kv_dtype)
    [inference] = infer([Shard(transformer, tp, pp)], batch, named_gpu(gpu), Host(graphs, launch_us, step_us))
    show_inference(inference, open_console(as_json))
    finish(as_json and inference, True)


def compare(
    config: ConfigArgument,
    workload: WorkloadOption,
    prices: Annotated[
        Path | None, typer.Option(metavar="PRICES.csv", help="With gpu and price_per_hour.")
    ] = None,
    gpu: Annotated[
        list[str] | None, typer.Option(metavar="A,B", help=f"{GPU_HELP} Default: those with a price, or all.")
    ] = None,
    max_total_ms: LimitOption = None,
    max_prefill_ms: LimitOption = None,
    max_step_ms: LimitOption = None,
    max_gpus: Annotated[int, typer.Option(min=1, max=16, help="In one machine.")] = 8,
    plot: Annotated[Path | None, typer.Option(metavar="OUT.png", help="Also .svg or .pdf.")] = None,
    weights: WeightsOption = None,
    kv_dtype: KvDtype = None,
    graphs: Graphs = True,
    launch_us: LaunchUs = Host.launch_us,
    step_us: StepUs = Host.step_us,
    as_json: Json = False,
) -> None:
    """Find the cheapest GPU and parallelism that meet limits on a model's latency."""
    from collectors.io.operator_tables import read_prices
    from tuner.cli.display_inference import show_comparison
    from tuner.inference import compare as comparing

    if plot and (not prices or plot.suffix.lower() not in PLOT_KINDS):
        raise InputError(f"--plot needs --prices, and a name that ends in {' or '.join(PLOT_KINDS)}.")
    priced = read_prices(prices) if prices else {}
    gpus = list(map(named_gpu, split_gpus(gpu or ()))) or list(priced) or list_gpus()
    comparison = comparing.compare(
        *_read(config, workload, weights, kv_dtype),
        {gpu: priced.get(gpu) for gpu in gpus},
        comparing.Limits(max_total_ms, max_prefill_ms, max_step_ms),
        max_gpus,
        Host(graphs, launch_us, step_us),
    )
    show_comparison(comparison, open_console(as_json))
    if plot and any(offer.price_per_hour for offer in comparison.offers):
        from tuner.inference.plot import plot as draw

        write_atomically(plot, draw(comparison, plot.suffix[1:].lower()))
    finish(as_json and comparison, any(offer.meets_limits for offer in comparison.offers))


def _read(
    config: Path, workload: Path, weights: str | None, kv_dtype: str | None
) -> "tuple[Transformer, RequestBatch]":
    from collectors.io.hugging_face import read_transformer
    from collectors.io.operator_tables import DTYPE_NAMES, read_requests
    from perfmodel.operators.transformer import WEIGHT_FORMATS
    from tuner.inference.batch import RequestBatch

    transformer = read_transformer(config)
    if weights:
        weights = DTYPE_NAMES.get(weights.lower(), weights)
        dtype = weights if weights in ("bf16", "fp16") else transformer.dtype
        transformer = replace(transformer, weights=weights, dtype=dtype, only_experts_quantized=False)
    if transformer.weights not in WEIGHT_FORMATS:
        offered = ", ".join(WEIGHT_FORMATS)
        raise InputError(
            f"weights in {transformer.weights} are not modelled. Give --weights one of {offered}."
        )
    stored = DTYPE_NAMES.get((kv_dtype or "bf16").lower())
    if stored not in ("fp8", "bf16", "fp16"):
        raise InputError(f"a KV cache in {kv_dtype} is not modelled. Give fp8, or drop --kv-dtype.")
    transformer = replace(transformer, kv_dtype="fp8" if stored == "fp8" else "")
    return transformer, RequestBatch.of(read_requests(workload), transformer.window)


COMMANDS: dict[str, Callable[..., None]] = {
    "ops": ops,
    "model": model,
    "compare": compare,
    "headroom": headroom,
}
