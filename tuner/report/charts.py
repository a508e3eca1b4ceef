"""Draws the charts of the HTML report of `tuner run`, with Matplotlib, as SVG images to embed in the page.

Some charts are of one launch: its search, whose trials are the configurations that were tried, and the
model's view of its best configuration. The others are of a family, which is the launches of a kernel that
differ only in size. A family's rule is a decision tree over sizes, with a configuration at each leaf. The
baseline is the script's own configuration. No chart holds text from the user, so none needs escaping.
"""

import base64
import io
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from matplotlib import rc_context, ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure

from collectors.records.sizes import with_element_counts
from tuner.formatting import limit_label
from tuner.report.families import FamilyView, leaf_letter
from tuner.results import KernelResult, Load
from tuner.winners.rule import Rule

_INK = "#1f2933"
_ACCENT = "#0b6bcb"
_FAINT = "#9aa5b1"
_STYLE: dict[Any, object] = {
    "font.size": 9,
    "svg.fonttype": "none",
    "axes.spines.top": False,
    "axes.spines.right": False,
}
_FIGURE_INCHES = (4.6, 2.9)
_LIMITS_SHOWN = 7
_LETTER_HEIGHT = 0.93
"""Where a leaf's letter is written, as a share of the chart's height."""
_DIAGONAL_OVERHANG = 0.03
"""How far the line of perfect forecasts runs past the measured times, as a share of them."""
_ROOFLINE_MARGIN = 5
"""The factor by which the roofline runs past both the launch and the ridge."""

Charts = dict[str, str]
"""Images as data URLs, by their captions."""


def launch_charts(kernel: KernelResult) -> Charts:
    """Draw each chart for which a launch has data."""
    charts = {}
    timed_trials = [trial for trial in kernel.trials if trial.time_us]
    if timed_trials:
        charts["The search: each measurement, in order"] = _as_data_url(partial(_draw_search, kernel))
    if any(trial.forecast_low_us for trial in timed_trials):
        caption = "How good the predictions were. The bars are 90% intervals."
        charts[caption] = _as_data_url(partial(_draw_forecasts, kernel))
    load = kernel.load
    if load and kernel.best and kernel.best.time_us:
        caption = "What limits the best configuration, by prediction"
        charts[caption] = _as_data_url(partial(_draw_limits, load))
        if load.flops and load.distinct_bytes:
            caption = "Roofline: how near the kernel is to the GPU's peak"
            charts[caption] = _as_data_url(partial(_draw_roofline, kernel, load))
    return charts


def family_charts(family: FamilyView) -> Charts:
    """Draw a family's times against each of the sizes that vary."""
    return {f"Time against {size}": _as_data_url(partial(_draw_times, family, size)) for size in family.axes}


def _as_data_url(draw: Callable[[Axes], None]) -> str:
    image = io.BytesIO()
    with rc_context(_STYLE):
        figure = Figure(figsize=_FIGURE_INCHES, layout="constrained")
        draw(figure.subplots())
        figure.savefig(image, format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(image.getvalue()).decode()}"


def _draw_times(family: FamilyView, size: str, axes: Axes) -> None:
    """Plot each launch's baseline and best time. A best time has the colour of the leaf that it reaches."""
    baselines = []
    bests_by_leaf: dict[int | None, list[tuple[int, float | None]]] = {}
    for kernel in family.kernels:
        value = with_element_counts(kernel.sizes)[size]
        if kernel.baseline:
            baselines.append((value, kernel.baseline.time_us))
        if kernel.best:
            bests = bests_by_leaf.setdefault(family.leaf_of(kernel), [])
            bests.append((value, kernel.best.time_us))
    _plot_points(axes, baselines, marker="x", colour=_FAINT, label="baseline")
    for leaf, bests in bests_by_leaf.items():
        if leaf is None:
            _plot_points(axes, bests, marker="o", colour=_ACCENT, label="best")
        else:
            label = f"best, range {leaf_letter(leaf)}"
            _plot_points(axes, bests, marker="o", colour=_leaf_colour(leaf), label=label)
    if family.rule and len(family.axes) == 1:
        _shade_leaves(axes, family.rule, size)
    axes.set_xscale("log", base=2)
    axes.set(yscale="log", ylabel="time (us)")
    axes.xaxis.set_major_formatter("{x:.0f}")
    _label_log_axis(axes.yaxis)
    axes.figure.legend(frameon=False, loc="outside upper right", ncols=4, columnspacing=0.8, handletextpad=0)


def _plot_points(
    axes: Axes, points: Sequence[tuple[int, float | None]], marker: str, colour: str, label: str
) -> None:
    if points:
        sizes, times_us = zip(*points, strict=True)
        axes.plot(sizes, times_us, marker, color=colour, label=label)


def _leaf_colour(leaf: int) -> str:
    return f"C{leaf}"  # Matplotlib's name for a colour of its default cycle.


