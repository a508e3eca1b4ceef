"""Plots the offers of `tuner compare`, as cost against time."""

import io

from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

from tuner.inference.compare import Comparison

MEETS, MISSES, CHEAPEST = "#1f6fb2", "#a8a8a8", "#d1495b"


def plot(comparison: Comparison, kind: str) -> bytes:
    """Return an image in the format `kind`, such as `png`. Each GPU's first offer is labelled."""
    figure = Figure(figsize=(9, 6), dpi=120, layout="constrained")
    axes, named = figure.add_subplot(xscale="log", yscale="log"), set()
    for offer in comparison.offers:
        if cost := offer.cost_per_million_tokens:
            colour = CHEAPEST if offer is comparison.cheapest else MEETS if offer.meets_limits else MISSES
            first = offer.gpu not in named
            axes.plot(offer.total_ms, cost, "o", color=colour, markersize=7 if first else 3)
            if first:
                axes.hlines(cost, offer.low_ms, offer.high_ms, color=colour, linewidth=0.8)
                name = f"{offer.gpu} tp{offer.tp}" + f" pp{offer.pp}" * (offer.pp > 1)
                point = offer.total_ms, cost
                axes.annotate(name, point, (5, 4), textcoords="offset points", fontsize=8, parse_math=False)
            named.add(offer.gpu)
    if comparison.limits.total_ms:
        axes.axvline(comparison.limits.total_ms, color="black", linestyle=":", linewidth=1)
    for colour, label in ((CHEAPEST, "cheapest"), (MEETS, "meets the limits"), (MISSES, "misses them")):
        axes.plot([], [], "o", color=colour, label=label)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axis.set_major_formatter(StrMethodFormatter("{x:,g}"))
        axis.set_minor_formatter(NullFormatter())
    axes.set(xlabel="predicted time for the batch, ms", ylabel="predicted cost of a million output tokens")
    axes.legend(frameon=False)
    figure.savefig(picture := io.BytesIO(), format=kind)
    return picture.getvalue()
