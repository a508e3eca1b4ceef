"""Selects the winner of a finished search.

The fastest trial is not simply taken, since it may owe its time to noise, or hide a race. The baseline is the
best of the listed configurations, which are those that the script would time itself. The finalists are the
few best other trials. All of these are checked many times over, and then timed again in alternating rounds.
A finalist wins only if it beats the baseline by more than the noise.
"""

import math
import statistics
import time
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

from collectors.records.config import Config, config_key
from collectors.records.outcomes import Measurement, Status
from collectors.records.transformations import Transformed
from tuner.results import Choice, Trial
from tuner.search.loop import Search
from tuner.search.policy import measure_s
from tuner.search.pool import Candidate, CandidatePool

BASELINES = 2
"""The most listed configurations that are timed again."""
FINALISTS = 4
FINALIST_MARGIN = 1.05
"""A trial that costs more than this times the best of its kind is not timed again."""
MIN_GAIN = 0.01
"""A smaller gain in log cost never wins, however steady it is."""
STANDARD_ERRORS = 2.5
"""A gain must also be this many times its standard error."""
WANTED_LIST_RISK = 0.05
"""Listed configurations are timed until the chances that any other wins add up to this."""
MAX_LIST_RISK = 0.2
"""The most that the untimed listed configurations' chances of beating a served winner may add up to."""
MEASUREMENTS_PER_FINALIST = 4
"""Checking and timing a finalist again takes about as long as this many measurements."""
_DEVIATIONS_PER_MAD = 1.4826
"""A normal distribution's standard deviation, in median absolute deviations."""

_Rounds = Sequence[Trial | Measurement]
"""One configuration's result in each round of timing."""


@dataclass(frozen=True)
class Selection:
    """The baseline and the best configuration of one launch. Either is None if none worked."""

    baseline: Choice | None
    best: Choice | None
    note: str = ""
    """A sentence for the user, if the outcome needs one."""
    beats_list: bool = True
    """False if a listed configuration that was not timed may be faster, so that `best` must not be served."""
    bitwise: bool = False
    """Whether `best` gives the same bits as everything that the script itself may choose."""
    transformed: Transformed | None = None
    """What is faster still, if the kernel's code is transformed."""

    @staticmethod
    def nothing(note: str = "") -> "Selection":
        """Return the selection of a launch that has no result."""
        return Selection(baseline=None, best=None, note=note)

    @staticmethod
    def keeping(baseline: Choice, note: str) -> "Selection":
        """Return a selection in which the baseline stays the best."""
        return Selection(baseline=baseline, best=baseline, note=note)


def selection_time_s(pool: CandidatePool, listed: Sequence[Config]) -> float:
    """Forecast how long `select_winner` takes."""
    if not listed:
        return 0.0
    [baseline] = pool.add(listed[:1])
    return MEASUREMENTS_PER_FINALIST * (FINALISTS + 1) * measure_s(baseline, pool.method)


def select_winner(search: Search, listed: Sequence[Config], list_deadline: float = -math.inf) -> Selection:
    """Select the baseline and the winner from a search's trials, and say whether the winner may be served.

    Until `list_deadline`, a `time.monotonic()`, the listed configurations that may beat the winner are timed
    first, with what is left of the budget. The script's autotuner would time them all at each start.
    """
    while True:
        _time_threats(search, list_deadline)
        selection = _fastest(search, listed)
        if not _threats_to_time(search, list_deadline):  # The leader may have failed its final checks.
            break
    if not selection.best:
        return selection
    # The script's autotuner times its whole list, so a crash there is more likely ours than the kernel's.
    has_crashed = any(trial.status == Status.CRASH and trial.config in listed[1:] for trial in search.trials)
    beats_list = not (has_crashed or _threats(search, MAX_LIST_RISK))
    bitwise = is_bitwise(search, selection.best.config, listed)
    return replace(selection, bitwise=bitwise, beats_list=beats_list)


def _time_threats(search: Search, deadline: float) -> None:
    """Time listed configurations, one for each GPU at a time, until the rest are unlikely to win."""
    while threats := _threats_to_time(search, deadline):
        search.measure_listed(threats[: search.device.width], ahead=threats, deadline=deadline)
    search.pool.abandon(search.untimed_listed())


def _threats_to_time(search: Search, deadline: float) -> list[Candidate]:
    if time.monotonic() > deadline:
        return []
    return _threats(search, WANTED_LIST_RISK)[: search.budget_left]


def _threats(search: Search, risk: float) -> list[Candidate]:
    """Return the fewest untimed listed configurations that leave at most `risk`, likeliest first.

    One that the policy does not score, as it is outside the space for example, is always among them.
    """
    untimed = search.untimed_listed()
    if not untimed or not search.best() or search.pool.bitwise:  # Bits are compared with the whole list's.
        return untimed
    scored_chances = search.acquisition().chance_within(-MIN_GAIN)
    chances = {candidate: scored_chances.get(candidate, 1.0) for candidate in untimed}
    threats = sorted(untimed, key=chances.__getitem__, reverse=True)
    accepted_risk = 0.0
    while threats and accepted_risk + chances[threats[-1]] <= risk:
        accepted_risk += chances[threats.pop()]
    return threats


