"""`tuner model` under load: latencies, throughput and energy, from a simulated server."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from hardware_specs import GpuSpec
from perfmodel.operators.transformer import Shard
from surrogate.operators.engine import EngineModel, shipped_engine_model
from tuner.inference.host import Scheduling
from tuner.inference.server.engine import Engine
from tuner.inference.server.load import MAX_REQUESTS, ServerLoad
from tuner.inference.server.simulator import PrefillPool, Simulation
from tuner.inference.server.steady_state import max_batch, steady_state
from tuner.inference.server.step_table import step_tables
from tuner.inference.whole_model import MemoryUse, check_split

PERCENTILES = (50, 99)


@dataclass(frozen=True)
class Latency:
    p50: float
    p99: float
    p50_low: float
    p50_high: float
    p99_low: float
    p99_high: float


@dataclass(frozen=True)
class Deployment:
    engine: Engine
    replicas: int = 1
    pool: PrefillPool | None = None
    """Each replica's own."""

    @property
    def lanes(self) -> int:
        """The batches that run side by side. A pipeline has one for each stage."""
        return self.replicas * self.engine.table.shard.pp

    @property
    def gpus(self) -> int:
        prefilling = self.pool.workers * self.pool.engine.table.shard.gpus if self.pool else 0
        return self.replicas * (self.engine.table.shard.gpus + prefilling)

    def slowed(self, factor: float) -> "Deployment":
        pool = self.pool and replace(self.pool, engine=replace(self.pool.engine, slowdown=factor))
        return replace(self, engine=replace(self.engine, slowdown=factor), pool=pool)

    def max_rate(self, load: ServerLoad) -> float:
        """Requests a second, with the largest batch that fits."""
        rate = self.lanes * steady_state(self.engine, load, max_batch(self.engine, load), not self.pool).rate
        return min(rate, self.replicas * self.pool.max_rate(*load.means[:2])) if self.pool else rate

    def simulate(self, load: ServerLoad, limit: int = MAX_REQUESTS) -> list[Simulation]:
        """Simulate every lane of a trace. Under another load the lanes are alike, so one stands for all."""
        if load.is_trace:
            return [Simulation(self.engine, requests, pool=self.pool) for requests in load.dealt(self.lanes)]
        own, in_flight = load.share(self.lanes), 1.0
        for _ in range(6 * bool(own.rate)):
            state = steady_state(self.engine, own, in_flight, not self.pool)
            in_flight = min(max(1.0, in_flight * own.rate / state.rate), max_batch(self.engine, own))
        return [Simulation(self.engine, own.requests(in_flight, limit), own.concurrency, self.pool)]


@dataclass(frozen=True)
class Serving:
    """The prediction for a server under load. Tokens are output tokens, and totals cover all its GPUs."""

    gpu: str
    engine: str
    tp: int
    pp: int
    dp: int
    ep: bool
    replicas: int
    gpus: int
    weights: str
    ttft_ms: Latency
    tpot_ms: Latency
    tokens_per_s: float
    low_tokens_per_s: float
    high_tokens_per_s: float
    requests_per_s: float
    max_requests_per_s: float
    holds_rate: bool
    """If not, the queue grows for as long as the load lasts, and so does the time to the first token."""
    at_risk: bool
    """Whether it holds the rate, but would not at the slow end of its interval."""
    energy_j_per_token: float
    low_energy_j_per_token: float
    high_energy_j_per_token: float
    pre_emptions_per_request: float
    memory: MemoryUse
    measured: bool = False


def engines_for(
    shards: Sequence[Shard], gpu: GpuSpec, scheduling: Scheduling, model: EngineModel | None = None
) -> list[Engine]:
    """Raises InputError for a bad split, and SpecError for a dtype that the GPU lacks."""
    model, shards = (
        model or shipped_engine_model(),
        [replace(own, model=own.model.served_on(gpu)) for own in shards],
    )
    for shard in shards:
        check_split(shard, gpu)
    tables = step_tables(shards, gpu)
    return [Engine(own, scheduling, model.overheads(scheduling.engine, own.shard, gpu)) for own in tables]


