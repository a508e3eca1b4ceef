"""Settles the winner: checks the finalists for races, and re-times them against the baseline."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from collectors.launch import Config, Measurement, Status
from tuner.results import Choice, Trial
from tuner.search.loop import Search
from tuner.search.policy import measure_s
from tuner.search.pool import Pool

FINALISTS = 4
FINALIST_MARGIN = 1.05
MIN_GAIN = 0.01
STANDARD_ERRORS = 2.5


@dataclass(frozen=True)
class Selection:
    baseline: Choice | None
    best: Choice | None
    note: str = ""


def selection_time_s(pool: Pool, own: Sequence[Config]) -> float:
    """A forecast of how long `select_winner` takes."""
    each_s = min((measure_s(candidate, pool.method) for candidate in pool.add(own[:1])), default=0.0)
    return 4 * (FINALISTS + 1) * each_s


def select_winner(search: Search, own: Sequence[Config]) -> Selection:
    baselines = _confirmed(search, own, 2)
    finalists = [trial for trial in _confirmed(search, None, FINALISTS) if trial not in baselines]
    entrants = [*baselines, *finalists]
    if not entrants:
        return Selection(None, None, "No configuration that was tried works.")
    results: list[Sequence[Trial | Measurement]] = [[trial] for trial in entrants]
    results[:] = search.device.compare([trial.config for trial in entrants]) or results
    rounds = [[result.energy_uj or result.time_us or 0.0 for result in own] for own in results]
    choices = [_choice(trial.config, own) for trial, own in zip(entrants, results, strict=True)]

    def fastest(count: int) -> int:
        return min(range(count), key=lambda index: statistics.median(rounds[index]))

    winner = fastest(len(entrants))
    if not baselines:
        return Selection(None, choices[winner])
    baseline = fastest(len(baselines))
    if winner == baseline:
        return Selection(choices[baseline], choices[baseline], "Nothing beat the baseline, so it is kept.")
    if not beats(rounds[winner], rounds[baseline]):
        return Selection(
            choices[baseline], choices[baseline], "The best gain is within noise, so the baseline is kept."
        )
    return Selection(choices[baseline], choices[winner])


def _choice(config: Config, rounds: Sequence[Trial | Measurement]) -> Choice:
    time_us = statistics.median(result.time_us or 0.0 for result in rounds)
    return Choice(
        config,
        time_us,
        True,
        energy_uj=statistics.median(result.energy_uj or 0.0 for result in rounds) or None,
    )


def beats(challenger: Sequence[float], baseline: Sequence[float]) -> bool:
    """Compare costs from the same rounds. A recording has one round and no noise."""
    gains = [math.log(theirs / ours) for ours, theirs in zip(challenger, baseline, strict=True)]
    if len(gains) == 1:
        return gains[0] > 0
    middle = statistics.median(gains)
    deviation = 1.4826 * statistics.median(abs(gain - middle) for gain in gains)
    return middle > max(MIN_GAIN, STANDARD_ERRORS * deviation / math.sqrt(len(gains)))


def _confirmed(search: Search, among: Sequence[Config] | None, count: int) -> list[Trial]:
    """The best few that pass repeated checks."""
    passed: list[Trial] = []
    for trial in search.best(among):
        if len(passed) == count or (passed and (trial.cost or 0) > FINALIST_MARGIN * (passed[0].cost or 0)):
            break
        outcome = search.device.confirm(trial.config)
        if outcome.status == Status.OK:
            passed.append(trial)
        else:
            search.amend(trial, outcome)
    return passed
