"""The forecaster's prompts. The part that never changes comes first, so that providers can cache it."""

from collections.abc import Sequence
from dataclasses import dataclass

from collectors.records.config import Config
from surrogate.llm.outcomes import EDGES, LETTERS, outcome_of
from surrogate.model.forecast import Forecast

MAX_NEIGHBOURS = 2
MAX_SOURCE_CHARACTERS = 6000
_BINS = [f"{letter} <{edge}".replace("<0.", "<.") for letter, edge in zip(LETTERS[1:], EDGES, strict=False)]
_LEGEND = ", ".join([f"{LETTERS[0]} fails", *_BINS, f"{LETTERS[-1]} more"])
SYSTEM = f"Forecast a GPU kernel's speed-up over a reference: {_LEGEND}."
FOR_A_LETTER = "Answer with one letter."
FOR_PROBABILITIES = (
    'Answer only with a JSON object of the letters\' probabilities, like {"G": 0.7, "H": 0.3}.'
)


@dataclass(frozen=True)
class ConfigSummary:
    """A configuration, what the analytical model says of it, and its time if it has been measured."""

    config: Config
    forecast: Forecast
    time_us: float | None = None


def about_config(
    gpu: str, reference: ConfigSummary, candidate: ConfigSummary, measured: Sequence[ConfigSummary]
) -> str:
    """The prompt that compares a candidate with a reference, showing the most similar of `measured`."""
    assert reference.time_us

    def guess(case: ConfigSummary) -> str:
        return LETTERS[outcome_of(reference.forecast.analytical_us / case.forecast.analytical_us)]

    others = (case for case in measured if case.config not in (reference.config, candidate.config))
    nearest = sorted(others, key=lambda case: len(_changes(case, candidate)))[:MAX_NEIGHBOURS]
    lines = [
        f"{gpu}. Reference:{_format_config(reference.config)}; {_breakdown(reference.forecast)}",
        f"Candidate:{_format_config(_changes(candidate, reference))}; {_breakdown(candidate.forecast)}",
        *(
            f"With{_format_config(_changes(case, candidate))}: model {guess(case)}, "
            f"measured {LETTERS[outcome_of(case.time_us and reference.time_us / case.time_us)]}"
            for case in nearest
        ),
        f"For the candidate: model {guess(candidate)}",
    ]
    return "\n".join(lines)


def about_scripts(gpu: str, sources: Sequence[str], times_us: Sequence[float | None]) -> str:
    """The prompt comparing two scripts. `sources` and the forecast `times_us` list the reference first."""
    parts = (
        f"{title}, which a model puts at {f'{time_us:.1f} us' if time_us else 'an unknown time'}:\n"
        f"```python\n{source[:MAX_SOURCE_CHARACTERS]}\n```"
        for title, source, time_us in zip(("Reference", "Candidate"), sources, times_us, strict=True)
    )
    return "\n".join([f"{gpu}. A wrong result is a failure.", *parts])


def _changes(case: ConfigSummary, base: ConfigSummary) -> Config:
    return {name: value for name, value in case.config.items() if base.config.get(name) != value}


def _format_config(config: Config) -> str:
    return "".join(f" {name.removeprefix('num_').lower()}={value}" for name, value in config.items())


def _breakdown(forecast: Forecast) -> str:
    first, second = sorted(forecast.limits_us, key=lambda name: -forecast.limits_us[name])[:2]
    troubles = [*["spills"] * bool(forecast.facts.spill_bytes), *["may not fit"] * bool(forecast.exceeded)]
    return ", ".join([f"bound by {first} then {second}", *troubles])
