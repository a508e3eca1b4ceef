"""Earlier results for the same kernel. They steer a search, and are never taken for its measurements."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from collectors.launch import Config, Launch
from surrogate.online import Prior, Recollection
from tuner.search.space import Space, distinct
from tuner.store import Timed

MOST_SEARCHES = 4
WINNERS_EACH = 3


@dataclass(frozen=True)
class Memory:
    recollections: tuple[Recollection, ...] = ()
    winners: tuple[Config, ...] = ()
    sources: tuple[str, ...] = ()
    """For people."""


def remember(results: Sequence[Timed], launch: Launch, space: Space, gpu: str, time_us: float) -> Memory:
    """Use the searches most like this one, whose own configuration is forecast to take `time_us`."""
    searches: dict[tuple[str, str, str], list[Timed]] = {}
    for each in results:
        if each.kernel == launch.kernel and _fits(each.config, launch, space):
            searches.setdefault((each.gpu, each.signature, each.search), []).append(each)

    def unlikeness(search: Sequence[Timed]) -> float:
        apart = abs(math.log(min(each.time_us for each in search) / time_us))
        return (search[0].signature != launch.signature) * (1 + apart) + (search[0].gpu != gpu)

    chosen = sorted(reversed(searches.values()), key=unlikeness)[:MOST_SEARCHES]
    own = {name: launch.settable[name] for name in space.values}

    def here(result: Timed) -> Config:
        return {name: result.config.get(name, value) for name, value in own.items()}

    recollections = [
        Recollection(
            np.array([space.coordinates(here(each)) for each in known]),
            np.log([each.time_us for each in known]),
            np.log([each.forecast_us or 0.0 for each in known]),
            Prior(),
        )
        for search in chosen
        if len(known := [each for each in search if each.forecast_us]) > 1
    ]
    fastest = (sorted(search, key=lambda each: each.time_us)[:WINNERS_EACH] for search in chosen)
    winners = distinct(here(each) for search in fastest for each in search if space.holds(here(each)))
    sources = dict.fromkeys(f"({search[0].signature}) on the {search[0].gpu}" for search in chosen)
    return Memory(tuple(recollections), tuple(winners), tuple(sources))


def _fits(config: Config, launch: Launch, space: Space) -> bool:
    """An edit may have added parameters, removed some, or changed their kind."""
    shared = [name for name in space.values if name in config]
    return bool(shared) and all(type(config[name]) is type(launch.settable[name]) for name in shared)
