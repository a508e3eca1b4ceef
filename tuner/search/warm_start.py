"""Lets a search start from earlier searches of the same kernel, at other shapes or on other GPUs.

The few most similar searches are used in two ways. Their fastest configurations are offered as candidates.
And the errors of their forecasts are given to the optimizer, which expects a part of each error to recur.
Their times only steer the search, and are never taken for its measurements.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from collectors.records.config import Config
from collectors.records.launch import Launch
from surrogate.model.gaussian_process import PastSearch, Prior
from tuner.space.space import Space, distinct
from tuner.store.database import StoredTime

MAX_SEARCHES = 4
WINNERS_PER_SEARCH = 3

_StoredSearch = list[StoredTime]
"""The times that one earlier search measured, all on one GPU and with the same tensors."""


@dataclass(frozen=True)
class WarmStart:
    """The hints that earlier searches give a new one. The default has none."""

    past_searches: tuple[PastSearch, ...] = ()
    """The forecast errors of each earlier search."""
    winners: tuple[Config, ...] = ()
    """The fastest configurations of the earlier searches that are in the new search's space."""
    sources: tuple[str, ...] = ()
    """A description of each earlier search, for the user."""


def warm_start_from(
    results: Sequence[StoredTime], launch: Launch, space: Space, gpu: str, time_us: float
) -> WarmStart:
    """Start from the searches most like this launch on `gpu`, where it is forecast to take `time_us`."""
    searches = _most_similar(_searches_of_kernel(results, launch, space), launch, gpu, time_us)
    script_config = {name: launch.settable[name] for name in space.values}
    past_searches = []
    winners = []
    for search in searches:
        with_forecast = [result for result in search if result.forecast_us]
        if len(with_forecast) > 1:
            past_searches.append(_forecast_errors(with_forecast, space, script_config))
        fastest = sorted(search, key=lambda result: result.time_us)[:WINNERS_PER_SEARCH]
        winners += [_fitted(result.config, script_config) for result in fastest]
    sources = dict.fromkeys(f"({search[0].signature}) on the {search[0].gpu}" for search in searches)
    return WarmStart(
        past_searches=tuple(past_searches),
        winners=tuple(distinct(config for config in winners if space.contains(config))),
        sources=tuple(sources),
    )


def _searches_of_kernel(results: Sequence[StoredTime], launch: Launch, space: Space) -> list[_StoredSearch]:
    """Group the usable times of a launch's kernel by the search that measured them, oldest first."""
    searches: dict[tuple[str, str, str], _StoredSearch] = {}
    for result in results:
        if result.kernel == launch.kernel and _still_applies(result.config, launch, space):
            searches.setdefault((result.gpu, result.signature, result.search), []).append(result)
    return list(searches.values())


def _still_applies(config: Config, launch: Launch, space: Space) -> bool:
    """Return whether a stored configuration fits the kernel, whose parameters may have been edited since."""
    shared = [name for name in space.values if name in config]
    return bool(shared) and all(type(config[name]) is type(launch.settable[name]) for name in shared)


def _most_similar(
    searches: Sequence[_StoredSearch], launch: Launch, gpu: str, time_us: float
) -> list[_StoredSearch]:
    """Prefer searches with the same tensors or a like time, and on the same GPU. Ties go to the newest."""

    def distance(search: _StoredSearch) -> float:
        total = 0.0
        if search[0].signature != launch.signature:
            best_us = min(result.time_us for result in search)
            total += 1 + abs(math.log(best_us / time_us))
        if search[0].gpu != gpu:
            total += 1
        return total

    return sorted(reversed(searches), key=distance)[:MAX_SEARCHES]


def _forecast_errors(results: Sequence[StoredTime], space: Space, script_config: Config) -> PastSearch:
    coordinates = [space.coordinates(_fitted(result.config, script_config)) for result in results]
    log_times = np.log([result.time_us for result in results])
    log_forecasts = np.log([result.forecast_us or 0.0 for result in results])
    return PastSearch(np.array(coordinates), log_times, log_forecasts, Prior())


def _fitted(stored: Config, script_config: Config) -> Config:
    """Give a stored configuration the parameters of this search. A missing one takes the script's value."""
    return {name: stored.get(name, value) for name, value in script_config.items()}
