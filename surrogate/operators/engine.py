"""What a serving engine adds to its operators' times. It is fitted on public runs of whole servers."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from msgspec.json import decode

from hardware_specs import GpuSpec
from perfmodel.operators.transformer import Shard
from surrogate.arrays import Floats

_MULTIPLYING = ("products", "experts", "decode_attention", "prefill_attention")
PARTS = (
    *_MULTIPLYING,
    *(f"{part}_floor" for part in _MULTIPLYING),
    "small",
    "launches",
    "link_latency",
    "link_transfer",
)
"""The terms of a step's time, each with a factor of its own: forecasts, their rooflines, and the rest."""
SHIPPED = Path(__file__).with_name("engines.json")
DEFAULTS = {
    **{part: 0.5 if part.startswith(_MULTIPLYING) else 1.0 for part in PARTS},
    **{f"{part}_in_prefill": 1.0 for part in PARTS},
    "step_us": 400.0,
    "sequence_us": 4.0,
    "eager_layer_us": 400.0,
    "request_us": 8000.0,
    "prompt_token_us": 3.0,
    "late_steps": 1.0,
}
"""Where the fit starts. See `Overheads`."""


@dataclass(frozen=True)
class Overheads:
    decode_factors: Floats
    prefill_factors: Floats
    """For each of `PARTS`, in a step that only decodes and in one that also prefills."""
    step_us: float
    sequence_us: float
    """The host's time in each step, and for each request in it, that the GPU's work does not hide."""
    eager_layer_us: float
    """A step that prefills is not in a CUDA graph, so it takes at least this long for each layer."""
    request_us: float
    prompt_token_us: float
    late_steps: float
    """Between the client and the first token: the front end, the tokenizer, and steps scheduled ahead."""

    @staticmethod
    def of(values: Mapping[str, float]) -> "Overheads":
        decoding, extra = (
            np.array([values[part + suffix] for part in PARTS]) for suffix in ("", "_in_prefill")
        )
        return Overheads(decoding, decoding * extra, *list(values.values())[2 * len(PARTS) :])


def labels_of(engine: str, shard: Shard, gpu: GpuSpec) -> list[str]:
    model = shard.model
    kind = "latent" if model.latent else "experts" if model.experts else "dense"
    traits = [engine, kind, f"{engine} {kind}", f"weights {model.weights}", f"{kind} {model.weights}"]
    return [
        *("all", *traits, f"tp {min(shard.tp, 8)}", *["ep"] * shard.ep, *["dp"] * (shard.dp > 1)),
        *(gpu.vendor, f"{gpu.vendor} {engine}", f"{gpu.vendor} {kind}"),
        *(gpu.family, f"{gpu.family} {engine}", f"{gpu.family} {kind}", f"{gpu.family} {model.weights}"),
    ]


@dataclass(frozen=True)
class EngineModel:
    effects: Mapping[str, Sequence[float]]
    """For each label, what it adds to the logarithms of `DEFAULTS`. One that was never seen adds nothing."""
    half_widths: Mapping[str, tuple[float, float]]
    """In log time, for a step and for the first token: on a `measured` GPU family, and on any `other`."""
    format: int = 1

    def overheads(self, engine: str, shard: Shard, gpu: GpuSpec) -> Overheads:
        known = [self.effects[label] for label in labels_of(engine, shard, gpu) if label in self.effects]
        logs = np.array(known).reshape(-1, len(DEFAULTS)).sum(0)
        return Overheads.of(
            {name: value * math.exp(log) for (name, value), log in zip(DEFAULTS.items(), logs, strict=True)}
        )

    def half_widths_on(self, gpu: GpuSpec) -> tuple[float, float]:
        return self.half_widths["measured" if gpu.family in self.effects else "other"]


@cache
def shipped_engine_model() -> EngineModel:
    return decode(SHIPPED.read_bytes(), type=EngineModel)
