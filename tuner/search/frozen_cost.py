"""Forecasts what a frozen block size may be costing, to tell the user whether freeing it is worth an edit.

A block size is frozen, and so not tuned, if the host's code computes the grid from it in a way that we cannot
follow. Here the grid is guessed to divide by the block size, and other values are forecast on that guess.
Nothing is run on the guess: the result is only a note.
"""

from collections.abc import Sequence

from collectors.records.config import Config, options_of
from collectors.source.host_function import HostSource
from perfmodel.analysis.footprint import less_read
from perfmodel.estimate import Case
from perfmodel.workload import Workload
from tuner.backends.triton.grid_terms import guessed_terms
from tuner.backends.triton.probes import tile_shapes
from tuner.search.pool import CandidatePool
from tuner.space.space import tiling_of

FACTORS = (0.25, 0.5, 2, 4, 8)
"""The multiples of the script's value that are forecast."""
LEAST_COST = 0.05
"""A smaller share of the time is not worth a note."""


def frozen_cost_notes(pool: CandidatePool, best: Config, frozen_names: Sequence[str]) -> list[str]:
    """Return a sentence for each frozen constant that the host divides by, if another value is faster."""
    launch = pool.launch
    host_source = HostSource.of(launch)
    notes = []
    for name in frozen_names:
        script_value = launch.constants.get(name)
        if type(script_value) is not int or name in launch.derived:
            continue
        if not (host_source and host_source.divides_by(name)):
            continue
        value, time_share = _best_value(pool, best, name, script_value)
        if time_share < 1 - LEAST_COST:
            gain = f"a predicted {100 * (1 - time_share):.0f}% less time"
            condition = "if the code that launches the kernel were changed to suit it"
            notes.append(f"{name}={value} would take {gain}, {condition}.")
    return notes


def _best_value(pool: CandidatePool, best: Config, name: str, script_value: int) -> tuple[int, float]:
    """Return a block size's fastest value, and that value's time as a share of the script's value's time."""
    times_us = _times_by_value_us(pool, best, name, script_value)
    if script_value not in times_us:
        return script_value, 1.0
    fastest = min(sorted(times_us), key=lambda value: times_us[value])
    return fastest, times_us[fastest] / times_us[script_value]


def _times_by_value_us(pool: CandidatePool, best: Config, name: str, script_value: int) -> dict[int, float]:
    """Forecast the best configuration with several values of one block size, each at its best warp count."""
    launch = pool.launch.with_details(grid_terms=guessed_terms(pool.launch, name))
    values = [script_value, *(int(script_value * factor) for factor in FACTORS if script_value * factor >= 1)]
    analyses = pool.compiler.analyse(launch, [{**tiling_of(best), name: value} for value in values])
    script_workload = analyses[0].workload
    if not script_workload:
        return {}
    warp_counts = pool.space.values.get("num_warps", (launch.options["num_warps"],))
    case_values = []
    cases: list[Case] = []
    for value, analysis in zip(values, analyses, strict=True):
        workload = analysis.workload
        if workload and (value == script_value or _only_retiles(script_workload, workload)):
            for warps in warp_counts:
                case_values.append(value)
                cases.append((workload, options_of({**launch.options, **best, "num_warps": warps}), None))

    times_us: dict[int, float] = {}
    for value, forecast in zip(case_values, pool.model.forecast(cases, pool.gpu), strict=True):
        if not forecast.exceeded:
            times_us[value] = min(forecast.time_us, times_us.get(value, forecast.time_us))
    return times_us


def _only_retiles(script_workload: Workload, other: Workload) -> bool:
    """Return whether another value changes the tiles and still reads as much.

    The host also divides by strides and lengths, and changing those only makes the problem smaller.
    """
    has_other_tiles = tile_shapes(other) != tile_shapes(script_workload)
    return has_other_tiles and not less_read(script_workload.footprint, other.footprint)
