"""Writes the prompts that ask a language model to forecast a candidate's speed-up over a reference.

The model answers with a letter, which stands for failure or for a bin of speed-up. The system prompt lists
the letters. It never changes and comes first, so that providers can cache it. `about_config` is terse because
small models are fine-tuned on it, and `with_details` extends it for larger ones. Any change to a prompt's
text voids the cached replies.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from collectors.records.config import Config
from surrogate.llm.outcomes import EDGES, FAILURE, LETTERS, outcome_of
from surrogate.model.forecast import Forecast

MAX_NEIGHBOURS = 2
"""How many measured configurations that resemble the candidate are shown."""
MAX_SOURCE_CHARACTERS = 6000
SHOWN_LIMITS = 4


def _legend() -> str:
    """List what each letter means, as in `A fails, B <.25, C <.5`, up to `M more`."""
    meanings = [f"{LETTERS[FAILURE]} fails"]
    for letter, upper_edge in zip(LETTERS[1:-1], EDGES, strict=True):
        meanings.append(f"{letter} <{str(upper_edge).removeprefix('0')}")
    meanings.append(f"{LETTERS[-1]} more")
    return ", ".join(meanings)


SYSTEM = f"Forecast a GPU kernel's speed-up over a reference: {_legend()}."
FOR_A_LETTER = "Answer with one letter."
FOR_PROBABILITIES = (
    'Answer only with a JSON object of the letters\' probabilities, like {"G": 0.7, "H": 0.3}.'
)


@dataclass(frozen=True)
class ConfigSummary:
    """A kernel's configuration, what the analytical model says of it, and its measured time."""

    config: Config
    forecast: Forecast
    time_us: float | None = None
    """None if the configuration failed, or has not been measured."""


def about_config(
    gpu: str, reference: ConfigSummary, candidate: ConfigSummary, measured: Sequence[ConfigSummary]
) -> str:
    """Write the prompt that compares a candidate configuration with a reference that has been measured.

    It shows how the analytical model fared on those of `measured` that differ least from the candidate.
    """
    assert reference.time_us

    def analytical_letter(summary: ConfigSummary) -> str:
        return LETTERS[outcome_of(reference.forecast.analytical_us / summary.forecast.analytical_us)]

    lines = [
        f"{gpu}. Reference:{_format_config(reference.config)}; {_bottlenecks(reference.forecast)}",
        f"Candidate:{_format_config(_changes(candidate, reference))}; {_bottlenecks(candidate.forecast)}",
    ]
    others = [summary for summary in measured if summary.config not in (reference.config, candidate.config)]
    others.sort(key=lambda summary: len(_changes(summary, candidate)))
    for neighbour in others[:MAX_NEIGHBOURS]:
        speed_up = reference.time_us / neighbour.time_us if neighbour.time_us else None
        lines.append(
            f"With{_format_config(_changes(neighbour, candidate))}: model {analytical_letter(neighbour)}, "
            f"measured {LETTERS[outcome_of(speed_up)]}"
        )
    lines.append(f"For the candidate: model {analytical_letter(candidate)}")
    return "\n".join(lines)


def with_details(prompt: str, launch: str, reference: ConfigSummary, candidate: ConfigSummary) -> str:
    """Add a description of the launch, and both forecasts in numbers, to a prompt from `about_config`."""
    lines = [launch, prompt, f"The reference was measured at {reference.time_us:.3g} us."]
    for title, summary in (("reference", reference), ("candidate", candidate)):
        forecast = summary.forecast
        lines.append(f"A model puts the {title} at {forecast.time_us:.3g} us: {longest_limits(forecast)}.")
    return "\n".join(lines)


def longest_limits(forecast: Forecast) -> str:
    """List the resources that need the most time, as in `dram 26.2 us, l2 15.5 us`."""
    longest = sorted(forecast.limits_us.items(), key=lambda limit: -limit[1])[:SHOWN_LIMITS]
    return ", ".join(f"{name} {time_us:.3g} us" for name, time_us in longest)


def about_scripts(gpu: str, sources: Sequence[str], times_us: Sequence[float | None]) -> str:
    """Write the prompt that compares two scripts, given with their forecast times, reference first."""
    lines = [f"{gpu}. A wrong result is a failure."]
    for title, source, time_us in zip(("Reference", "Candidate"), sources, times_us, strict=True):
        time = f"{time_us:.1f} us" if time_us else "an unknown time"
        lines.append(f"{title}, which a model puts at {time}:")
        lines.append(f"```python\n{source[:MAX_SOURCE_CHARACTERS]}\n```")
    return "\n".join(lines)


def _changes(summary: ConfigSummary, base: ConfigSummary) -> Config:
    """Return the settings in which a configuration differs from `base`."""
    return {name: value for name, value in summary.config.items() if base.config.get(name) != value}


def _format_config(config: Config) -> str:
    """Write each setting after a space, as in ` block_m=64 warps=4`."""
    return "".join(f" {name.removeprefix('num_').lower()}={value}" for name, value in config.items())


def _bottlenecks(forecast: Forecast) -> str:
    """Name the two resources that need the most time, and any trouble that the analytical model foresees."""
    first, second, *_ = sorted(forecast.limits_us, key=lambda name: forecast.limits_us[name], reverse=True)
    remarks = [f"bound by {first} then {second}"]
    if forecast.facts.spill_bytes:
        remarks.append("spills")
    if forecast.exceeded:
        remarks.append("may not fit")
    return ", ".join(remarks)
