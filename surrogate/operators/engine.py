"""Says what a serving engine, such as vLLM, adds to the forecast times of a language model's operators.

An engine runs the model in *steps*, each one pass through it. A step *decodes* a token for each running
request, and may also *prefill* prompts. Its time on the GPU is a weighted sum of `PARTS`, and the host adds
overheads.

Every weight and overhead is a default times a factor. The logarithm of that factor is a sum of effects, one
for each *label* that applies to the server, such as its engine or its family of GPUs. The effects are fitted
on public runs of whole servers, and shipped in `engines.json`.
"""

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

_MULTIPLYING_PARTS = ("products", "experts", "decode_attention", "prefill_attention")
"""The summed forecasts of each kind of operator that multiplies matrices."""
_FLOOR_PARTS = tuple(f"{part}_floor" for part in _MULTIPLYING_PARTS)
"""The summed roofline times of the same operators."""
_OTHER_PARTS = ("small", "launches", "link_latency", "link_transfer")
"""The forecasts of the other operators, the number of calls, and the two costs of traffic between GPUs."""
PARTS = (*_MULTIPLYING_PARTS, *_FLOOR_PARTS, *_OTHER_PARTS)

SHIPPED = Path(__file__).with_name("engines.json")
DEFAULTS = {
    **dict.fromkeys(_MULTIPLYING_PARTS, 0.5),
    **dict.fromkeys(_FLOOR_PARTS, 0.5),
    **dict.fromkeys(_OTHER_PARTS, 1.0),
    **{f"{part}_in_prefill": 1.0 for part in PARTS},
    "step_us": 400.0,
    "sequence_us": 4.0,
    "eager_layer_us": 400.0,
    "request_us": 8000.0,
    "prompt_token_us": 3.0,
    "late_steps": 1.0,
}
"""The parameters before any effect: each part's weight, a further factor on it in a step that prefills, and
the overheads of `Overheads`. Stored effects are lists in this order."""
MAX_LABELLED_TP = 8


@dataclass(frozen=True)
class Overheads:
    """The weights and overheads of one engine, for one model on one kind of GPU."""

    decode_factors: Floats
    """The weight of each of `PARTS` in a step that only decodes."""
    prefill_factors: Floats
    """The weight of each of `PARTS` in a step that prefills."""
    step_us: float
    """The host's time in each step that the GPU's work does not hide."""
    sequence_us: float
    """The same for each request in the step."""
    eager_layer_us: float
    """A step that prefills is not in a CUDA graph, so it takes at least this long for each layer."""

    # The delays between a client and its first token, beside the steps that compute it.
    request_us: float
    """The front end's time for each request."""
    prompt_token_us: float
    """The tokenizer's time for each token."""
    late_steps: float
    """How many steps are already scheduled when a request arrives."""

    @staticmethod
    def of(values: Mapping[str, float]) -> "Overheads":
        """Build the record from a value for each key of `DEFAULTS`."""
        decode_factors = np.array([values[part] for part in PARTS])
        in_prefill = np.array([values[f"{part}_in_prefill"] for part in PARTS])
        return Overheads(
            decode_factors=decode_factors,
            prefill_factors=decode_factors * in_prefill,
            step_us=values["step_us"],
            sequence_us=values["sequence_us"],
            eager_layer_us=values["eager_layer_us"],
            request_us=values["request_us"],
            prompt_token_us=values["prompt_token_us"],
            late_steps=values["late_steps"],
        )


def labels_of(engine: str, shard: Shard, gpu: GpuSpec) -> list[str]:
    """Return the labels of a server. `shard` is its model, with the way in which that is split among GPUs."""
    model = shard.model
    if model.latent:
        model_kind = "latent"
    elif model.experts:
        model_kind = "experts"
    else:
        model_kind = "dense"
    labels = ["all", engine, model_kind, f"{engine} {model_kind}"]
    labels += [f"weights {model.weights}", f"{model_kind} {model.weights}"]
    labels.append(f"tp {min(shard.tp, MAX_LABELLED_TP)}")
    if shard.ep:
        labels.append("ep")
    if shard.dp > 1:
        labels.append("dp")
    for hardware in (gpu.vendor, gpu.family):
        labels += [hardware, f"{hardware} {engine}", f"{hardware} {model_kind}"]
    labels.append(f"{gpu.family} {model.weights}")
    return labels


@dataclass(frozen=True)
class EngineModel:
    """The fitted effects of all labels, and the uncertainty of the predictions that they give."""

    effects: Mapping[str, Sequence[float]]
    """For each label, what it adds to the logarithms of `DEFAULTS`. One that was never seen adds nothing."""
    half_widths: Mapping[str, tuple[float, float]]
    """The result of `half_widths_on`, for a `measured` family of GPUs and for any `other`."""
    format: int = 1

    def overheads(self, engine: str, shard: Shard, gpu: GpuSpec) -> Overheads:
        """Apply the effects of a server's labels to the defaults."""
        log_factors = np.zeros(len(DEFAULTS))
        for label in labels_of(engine, shard, gpu):
            if label in self.effects:
                log_factors += self.effects[label]
        values = {
            name: default * math.exp(log_factor)
            for (name, default), log_factor in zip(DEFAULTS.items(), log_factors, strict=True)
        }
        return Overheads.of(values)

    def half_widths_on(self, gpu: GpuSpec) -> tuple[float, float]:
        """Return the half-widths in log time of the 90% intervals of a step, and of the first token."""
        return self.half_widths["measured" if gpu.family in self.effects else "other"]


@cache
def shipped_engine_model() -> EngineModel:
    return decode(SHIPPED.read_bytes(), type=EngineModel)
