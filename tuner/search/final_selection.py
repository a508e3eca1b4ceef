"""Selects the winner: checks the best trials for races, and re-times them against the baseline."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace

from collectors.records.config import Config, config_key
from collectors.records.outcomes import Measurement, Status
from tuner.results import Choice, Trial
from tuner.search.loop import Search
from tuner.search.policy import measure_s
from tuner.search.pool import CandidatePool

FINALISTS = 4
FINALIST_MARGIN = 1.05
MIN_GAIN = 0.01
STANDARD_ERRORS = 2.5
MAX_LIST_RISK = 0.2
"""The most that the untimed listed configurations' chances of beating a served winner may add up to."""


@dataclass(frozen=True)
class Selection:
    baseline: Choice | None
    best: Choice | None
    note: str = ""
    beats_list: bool = True
    """False if a listed configuration that was not timed may be faster, so that `best` must not be served."""
    bitwise: bool = False
    """Whether `best` gives the same bits as everything that the script itself may choose."""


def selection_time_s(pool: CandidatePool, listed: Sequence[Config]) -> float:
    """A forecast of how long `select_winner` takes."""
    one_s = min((measure_s(candidate, pool.method) for candidate in pool.add(listed[:1])), default=0.0)
    return 4 * (FINALISTS + 1) * one_s


def select_winner(search: Search, listed: Sequence[Config], many_shapes: bool = False) -> Selection:
    """The baseline is the best of `listed`, and stays the winner unless a finalist beats it beyond noise.

    The best of a part of the list is worth serving only to `many_shapes`, which it spares their autotuning.
    """
    selection = _fastest(search, listed)
    selection = replace(
        selection, bitwise=bool(selection.best and is_bitwise(search, selection.best.config, listed))
    )
    if not (selection.best and (untimed := search.untimed_listed())):
        return selection
    chances = search.acquisition().chance_within(-MIN_GAIN)
    risk = sum(chances.get(candidate, 0.0) for candidate in untimed)
    worthwhile = many_shapes or selection.best.config not in listed
    return replace(selection, beats_list=worthwhile and risk <= MAX_LIST_RISK)


def is_bitwise(search: Search, config: Config, listed: Sequence[Config]) -> bool:
    """Return whether a configuration that worked gives the bits of all the listed ones."""
    candidates = search.pool.add(listed)
    if search.untimed_listed() or any(map(search.pool.sums_in_another_order, candidates)):
        return False
    return all(map(search.gives_script_bits, search.best([config])))


def _fastest(search: Search, listed: Sequence[Config]) -> Selection:
    def binary(trial: Trial) -> object:
        build = search.pool.add([trial.config])[0].build
        return (build and build.digest) or config_key(trial.config)

    baselines = _confirmed(search, search.best(listed), 2)
    limit = FINALIST_MARGIN * (baselines[0].cost or 0) if baselines else math.inf
    seen, rivals = set(map(binary, search.best(listed))), []
    for trial in search.best():
        if (trial.cost or 0) <= limit and (digest := binary(trial)) not in seen:
            seen.add(digest)
            rivals.append(trial)
    if search.pool.bitwise:
        rivals = [trial for trial in rivals if search.gives_script_bits(trial)]
    finalists = _confirmed(search, rivals, FINALISTS)
    trials = [*baselines, *finalists]
    if not trials:
        return Selection(None, None, "No configuration that was tried works.")
    retimed = search.device.compare([trial.config for trial in trials])
    results: Sequence[Sequence[Trial | Measurement]] = retimed if retimed else [[trial] for trial in trials]
    costs = [[result.energy_uj or result.time_us or 0.0 for result in rounds] for rounds in results]
    choices = [_choice(trial.config, rounds) for trial, rounds in zip(trials, results, strict=True)]
    medians = [statistics.median(rounds) for rounds in costs]
    winner = medians.index(min(medians))
    if not baselines:
        return Selection(None, choices[winner])
    baseline = medians.index(min(medians[: len(baselines)]))
    kept = choices[baseline]
    if winner == baseline:
        return Selection(kept, kept, "Nothing beat the baseline, so it is kept.")
    if not beats(costs[winner], costs[baseline]):
        return Selection(kept, kept, "The best gain is within noise, so the baseline is kept.")
    return Selection(kept, choices[winner])


def _choice(config: Config, rounds: Sequence[Trial | Measurement]) -> Choice:
    time_us = statistics.median(result.time_us or 0.0 for result in rounds)
    energy_uj = statistics.median(result.energy_uj or 0.0 for result in rounds)
    return Choice(config, time_us, True, energy_uj=energy_uj or None)


def beats(challenger: Sequence[float], baseline: Sequence[float]) -> bool:
    """Whether the median gain over paired rounds exceeds noise, estimated by median absolute deviation."""
    gains = [math.log(theirs / ours) for ours, theirs in zip(challenger, baseline, strict=True)]
    if len(gains) == 1:  # A replay has one round and no noise.
        return gains[0] > 0
    middle = statistics.median(gains)
    deviation = 1.4826 * statistics.median(abs(gain - middle) for gain in gains)
    return middle > max(MIN_GAIN, STANDARD_ERRORS * deviation / math.sqrt(len(gains)))


def _confirmed(search: Search, trials: Sequence[Trial], count: int) -> list[Trial]:
    """Up to `count` trials, best first, that pass repeated output checks. Failures are recorded."""
    passed: list[Trial] = []
    for trial in trials:
        if len(passed) == count or (passed and (trial.cost or 0) > FINALIST_MARGIN * (passed[0].cost or 0)):
            break
        if search.confirm(trial).status == Status.OK:
            passed.append(trial)
    return passed
