"""The commands for operators and whole models."""

import math
from collections.abc import Callable
from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from collectors.errors import InputError
from collectors.io.atomic_write import write_atomically
from hardware_specs import list_gpus
from tuner.cli.options import GPU_HELP, Gpu, Json, finish, named_gpu, open_console, split_gpus
from tuner.inference.host import Host, Scheduling

if TYPE_CHECKING:
    from perfmodel.operators.transformer import Transformer
    from tuner.inference.operator_tables import InferenceRequest


def _finite(value: float | None) -> float | None:
    if value is not None and not math.isfinite(value):
        raise typer.BadParameter("it must be a finite number.")
    return value


ConfigArgument = Annotated[
    Path, typer.Argument(metavar="CONFIG.json", help="From Hugging Face, its folder, or a name on the Hub.")
]
WorkloadOption = Annotated[
    Path, typer.Option(metavar="REQUESTS.csv", help="With prompt_tokens and output_tokens.")
]
WeightsOption = Annotated[
    str | None,
    typer.Option(
        metavar="DTYPE",
        help="bf16, fp16, fp8, fp8_block, int8, fp4, mxfp4, int4 or w8a16. Default: the config's.",
    ),
]
KvDtype = Annotated[str | None, typer.Option(metavar="fp8", help="Keep the KV cache narrower.")]
Graphs = Annotated[bool, typer.Option(help="Whether the engine replays CUDA graphs.")]
LaunchUs = Annotated[
    float, typer.Option(min=0, callback=_finite, help="The host's time for a kernel, with --no-graphs.")
]
StepUs = Annotated[float, typer.Option(min=0, callback=_finite, help="The engine's own time between steps.")]
LimitOption = Annotated[float | None, typer.Option(min=1e-6, metavar="MS", callback=_finite)]
Rate = Annotated[float | None, typer.Option(min=1e-3, max=1e6, callback=_finite, help="Requests a second.")]
StepTokens = Annotated[int, typer.Option(min=64, max=2**20, help="Under load, the most in one step.")]
MaxRequests = Annotated[int, typer.Option(min=1, max=2**16, help="Under load, the most that run at once.")]
PrefixHits = Annotated[
    float,
    typer.Option(
        min=0, max=1, callback=_finite, help="Under load, the share of prompts' tokens that is cached."
    ),
]
PLOT_KINDS = (".png", ".svg", ".pdf")
MAX_CONCURRENCY = 20_000


class EngineName(StrEnum):
    VLLM = "vllm"
    SGLANG = "sglang"
    TRTLLM = "trtllm"


