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
"""The share of a GPU's memory that its driver offers, and the bytes that the libraries take themselves."""
_LAUNCHES = {"attention": 2, "experts": 6}
GIB = 2**30


@dataclass(frozen=True)
class MemoryUse:
    """The memory use of the fullest GPU."""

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
    """The time summed over all decode steps."""


@dataclass(frozen=True)
class Inference:
    """The prediction for one batch. Power is the mean of one GPU, and energy is the total of all GPUs."""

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
    """The basis of the operator that takes longest."""
    measured: bool = False


def check_split(shard: Shard, gpu: GpuSpec) -> None:
    model = shard.model
    if model.heads % shard.tp or (model.kv_heads % shard.tp and shard.tp % model.kv_heads):
        raise InputError(
            f"{model.heads} heads and {model.kv_heads} key heads do not split {shard.tp} ways. Change --tp."
        )
    if shard.pp > model.layers:
        raise InputError(f"{model.layers} layers cannot fill {shard.pp} stages. Lower --pp.")
    if shard.ep and shard.tp * shard.dp > model.experts:
        raise InputError(f"{model.experts} experts cannot fill {shard.tp * shard.dp} GPUs. Drop --ep.")
    for _, operator, _ in shard.operators(EngineStep(False, 1, 1, 1, 1)):
        operator.check_on(gpu)


def check_fit(shard: Shard, batch: RequestBatch, gpu: GpuSpec) -> MemoryUse:
    """Return the memory use. Raises InputError for a bad split or no room, SpecError for a missing dtype."""
    check_split(shard, gpu)
    activation_bytes = max(map(shard.activation_bytes, (batch.chunk, batch.decodes[0][0])))
    sizes_bytes = [shard.weight_bytes(), shard.cache_bytes(*batch.kept_tokens), activation_bytes]
    weights, cache, rest = np.array(sizes_bytes) / GIB
    needed, available = weights + cache + rest + RUNTIME_BYTES / GIB, USABLE_SHARE * gpu.dram_bytes / GIB
    if needed > available:
        raise InputError(
            f"it does not fit: each {gpu.name} would need {needed:.1f} GiB ({weights:.1f} of weights, "
            f"{cache:.1f} of KV cache), and has {available:.1f}. "
            "Raise --tp or --pp, narrow --weights, or send fewer requests."
        )
    return MemoryUse(*map(float, (weights, cache, rest, needed, available)))


def infer(shards: Sequence[Shard], batch: RequestBatch, gpu: GpuSpec, host: Host) -> list[Inference]:
    """Predict the batch for each way to split the model. One call for all is quicker than one for each."""
    memory_uses = [check_fit(shard, batch, gpu) for shard in shards]
    steps = [batch.chunk, *(step for step, _ in batch.decodes)]
    passes = _Passes([(shard, step) for shard in shards for step in steps], gpu, host)
    return [
        _inference(shard, memory, batch, passes) for shard, memory in zip(shards, memory_uses, strict=True)
    ]


@dataclass(frozen=True)
class _Pass:
    parts_us: Counter[str]
    ends_us: Floats
    """The time, and the ends of its interval. Errors are assumed to be fully correlated."""
    work_uj: float
    """The energy above idle, on one GPU of each pipeline stage."""
    basis: Basis


class _Passes:
    def __init__(self, wanted: Sequence[tuple[Shard, EngineStep]], gpu: GpuSpec, host: Host) -> None:
        model, self.gpu, self._host = shipped_operator_model(), gpu, host
        self._calls = {(shard, step): list(shard.operators(step)) for shard, step in wanted}
        operators = [operator for calls in self._calls.values() for _, operator, count in calls if count]
        self._forecasts = dict(zip(operators, model.forecast(operators, gpu), strict=True))
        self.idle_w = model.power_weights["idle"] * gpu.power_limit_w

    def of(self, shard: Shard, step: EngineStep) -> _Pass:
        parts_us, device_us = Counter[str](), np.zeros(3)
        launches, work_uj, calls = 0, 0.0, []
        for name, operator, count in self._calls[shard, step]:
            if count:
                forecast = self._forecasts[operator]
                parts_us.update({name: count * forecast.time_us})
                device_us += count * np.array([forecast.time_us, forecast.low_us, forecast.high_us])
                launches += 0 if self._host.graphs else count * _LAUNCHES.get(name, 1)
                work_uj += count * forecast.time_us * (forecast.wanted_power_w - self.idle_w)
                calls.append((count * forecast.time_us, forecast.basis))
        ends_us = np.maximum(device_us, launches * self._host.launch_us) + self._host.step_us
        parts_us.update({"host": ends_us[0] - device_us[0]})
        work_uj = min(work_uj, device_us[0] * (self.gpu.power_limit_w - self.idle_w))
        _, basis = max(calls, key=lambda call: call[0])
        return _Pass(parts_us, ends_us, work_uj, basis)


def _inference(shard: Shard, memory: MemoryUse, batch: RequestBatch, passes: _Passes) -> Inference:
    """Sum the steps. Prefill chunks are pipelined, but a decode step crosses all stages before the next."""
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
