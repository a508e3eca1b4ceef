"""Plots the offers of `tuner compare`, as cost against time."""

import io
from collections.abc import Sequence
from dataclasses import dataclass

from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

from tuner.inference.compare import Comparison, Offer
from tuner.inference.server.comparison import PlanComparison
from tuner.inference.server.plan import DeploymentPlan

MEETS, MISSES, CHEAPEST = "#1f6fb2", "#a8a8a8", "#d1495b"


@dataclass(frozen=True)
class _Point:
    offer: Offer | DeploymentPlan
    cost: float | None
    times_ms: Sequence[float]
    """The time, and the ends of its interval."""


def plot(comparison: Comparison | PlanComparison, kind: str) -> bytes:
    """Return an image in the format `kind`, such as `png`. Each GPU's first offer is labelled."""
    if isinstance(comparison, Comparison):
        points = [
            _Point(own, own.cost_per_million_tokens, (own.total_ms, own.low_ms, own.high_ms))
            for own in comparison.offers
        ]
        labels, limit_ms = (
            ("time for the batch", "cost of a million output tokens"),
            comparison.limits.total_ms,
        )
    else:
        ends = [f"p{comparison.limits.percentile}{end}" for end in ("", "_low", "_high")]
        points = [
            _Point(own, own.price_per_hour, [getattr(own.tpot_ms, end) for end in ends])
            for own in comparison.offers
        ]
        labels, limit_ms = (
            (f"time for each output token ({ends[0]})", "cost an hour"),
            comparison.limits.tpot_ms,
        )
    figure = Figure(figsize=(9, 6), dpi=120, layout="constrained")
    axes, named = figure.add_subplot(xscale="log", yscale="log"), set()
    for offer, cost, (time_ms, low_ms, high_ms) in (
        (own.offer, own.cost, own.times_ms) for own in points if own.cost
    ):
        colour = CHEAPEST if offer is comparison.cheapest else MEETS if offer.meets_limits else MISSES
        first, fill = offer.gpu not in named, "none" if offer.at_risk else "full"
        axes.plot(time_ms, cost, "o", color=colour, markersize=7 if first else 3, fillstyle=fill)
        if first:
            axes.hlines(cost, low_ms, high_ms, color=colour, linewidth=0.8)
            degrees = (
                f"{name}{count}" for name in ("tp", "pp", "dp") if (count := getattr(offer, name, 1)) > 1
            )
            name = " ".join(
                [
                    f"{offer.replicas} x {offer.gpu}" if isinstance(offer, DeploymentPlan) else offer.gpu,
                    *degrees,
                ]
            )
            axes.annotate(
                name, (time_ms, cost), (5, 4), textcoords="offset points", fontsize=8, parse_math=False
            )
        named.add(offer.gpu)
    if limit_ms:
        axes.axvline(limit_ms, color="black", linestyle=":", linewidth=1)
    for colour, label in ((CHEAPEST, "cheapest"), (MEETS, "meets the limits"), (MISSES, "misses them")):
        axes.plot([], [], "o", color=colour, label=label)
    axes.plot([], [], "o", color=MEETS, fillstyle="none", label="at risk")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axis.set_major_formatter(StrMethodFormatter("{x:,g}"))
        axis.set_minor_formatter(NullFormatter())
    axes.set(xlabel=f"predicted {labels[0]}, ms", ylabel=f"predicted {labels[1]}")
    axes.legend(frameon=False)
    figure.savefig(picture := io.BytesIO(), format=kind)
    return picture.getvalue()