EngineOption = Annotated[
    EngineName | None, typer.Option(case_sensitive=False, help="Under load. Default: vllm.")
]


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
    concurrency: Annotated[
        int | None, typer.Option(min=1, max=MAX_CONCURRENCY, help="Requests always in flight.")
    ] = None,
    rate: Rate = None,
    engine: EngineOption = None,
    tp: Annotated[int, typer.Option(min=1, help="GPUs that split each layer.")] = 1,
    pp: Annotated[int, typer.Option(min=1, help="Stages that split the layers.")] = 1,
    dp: Annotated[
        int, typer.Option(min=1, help="Groups with their own requests, which share the experts.")
    ] = 1,
    ep: Annotated[bool, typer.Option("--ep", help="Give each GPU whole experts.")] = False,
    replicas: Annotated[int, typer.Option(min=1, help="Copies of all that, which share the load.")] = 1,
    prefill_workers: Annotated[
        int, typer.Option(min=0, max=1024, help="Engines of each replica that only prefill.")
    ] = 0,
    prefill_tp: Annotated[
        int | None, typer.Option(min=1, help="The GPUs of each. Default: the same layout.")
    ] = None,
    prefix_hit_rate: PrefixHits = 0.0,
    max_step_tokens: StepTokens = Scheduling.max_step_tokens,
    max_requests: MaxRequests = Scheduling.max_requests,
    weights: WeightsOption = None,
    kv_dtype: KvDtype = None,
    graphs: Graphs = True,
    launch_us: LaunchUs = Host.launch_us,
    step_us: StepUs = Host.step_us,
    as_json: Json = False,
) -> None:
    """Predict a language model's latency, memory and power, for a server under load or for one batch."""
    from perfmodel.operators.transformer import Shard

    spec, host, console = named_gpu(gpu), Host(graphs, launch_us, step_us), open_console(as_json)
    transformer = _read_model(config, weights, kv_dtype)
    rows = _read_rows(workload, prefix_hit_rate, with_arrivals=not (concurrency or rate))
    scheduling = Scheduling(engine or Scheduling.engine, max_step_tokens, max_requests)
    if not (concurrency or rate or rows[0].arrival_s is not None):
        from tuner.cli.display_inference import show_inference
        from tuner.inference.batch import RequestBatch
        from tuner.inference.whole_model import infer

        for_servers = (
            engine or dp * replicas > 1 or prefill_workers or prefix_hit_rate or scheduling != Scheduling()
        )
        _refuse_if(for_servers, "these options describe a server under load. Add --concurrency or --rate.")
        shard = Shard(transformer.unpacked_on(spec), tp, pp, 1, ep)
        [inference] = infer([shard], RequestBatch.of(rows, transformer.window), spec, host)
        show_inference(inference, console)
        return finish(as_json and inference, True)
    from tuner.cli.display_server import show_serving
    from tuner.inference.server.load import ServerLoad
    from tuner.inference.server.serve import deployment_of, serve

    _refuse_if(concurrency and rate, "--concurrency and --rate each set the load. Give one of them.")
    _refuse_if(host != Host(), _FITTED)
    _refuse_if(prefill_tp and not prefill_workers, "--prefill-tp needs --prefill-workers.")
    _refuse_if(prefill_workers and pp > 1, "separate prefill is not modelled for a pipeline. Drop --pp.")
    load, shard = ServerLoad(rows, concurrency or 0, rate or 0.0), Shard(transformer, tp, pp, dp, ep)
    serving = serve(deployment_of(shard, spec, scheduling, replicas, prefill_workers, prefill_tp), load)
    show_serving(serving, console)
    finish(as_json and serving, True)