def is_bitwise(search: Search, config: Config, listed: Sequence[Config]) -> bool:
    """Return whether a configuration that worked gives the bits of all the listed ones."""
    listed_candidates = search.pool.add(listed)
    if search.untimed_listed():
        return False
    if any(search.pool.sums_in_another_order(candidate) for candidate in listed_candidates):
        return False
    return all(search.gives_script_bits(trial) for trial in search.best([config]))


def beats(challenger: Sequence[float], baseline: Sequence[float]) -> bool:
    """Return whether the median gain over paired rounds exceeds the noise, by median absolute deviation."""
    gains = [
        math.log(baseline_cost / challenger_cost)
        for challenger_cost, baseline_cost in zip(challenger, baseline, strict=True)
    ]
    if len(gains) == 1:  # A replay has one round and no noise.
        return gains[0] > 0
    median_gain = statistics.median(gains)
    deviation = _DEVIATIONS_PER_MAD * statistics.median(abs(gain - median_gain) for gain in gains)
    return median_gain > max(MIN_GAIN, STANDARD_ERRORS * deviation / math.sqrt(len(gains)))


def _fastest(search: Search, listed: Sequence[Config]) -> Selection:
    """Confirm the baselines and the finalists, time them again, and compare them."""
    baselines = _confirmed(search, search.best(listed), BASELINES)
    cost_limit = FINALIST_MARGIN * (baselines[0].cost or 0) if baselines else math.inf
    finalists = _confirmed(search, _rivals(search, listed, cost_limit), FINALISTS)
    trials = [*baselines, *finalists]
    if not trials:
        return Selection.nothing("No configuration that was tried works.")

    retimed = search.device.compare([trial.config for trial in trials])
    rounds: Sequence[_Rounds] = retimed if retimed else [[trial] for trial in trials]
    median_costs = [statistics.median(_costs(results)) for results in rounds]
    winner = median_costs.index(min(median_costs))
    winner_choice = _choice(trials[winner].config, rounds[winner])
    if not baselines:
        return _unless_script_is_faster(search, listed, winner_choice)
    baseline = median_costs.index(min(median_costs[: len(baselines)]))
    baseline_choice = _choice(trials[baseline].config, rounds[baseline])
    if winner == baseline:
        return Selection.keeping(baseline_choice, "Nothing beat the baseline, so it is kept.")
    if not beats(_costs(rounds[winner]), _costs(rounds[baseline])):
        return Selection.keeping(baseline_choice, "The best gain is within noise, so the baseline is kept.")
    return Selection(baseline=baseline_choice, best=winner_choice)


def _unless_script_is_faster(search: Search, listed: Sequence[Config], winner: Choice) -> Selection:
    """Select a winner that has no baseline, unless it fails to beat what the script runs.

    A kernel whose results vary from run to run may fail the final checks in the script's own configuration.
    """
    failed = [trial for trial in search.trials if trial.status == Status.WRONG_RESULT]
    script_configs = [trial.config for trial in failed if trial.config in listed][:BASELINES]
    if script_configs and (retimed := search.device.compare([winner.config, *script_configs])):
        winner_costs, *script_costs = map(_costs, retimed)
        if not all(beats(winner_costs, costs) for costs in script_costs):
            return Selection.nothing("The script's configuration failed the checks, and nothing beat it.")
    return Selection(baseline=None, best=winner)


def _rivals(search: Search, listed: Sequence[Config], cost_limit: float) -> list[Trial]:
    """Return the trials that may challenge the baseline, best first, with one for each distinct binary.

    A binary that a listed configuration also compiles to could win only by noise, and is left out.
    """
    seen_binaries = {_binary_of(search, trial) for trial in search.best(listed)}
    rivals = []
    for trial in search.best():
        binary = _binary_of(search, trial)
        if (trial.cost or 0) <= cost_limit and binary not in seen_binaries:
            seen_binaries.add(binary)
            rivals.append(trial)
    if search.pool.bitwise:
        return [trial for trial in rivals if search.gives_script_bits(trial)]
    return rivals


def _binary_of(search: Search, trial: Trial) -> Hashable:
    """Return the digest of a trial's binary, or else a key of its configuration."""
    [candidate] = search.pool.add([trial.config])
    if candidate.build and candidate.build.digest:
        return candidate.build.digest
    return config_key(trial.config)


def _confirmed(search: Search, trials: Sequence[Trial], count: int) -> list[Trial]:
    """Return up to `count` of the best trials that pass repeated output checks. Failures are recorded."""
    passed: list[Trial] = []
    for trial in trials:
        is_far_behind = passed and (trial.cost or 0) > FINALIST_MARGIN * (passed[0].cost or 0)
        if len(passed) == count or is_far_behind:
            break
        if search.confirm(trial).status == Status.OK:
            passed.append(trial)
    return passed


def _costs(rounds: _Rounds) -> list[float]:
    return [result.energy_uj or result.time_us or 0.0 for result in rounds]


def _choice(config: Config, rounds: _Rounds) -> Choice:
    """Sum up the rounds. Another process on the GPU only ever adds time, so then the fastest round counts."""
    contended = any(isinstance(result, Measurement) and result.contended for result in rounds)
    times_us = [result.time_us or 0.0 for result in rounds]
    time_us = min(times_us) if contended else statistics.median(times_us)
    energy_uj = statistics.median(result.energy_uj or 0.0 for result in rounds)
    return Choice(config, time_us, measured=True, energy_uj=energy_uj or None, contended=contended)
