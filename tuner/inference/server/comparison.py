"""The plans for every GPU, side by side."""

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
    rate: float
    cheapest: DeploymentPlan | None
    """Of those that have a price and meet the limits. It may be `at_risk`."""
    cheapest_safe: DeploymentPlan | None
    mix: Mix | None
    """Only if it is cheaper than `cheapest`."""
    offers: tuple[DeploymentPlan, ...]
    refused: Mapping[str, str]
    limits: LatencyLimits


def compare_plans(
    model: Transformer,
    load: ServerLoad,
    prices: Mapping[GpuSpec, float | None],
    limits: LatencyLimits,
    scheduling: Scheduling,
    max_gpus: int,
) -> PlanComparison:
    engines, refused = engines_by_gpu(model, list(prices), load, scheduling, max_gpus)
    found = (plan for gpu, own in engines.items() for plan in plans_on(own, load, limits, prices[gpu]))
    plans = sorted(found, key=lambda plan: plan.order)
    usable = [plan for plan in plans if plan.meets_limits and plan.price_per_hour]
    priced = {gpu: price for gpu, price in prices.items() if price and gpu in engines}
    mix = cheapest_mix([engine for gpu in priced for engine in engines[gpu]], priced, load, limits)
    if mix and any((plan.price_per_hour or 0) <= mix.price_per_hour for plan in usable):
        mix = None
    safe = next((plan for plan in usable if not plan.at_risk), None)
    return PlanComparison(load.rate, next(iter(usable), None), safe, mix, tuple(plans), refused, limits)