def _shade_leaves(axes: Axes, rule: Rule, size: str) -> None:
    """Shade and label the range of the size that reaches each leaf."""
    for leaf, region in rule.regions():
        bounds = region[size]
        if bounds.ragged:  # The leaf for the aligned sizes spans the same range.
            continue
        left = max(bounds.low - 0.5, 0.5)  # Half a unit wider, so that neighbouring ranges meet.
        right = bounds.high + 0.5
        axes.axvspan(left, right, color=_leaf_colour(leaf), alpha=0.12, linewidth=0)
        middle = (left * right) ** 0.5  # The axis is logarithmic.
        transform = axes.get_xaxis_transform()
        axes.text(middle, _LETTER_HEIGHT, leaf_letter(leaf), ha="center", transform=transform)


def _draw_search(kernel: KernelResult, axes: Axes) -> None:
    """Plot the cost of each trial that ran on the GPU, in order, with the least cost so far."""
    trials = [trial for trial in kernel.trials if trial.status.ran]
    costs = np.array([trial.cost or np.nan for trial in trials])
    numbers = np.arange(1, len(trials) + 1)
    axes.plot(numbers, costs, "o", color=_FAINT, markersize=4, label="measured")
    axes.step(numbers, np.fmin.accumulate(costs), where="post", color=_ACCENT, label="best so far")
    if kernel.baseline and kernel.baseline.cost:
        axes.axhline(kernel.baseline.cost, color=_FAINT, linestyle="--", linewidth=1, label="baseline")
    is_energy = any(trial.energy_uj for trial in trials)
    axes.set(xlabel="measurement", ylabel="energy (uJ)" if is_energy else "time (us)")
    axes.xaxis.set_major_locator(ticker.MaxNLocator(integer=True, min_n_ticks=1))
    axes.figure.legend(frameon=False, loc="outside upper right", ncols=3)


def _draw_forecasts(kernel: KernelResult, axes: Axes) -> None:
    """Plot each trial's forecast and interval against its measured time, with the line where they agree."""
    rows = [
        (trial.time_us, trial.forecast_us, trial.forecast_low_us, trial.forecast_high_us)
        for trial in kernel.trials
    ]
    complete_rows = [row for row in rows if all(row)]
    measured_us, forecast_us, low_us, high_us = np.array(complete_rows).T
    bars_us = np.abs([forecast_us - low_us, high_us - forecast_us])
    axes.errorbar(
        measured_us, forecast_us, bars_us, fmt="o", color=_ACCENT, ecolor=_FAINT, markersize=4, elinewidth=1
    )
    diagonal = [(1 - _DIAGONAL_OVERHANG) * measured_us.min(), (1 + _DIAGONAL_OVERHANG) * measured_us.max()]
    axes.plot(diagonal, diagonal, color=_INK, linewidth=0.8, label="a perfect prediction")
    axes.figure.legend(frameon=False, loc="outside upper right")
    axes.set(xlabel="measured (us)", ylabel="predicted (us)")


def _draw_limits(load: Load, axes: Axes) -> None:
    """Draw a bar for the time that each of the busiest parts of the GPU would need by itself."""
    names = sorted(load.limits_us, key=lambda name: load.limits_us[name])[-_LIMITS_SHOWN:]
    times_us = [load.limits_us[name] for name in names]
    colours = [_ACCENT if name == names[-1] else _FAINT for name in names]
    axes.barh(range(len(names)), times_us, color=colours, tick_label=[limit_label(name) for name in names])
    axes.set(xlabel="time that each would need by itself (us)")


def _draw_roofline(kernel: KernelResult, load: Load, axes: Axes) -> None:
    """Plot the launch on the roofline model of Williams, Waterman and Patterson (2009).

    The roof is the highest rate of arithmetic at each intensity, in operations for each byte. It rises with
    the memory's bandwidth up to the ridge, and is then flat at the peak rate.
    """
    intensity = load.flops / load.distinct_bytes
    ridge = 1e3 * load.peak_tflops / load.bandwidth_gb_s
    left = min(intensity, ridge) / _ROOFLINE_MARGIN
    right = max(intensity, ridge) * _ROOFLINE_MARGIN
    corners = np.array([left, ridge, right])
    roof_tflops = np.minimum(corners / ridge, 1) * load.peak_tflops
    axes.loglog(corners, roof_tflops, color=_INK, label="peak, by the data sheet")
    for name, choice, colour in (("baseline", kernel.baseline, _FAINT), ("best", kernel.best, _ACCENT)):
        if choice and choice.time_us:
            tflops = load.flops / choice.time_us / 1e6
            label = name if choice.measured else f"{name}, predicted"
            axes.plot(intensity, tflops, "o", color=colour, label=label)
    axes.set(xlabel="operations per byte of data", ylabel="TFLOP/s")
    _label_log_axis(axes.xaxis)
    _label_log_axis(axes.yaxis)
    axes.legend(frameon=False, loc="lower right")


def _label_log_axis(axis: Axis) -> None:
    """Label a logarithmic axis with 1, 3, 10, 30 and so on, in place of powers of ten."""
    axis.set_major_locator(ticker.LogLocator(subs=(1, 3)))
    axis.set_major_formatter("{x:g}")
    axis.set_minor_formatter(ticker.NullFormatter())
