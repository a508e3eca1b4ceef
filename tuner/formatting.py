"""Times and configurations as text."""

import json
import math
from collections.abc import Mapping
from typing import TYPE_CHECKING

from collectors.records.config import CONFIG_KEYWORDS, UNSET_OPTIONS, Config
from collectors.records.sizes import ALIGNMENT, Sizes
from tuner.winners.rule import Bounds, Option

if TYPE_CHECKING:
    from tuner.results import Choice, Trial


def format_time(time_us: float | None) -> str:
    return "unknown" if time_us is None else f"{time_us:.1f} us" if time_us >= 100 else f"{time_us:.2f} us"


def format_cost(result: "Trial | Choice") -> str:
    time = format_time(result.time_us)
    return f"{result.energy_uj / 1000:.4g} mJ in {time}" if result.energy_uj else time


def format_config(config: Config) -> str:
    return " ".join(f"{name}={value}" for name, value in without_unset(config).items())


def triton_config(config: Config) -> str:
    """Python source to paste into an autotuner's list."""
    config = without_unset(config)
    constants = {name: value for name, value in config.items() if name not in CONFIG_KEYWORDS}
    keywords = "".join(f", {name}={value!r}" for name, value in config.items() if name in CONFIG_KEYWORDS)
    return f"triton.Config({python_dictionary(constants)}{keywords})"


def python_dictionary(values: Mapping[str, object]) -> str:
    entries = (f"{json.dumps(name)}: {value!r}" for name, value in values.items())
    return f"{{{', '.join(entries)}}}"


def format_sizes(sizes: Sizes) -> str:
    return ", ".join(f"{name}={size}" for name, size in sizes.items())


def format_region(spans: Mapping[str, Bounds], option: Option) -> str:
    """The sizes that reach a leaf of a rule, and pass the guards of its configuration."""

    def condition(name: str, span: Bounds, guard: Bounds) -> str:
        within = f"{max(span.low, guard.low)} <= {name} <= {min(span.high, guard.high)}"
        multiple = math.lcm(span.multiple_of, guard.multiple_of)
        within += f" and {name} % {ALIGNMENT} != 0" * span.ragged
        return within + f" and {name} % {multiple} == 0" * (multiple > 1)

    return " and ".join(condition(name, span, option.guards.get(name, span)) for name, span in spans.items())


def without_unset(config: Config) -> Config:
    return {name: value for name, value in config.items() if UNSET_OPTIONS.get(name) != value}
