"""Finds how few GPUs of one kind serve a rate of requests within limits, for `tuner compare --rate`.

A *layout* is one way to split a language model among the GPUs of one *replica*, or copy of the server. A
*plan* is a layout with a number of replicas. The limits are on TTFT, the time to a request's first token, and
on TPOT, the time for each later token. The search has three stages:

1. `fitting_engines` builds an engine for each layout that fits in memory.
2. `capacity` estimates each engine's highest rate within the limits, by bisection on a steady-state formula.
3. `fewest_replicas` corrects the number of replicas for the most promising layouts, with a few simulations.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from collectors.errors import InputError
from hardware_specs import GpuSpec, SpecError
from perfmodel.operators.transformer import Shard, Transformer
from tuner.inference.compare import cost_per_million_tokens
from tuner.inference.gpu_fit import check_split
from tuner.inference.host import Scheduling
from tuner.inference.server.engine import Engine
from tuner.inference.server.load import ServerLoad
from tuner.inference.server.serve import Deployment, Serving, engines_for, latencies_ms, serve
from tuner.inference.server.steady_state import SteadyState, max_batch, steady_state

REPLICA_GPUS = (1, 2, 4, 8, 16, 32)
MAX_UTILISATION = 0.9
"""The most of its highest rate that a replica gets. Beyond it, a queue builds up too slowly to simulate."""
BISECTION_STEPS = 8
LAYOUTS_SIMULATED = 2
REPLICA_COUNTS_SIMULATED = 4
SIMULATED_REQUESTS = 600
MIN_GROWTH = 1.1
MAX_GROWTH = 2.0
"""Bounds on the factor by which the replicas are raised after a simulation misses the limits."""
SHRINKAGE = 0.9
"""The factor by which the replicas are lowered while every simulation has met the limits."""
SAFE_RATE_MARGIN = 1.15
"""A safer plan is sized for this multiple of the rate."""


@dataclass(frozen=True)
class LatencyLimits:
    """The user's limits on a server's latencies. None means no limit."""

    ttft_ms: float | None = None
    tpot_ms: float | None = None
    percentile: int = 50
    """The percentile of the requests that is held to the limits: 50 or 99."""

    def used_share(self, ttft_ms: float, tpot_ms: float) -> float:
        """Return the larger ratio of a latency to its limit. The limits are met if that is at most 1."""
        return max(ttft_ms / (self.ttft_ms or math.inf), tpot_ms / (self.tpot_ms or math.inf))


@dataclass(frozen=True, kw_only=True)
class DeploymentPlan(Serving):
    """A plan's prediction and price. `at_risk` is also set if the slow end of an interval misses a limit."""

    price_per_hour: float | None
    """The price of all the plan's GPUs together, or None if the GPU has no price."""
    cost_per_million_tokens: float | None
    meets_limits: bool

    @property
    def order(self) -> tuple[bool, float, int]:
        """A sort key that puts the plans that meet the limits first, and then the cheapest and smallest."""
        return not self.meets_limits, self.price_per_hour or math.inf, self.gpus


def engines_by_gpu(
    model: Transformer, gpus: Sequence[GpuSpec], load: ServerLoad, scheduling: Scheduling, max_gpus: int
) -> tuple[Mapping[GpuSpec, list[Engine]], Mapping[str, str]]:
    """Return the fitting engines of each GPU that has any, and by name the reason why each other has none."""
    engines = {}
    refused = {}
    for gpu in gpus:
        try:
            engines[gpu] = fitting_engines(model, gpu, load, scheduling, max_gpus)
        except InputError as error:
            refused[gpu.name] = str(error)
    return engines, refused


