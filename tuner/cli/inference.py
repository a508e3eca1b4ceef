"""The commands that predict a whole language model: `tuner model` for one GPU, and `compare` for several.

Each answers one of two questions, and refuses the options that belong to the other:

- One batch: the workload's requests start together. `Host` gives the CPU's overheads.
- A server under load: requests keep arriving, at `--rate`, at `--concurrency`, or at the workload's own
  arrival times. `Scheduling` gives the engine's settings, and its overheads were fitted to measurements.

Neither needs a GPU. Anything heavy is imported inside a function.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from collectors.errors import InputError
from collectors.io.atomic_write import write_atomically
from hardware_specs import GpuSpec, list_gpus
from tuner.cli import next_steps
from tuner.cli.inference_options import (
    ConfigArgument,
    EngineOption,
    Graphs,
    KvDtype,
    LaunchUs,
    MaxPrefill,
    MaxRequests,
    MaxStep,
    MaxTotal,
    MaxTpot,
    MaxTtft,
    PrefixHits,
    Rate,
    StepTokens,
    StepUs,
    WeightsOption,
    WorkloadOption,
    read_model,
    read_workload,
)
from tuner.cli.options import GPU_HELP, Gpu, Json, named_gpu, split_gpus
from tuner.cli.output import finish, open_terminal
from tuner.inference.host import Host, Scheduling

if TYPE_CHECKING:
    from perfmodel.operators.transformer import Transformer
    from tuner.inference.operator_tables import InferenceRequest
    from tuner.inference.server.load import ServerLoad
    from tuner.inference.server.serve import Serving
    from tuner.inference.whole_model import Inference

PLOT_SUFFIXES = (".png", ".svg", ".pdf")
MAX_CONCURRENCY = 20_000


@dataclass(frozen=True)
class _GpuArrangement:
    """The options of `tuner model` that say how many GPUs there are and how they share the work."""

    tp: int
    pp: int
    dp: int
    ep: bool
    replicas: int
    prefill_workers: int
    prefill_tp: int | None

    @property
    def has_several_engines(self) -> bool:
        return self.dp > 1 or self.replicas > 1 or self.prefill_workers > 0


def model(
    *,
    config: ConfigArgument,
    gpu: Gpu,
    workload: WorkloadOption,
    concurrency: Annotated[
        int | None, typer.Option(min=1, max=MAX_CONCURRENCY, help="Keep this many requests in flight.")
    ] = None,
    rate: Rate = None,
    engine: EngineOption = None,
    tp: Annotated[int, typer.Option(min=1, help="Tensor parallelism: GPUs that split each layer.")] = 1,
    pp: Annotated[int, typer.Option(min=1, help="Pipeline parallelism: stages that split the layers.")] = 1,
    dp: Annotated[
        int,
        typer.Option(
            min=1, help="Data parallelism: groups with their own requests, which share the experts."
        ),
    ] = 1,
    ep: Annotated[
        bool, typer.Option("--ep", help="Expert parallelism: give each GPU whole experts.")
    ] = False,
    replicas: Annotated[int, typer.Option(min=1, help="Copies of the server, which share the load.")] = 1,
    prefill_workers: Annotated[
        int, typer.Option(min=0, max=1024, help="Separate engines that only prefill, for each replica.")
    ] = 0,
    prefill_tp: Annotated[
        int | None, typer.Option(min=1, help="The GPUs of each prefill worker. Default: as for decoding.")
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
    """Predict a language model's latency, memory and power.

    With --concurrency or --rate, it predicts a server under that load. Otherwise it predicts one batch, in
    which all the workload's requests start together.

    For example:
      tuner model config.json --gpu H100 --workload requests.csv --rate 5
    """
    arrangement = _GpuArrangement(
        tp=tp, pp=pp, dp=dp, ep=ep, replicas=replicas, prefill_workers=prefill_workers, prefill_tp=prefill_tp
    )
    host = Host(graphs=graphs, launch_us=launch_us, step_us=step_us)
    scheduling = Scheduling(
        engine=engine or Scheduling.engine, max_step_tokens=max_step_tokens, max_requests=max_requests
    )
    spec = named_gpu(gpu)
    transformer = read_model(config, weights, kv_dtype)
    load_is_given = bool(concurrency or rate)
    requests = read_workload(workload, prefix_hit_rate, with_arrivals=not load_is_given)

    if load_is_given or requests[0].arrival_s is not None:
        from tuner.cli.display_server import show_serving
        from tuner.inference.server.load import ServerLoad

        if concurrency and rate:
            raise InputError("--concurrency and --rate each set the load. Give one of them.")
        _refuse_host_overheads(host)
        load = ServerLoad(requests, concurrency=concurrency or 0, rate=rate or 0.0)
        serving = _predict_server(transformer, load, spec, arrangement, scheduling)
        show_serving(serving, open_terminal(as_json))
        finish(serving, as_json, next_steps.after_server(config, rate or serving.requests_per_s))
    else:
        from tuner.cli.display_inference import show_inference

        if engine or arrangement.has_several_engines or prefix_hit_rate or scheduling != Scheduling():
            raise InputError("these options describe a server under load. Add --concurrency or --rate.")
        inference = _predict_batch(transformer, requests, spec, arrangement, host)
        show_inference(inference, open_terminal(as_json))
        finish(inference, as_json, next_steps.after_batch())


def _predict_server(
    transformer: "Transformer",
    load: "ServerLoad",
    gpu: GpuSpec,
    arrangement: _GpuArrangement,
    scheduling: Scheduling,
) -> "Serving":
    from perfmodel.operators.transformer import Shard
    from tuner.inference.server.serve import deployment_of, serve

    if arrangement.prefill_tp and not arrangement.prefill_workers:
        raise InputError("--prefill-tp needs --prefill-workers.")
    if arrangement.prefill_workers and arrangement.pp > 1:
        raise InputError("separate prefill is not modelled for a pipeline. Drop --pp.")
    shard = Shard(transformer, tp=arrangement.tp, pp=arrangement.pp, dp=arrangement.dp, ep=arrangement.ep)
    deployment = deployment_of(
        shard, gpu, scheduling, arrangement.replicas, arrangement.prefill_workers, arrangement.prefill_tp
    )
    return serve(deployment, load)


def _predict_batch(
    transformer: "Transformer",
    requests: "Sequence[InferenceRequest]",
    gpu: GpuSpec,
    arrangement: _GpuArrangement,
    host: Host,
) -> "Inference":
    from perfmodel.operators.transformer import Shard
    from tuner.inference.batch import RequestBatch
    from tuner.inference.whole_model import infer

    shard = Shard(transformer.unpacked_on(gpu), tp=arrangement.tp, pp=arrangement.pp, ep=arrangement.ep)
    [inference] = infer([shard], RequestBatch.of(requests, transformer.window), gpu, host)
    return inference


def compare(
    *,
    config: ConfigArgument,
    workload: WorkloadOption,
    prices: Annotated[
        Path | None,
        typer.Option(metavar="PRICES.csv", help="A table with the columns gpu and price_per_hour."),
    ] = None,
    gpu: Annotated[
        list[str] | None, typer.Option(metavar="A,B", help=f"{GPU_HELP} Default: those with a price, or all.")
    ] = None,
    rate: Rate = None,
    max_ttft_ms: MaxTtft = None,
    max_tpot_ms: MaxTpot = None,
    p99: Annotated[
        bool, typer.Option("--p99", help="Apply those two limits to the 99th percentile, not the median.")
    ] = False,
    engine: EngineOption = None,
    prefix_hit_rate: PrefixHits = 0.0,
    max_total_ms: MaxTotal = None,
    max_prefill_ms: MaxPrefill = None,
    max_step_ms: MaxStep = None,
    max_gpus: Annotated[int, typer.Option(min=1, max=32, help="The most GPUs in one replica.")] = 8,
    plot: Annotated[
        Path | None, typer.Option(metavar="OUT.png", help="Draw cost against latency, as .png, .svg or .pdf.")
    ] = None,
    weights: WeightsOption = None,
    kv_dtype: KvDtype = None,
    graphs: Graphs = True,
    launch_us: LaunchUs = Host.launch_us,
    step_us: StepUs = Host.step_us,
    as_json: Json = False,
) -> None:
    """Find the cheapest GPUs that serve a model fast enough.

    It tries each GPU with each way to split the model. With --rate it sizes a server for that load, and
    otherwise it compares one batch.

    For example:
      tuner compare config.json --workload requests.csv --prices prices.csv
    """
    from tuner.cli.display_inference import show_comparison
    from tuner.cli.display_server import show_plans
    from tuner.inference.batch import RequestBatch
    from tuner.inference.compare import Comparison, Limits
    from tuner.inference.compare import compare as compare_batches
    from tuner.inference.server.comparison import PlanComparison, compare_plans
    from tuner.inference.server.load import ServerLoad
    from tuner.inference.server.plan import LatencyLimits

    host = Host(graphs=graphs, launch_us=launch_us, step_us=step_us)
    batch_limits = Limits(total_ms=max_total_ms, prefill_ms=max_prefill_ms, decode_step_ms=max_step_ms)
    server_limits = LatencyLimits(ttft_ms=max_ttft_ms, tpot_ms=max_tpot_ms, percentile=99 if p99 else 50)
    scheduling = Scheduling(engine=engine or Scheduling.engine)
    if plot and (not prices or plot.suffix.lower() not in PLOT_SUFFIXES):
        raise InputError(f"--plot needs --prices, and a name that ends in {' or '.join(PLOT_SUFFIXES)}.")
    gpu_prices = _gpus_with_prices(gpu or (), prices)
    transformer = read_model(config, weights, kv_dtype)
    requests = read_workload(workload, prefix_hit_rate, with_arrivals=not rate)

    has_batch_options = host != Host() or batch_limits != Limits()
    if not rate and not has_batch_options:
        rate = ServerLoad(requests).trace_rate  # It is 0 unless the workload has arrival times.
    comparison: Comparison | PlanComparison
    if rate:
        _refuse_host_overheads(host)
        if has_batch_options:
            raise InputError(
                "those limits are for one batch. With --rate, give --max-ttft-ms or --max-tpot-ms."
            )
        load = ServerLoad(requests, rate=rate)
        comparison = compare_plans(transformer, load, gpu_prices, server_limits, scheduling, max_gpus)
        show_plans(comparison, open_terminal(as_json))
        steps = next_steps.after_comparing_plans(comparison, config)
    else:
        if server_limits != LatencyLimits() or engine or prefix_hit_rate:
            raise InputError("these options describe a server under load. Add --rate.")
        batch = RequestBatch.of(requests, transformer.window)
        comparison = compare_batches(transformer, batch, gpu_prices, batch_limits, max_gpus, host)
        show_comparison(comparison, batch_limits != Limits(), open_terminal(as_json))
        steps = next_steps.after_comparing_batches(comparison, config)

    if plot and any(offer.price_per_hour for offer in comparison.offers):
        from tuner.inference.plot import plot as draw

        image_format = plot.suffix.lower().removeprefix(".")
        write_atomically(plot, draw(comparison, image_format))
    finish(comparison, as_json, steps, succeeded=any(offer.meets_limits for offer in comparison.offers))


def _gpus_with_prices(gpu_options: Sequence[str], prices_file: Path | None) -> dict[GpuSpec, float | None]:
    """Return the GPUs to compare, each with any hourly price: those named, or those priced, or else all."""
    from tuner.inference.operator_tables import read_prices

    prices = read_prices(prices_file) if prices_file else {}
    named = [named_gpu(name) for name in split_gpus(gpu_options)]
    return {gpu: prices.get(gpu) for gpu in named or prices or list_gpus()}


def _refuse_host_overheads(host: Host) -> None:
    if host != Host():
        raise InputError(
            "under load, the engine's overhead is fitted. Drop --no-graphs, --launch-us and --step-us."
        )
