"""The report's charts, as images to embed. They hold no text from the user, so need no escaping."""

import base64
import io
from collections.abc import Callable, Sequence
from functools import partial
from string import ascii_uppercase
from typing import Any

import numpy as np
from matplotlib import rc_context, ticker
from matplotlib.figure import Figure

from tuner.report.families import FamilyView
from tuner.results import KernelResult

_INK, _ACCENT, _FAINT = "#1f2933", "#0b6bcb", "#9aa5b1"
_STYLE: Any = {"font.size": 9, "svg.fonttype": "none", "axes.spines.top": False, "axes.spines.right": False}
_PIPELINES_SHOWN = 7


def charts_of(kernel: KernelResult) -> dict[str, str]:
    """The charts that this launch has data for, as data URLs keyed by caption."""
    timed, charts = [trial for trial in kernel.trials if trial.time_us], {}
    if timed:
        charts["The search"] = _image(_progress, kernel)
    if any(trial.forecast_low_us for trial in timed):
        charts["Forecast against measurement, with 90% intervals"] = _image(_forecasts, kernel)
    if kernel.load and kernel.best and kernel.best.time_us:
        charts["Predicted load of the best configuration"] = _image(_pipelines, kernel)
        if kernel.load.flops and kernel.load.distinct_bytes:
            charts["Roofline, with the model's counts"] = _image(_roofline, kernel)
    return charts


def charts_across(family: FamilyView) -> dict[str, str]:
    return {f"Time against {size}": _image(partial(_against, size), family) for size in family.axes}


def _image(draw: Callable[[Any, Any], None], subject: KernelResult | FamilyView) -> str:
    with rc_context(_STYLE):
        figure = Figure(figsize=(4.6, 2.9), layout="constrained")
        draw(figure.subplots(), subject)
        figure.savefig(image := io.BytesIO(), format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(image.getvalue()).decode()}"


def _against(size: str, axes: Any, family: FamilyView) -> None:
    """Each best time has the colour of the rule's choice at its shape. One size's choices are shaded."""

    def plot(kernels: Sequence[KernelResult], choice: str, marker: str, colour: str, label: str) -> None:
        points = [(own.sizes[size], getattr(own, choice).time_us) for own in kernels if getattr(own, choice)]
        axes.plot(*zip(*points, strict=True), marker, color=colour, label=label) if points else None

    plot(family.kernels, "baseline", "x", _FAINT, "baseline")
    for leaf in dict.fromkeys(map(family.leaf_of, family.kernels)):
        own = [kernel for kernel in family.kernels if family.leaf_of(kernel) == leaf]
        look = (_ACCENT, "best") if leaf is None else (f"C{leaf}", f"best, in {ascii_uppercase[leaf]}")
        plot(own, "best", "o", *look)
    for leaf, spans in family.rule.regions() if family.rule and len(family.axes) == 1 else ():
        if spans[size].ragged:
            continue
        low, high = max(spans[size].low - 0.5, 0.5), spans[size].high + 0.5
        axes.axvspan(low, high, color=f"C{leaf}", alpha=0.12, linewidth=0)
        middle, along_the_top = (low * high) ** 0.5, axes.get_xaxis_transform()
        axes.text(middle, 0.93, ascii_uppercase[leaf], ha="center", transform=along_the_top)
    axes.set_xscale("log", base=2)
    axes.set(yscale="log", ylabel="time (us)")
    axes.xaxis.set_major_formatter("{x:.0f}")
    _label_plainly(axes.yaxis)
    axes.figure.legend(frameon=False, loc="outside upper right", ncols=4, columnspacing=0.8, handletextpad=0)


def _progress(axes: Any, kernel: KernelResult) -> None:
    ran = [trial for trial in kernel.trials if trial.status.ran]
    costs, steps = np.array([trial.cost or np.nan for trial in ran]), np.arange(1, len(ran) + 1)
    axes.plot(steps, costs, "o", color=_FAINT, markersize=4, label="measured")
    axes.step(steps, np.fmin.accumulate(costs), where="post", color=_ACCENT, label="best so far")
    energy = any(trial.energy_uj for trial in ran)
    axes.set(xlabel="measurement", ylabel="energy (uJ)" if energy else "time (us)")
    axes.xaxis.set_major_locator(ticker.MaxNLocator(integer=True, min_n_ticks=1))
    axes.figure.legend(frameon=False, loc="outside upper right", ncols=2)


def _forecasts(axes: Any, kernel: KernelResult) -> None:
    rows = [
        (trial.time_us, trial.forecast_us, trial.forecast_low_us, trial.forecast_high_us)
        for trial in kernel.trials
    ]
    measured, forecast, low, high = np.array([row for row in rows if all(row)]).T
    errors = np.abs([forecast - low, high - forecast])
    axes.errorbar(
        measured, forecast, errors, fmt="o", color=_ACCENT, ecolor=_FAINT, markersize=4, elinewidth=1
    )
    ends = [0.97 * measured.min(), 1.03 * measured.max()]
    axes.plot(ends, ends, color=_INK, linewidth=0.8)
    axes.set(xlabel="measured (us)", ylabel="forecast (us)")


def _pipelines(axes: Any, kernel: KernelResult) -> None:
    assert kernel.load
    busiest = sorted(kernel.load.limits_us.items(), key=lambda pair: pair[1])[-_PIPELINES_SHOWN:]
    axes.barh(*zip(*busiest, strict=True), color=[_FAINT] * (len(busiest) - 1) + [_ACCENT])
    axes.set(xlabel="what each would take alone (us)")


def _roofline(axes: Any, kernel: KernelResult) -> None:
    load = kernel.load
    assert load
    intensity, ridge = load.flops / load.distinct_bytes, 1e3 * load.peak_tflops / load.bandwidth_gb_s
    corners = np.array([min(intensity, ridge) / 5, ridge, max(intensity, ridge) * 5])
    axes.loglog(corners, np.minimum(corners / ridge, 1) * load.peak_tflops, color=_INK, label="data sheet")
    for name, choice, colour in (("baseline", kernel.baseline, _FAINT), ("best", kernel.best, _ACCENT)):
        if choice and choice.time_us:
            label = name if choice.measured else f"{name}, predicted"
            axes.plot(intensity, load.flops / choice.time_us / 1e6, "o", color=colour, label=label)
    axes.set(xlabel="operations for each distinct byte", ylabel="TFLOP/s")
    _label_plainly(axes.xaxis)
    _label_plainly(axes.yaxis)
    axes.legend(frameon=False, loc="lower right")


def _label_plainly(log_axis: Any) -> None:
    log_axis.set_major_locator(ticker.LogLocator(subs=(1, 3)))
    log_axis.set_major_formatter("{x:g}")
    log_axis.set_minor_formatter(ticker.NullFormatter())