def fitting_engines(
    model: Transformer, gpu: GpuSpec, load: ServerLoad, scheduling: Scheduling, max_gpus: int
) -> list[Engine]:
    """Build an engine for each layout that fits. If none does, raise InputError for the largest."""
    last_refusal = ""
    shards = []
    for shard in _layouts(model.served_on(gpu), gpu, max_gpus):
        try:
            check_split(shard, gpu)
            shards.append(shard)
        except (InputError, SpecError) as error:
            last_refusal = str(error)
    # If no layout can even hold its weights, the largest is still built, for the figures in its refusal.
    candidates = [shard for shard in shards if shard.weight_bytes() < gpu.dram_bytes] or shards[-1:]
    engines = []
    for engine in engines_for(candidates, gpu, scheduling):
        try:
            engine.check_room(load.longest_tokens)
            engines.append(engine)
        except InputError as error:
            last_refusal = str(error).replace("--tp or --pp", "--max-gpus")
    if not engines:
        raise InputError(last_refusal)
    return engines


def _layouts(model: Transformer, gpu: GpuSpec, max_gpus: int) -> list[Shard]:
    """List the layouts worth trying, smallest first.

    Pipelines are used only between machines, and data parallelism only to spread experts. Replicas do as well
    in the other cases.
    """
    layouts = []
    for gpus in REPLICA_GPUS:
        if gpus > max_gpus:
            break
        gpus_per_machine = min(gpus, gpu.linked_gpus)
        layouts.append(Shard(model, tp=gpus_per_machine, pp=gpus // gpus_per_machine))
        if 1 < gpus <= model.experts:
            layouts.append(Shard(model, dp=gpus, ep=True))
    return layouts


def capacity(engine: Engine, load: ServerLoad, limits: LatencyLimits) -> float:
    """Estimate the requests a second that one replica serves within the limits. It is 0 if none can be."""

    def meets_limits(state: SteadyState) -> bool:
        ttft_ms = state.tail_ttft_ms if limits.percentile == 99 else state.ttft_ms
        return limits.used_share(ttft_ms, state.tpot_ms) <= 1

    batches_in_flight = engine.table.shard.pp
    low = steady_state(engine, load, batch=1.0)
    high = steady_state(engine, load, batch=max_batch(engine, load))
    highest_rate = MAX_UTILISATION * high.rate
    if meets_limits(high):
        return batches_in_flight * highest_rate
    if not meets_limits(low):
        return 0.0
    for _ in range(BISECTION_STEPS):
        middle = steady_state(engine, load, batch=math.sqrt(low.batch * high.batch))
        if meets_limits(middle):
            low = middle
        else:
            high = middle
    return batches_in_flight * min(low.rate, highest_rate)


def fewest_replicas(engine: Engine, load: ServerLoad, limits: LatencyLimits) -> Deployment:
    """Find the fewest replicas that meet the limits in a simulation, or else the number that came nearest."""
    min_replicas = math.ceil(load.rate / MAX_UTILISATION / Deployment(engine).max_rate(load))
    replica_rate = capacity(engine, load, limits)
    if not replica_rate:  # Even a lone request misses the limits. A lightly loaded plan shows by how much.
        return Deployment(engine, replicas=2 * min_replicas)

    used_shares: dict[int, float] = {}
    replicas = max(min_replicas, math.ceil(load.rate / replica_rate))
    while replicas not in used_shares and len(used_shares) < REPLICA_COUNTS_SIMULATED:
        ttft_ms, tpot_ms = latencies_ms(Deployment(engine, replicas).simulate(load, SIMULATED_REQUESTS))
        used_shares[replicas] = limits.used_share(
            ttft_ms.at(limits.percentile), tpot_ms.at(limits.percentile)
        )
        replicas = max(min_replicas, _next_replica_count(replicas, used_shares))

    # All the counts that meet the limits tie on the first part of the key, so the smallest of them wins.
    best = min(used_shares, key=lambda count: (max(used_shares[count], 1), count))
    return Deployment(engine, best)


def _next_replica_count(latest: int, used_shares: Mapping[int, float]) -> int:
    """Choose the next count to simulate, from the share of the limits that each count so far has used."""
    enough = [count for count, share in used_shares.items() if share <= 1]
    too_few = [count for count, share in used_shares.items() if share > 1]
    if not enough:
        growth = min(MAX_GROWTH, max(MIN_GROWTH, used_shares[latest] ** 2))
        return math.ceil(latest * growth)
    if not too_few:
        return min(min(enough) - 1, round(SHRINKAGE * min(enough)))
    return (max(too_few) + min(enough)) // 2


def plan_of(
    deployment: Deployment, load: ServerLoad, limits: LatencyLimits, gpu_price: float | None
) -> DeploymentPlan:
    """Simulate a deployment, judge it against the limits, and price each GPU at `gpu_price` an hour."""
    serving = serve(deployment, load, SIMULATED_REQUESTS)
    ttft_ms, _, slow_ttft_ms = serving.ttft_ms.at(limits.percentile)
    tpot_ms, _, slow_tpot_ms = serving.tpot_ms.at(limits.percentile)
    meets_limits = serving.holds_rate and limits.used_share(ttft_ms, tpot_ms) <= 1
    fails_if_slow = serving.at_risk or limits.used_share(slow_ttft_ms, slow_tpot_ms) > 1
    serving = replace(serving, at_risk=meets_limits and fails_if_slow)
    price = None if gpu_price is None else gpu_price * deployment.gpus
    return DeploymentPlan(
        **vars(serving),
        price_per_hour=price,
        cost_per_million_tokens=cost_per_million_tokens(price, serving.tokens_per_s),
        meets_limits=meets_limits,
    )


def plans_on(
    engines: Sequence[Engine], load: ServerLoad, limits: LatencyLimits, gpu_price: float | None
) -> list[DeploymentPlan]:
    """Plan the layouts of one kind of GPU that are estimated to need the fewest GPUs.

    If the best plan has a price and is at risk, a safer plan is added where one is found.
    """

    def estimated_gpus(engine: Engine) -> float:
        replica_rate = capacity(engine, load, limits)
        replicas = math.ceil(load.rate / replica_rate) if replica_rate else math.inf
        return replicas * engine.table.shard.gpus

    def fewest_gpus_then_quickest(engine: Engine) -> tuple[float, float]:
        return estimated_gpus(engine), steady_state(engine, load, batch=1.0).tpot_ms

    def plan_with(engine: Engine) -> DeploymentPlan:
        return plan_of(fewest_replicas(engine, load, limits), load, limits, gpu_price)

    favourite, *runners_up = sorted(engines, key=fewest_gpus_then_quickest)[:LAYOUTS_SIMULATED]
    first_plan = plan_with(favourite)
    plans = [first_plan]
    for engine in runners_up:
        if not first_plan.meets_limits or estimated_gpus(engine) < first_plan.gpus:
            plans.append(plan_with(engine))

    best = min(plans, key=lambda plan: plan.order)
    if gpu_price and best.at_risk:
        safer = plan_of(_safer_deployment(best, engines, load, limits), load, limits, gpu_price)
        if safer.meets_limits and not safer.at_risk:
            plans.append(safer)
    return list(dict.fromkeys(plans))


def _safer_deployment(
    risky: DeploymentPlan, engines: Sequence[Engine], load: ServerLoad, limits: LatencyLimits
) -> Deployment:
    """Size a deployment for a higher rate, and for limits that are tighter by a risky plan's uncertainty."""
    tighter = limits
    if limits.ttft_ms:
        tighter = replace(tighter, ttft_ms=limits.ttft_ms * risky.ttft_ms.p50 / risky.ttft_ms.p50_high)
    if limits.tpot_ms:
        slow_tpot_ms = risky.tpot_ms.p50_high or 1.0  # It is 0 if every output is a single token.
        tighter = replace(tighter, tpot_ms=limits.tpot_ms * risky.tpot_ms.p50 / slow_tpot_ms)
    most_efficient = max(
        engines, key=lambda engine: capacity(engine, load, tighter) / engine.table.shard.gpus
    )
    return fewest_replicas(most_efficient, replace(load, rate=load.rate * SAFE_RATE_MARGIN), tighter)
