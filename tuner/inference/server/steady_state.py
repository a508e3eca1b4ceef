"""What an engine does on average at some batch size. It guides the simulator, and the search for a plan."""

from dataclasses import dataclass

from tuner.inference.server.engine import Engine
from tuner.inference.server.load import ServerLoad

TAIL = 4.6
"""The 99th percentile of an exponential wait, over its mean."""


@dataclass(frozen=True)
class SteadyState:
    batch: float
    rate: float
    """Requests a second, of one of the batches that a pipeline has in flight."""
    tpot_ms: float
    ttft_ms: float
    tail_ttft_ms: float


def steady_state(engine: Engine, load: ServerLoad, batch: float, prefills: bool = True) -> SteadyState:
    """In `output` steps, `batch` requests end and as many are prefilled."""
    cached, prompt, output, context = load.means
    decode_us, _ = engine.step(batch, context)
    budget = engine.scheduling.max_step_tokens * engine.table.shard.dp
    together = max(1, min(round(batch / output * 4), int(budget // (prompt - cached)), 16))
    riders = batch * engine.scheduling.mixes
    mixed_us, _ = engine.step(riders, context, [(cached, prompt)] * together)
    extra_us = prefills * max(0.0, mixed_us - decode_us * bool(riders)) / together
    life_us = output * decode_us + batch * extra_us
    busy = min(0.95, batch * extra_us / life_us)
    queue_us, fixed_us = (
        mixed_us * busy / (1 - busy) / 2,
        engine.front_end_us(prompt, decode_us) + decode_us / 2,
    )
    longest_us = mixed_us * max(1.0, load.longest_tokens / (prompt + output) / together)
    firsts_ms = (
        (fixed_us + mixed_us + queue_us) / 1e3,
        (fixed_us + longest_us + mixed_us + TAIL * queue_us) / 1e3,
    )
    return SteadyState(batch, 1e6 * batch / life_us, life_us / output / 1e3, *firsts_ms)


def max_batch(engine: Engine, load: ServerLoad) -> float:
    _, prompt, output, context = load.means
    held = engine.request_bytes(context if engine.scheduling.pre_empts else prompt + output)
    return max(1.0, min(engine.cache_bytes / held, engine.scheduling.max_requests * engine.table.shard.dp))
