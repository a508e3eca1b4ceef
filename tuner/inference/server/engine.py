"""One engine on one layout: how long its steps take, and how much it can hold."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from collectors.errors import InputError
from perfmodel.operators.transformer import EngineStep
from surrogate.arrays import Floats
from surrogate.operators.engine import Overheads
from tuner.inference.host import Scheduling
from tuner.inference.server.step_table import StepTable
from tuner.inference.whole_model import GIB, RUNTIME_BYTES, USABLE_SHARE, MemoryUse

BLOCK_TOKENS, MEMORY_SHARE = 16, 0.95


@dataclass(frozen=True)
class Engine:
    table: StepTable
    scheduling: Scheduling
    overheads: Overheads
    slowdown: float = 1.0
    """For the ends of an interval."""

    def step(
        self, decodes: float, context: float, chunks: Sequence[tuple[float, float]] = ()
    ) -> tuple[float, Floats]:
        """Its microseconds, and its operators' entry."""
        own, entry = self.overheads, self.table.step(decodes, context, chunks)
        device_us = float(entry[:-1] @ (own.prefill_factors if chunks else own.decode_factors))
        eager_us = own.eager_layer_us * self.table.shard.model.layers if chunks else 0.0
        host_us = own.step_us + own.sequence_us * (decodes + len(chunks)) / self.table.shard.dp
        return self.slowdown * (max(device_us, eager_us) + host_us), entry

    def front_end_us(self, prompt_tokens: float, step_us: float) -> float:
        own = self.overheads
        return own.request_us + own.prompt_token_us * prompt_tokens + own.late_steps * step_us

    @cached_property
    def memory(self) -> MemoryUse:
        """The KV cache takes what the rest leaves."""
        shard, tokens = self.table.shard, self.scheduling.max_step_tokens
        work = shard.activation_bytes(EngineStep(False, 1, tokens, tokens, 256))
        usable, fixed = USABLE_SHARE * self.table.gpu.dram_bytes, shard.weight_bytes() + work + RUNTIME_BYTES
        cache = max(0.0, MEMORY_SHARE * self.table.gpu.dram_bytes - fixed)
        return MemoryUse(*(size / GIB for size in (shard.weight_bytes(), cache, work, fixed + cache, usable)))

    @property
    def cache_bytes(self) -> float:
        """Over the data-parallel groups, for one of the batches that a pipeline has in flight."""
        return self.memory.kv_cache_gib * GIB * self.table.shard.dp / self.table.shard.pp

    @cached_property
    def token_bytes(self) -> tuple[float, float]:
        """In the layers that keep every token, and in those with a sliding window."""
        return self.table.shard.cache_bytes(1, 0), self.table.shard.cache_bytes(0, 1)

    def request_bytes(self, tokens: float) -> float:
        """With the half of a block that is empty."""
        (full, windowed), window = self.token_bytes, self.table.shard.model.window or math.inf
        return full * (tokens + BLOCK_TOKENS / 2) + windowed * (min(tokens, window) + BLOCK_TOKENS / 2)

    def check_room(self, longest_tokens: int) -> None:
        if (needed := self.request_bytes(longest_tokens)) > self.cache_bytes / self.table.shard.dp:
            memory = self.memory
            raise InputError(
                f"it does not fit: each {self.table.gpu.name} has {memory.available_gib:.1f} GiB, weights "
                f"take {memory.weights_gib:.1f}, and the longest request's cache {needed / GIB:.1f}. "
                "Raise --tp or --pp, or narrow --weights."
            )
