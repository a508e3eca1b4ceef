"""Renders the result of `tuner run` as one web page, by filling the Jinja template `page.html`.

The page loads nothing from elsewhere, since its charts are embedded as images. Names and messages come from
the user's script, so every value is escaped. A family is the launches of a kernel that differ only in size.
"""

from collections.abc import Mapping
from pathlib import Path

import jinja2

from tuner.formatting import (
    describe_profile,
    describe_program_gain,
    describe_transformed,
    format_config,
    format_cost,
    format_time,
    triton_config,
)
from tuner.report.charts import family_charts, launch_charts
from tuner.report.families import families_in
from tuner.results import KernelResult, RunResult

TEMPLATE = Path(__file__).with_name("page.html")
MAX_CHARTED = 40
"""The most families that are shown, and the most launches that get charts as well as tables."""


def render(result: RunResult, about: Mapping[str, str]) -> str:
    """Return the page's HTML. `about` lists how the run was made: its command, date and versions."""
    launches = result.kernels
    costliest_first = sorted(range(len(launches)), key=lambda index: _total_us(launches[index]), reverse=True)
    charts_by_index = {index: launch_charts(launches[index]) for index in costliest_first[:MAX_CHARTED]}
    families = [(family, family_charts(family)) for family in families_in(result)[:MAX_CHARTED]]

    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters |= {
        "time": format_time,
        "transformed": describe_transformed,
        "config": format_config,
        "cost": format_cost,
        "triton": triton_config,
    }
    environment.filters |= {"profile": describe_profile, "program_gain": describe_program_gain}
    template = environment.from_string(TEMPLATE.read_text(encoding="utf-8"))
    return template.render(run=result, about=about, charts=charts_by_index, families=families)


def _total_us(launch: KernelResult) -> float:
    """Return the time of all the script's calls of a launch, in its best configuration."""
    return launch.calls * (launch.least_us or 0.0)
