"""Forecasts what a block size that stays frozen for the host's sake may be costing."""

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
LEAST_COST = 0.05


def frozen_cost_notes(pool: CandidatePool, best: Config, names: Sequence[str]) -> list[str]:
    """A sentence for each one that the host divides by. It is forecast as if the host had followed."""
    source, notes = HostSource.of(pool.launch), []
    for name in names:
        block = pool.launch.constants.get(name)
        if type(block) is int and name not in pool.launch.derived and source and source.divides_by(name):
            value, ratio = _best_value(pool, best, name, block)
            if ratio < 1 - LEAST_COST:
                gain = f"a predicted {100 * (1 - ratio):.0f}% less time"
                notes.append(f"If the host could follow, {name}={value} would take {gain} in this kernel.")
    return notes


def _best_value(pool: CandidatePool, best: Config, name: str, block: int) -> tuple[int, float]:
    """And its time as a share of that with the script's value. Each gets its best number of warps."""
    launch = pool.launch.with_details(grid_terms=guessed_terms(pool.launch, name))
    values = [block, *(int(block * factor) for factor in FACTORS if block * factor >= 1)]
    analyses = pool.compiler.analyse(launch, [{**tiling_of(best), name: value} for value in values])
    own, warps = analyses[0].workload, pool.space.values.get("num_warps", (launch.options["num_warps"],))
    cases: list[tuple[int, Case]] = [
        (value, (analysis.workload, options_of({**launch.options, **best, "num_warps": count}), None))
        for value, analysis in zip(values, analyses, strict=True)
        if own and analysis.workload and (value == block or _retiles(own, analysis.workload))
        for count in warps
    ]
    forecasts = pool.model.forecast([case for _, case in cases], pool.gpu)
    times_us = sorted(
        (found.time_us, value)
        for (value, _), found in zip(cases, forecasts, strict=True)
        if not found.exceeded
    )
    own_us = next((time_us for time_us, value in times_us if value == block), None)
    return (times_us[0][1], times_us[0][0] / own_us) if own_us else (block, 1.0)


def _retiles(own: Workload, other: Workload) -> bool:
    """The host also divides by strides and lengths, and changing those only makes the problem smaller."""
    return tile_shapes(other) != tile_shapes(own) and not less_read(own.footprint, other.footprint)