def compare(
    config: ConfigArgument,
    workload: WorkloadOption,
    prices: Annotated[
        Path | None, typer.Option(metavar="PRICES.csv", help="With gpu and price_per_hour.")
    ] = None,
    gpu: Annotated[
        list[str] | None, typer.Option(metavar="A,B", help=f"{GPU_HELP} Default: those with a price, or all.")
    ] = None,
    rate: Rate = None,
    max_ttft_ms: LimitOption = None,
    max_tpot_ms: LimitOption = None,
    p99: Annotated[
        bool, typer.Option("--p99", help="Hold the 99th percentile to those, not the median.")
    ] = False,
    engine: EngineOption = None,
    prefix_hit_rate: PrefixHits = 0.0,
    max_total_ms: LimitOption = None,
    max_prefill_ms: LimitOption = None,
    max_step_ms: LimitOption = None,
    max_gpus: Annotated[int, typer.Option(min=1, max=32, help="In one replica.")] = 8,
    plot: Annotated[Path | None, typer.Option(metavar="OUT.png", help="Also .svg or .pdf.")] = None,
    weights: WeightsOption = None,
    kv_dtype: KvDtype = None,
    graphs: Graphs = True,
    launch_us: LaunchUs = Host.launch_us,
    step_us: StepUs = Host.step_us,
    as_json: Json = False,
) -> None:
    """Find the cheapest GPU, parallelism and number of replicas that meet limits on a model's latency."""
    from tuner.cli.display_inference import show_comparison
    from tuner.cli.display_server import show_plans
    from tuner.inference import compare as batches
    from tuner.inference.batch import RequestBatch
    from tuner.inference.operator_tables import read_prices
    from tuner.inference.server.comparison import PlanComparison, compare_plans
    from tuner.inference.server.load import ServerLoad
    from tuner.inference.server.plan import LatencyLimits

    if plot and (not prices or plot.suffix.lower() not in PLOT_KINDS):
        raise InputError(f"--plot needs --prices, and a name that ends in {' or '.join(PLOT_KINDS)}.")
    priced = read_prices(prices) if prices else {}
    gpus = {
        own: priced.get(own) for own in list(map(named_gpu, split_gpus(gpu or ()))) or priced or list_gpus()
    }
    transformer = _read_model(config, weights, kv_dtype)
    rows = _read_rows(workload, prefix_hit_rate, with_arrivals=not rate)
    host, batch_limits = (
        Host(graphs, launch_us, step_us),
        batches.Limits(max_total_ms, max_prefill_ms, max_step_ms),
    )
    for_batches = host != Host() or batch_limits != batches.Limits()
    comparison: batches.Comparison | PlanComparison
    if rate := rate or (0.0 if for_batches else ServerLoad(rows).trace_rate):
        _refuse_if(host != Host(), _FITTED)
        _refuse_if(
            for_batches, "those limits are for one batch. With --rate, give --max-ttft-ms or --max-tpot-ms."
        )
        limits, scheduling = (
            LatencyLimits(max_ttft_ms, max_tpot_ms, 99 if p99 else 50),
            Scheduling(engine or Scheduling.engine),
        )
        comparison = compare_plans(
            transformer, ServerLoad(rows, rate=rate), gpus, limits, scheduling, max_gpus
        )
        show_plans(comparison, open_console(as_json))
    else:
        for_servers = max_ttft_ms or max_tpot_ms or p99 or engine or prefix_hit_rate
        _refuse_if(for_servers, "these options describe a server under load. Add --rate.")
        batch = RequestBatch.of(rows, transformer.window)
        comparison = batches.compare(transformer, batch, gpus, batch_limits, max_gpus, host)
        show_comparison(comparison, open_console(as_json))
    if plot and any(offer.price_per_hour for offer in comparison.offers):
        from tuner.inference.plot import plot as draw

        write_atomically(plot, draw(comparison, plot.suffix[1:].lower()))
    finish(as_json and comparison, any(offer.meets_limits for offer in comparison.offers))


_FITTED = "under load, the engine's overhead is fitted. Drop --no-graphs, --launch-us and --step-us."


def _refuse_if(condition: object, message: str) -> None:
    if condition:
        raise InputError(message)


def _read_rows(workload: Path, prefix_hit_rate: float, with_arrivals: bool) -> "list[InferenceRequest]":
    from tuner.inference.operator_tables import read_requests

    rows = read_requests(workload, with_arrivals)
    return [
        replace(row, cached_tokens=row.cached_tokens or round(prefix_hit_rate * row.prompt_tokens))
        for row in rows
    ]


def _read_model(config: Path, weights: str | None, kv_dtype: str | None) -> "Transformer":
    from collectors.records.dtypes import DTYPE_NAMES
    from perfmodel.operators.transformer import WEIGHT_FORMATS
    from tuner.inference.hugging_face import read_transformer

    transformer = read_transformer(config)
    if weights:
        transformer = transformer.with_weights(
            (DTYPE_NAMES | {own: own for own in WEIGHT_FORMATS}).get(weights.lower(), weights)
        )
    if transformer.weights not in WEIGHT_FORMATS:
        offered = ", ".join(WEIGHT_FORMATS)
        raise InputError(
            f"weights in {transformer.weights} are not modelled. Give --weights one of {offered}."
        )
    stored = DTYPE_NAMES.get((kv_dtype or transformer.kv_dtype or "bf16").lower())
    if stored not in ("fp8", "bf16", "fp16"):
        raise InputError(f"a KV cache in {kv_dtype} is not modelled. Give fp8, or drop --kv-dtype.")
    return replace(transformer, kv_dtype="fp8" if stored == "fp8" else "")


COMMANDS: dict[str, Callable[..., None]] = {
    "ops": ops,
    "model": model,
    "compare": compare,
    "headroom": headroom,
}
