"""The configurations that a search may try. A space is sampled, and listed only if it is small."""

import itertools
import math
import random
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeVar

from collectors.launch import Config, Launch, Setting, config_key, without_zero_cap
from tuner.space.constraints import Constraint

OPTIONS = ("num_warps", "num_stages", "maxnreg", "waves_per_eu", "matrix_instr_nonkdim", "kpack", "num_ctas")
"""Compiler options. They leave the IR unchanged, so one analysis serves all their combinations."""
MAX_VALUES = 100_000
MAX_VARIANTS, SAMPLED_VARIANTS = 48, 20
"""Combinations of options for each tiling: all, or a sample, from which the leaders' steps reach the rest."""
SHORT_LIST = 20
"""Configurations that differ only along longer lists of values are much alike, and are called twins."""
_MAX_TRIES, _MAX_KINDS = 1024, 16

Configured = TypeVar("Configured", bound=Any)
"""A dataclass with a `config`."""
Values = Mapping[str, tuple[Setting, ...]]


@dataclass(frozen=True)
class Space:
    values: Values
    frozen: Mapping[str, str] = field(default_factory=dict)
    """Why each of the kernel's other constants is left alone."""
    overridden: frozenset[str] = frozenset()
    """The parameters whose values the user chose."""
    inert: Config = field(default_factory=dict)
    """Options whose values all give the same binary, with the one value that is tried."""
    resting: Config = field(default_factory=dict)
    """Options that seldom help, with the value that they keep in all but steps from the leaders."""
    plausible: Callable[[Config], bool] = lambda tiling: True
    """A quick test that spares analysing tiles of absurd size."""
    constraints: tuple[Constraint, ...] = ()

    @property
    def tiling_values(self) -> Values:
        return {name: values for name, values in self.values.items() if name not in OPTIONS}

    def tilings(self, most: int, seed: str = "") -> list[Config]:
        """All of them, or a sample if there are more than `most`."""
        return self.some(self.tiling_values, most, seed, self.plausible)

    def expand(self, tiling: Config) -> list[Config]:
        """The tiling with its combinations of compiler options."""
        fixed = {name: (value,) for name, value in {**tiling, **self.inert, **self.resting}.items()}
        values = {**self.values, **fixed}
        most = MAX_VARIANTS if combinations(values) <= MAX_VARIANTS else SAMPLED_VARIANTS
        return self.some(values, most, repr(config_key(tiling)))

    def some(
        self, values: Values, most: int, seed: str, wanted: Callable[[Config], bool] = lambda config: True
    ) -> list[Config]:
        """Up to `most` combinations of `values` that meet the constraints."""
        chance = random.Random(seed)
        if combinations(values) <= 8 * most:
            every = (dict(zip(values, row, strict=True)) for row in itertools.product(*values.values()))
            found: list[Config] = [config for config in every if self.allows(config) and wanted(config)]
            return found if len(found) <= most else chance.sample(found, most)
        drawn = (config for _ in range(8 * most) if (config := self._draw(values, chance)) and wanted(config))
        return distinct(itertools.islice(drawn, most))

    def neighbours(self, config: Config, longest: int = MAX_VALUES) -> list[Config]:
        """A step away in one parameter that has at most `longest` values. A long list has long steps too."""
        found: list[Config] = []
        for name in (name for name in config if name not in self.inert and len(self.values[name]) <= longest):
            values, at = self.values[name], self._places[name].get(config[name], 0)
            strides = {max(1, len(values) // parts) for parts in (8, 64, len(values))}
            places = sorted(at + side * stride for stride in strides for side in (-1, 1))
            found += [{**config, name: values[place]} for place in places if 0 <= place < len(values)]
        return [config for config in found if self.holds(config) and self.plausible(config)]

    def twin_key(self, config: Config) -> tuple[Setting, ...]:
        return tuple(config[name] for name, values in self.values.items() if len(values) <= SHORT_LIST)

    def holds(self, config: Config) -> bool:
        listed = all(value in self._places.get(name, ()) for name, value in config.items())
        return listed and self.allows(config)

    def allows(self, config: Config) -> bool:
        """Of a partial configuration, only the constraints that it has the values for are asked."""
        return all(
            constraint.holds(config) for constraint in self.constraints if constraint.names <= config.keys()
        )

    def launchable(self, record: Configured) -> Configured:
        """A record for the user has no `maxnreg` of 0, unless they wrote it."""
        if "maxnreg" in self.overridden or record.config.get("maxnreg") != 0:
            return record
        return replace(record, config=without_zero_cap(record.config))

    def coordinates(self, config: Config) -> list[float]:
        return [axi for name, axis in self._axes.items() for axi in axis(config[name])]

    @cached_property
    def _places(self) -> dict[str, dict[Setting, int]]:
        return {name: {value: at for at, value in enumerate(listed)} for name, listed in self.values.items()}

    @cached_property
    def _axes(self) -> dict[str, Callable[[Setting], list[float]]]:
        return {name: _axis(places) for name, places in self._places.items()}

    def _draw(self, values: Values, chance: random.Random) -> Config | None:
        """One parameter at a time, so that a tight constraint steers the draw rather than voiding it."""
        drawn: dict[str, Setting] = {}
        for name in sorted(values, key=lambda name: (len(values[name]) > 1, chance.random())):
            tries = min(len(values[name]), _MAX_TRIES if self.constraints else 1)
            for value in chance.sample(values[name], tries):
                drawn[name] = value
                if self.allows(drawn):
                    break
            else:
                return None
        return {name: drawn[name] for name in values}


def _axis(places: Mapping[Setting, int]) -> Callable[[Setting], list[float]]:
    """Numbers lie in doublings, stretched to span at least one. Flags and words are all two apart."""
    if not places or not all(type(place) in (int, float) for place in places):
        kinds = range(min(len(places), _MAX_KINDS))
        return lambda value: [2**0.5 * (places.get(value, -1) % _MAX_KINDS == kind) for kind in kinds]
    numbers = sorted(map(float, places))
    low, high = numbers[0], numbers[-1]
    if low < 0 or high <= 0:
        return lambda value: [4 * (float(value) - low) / (high - low or 1)]
    zero = next(number for number in numbers if number > 0) / 2
    stretch = 1 / min(1.0, math.log2(high / max(low, zero)) or 1.0)
    return lambda value: [stretch * math.log2(float(value) if float(value) > 0 else zero)]


def combinations(values: Values) -> int:
    return math.prod(map(len, values.values()))


def distinct(configs: Iterable[Config]) -> list[Config]:
    return list({config_key(config): config for config in configs}.values())


def tiling_of(config: Config) -> Config:
    return {name: value for name, value in config.items() if name not in OPTIONS}


def space_of_rows(configs: Sequence[Config], names: Iterable[str]) -> Space:
    values = {name: tuple(sorted({config[name] for config in configs})) for name in names}
    return Space(values, overridden=frozenset(values))


def own_configs(launch: Launch, names: Collection[str]) -> list[Config]:
    """The script's configurations, in these parameters."""
    return distinct(
        {name: {**launch.settable, **config}[name] for name in names} for config in launch.listed or [{}]
    )


def script_configs(launch: Launch, changes: Config) -> list[Config]:
    """The same, in the parameters that describe the script's choice, with `changes` made to each."""
    names = [name for name in launch.settable if name in changes or name in launch.chosen_by_script]
    return [{**config, **changes} for config in own_configs(launch, names)]
