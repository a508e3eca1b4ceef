"""`tuner model`: a batch of requests through a whole model, from the forecasts of its operators."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from collectors.errors import InputError
from hardware_specs import GpuSpec
from perfmodel.operators.transformer import EngineStep, Shard
from surrogate.arrays import Floats
from surrogate.model.forecast import Basis
from surrogate.model.storage import shipped_operator_model
from tuner.inference.batch import RequestBatch
from tuner.inference.host import Host

USABLE_SHARE, RUNTIME_BYTES = 0.97, 2**30
"""Of a GPU's memory, what its driver offers; and what the libraries take for themselves."""
_LAUNCHES = {"attention": 2, "experts": 6}
_GIB = 2**30


@dataclass(frozen=True)
class MemoryUse:
    """On the fullest GPU."""

    weights_gib: float
    kv_cache_gib: float
    activations_gib: float
    needed_gib: float
    available_gib: float


@dataclass(frozen=True)
class Part:
    name: str
    prefill_ms: float
    decode_ms: float
    """Over all steps."""


@dataclass(frozen=True)
class Inference:
    """All of it is predicted. Power is the mean of one GPU, and energy is that of all."""

    gpu: str
    tp: int
    pp: int
    weights: str
    prefill_ms: float
    decode_step_ms: float
    decode_steps: int
    total_ms: float
    low_ms: float
    high_ms: float
    tokens_per_s: float
    power_w: float
    prefill_power_w: float
    decode_power_w: float
    energy_j_per_token: float
    memory: MemoryUse
    breakdown: tuple[Part, ...]
    basis: Basis
    """Of the operator that takes longest."""
    measured: bool = False


def check_fit(shard: Shard, batch: RequestBatch, gpu: GpuSpec) -> MemoryUse:
    """Refuses what cannot be split so, what the GPU cannot compute, and what it has no room for."""
    model = shard.model
    if model.heads % shard.tp or (model.kv_heads % shard.tp and shard.tp % model.kv_heads):
        raise InputError(
            f"{model.heads} heads and {model.kv_heads} key heads do not split {shard.tp} ways. Change --tp."
        )
    if shard.pp > model.layers:
        raise InputError(f"{model.layers} layers cannot fill {shard.pp} stages. Lower --pp.")
    for _, operator, _ in shard.operators(batch.chunk):
        operator.check_on(gpu)
    activation_bytes = max(map(shard.activation_bytes, (batch.chunk, batch.decodes[0][0])))
    weights, cache, rest = (
        np.array([shard.weight_bytes(), shard.cache_bytes(*batch.kept_tokens), activation_bytes]) / _GIB
    )
    needed, available = weights + cache + rest + RUNTIME_BYTES / _GIB, USABLE_SHARE * gpu.dram_bytes / _GIB
    if needed > available:
        raise InputError(
            f"it does not fit: each {gpu.name} would need {needed:.1f} GiB ({weights:.1f} of weights, "
            f"{cache:.1f} of KV cache), and has {available:.1f}. "
            "Raise --tp or --pp, narrow --weights, or send fewer requests."
        )
    return MemoryUse(*map(float, (weights, cache, rest, needed, available)))


def infer(shards: Sequence[Shard], batch: RequestBatch, gpu: GpuSpec, host: Host) -> list[Inference]:
    """Several ways to split a model are forecast together, which is quicker."""
    memories = [check_fit(shard, batch, gpu) for shard in shards]
    steps = [batch.chunk, *(step for step, _ in batch.decodes)]
    passes = _Passes([(shard, step) for shard in shards for step in steps], gpu, host)
    return [_inference(shard, memory, batch, passes) for shard, memory in zip(shards, memories, strict=True)]


@dataclass(frozen=True)
class _Pass:
    parts_us: Counter[str]
    ends_us: Floats
    """The time, and the ends of its interval. Errors are taken to go together."""
    work_uj: float
    """Above idling, on one GPU of each stage."""
    basis: Basis


