"""The operators' time in any step of one layout, interpolated from forecasts on a grid."""

import math
from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from hardware_specs import GpuSpec
from perfmodel.operators.operator import BYTES, COLLECTIVES, Operator
from perfmodel.operators.transformer import Calls, EngineStep, Shard
from surrogate.arrays import Floats
from surrogate.model.storage import shipped_operator_model
from surrogate.operators.engine import PARTS
from surrogate.operators.model import OperatorForecast

TOKENS = (1, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096, 8192, 32768)
BATCHES, CONTEXTS = (1, 4, 16, 64, 256, 1024), (64, 1024, 4096, 16384)
PROMPTS = (64, 256, 512, 1024, 2048, 4096, 8192, 16384)
LINK_LATENCY_US, NETWORK_LATENCY_US = 3.0, 15.0
_PART_OF = {"gemm": "products", "moe": "experts"}
_PART_OF |= {"attention_decode": "decode_attention", "attention_prefill": "prefill_attention"}


def _between(grid: Sequence[int], rows: Sequence[Floats], at: float) -> Floats:
    """Linear, and beyond the last point too."""
    low = min(max(bisect_right(grid, at) - 1, 0), len(grid) - 2)
    return rows[low] + max(0.0, (at - grid[low]) / (grid[low + 1] - grid[low])) * (rows[low + 1] - rows[low])


@dataclass(frozen=True)
class StepTable:
    """Each entry holds the microseconds of each of `PARTS`, and then one GPU's microjoules above idle."""

    shard: Shard
    gpu: GpuSpec
    idle_w: float
    dense: list[Floats]
    experts: list[Floats]
    head: list[Floats]
    decode: list[Floats]
    """A row for each of `BATCHES`, with an entry for each of `CONTEXTS`."""
    prefill: list[Floats]

    def step(self, decodes: float, context: float, chunks: Sequence[tuple[float, float]] = ()) -> Floats:
        """A chunk is where a piece of a prompt starts and ends. Counts cover all data-parallel groups."""
        groups, lengths = self.shard.dp, [end - start for start, end in chunks]
        busiest = decodes / groups + max([sum(lengths) / groups, *lengths])
        total = _between(TOKENS, self.dense, busiest) + _between(
            TOKENS, self.head, (decodes + len(chunks)) / groups
        )
        if self.shard.model.experts:
            total += _between(TOKENS, self.experts, (decodes + sum(lengths)) / groups)
        if decodes:
            total += _between(CONTEXTS, list(_between(BATCHES, self.decode, decodes / groups)), context)
        if chunks:
            scores = sum(self._attention(end) - self._attention(start) for start, end in chunks)
            total += self.prefill[0] + scores / min(groups, len(chunks))
        return total

    def _attention(self, length: float) -> Floats:
        """Beyond the grid, it follows the number of scores."""
        model, last = self.shard.model, PROMPTS[-1]
        growth = length / last if model.windowed_layers == model.layers else (length / last) ** 2
        return self.prefill[-1] * growth if length > last else _between(PROMPTS, self.prefill, length)


def step_tables(shards: Sequence[Shard], gpu: GpuSpec) -> list[StepTable]:
    """One call for all the layouts of a GPU is much quicker than one for each."""
    model = shipped_operator_model()
    idle_w, wanted = model.power_weights["idle"] * gpu.power_limit_w, list[Operator]()

    def note(calls: Calls) -> Floats:
        wanted.extend(own for _, own, count in calls if count and own.op not in COLLECTIVES)
        return np.zeros(1)

    for shard in shards:
        _tabulate(shard, gpu, idle_w, note)
    forecasts = dict(zip(wanted, model.forecast(wanted, gpu), strict=True))
    return [
        _tabulate(shard, gpu, idle_w, lambda calls: _entry(calls, forecasts, gpu, idle_w)) for shard in shards
    ]


def _tabulate(shard: Shard, gpu: GpuSpec, idle_w: float, entry: Callable[[Calls], Floats]) -> StepTable:
    def attention(decodes: bool, requests: int, length: int) -> Floats:
        windowed = min(length, shard.model.window or length)
        return entry(shard.attention_operators(EngineStep(decodes, requests, length, windowed, requests)))

    return StepTable(
        *(shard, gpu, idle_w),
        dense=[entry(shard.dense_operators(tokens)) for tokens in TOKENS],
        experts=[entry(shard.expert_operators(tokens * shard.dp)) for tokens in TOKENS],
        head=[entry(shard.head_operators(tokens)) for tokens in TOKENS],
        decode=[np.array([attention(True, batch, length) for length in CONTEXTS]) for batch in BATCHES],
        prefill=[attention(False, 1, length) for length in PROMPTS],
    )


def _entry(calls: Calls, forecasts: dict[Operator, OperatorForecast], gpu: GpuSpec, idle_w: float) -> Floats:
    amounts: dict[str, float] = dict.fromkeys((*PARTS, "work"), 0.0)
    for _, operator, count in (call for call in calls if call[2]):
        amounts["launches"] += count
        if operator.op in COLLECTIVES:
            latency_us, transfer_us = _collective_us(operator, gpu)
            amounts["link_latency"] += count * latency_us
            amounts["link_transfer"] += count * transfer_us
            continue
        forecast, part = forecasts[operator], _PART_OF.get(operator.op, "small")
        amounts[part] += count * forecast.time_us
        amounts[f"{part}_floor" if operator.multiplies else part] += (
            count * forecast.floor_us * operator.multiplies
        )
        amounts["work"] += (
            count * forecast.time_us * (min(forecast.wanted_power_w, gpu.power_limit_w) - idle_w)
        )
    return np.array(list(amounts.values()))


def _collective_us(operator: Operator, gpu: GpuSpec) -> tuple[float, float]:
    """Engines have collectives of their own, which start much sooner than those that `tuner ops` describes.

    A reduction or a gather crosses the network once for each machine, and an exchange once for each GPU.
    """
    size_bytes, machines = (
        operator.m * operator.n * BYTES[operator.dtype],
        math.ceil(operator.gpus / gpu.linked_gpus),
    )
    passes = 2 if operator.op == "all_reduce" else 1
    transfer_us = passes * size_bytes * (1 - 1 / operator.gpus) / gpu.interconnect_gb_s / 1e3
    crossing = (
        passes * size_bytes * (1 - 1 / machines) / (1 if operator.op == "all_to_all" else gpu.linked_gpus)
    )
    latency_us = LINK_LATENCY_US * (1 + math.log2(operator.gpus) / 2) * (1 + 2 * ("PCIe" in gpu.interconnect))
    return latency_us + NETWORK_LATENCY_US * (machines > 1), transfer_us + crossing / gpu.network_gb_s / 1e3
