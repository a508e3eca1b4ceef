"""Fills the page's template. Everything in it is escaped, but for our own charts."""

from collections.abc import Mapping
from pathlib import Path

import jinja2

from tuner.formatting import format_config, format_cost, triton_config
from tuner.report.charts import charts_across, charts_of
from tuner.report.families import families_in
from tuner.results import RunResult

MAX_CHARTED = 40
"""Only this many launches, those with the most total time, get charts as well as tables."""


def render(result: RunResult, about: Mapping[str, str]) -> str:
    """`about` records how the run was made: its command, date and versions."""

    def total_us(index: int) -> float:
        kernel = result.kernels[index]
        return kernel.calls * (kernel.best.time_us or 0.0) if kernel.best else 0.0

    charted = sorted(range(len(result.kernels)), key=total_us, reverse=True)[:MAX_CHARTED]
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters |= {"config": format_config, "cost": format_cost, "triton": triton_config}
    template = environment.from_string(Path(__file__).with_name("page.html").read_text(encoding="utf-8"))
    return template.render(
        run=result,
        about=about,
        charts={index: charts_of(result.kernels[index]) for index in charted},
        families=[(family, charts_across(family)) for family in families_in(result)[:MAX_CHARTED]],
    )
