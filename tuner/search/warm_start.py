"""Earlier results for the same kernel. They steer a search, and are never taken for its measurements."""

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


@dataclass(frozen=True)
class WarmStart:
    past_searches: tuple[PastSearch, ...] = ()
    winners: tuple[Config, ...] = ()
    sources: tuple[str, ...] = ()
    """A description of each earlier search, for the user."""


def warm_start_from(
    results: Sequence[StoredTime], launch: Launch, space: Space, gpu: str, time_us: float
) -> WarmStart:
    """Start from the searches most like this launch, whose baseline is forecast to take `time_us`."""
    searches: dict[tuple[str, str, str], list[StoredTime]] = {}
    for stored in results:
        if stored.kernel == launch.kernel and _compatible(stored.config, launch, space):
            searches.setdefault((stored.gpu, stored.signature, stored.search), []).append(stored)

    def distance(search: Sequence[StoredTime]) -> float:
        apart = abs(math.log(min(result.time_us for result in search) / time_us))
        return (search[0].signature != launch.signature) * (1 + apart) + (search[0].gpu != gpu)

    chosen = sorted(reversed(searches.values()), key=distance)[:MAX_SEARCHES]
    defaults = {name: launch.settable[name] for name in space.values}

    def in_this_space(result: StoredTime) -> Config:
        return {name: result.config.get(name, value) for name, value in defaults.items()}

    past_searches = [
        PastSearch(
            np.array([space.coordinates(in_this_space(result)) for result in known]),
            np.log([result.time_us for result in known]),
            np.log([result.forecast_us or 0.0 for result in known]),
            Prior(),
        )
        for search in chosen
        if len(known := [result for result in search if result.forecast_us]) > 1
    ]
    fastest = (sorted(search, key=lambda result: result.time_us)[:WINNERS_PER_SEARCH] for search in chosen)
    configs = (in_this_space(result) for search in fastest for result in search)
    winners = distinct(filter(space.contains, configs))
    sources = dict.fromkeys(f"({search[0].signature}) on the {search[0].gpu}" for search in chosen)
    return WarmStart(tuple(past_searches), tuple(winners), tuple(sources))


def _compatible(config: Config, launch: Launch, space: Space) -> bool:
    """Whether a stored configuration still applies, after edits that may have changed the parameters."""
    shared = [name for name in space.values if name in config]
    return bool(shared) and all(type(config[name]) is type(launch.settable[name]) for name in shared)
