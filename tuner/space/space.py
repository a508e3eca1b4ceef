"""The configurations that a search may try. A space is sampled, and listed only if it is small."""

import itertools
import math
import random
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, TypeVar

from collectors.records.config import Config, Setting, config_key, without_zero_cap
from collectors.records.launch import Launch
from tuner.space.constraints import Constraint

OPTIONS = ("num_warps", "num_stages", "maxnreg", "waves_per_eu", "matrix_instr_nonkdim", "kpack", "num_ctas")
"""Compiler options. They leave the IR unchanged, so one analysis serves all their combinations."""
MAX_VALUES = 100_000
MAX_VARIANTS, SAMPLED_VARIANTS = 48, 20
"""A tiling gets all its combinations of options up to the first number, or else a sample of the second."""
SHORT_LIST = 20
"""Configurations that differ only in parameters with more values than this count as similar."""
_MAX_TRIES, _MAX_CATEGORIES = 1024, 16

Configured = TypeVar("Configured", bound=Any)
"""A dataclass with a `config`."""
Direction = Literal["below", "above"]
Side = tuple[str, Direction]
"""A parameter, and a direction from one of its values."""
Values = Mapping[str, tuple[Setting, ...]]


@dataclass(frozen=True)
class Space:
    values: Values
    frozen: Mapping[str, str] = field(default_factory=dict)
    """For each constant that is not tuned, the reason."""
    overridden: frozenset[str] = frozenset()
    """The parameters whose values the user chose."""
    ineffective_options: Config = field(default_factory=dict)
    """Options whose values all give the same binary, with the one value that is tried."""
    rare_defaults: Config = field(default_factory=dict)
    """Options that seldom help, with their defaults. Only neighbours of the best candidates vary them."""
    plausible: Callable[[Config], bool] = lambda tiling: True
    """A quick test that spares analysing tiles of absurd size."""
    constraints: tuple[Constraint, ...] = ()
    overread: frozenset[str] = frozenset()
    """Buffers of which the script's own configuration may read more than reaches its outputs."""
    unproven: Mapping[Side, str] = field(default_factory=dict)
    """Sides of the script's values that were not shown to keep the answer, with the reason."""
    limited: Mapping[str, str] = field(default_factory=dict)
    """For each parameter that is tuned short of its usual range, what a further value would break."""
    vouched: frozenset[str] = frozenset()
    """The parameters whose values the user says are right, and which therefore need no evidence."""

    @cached_property
    def tiling_values(self) -> Values:
        return {
            name: values
            for name, values in self.values.items()
            if name not in (*OPTIONS, *self.rare_defaults)
        }

    def tiling(self, config: Config) -> Config:
        return {name: config[name] for name in self.tiling_values}

    def tilings(self, limit: int, seed: str = "") -> list[Config]:
        """Up to `limit` combinations of the kernel's constants, without the compiler's options."""
        return self.sample(self.tiling_values, limit, seed, self.plausible)

    def expand(self, tiling: Config) -> list[Config]:
        """The tiling with its combinations of compiler options."""
        fixed = {**tiling, **self.ineffective_options, **self.rare_defaults}
        values = {**self.values, **{name: (value,) for name, value in fixed.items()}}
        limit = MAX_VARIANTS if combinations(values) <= MAX_VARIANTS else SAMPLED_VARIANTS
        return self.sample(values, limit, repr(config_key(tiling)))

    def sample(
        self, values: Values, limit: int, seed: str, wanted: Callable[[Config], bool] = lambda config: True
    ) -> list[Config]:
        """Up to `limit` combinations of `values` that meet the constraints."""
        rng = random.Random(seed)
        if combinations(values) <= 8 * limit:
            every = (dict(zip(values, row, strict=True)) for row in itertools.product(*values.values()))
            found: list[Config] = [config for config in every if self.allows(config) and wanted(config)]
            return found if len(found) <= limit else rng.sample(found, limit)
        drawn = (config for _ in range(8 * limit) if (config := self._draw(values, rng)) and wanted(config))
        return distinct(itertools.islice(drawn, limit))

    def neighbours(self, config: Config, max_values: int = MAX_VALUES) -> list[Config]:
        """Configurations one step away in a parameter of up to `max_values`. Long lists add long steps."""
        found: list[Config] = []
        for name, value in config.items():
            if name in self.ineffective_options or len(values := self.values[name]) > max_values:
                continue
            start = self._indices[name].get(value, 0)
            strides = {max(1, len(values) // parts) for parts in (8, 64, len(values))}
            indices = sorted(start + side * stride for stride in strides for side in (-1, 1))
            found += [{**config, name: values[index]} for index in indices if 0 <= index < len(values)]
        return [config for config in found if self.contains(config) and self.plausible(config)]

    def unchecked_notes(self, with_frozen: bool) -> list[str]:
        """For the user, where there is no GPU: the values that were left out for want of one."""
        return [
            f"Values of {name} {side} the script's need a GPU to check: {reason}."
            for (name, side), reason in self.unproven.items()
            if with_frozen or name in self.values
        ]

    def similarity_key(self, config: Config) -> tuple[Setting, ...]:
        return tuple(config[name] for name, values in self.values.items() if len(values) <= SHORT_LIST)

    def contains(self, config: Config) -> bool:
        listed = all(value in self._indices.get(name, ()) for name, value in config.items())
        return listed and self.allows(config)

    def allows(self, config: Config) -> bool:
        """Whether the constraints hold. Those that read a parameter missing from `config` are skipped."""
        return all(rule.holds(config) for rule in self.constraints if rule.names <= config.keys())

    def launchable(self, record: Configured) -> Configured:
        """Drop `maxnreg=0`, our value for no cap, from a record's config, unless the user wrote it."""
        if "maxnreg" in self.overridden or record.config.get("maxnreg") != 0:
            return record
        return replace(record, config=without_zero_cap(record.config))

    def coordinates(self, config: Config) -> list[float]:
        return [number for name, axis in self._axes.items() for number in axis(config[name])]

    @cached_property
    def _indices(self) -> dict[str, dict[Setting, int]]:
        return {name: {value: i for i, value in enumerate(values)} for name, values in self.values.items()}

    @cached_property
    def _axes(self) -> dict[str, Callable[[Setting], list[float]]]:
        return {name: _axis(indices) for name, indices in self._indices.items()}

    def _draw(self, values: Values, rng: random.Random) -> Config | None:
        """Draw one parameter at a time, so that a tight constraint does not reject nearly every draw."""
        drawn: dict[str, Setting] = {}
        for name in sorted(values, key=lambda name: (len(values[name]) > 1, rng.random())):
            tries = min(len(values[name]), _MAX_TRIES if self.constraints else 1)
            for value in rng.sample(values[name], tries):
                drawn[name] = value
                if self.allows(drawn):
                    break
            else:
                return None
        return {name: drawn[name] for name in values}


def _axis(indices: Mapping[Setting, int]) -> Callable[[Setting], list[float]]:
    """Map a value to coordinates: log2 for numbers, spanning at least 1; one-hot, 2 apart, for the rest."""
    if not indices or not all(type(value) in (int, float) for value in indices):
        slots = range(min(len(indices), _MAX_CATEGORIES))
        return lambda value: [2**0.5 * (indices.get(value, -1) % _MAX_CATEGORIES == slot) for slot in slots]
    numbers = sorted(map(float, indices))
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
    return Space(values, overridden=frozenset(values), vouched=frozenset(values))


def listed_configs(launch: Launch, names: Collection[str]) -> list[Config]:
    """The configurations that the script lists, or else the one it launches, limited to `names`."""
    return distinct(
        {name: {**launch.settable, **config}[name] for name in names} for config in launch.listed or [{}]
    )


def script_configs(launch: Launch, changes: Config) -> list[Config]:
    """`listed_configs` for the parameters that the script sets, with `changes` made to each."""
    names = [name for name in launch.settable if name in changes or name in launch.chosen_by_script]
    return [{**config, **changes} for config in listed_configs(launch, names)]