class _Passes:
    def __init__(self, wanted: Sequence[tuple[Shard, EngineStep]], gpu: GpuSpec, host: Host) -> None:
        model, self.gpu, self._host = shipped_operator_model(), gpu, host
        self._calls = {
            (shard, step): [operator for operator in shard.operators(step) if operator[2]]
            for shard, step in wanted
        }
        operators = [operator for calls in self._calls.values() for _, operator, _ in calls]
        self._forecasts = dict(zip(operators, model.forecast(operators, gpu), strict=True))
        self.idle_w = model.power_weights["idle"] * gpu.power_limit_w

    def of(self, shard: Shard, step: EngineStep) -> _Pass:
        calls = [
            (name, self._forecasts[operator], count) for name, operator, count in self._calls[shard, step]
        ]
        parts_us = Counter[str]()
        for name, forecast, count in calls:
            parts_us.update({name: count * forecast.time_us})
        device_us = np.sum(
            [
                count * np.array([forecast.time_us, forecast.low_us, forecast.high_us])
                for _, forecast, count in calls
            ],
            0,
        )
        launches = 0 if self._host.graphs else sum(count * _LAUNCHES.get(name, 1) for name, _, count in calls)
        ends_us = np.maximum(device_us, launches * self._host.launch_us) + self._host.step_us
        parts_us.update({"host": ends_us[0] - device_us[0]})
        work_uj = sum(
            count * forecast.time_us * (forecast.wanted_power_w - self.idle_w) for _, forecast, count in calls
        )
        work_uj = min(work_uj, device_us[0] * (self.gpu.power_limit_w - self.idle_w))
        return _Pass(
            parts_us, ends_us, work_uj, max(calls, key=lambda call: call[1].time_us * call[2])[1].basis
        )


def _inference(shard: Shard, memory: MemoryUse, batch: RequestBatch, passes: _Passes) -> Inference:
    """Chunks follow each other through the stages. A decode step crosses them all before the next begins."""
    chunk, turns = passes.of(shard, batch.chunk), (batch.chunks + shard.pp - 1) / shard.pp
    decodes = [(passes.of(shard, step), count) for step, count in batch.decodes]
    weights = [count or 1 for _, count in decodes]
    step_us = np.average([step.ends_us for step, _ in decodes], 0, weights)
    step_uj = float(np.average([step.work_uj for step, _ in decodes], 0, weights))
    total_us = turns * chunk.ends_us + batch.decode_steps * step_us

    def power_w(work_uj: float, time_us: float) -> float:
        return float(passes.idle_w + work_uj / shard.pp / time_us)

    mean_w = power_w(batch.chunks * chunk.work_uj + batch.decode_steps * step_uj, total_us[0])
    parts = (
        Part(name, turns * time_us / 1e3, sum(count * step.parts_us[name] for step, count in decodes) / 1e3)
        for name, time_us in chunk.parts_us.items()
    )
    total_ms, low_ms, high_ms = (total_us / 1e3).tolist()
    return Inference(
        *(passes.gpu.name, shard.tp, shard.pp, shard.model.weights),
        prefill_ms=turns * float(chunk.ends_us[0]) / 1e3,
        decode_step_ms=float(step_us[0]) / 1e3,
        decode_steps=batch.decode_steps,
        total_ms=total_ms,
        low_ms=low_ms,
        high_ms=high_ms,
        tokens_per_s=1e3 * batch.output_tokens / total_ms,
        power_w=mean_w,
        prefill_power_w=power_w(batch.chunks * chunk.work_uj, turns * chunk.ends_us[0]),
        decode_power_w=power_w(step_uj, step_us[0]),
        energy_j_per_token=mean_w * shard.tp * shard.pp * total_ms / 1e3 / batch.output_tokens,
        memory=memory,
        breakdown=tuple(sorted(parts, key=lambda part: -part.prefill_ms - part.decode_ms)),
        basis=chunk.basis,
    )
