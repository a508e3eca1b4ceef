"""Finds the cheapest way to serve one batch of requests within limits on latency, for `tuner compare`.

An *offer* is one kind of GPU with one way to split the model: `tp` GPUs share each layer, and `pp` pipeline
stages share the layers. Every offer that fits in memory is predicted and priced. The comparison for a server
under a steady load is in `server/comparison.py`.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from collectors.errors import InputError
from hardware_specs import GpuSpec, SpecError
from perfmodel.operators.transformer import Shard, Transformer
from tuner.inference.batch import RequestBatch
from tuner.inference.host import Host
from tuner.inference.whole_model import Inference, check_fit, infer

DEGREES = (1, 2, 4, 8, 16)
"""The values of `tp` and of `pp` that are tried."""
SECONDS_PER_HOUR = 3600


@dataclass(frozen=True)
class Limits:
    """The user's limits on a batch's latency. None means no limit."""

    total_ms: float | None = None
    prefill_ms: float | None = None
    decode_step_ms: float | None = None

    def used_share(self, inference: Inference) -> float:
        """Return the largest ratio of a predicted latency to its limit, or 0 if no limit is set."""
        return max(
            inference.total_ms / (self.total_ms or math.inf),
            inference.prefill_ms / (self.prefill_ms or math.inf),
            inference.decode_step_ms / (self.decode_step_ms or math.inf),
        )


@dataclass(frozen=True, kw_only=True)
class Offer(Inference):
    """The prediction for one GPU and split, with its price."""

    price_per_hour: float | None
    """The price of all the offer's GPUs together, or None if the GPU has no price."""
    cost_per_million_tokens: float | None
    meets_limits: bool
    at_risk: bool
    """Whether the offer meets the limits, but would miss one at the upper end of its interval."""


@dataclass(frozen=True)
class Comparison:
    """The offers of all the GPUs that were compared."""

    cheapest: Offer | None
    """The cheapest of the offers that have a price and meet the limits."""
    offers: tuple[Offer, ...]
    """All offers: first those that meet the limits, each group by cost."""
    refused: Mapping[str, str]
    """For each GPU without an offer, why it cannot serve the model."""
    limits: Limits


def compare(
    model: Transformer,
    batch: RequestBatch,
    prices: Mapping[GpuSpec, float | None],
    limits: Limits,
    max_gpus: int,
    host: Host,
) -> Comparison:
    """Compare the GPUs in `prices`, which holds the hourly price of one of each, over all splits that fit."""
    splits = [(tp, pp) for tp in DEGREES for pp in DEGREES if tp * pp <= max_gpus]
    offers: list[Offer] = []
    refused: dict[str, str] = {}
    for gpu, gpu_price in prices.items():
        shards = [Shard(model.unpacked_on(gpu), tp=tp, pp=pp) for tp, pp in splits]
        refusals = {shard: _why_refused(shard, batch, gpu) for shard in shards}
        fitting = [shard for shard in shards if not refusals[shard]]
        if fitting:
            inferences = infer(fitting, batch, gpu, host)
            offers.extend(_offer(inference, gpu_price, limits) for inference in inferences)
        else:
            longest_pipeline = max(shards, key=lambda shard: shard.pp)
            refused[gpu.name] = refusals[longest_pipeline]
    offers.sort(key=_best_first)
    cheapest = next((offer for offer in offers if offer.meets_limits and offer.price_per_hour), None)
    return Comparison(cheapest=cheapest, offers=tuple(offers), refused=refused, limits=limits)


def cost_per_million_tokens(price_per_hour: float | None, tokens_per_s: float) -> float | None:
    """Return the cost of a million output tokens, or None if there is no price."""
    if price_per_hour is None:
        return None
    return 1e6 * price_per_hour / SECONDS_PER_HOUR / tokens_per_s


def _best_first(offer: Offer) -> tuple[bool, float, float]:
    return not offer.meets_limits, offer.cost_per_million_tokens or math.inf, offer.total_ms


def _why_refused(shard: Shard, batch: RequestBatch, gpu: GpuSpec) -> str:
    """Return why a split cannot serve the batch on a GPU, or an empty string if it can."""
    try:
        check_fit(shard, batch, gpu)
    except (InputError, SpecError) as error:
        return str(error)
    return ""


def _offer(inference: Inference, gpu_price: float | None, limits: Limits) -> Offer:
    price = None if gpu_price is None else gpu_price * inference.tp * inference.pp
    used_share = limits.used_share(inference)
    used_share_if_slow = used_share * inference.high_ms / inference.total_ms
    return Offer(
        **vars(inference),
        price_per_hour=price,
        cost_per_million_tokens=cost_per_million_tokens(price, inference.tokens_per_s),
        meets_limits=used_share <= 1,
        at_risk=used_share <= 1 < used_share_if_slow,
    )
