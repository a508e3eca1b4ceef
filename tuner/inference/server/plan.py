"""`tuner compare --rate`: the cheapest GPU, layout and number of replicas that hold a rate within limits."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from collectors.errors import InputError
from hardware_specs import GpuSpec, SpecError
from perfmodel.operators.transformer import Shard, Transformer
from tuner.inference.host import Scheduling
from tuner.inference.server.engine import Engine
from tuner.inference.server.load import ServerLoad
from tuner.inference.server.serve import Deployment, Serving, engines_for, latencies_ms, serve
from tuner.inference.server.steady_state import SteadyState, max_batch, steady_state
from tuner.inference.whole_model import check_split

DEGREES = (1, 2, 4, 8, 16, 32)
MAX_UTILISATION = 0.9
"""Of the highest rate. Beyond it, a queue takes longer to build up than any simulation lasts."""
LAYOUTS_SIMULATED, TRIES, REQUESTS = 2, 4, 600


@dataclass(frozen=True)
class LatencyLimits:
    ttft_ms: float | None = None
    tpot_ms: float | None = None
    percentile: int = 50

    def used_share(self, ttft_ms: float, tpot_ms: float) -> float:
        return max(ttft_ms / (self.ttft_ms or math.inf), tpot_ms / (self.tpot_ms or math.inf))

    def used_by(self, serving: Serving, end: str = "") -> float:
        return self.used_share(
            *(getattr(own, f"p{self.percentile}{end}") for own in (serving.ttft_ms, serving.tpot_ms))
        )


@dataclass(frozen=True, kw_only=True)
class DeploymentPlan(Serving):
    """`at_risk` is also set if a limit would be missed at the slow end of its interval."""

    price_per_hour: float | None
    cost_per_million_tokens: float | None
    meets_limits: bool

    @property
    def order(self) -> tuple[bool, float, int]:
        return not self.meets_limits, self.price_per_hour or math.inf, self.gpus


def layouts(model: Transformer, gpu: GpuSpec, max_gpus: int) -> list[Shard]:
    """Pipelines only between machines, and data parallelism only for experts. Replicas cover the rest."""
    found = []
    for gpus in (degree for degree in DEGREES if degree <= max_gpus):
        found.append(Shard(model, tp := min(gpus, gpu.linked_gpus), gpus // tp))
        found += [Shard(model, dp=gpus, ep=True)] * (1 < gpus <= model.experts)
    return found


def fitting_engines(
    model: Transformer, gpu: GpuSpec, load: ServerLoad, scheduling: Scheduling, max_gpus: int
) -> list[Engine]:
    """Raises InputError, with the largest layout's reason, if there is none."""
    shards, engines, reason = list[Shard](), list[Engine](), ""
    for shard in layouts(model.served_on(gpu), gpu, max_gpus):
        try:
            check_split(shard, gpu)
            shards.append(shard)
        except (InputError, SpecError) as error:
            reason = str(error)
    roomy = [shard for shard in shards if shard.weight_bytes() < gpu.dram_bytes]
    for engine in engines_for(roomy or shards[-1:], gpu, scheduling):
        try:
            engine.check_room(load.longest_tokens)
            engines.append(engine)
        except InputError as error:
            reason = str(error).replace("--tp or --pp", "--max-gpus")
    if not engines:
        raise InputError(reason)
    return engines


def capacity(engine: Engine, load: ServerLoad, limits: LatencyLimits) -> float:
    """The requests a second that one replica is estimated to serve within the limits. It may be 0."""

    def fits(state: SteadyState) -> bool:
        return (
            limits.used_share(state.tail_ttft_ms if limits.percentile == 99 else state.ttft_ms, state.tpot_ms)
            <= 1
        )

    low, high = steady_state(engine, load, 1.0), steady_state(engine, load, max_batch(engine, load))
    highest, lanes = MAX_UTILISATION * high.rate, engine.table.shard.pp
    if fits(high) or not fits(low):
        return lanes * highest * fits(high)
    for _ in range(8):
        middle = steady_state(engine, load, math.sqrt(low.batch * high.batch))
        low, high = (middle, high) if fits(middle) else (low, middle)
    return lanes * min(low.rate, highest)


