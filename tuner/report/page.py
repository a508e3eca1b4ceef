"""Renders the result of `tuner run` as one web page, by filling the Jinja template `page.html`.

The page loads nothing from elsewhere, since its charts are embedded as images. Names and messages come from
the user's script, so every value is escaped. A family is the launches of a kernel that differ only in size.
"""

import re
from collections.abc import Mapping
from pathlib import Path

import jinja2

from tuner.formatting import (
    TIMING_LABELS,
    describe_profile,
    describe_program_gain,
    describe_transformations,
    format_config,
    format_cost,
    format_time,
    names_by_reason,
    status_label,
    triton_config,
)
from tuner.report.charts import family_charts, launch_charts
from tuner.report.families import families_in
from tuner.results import KernelResult, RunResult

TEMPLATE = Path(__file__).with_name("page.html")
MAX_CHARTED = 40
"""The most families that are shown, and the most launches that get charts as well as tables."""


def render(result: RunResult, about: Mapping[str, str], next_commands: Mapping[str, str]) -> str:
    """Return the page's HTML.

    `about` lists how the run was made: its command, date and versions. `next_commands` are by their purposes.
    """
    launches = result.kernels
    costliest_first = sorted(range(len(launches)), key=lambda index: _total_us(launches[index]), reverse=True)
    charts_by_index = {index: launch_charts(launches[index]) for index in costliest_first[:MAX_CHARTED]}
    families = [(family, family_charts(family)) for family in families_in(result)[:MAX_CHARTED]]

    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters |= {
        "time": format_time,
        "transformations": describe_transformations,
        "shapes": _shapes_in,
        "by_reason": names_by_reason,
        "status": status_label,
        "config": format_config,
        "cost": format_cost,
        "triton": triton_config,
    }
    environment.filters |= {"profile": describe_profile, "program_gain": describe_program_gain}
    template = environment.from_string(TEMPLATE.read_text(encoding="utf-8"))
    return template.render(
        run=result,
        timing=TIMING_LABELS[result.timing],
        about=about,
        next_commands=next_commands,
        charts=charts_by_index,
        families=families,
    )


def _shapes_in(signature: str) -> list[str]:
    """Split a launch's signature into its tensors, so that no line breaks within one."""
    return re.split(r"(?<=\],) ", signature)


def _total_us(launch: KernelResult) -> float:
    """Return the time of all the script's calls of a launch, in its best configuration."""
    return launch.calls * (launch.least_us or 0.0)
