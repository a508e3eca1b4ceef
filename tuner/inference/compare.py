"""`tuner compare`: the cheapest GPU and parallelism that meet some limits on latency."""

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


@dataclass(frozen=True)
class Limits:
    total_ms: float | None = None
    prefill_ms: float | None = None
    decode_step_ms: float | None = None

    def used_share(self, inference: Inference) -> float:
        """The largest ratio of a predicted latency to its limit, or 0 if no limit is set."""
        shares = [getattr(inference, name) / limit for name, limit in vars(self).items() if limit]
        return max(shares, default=0.0)


@dataclass(frozen=True, kw_only=True)
class Offer(Inference):
    price_per_hour: float | None
    """The price of all the offer's GPUs together."""
    cost_per_million_tokens: float | None
    meets_limits: bool
    at_risk: bool
    """Whether it would miss a limit at the upper end of its interval."""


@dataclass(frozen=True)
class Comparison:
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
    degrees = [(tp, pp) for tp in DEGREES for pp in DEGREES if tp * pp <= max_gpus]
    offers, refused = list[Offer](), {}
    for gpu, price in prices.items():
        splits = [Shard(model.unpacked_on(gpu), *own) for own in degrees]
        refusals = {shard: _refusal(shard, batch, gpu) for shard in splits}
        if fitting := [shard for shard in splits if not refusals[shard]]:
            offers += [_offer(inference, price, limits) for inference in infer(fitting, batch, gpu, host)]
        else:
            refused[gpu.name] = refusals[max(splits, key=lambda shard: shard.pp)]
    offers.sort(
        key=lambda offer: (not offer.meets_limits, offer.cost_per_million_tokens or math.inf, offer.total_ms)
    )
    cheapest = next((offer for offer in offers if offer.meets_limits and offer.price_per_hour), None)
    return Comparison(cheapest, tuple(offers), refused, limits)


def _refusal(shard: Shard, batch: RequestBatch, gpu: GpuSpec) -> str:
    try:
        check_fit(shard, batch, gpu)
    except (InputError, SpecError) as error:
        return str(error)
    return ""


def _offer(inference: Inference, price: float | None, limits: Limits) -> Offer:
    price, used = price and price * inference.tp * inference.pp, limits.used_share(inference)
    return Offer(
        **vars(inference),
        price_per_hour=price,
        cost_per_million_tokens=price and 1e6 * price / 3600 / inference.tokens_per_s,
        meets_limits=used <= 1,
        at_risk=used <= 1 < used * inference.high_ms / inference.total_ms,
    )