def deployment_of(
    shard: Shard,
    gpu: GpuSpec,
    scheduling: Scheduling,
    replicas: int,
    prefill_workers: int,
    prefill_tp: int | None,
) -> Deployment:
    """With no experts to share, data-parallel groups are replicas."""
    if not shard.model.experts:
        shard, replicas = replace(shard, dp=1), replicas * shard.dp
    prefilling = Shard(shard.model, prefill_tp, ep=shard.ep) if prefill_tp else shard
    engine, *rest = engines_for([shard, *[prefilling] * bool(prefill_workers)], gpu, scheduling)
    return Deployment(engine, replicas, PrefillPool(rest[0], prefill_workers) if rest else None)


def latencies_ms(run: Sequence[Simulation]) -> tuple[list[float], list[float]]:
    """The `PERCENTILES` of the time to the first token, and of each request's time for a later one."""
    jobs = [job for lane in run for job in lane.jobs]
    first = [job.first_token - job.arrived for job in jobs]
    later = [(job.finished - job.first_token) / (job.output - 1) for job in jobs if job.output > 1]
    ttft, tpot = ((np.percentile(own or [0.0], PERCENTILES) / 1e3).tolist() for own in (first, later))
    return ttft, tpot


def serve(deployment: Deployment, load: ServerLoad, limit: int = MAX_REQUESTS) -> Serving:
    """The interval comes from running the same requests through a faster and a slower engine."""
    engine, shard = deployment.engine, deployment.engine.table.shard
    engine.check_room(load.longest_tokens)
    if deployment.pool:
        deployment.pool.engine.check_room(load.longest_tokens)
    step_width, first_width = shipped_engine_model().half_widths_on(engine.table.gpu)
    factors = [math.exp(sign * step_width) for sign in (0, -1, 1)]
    max_rates, (_, _, output, _) = [deployment.slowed(own).max_rate(load) for own in factors], load.means
    if load.concurrency:  # A closed loop keeps its order of events, so its times just scale.
        run, lanes = (
            deployment.simulate(load, limit),
            load.concurrency / math.ceil(load.concurrency / deployment.lanes),
        )
        runs, offered = [run] * 3, 0.0
        ttfts, tpots = (np.outer(factors, own).tolist() for own in latencies_ms(run))
        rates = [lanes * _requests_per_s(run) / own for own in factors]
    else:
        runs, offered = (
            [deployment.slowed(own).simulate(load, limit) for own in factors],
            load.rate or load.trace_rate,
        )
        ttfts, tpots = zip(*map(latencies_ms, runs), strict=True)
        rates = (
            [min(load.rate, most) for most in max_rates] if load.rate else list(map(_requests_per_s, runs))
        )
    idle_w = engine.table.idle_w * deployment.gpus
    energies = [
        sum(lane.work_uj for lane in run) / 1e6 / _request_count(run) / output + idle_w / rate / output
        for run, rate in zip(runs, rates, strict=True)
    ]
    holds = offered <= max_rates[0]
    return Serving(
        *(engine.table.gpu.name, engine.scheduling.engine, shard.tp, shard.pp, shard.dp, shard.ep),
        *(deployment.replicas, deployment.gpus, shard.model.weights),
        ttft_ms=_latency(ttfts, math.exp(first_width)),
        tpot_ms=_latency(tpots, 1.0),
        tokens_per_s=rates[0] * output,
        low_tokens_per_s=min(rates) * output,
        high_tokens_per_s=max(rates) * output,
        requests_per_s=rates[0],
        max_requests_per_s=max_rates[0],
        holds_rate=holds,
        at_risk=holds and offered > max_rates[2],
        energy_j_per_token=energies[0],
        low_energy_j_per_token=min(energies) / math.exp(step_width),
        high_energy_j_per_token=max(energies) * math.exp(step_width),
        pre_emptions_per_request=sum(lane.pre_emptions for lane in runs[0]) / _request_count(runs[0]),
        memory=engine.memory,
    )


def _request_count(run: Sequence[Simulation]) -> int:
    return sum(len(lane.jobs) for lane in run)


def _requests_per_s(run: Sequence[Simulation]) -> float:
    return 1e6 * _request_count(run) / max(lane.now_us for lane in run)


def _latency(runs: Sequence[Sequence[float]], factor: float) -> Latency:
    """Each interval holds all three runs, and at least `factor` either way."""
    (p50, *others50), (p99, *others99) = zip(*runs, strict=True)
    ends = (
        end(own * scale, *others)
        for own, others in ((p50, others50), (p99, others99))
        for end, scale in ((min, 1 / factor), (max, factor))
    )
    return Latency(p50, p99, *ends)
