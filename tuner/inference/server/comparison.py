"""Compares GPUs as servers of a language model at a given rate of requests, for `tuner compare --rate`.

A *plan* is one kind of GPU, one way to split the model, and enough copies of that server to meet the user's
limits on latency. A plan is *at risk* if it would fail at the slow end of its prediction's interval. A *mix*
sends requests of different sizes to different kinds of server. `plan.py` and `mix.py` find them.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from hardware_specs import GpuSpec
from perfmodel.operators.transformer import Transformer
from tuner.inference.host import Scheduling
from tuner.inference.server.load import ServerLoad
from tuner.inference.server.mix import Mix, cheapest_mix
from tuner.inference.server.plan import DeploymentPlan, LatencyLimits, engines_by_gpu, plans_on


@dataclass(frozen=True)
class PlanComparison:
    """The plans of all the GPUs that were compared."""

    rate: float
    """Requests a second."""
    cheapest: DeploymentPlan | None
    """The cheapest of the plans that have a price and meet the limits. It may be at risk."""
    cheapest_safe: DeploymentPlan | None
    """The cheapest of those plans that is not at risk."""
    mix: Mix | None
    """The cheapest mix, if it costs less than `cheapest`."""
    offers: tuple[DeploymentPlan, ...]
    """All plans: first those that meet the limits, each group by price."""
    refused: Mapping[str, str]
    """For each GPU without a plan, why it cannot serve the model."""
    limits: LatencyLimits


def compare_plans(
    model: Transformer,
    load: ServerLoad,
    prices: Mapping[GpuSpec, float | None],
    limits: LatencyLimits,
    scheduling: Scheduling,
    max_gpus: int,
) -> PlanComparison:
    """Compare the GPUs in `prices`, which holds the hourly price of one of each, if it is known.

    `max_gpus` is the most that one copy of the server may have.
    """
    engines, refused = engines_by_gpu(model, list(prices), load, scheduling, max_gpus)
    plans: list[DeploymentPlan] = []
    for gpu, gpu_engines in engines.items():
        plans.extend(plans_on(gpu_engines, load, limits, prices[gpu]))
    plans.sort(key=lambda plan: plan.order)
    usable = [plan for plan in plans if plan.meets_limits and plan.price_per_hour]
    safe = [plan for plan in usable if not plan.at_risk]

    known_prices = {gpu: price for gpu, price in prices.items() if price and gpu in engines}
    priced_engines = [engine for gpu in known_prices for engine in engines[gpu]]
    mix = cheapest_mix(priced_engines, known_prices, load, limits)
    if mix and any((plan.price_per_hour or 0) <= mix.price_per_hour for plan in usable):
        mix = None
    return PlanComparison(
        rate=load.rate,
        cheapest=usable[0] if usable else None,
        cheapest_safe=safe[0] if safe else None,
        mix=mix,
        offers=tuple(plans),
        refused=refused,
        limits=limits,
    )