def fewest_replicas(engine: Engine, load: ServerLoad, limits: LatencyLimits) -> Deployment:
    """Simulations correct the estimate. If none meets the limits, it is the one that came nearest."""
    fewest = math.ceil(load.rate / MAX_UTILISATION / Deployment(engine).max_rate(load))
    if not (estimate := capacity(engine, load, limits)):
        return Deployment(engine, 2 * fewest)
    replicas, used = max(fewest, math.ceil(load.rate / estimate)), dict[int, float]()
    while replicas not in used and len(used) < TRIES:
        ttft, tpot = latencies_ms(Deployment(engine, replicas).simulate(load, REQUESTS))
        at = int(limits.percentile == 99)
        used[replicas] = limits.used_share(ttft[at], tpot[at])
        too_few = max((count for count in used if used[count] > 1), default=0)
        if not (enough := min((count for count in used if used[count] <= 1), default=0)):
            replicas = math.ceil(replicas * min(2.0, max(1.1, used[replicas] ** 2)))
        else:
            replicas = max(
                fewest, (too_few + enough) // 2 if too_few else min(enough - 1, round(0.9 * enough))
            )
    return Deployment(engine, min(used, key=lambda count: (max(used[count], 1), count)))


def plan_of(
    deployment: Deployment, load: ServerLoad, limits: LatencyLimits, gpu_price: float | None
) -> DeploymentPlan:
    serving, price = serve(deployment, load, REQUESTS), gpu_price and gpu_price * deployment.gpus
    meets = serving.holds_rate and limits.used_by(serving) <= 1
    return DeploymentPlan(
        **vars(replace(serving, at_risk=meets and (serving.at_risk or limits.used_by(serving, "_high") > 1))),
        price_per_hour=price,
        cost_per_million_tokens=price and 1e6 * price / 3600 / serving.tokens_per_s,
        meets_limits=meets,
    )


def plans_on(
    engines: Sequence[Engine], load: ServerLoad, limits: LatencyLimits, gpu_price: float | None
) -> list[DeploymentPlan]:
    """Of the layouts that are estimated to need fewest GPUs. If a priced one is at risk, also a safer one."""

    def gpus_needed(engine: Engine) -> tuple[float, float]:
        estimate = capacity(engine, load, limits)
        replicas = math.ceil(load.rate / estimate) if estimate else math.inf
        return replicas * engine.table.shard.gpus, steady_state(engine, load, 1.0).tpot_ms

    estimates = sorted(((gpus_needed(engine), engine) for engine in engines), key=lambda pair: pair[0])
    plans: list[DeploymentPlan] = []
    for (gpus, _), engine in estimates[:LAYOUTS_SIMULATED]:
        if not (plans and plans[0].meets_limits and plans[0].gpus <= gpus):
            plans.append(plan_of(fewest_replicas(engine, load, limits), load, limits, gpu_price))
    if gpu_price and (best := min(plans, key=lambda plan: plan.order)).at_risk:
        ttft, tpot = best.ttft_ms, best.tpot_ms
        ttft_ms = limits.ttft_ms and limits.ttft_ms * ttft.p50 / ttft.p50_high
        tpot_ms = limits.tpot_ms and limits.tpot_ms * tpot.p50 / (tpot.p50_high or 1.0)
        tighter = replace(limits, ttft_ms=ttft_ms, tpot_ms=tpot_ms)
        engine = max(engines, key=lambda own: capacity(own, load, tighter) / own.table.shard.gpus)
        safer = fewest_replicas(engine, replace(load, rate=load.rate * 1.15), tighter)
        plan = plan_of(safer, load, limits, gpu_price)
        if plan.meets_limits and not plan.at_risk:
            plans.append(plan)
    return list(dict.fromkeys(plans))


def engines_by_gpu(
    model: Transformer, gpus: Sequence[GpuSpec], load: ServerLoad, scheduling: Scheduling, max_gpus: int
) -> tuple[Mapping[GpuSpec, list[Engine]], Mapping[str, str]]:
    """And for each GPU that has none, the reason."""
    found, refused = {}, {}
    for gpu in gpus:
        try:
            found[gpu] = fitting_engines(model, gpu, load, scheduling, max_gpus)
        except InputError as error:
            refused[gpu.name] = str(error)
    return found, refused
