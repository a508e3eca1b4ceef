"""The space of a launch: the configurations that a search may try.

A configuration gives each parameter a value. A parameter is either a compile-time constant of the kernel,
such as `BLOCK_M`, or a compiler option, such as `num_warps`. The constants of a configuration are its tiling.
They determine the kernel's IR, so a tiling is analysed once, and then expanded with combinations of options.

A space may have billions of combinations. So it is sampled, and listed only if it is small.
"""

import itertools
import math
import random
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import Field, dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Literal, Protocol, TypeVar

from collectors.records.config import Config, Setting, config_key, without_zero_cap
from collectors.records.launch import Launch
from tuner.space.constraints import Constraint

OPTIONS = ("num_warps", "num_stages", "maxnreg", "waves_per_eu", "matrix_instr_nonkdim", "kpack", "num_ctas")
"""Compiler options. They leave the IR unchanged, so one analysis serves all their combinations."""
MAX_VALUES = 100_000
"""The most values that one parameter may have."""
MAX_VARIANTS = 48
"""A tiling with up to this many combinations of options gets them all."""
SAMPLED_VARIANTS = 20
"""A tiling with more combinations gets a sample of this size."""
SHORT_LIST = 20
"""Configurations that differ only in parameters with more values than this count as similar."""
DRAWS_PER_SAMPLE = 8
"""Sampling looks at no more than this many combinations for each one that is wanted."""

_MAX_TRIES = 1024
"""The most values of one parameter that a draw tries against the constraints."""
_LONG_STEP_PARTS = (8, 64)
"""Besides the next value, a neighbour may lie an 8th or a 64th of a parameter's list away."""
_MAX_CATEGORIES = 16
"""A parameter that is not a number gets at most this many coordinates. Further values share them."""
_LINEAR_SPAN = 4
"""The length of the axis of a parameter that has no log scale, because it has negative values."""

Direction = Literal["below", "above"]
Side = tuple[str, Direction]
"""A parameter, and a direction from one of its values."""
Values = Mapping[str, tuple[Setting, ...]]
"""The values that each parameter may take."""
_Axis = Callable[[Setting], list[float]]
"""Gives the coordinates of one parameter's value."""


class _HasConfig(Protocol):
    """A dataclass with a `config` field."""

    __dataclass_fields__: ClassVar[dict[str, Field[Any]]]

    @property
    def config(self) -> Config: ...


_Record = TypeVar("_Record", bound=_HasConfig)


@dataclass(frozen=True)
class Space:
    """The tuned parameters of one launch with their values, and what is known about varying them."""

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
        """The values of the tuned constants, without the compiler's options."""
        options = {*OPTIONS, *self.rare_defaults}
        return {name: values for name, values in self.values.items() if name not in options}

    def tiling(self, config: Config) -> Config:
        """Return the tuned constants of a configuration."""
        return {name: config[name] for name in self.tiling_values}

    def tilings(self, limit: int, seed: str = "") -> list[Config]:
        """Return up to `limit` plausible combinations of the kernel's constants."""
        return self.sample(self.tiling_values, limit, seed, self.plausible)

    def expand(self, tiling: Config) -> list[Config]:
        """Return the configurations that combine a tiling with compiler options: all, or a sample."""
        fixed = {**tiling, **self.ineffective_options, **self.rare_defaults}
        values = dict(self.values)
        for name, value in fixed.items():
            values[name] = (value,)
        limit = MAX_VARIANTS if combinations(values) <= MAX_VARIANTS else SAMPLED_VARIANTS
        return self.sample(values, limit, seed=repr(config_key(tiling)))

    def sample(
        self, values: Values, limit: int, seed: str, wanted: Callable[[Config], bool] = lambda config: True
    ) -> list[Config]:
        """Return up to `limit` combinations of `values` that meet the constraints and are `wanted`."""
        rng = random.Random(seed)
        if combinations(values) <= DRAWS_PER_SAMPLE * limit:
            every = (dict(zip(values, row, strict=True)) for row in itertools.product(*values.values()))
            usable: list[Config] = [config for config in every if self.allows(config) and wanted(config)]
            return usable if len(usable) <= limit else rng.sample(usable, limit)
        drawn: list[Config] = []
        for _ in range(DRAWS_PER_SAMPLE * limit):
            config = self._draw(values, rng)
            if config and wanted(config):
                drawn.append(config)
            if len(drawn) == limit:
                break
        return distinct(drawn)

    def neighbours(self, config: Config, max_values: int = MAX_VALUES) -> list[Config]:
        """Return the configurations that are one step away in one parameter. Long lists add long steps.

        Parameters with more than `max_values` values are left as they are.
        """
        nearby: list[Config] = []
        for name, value in config.items():
            if name in self.ineffective_options or len(self.values[name]) > max_values:
                continue
            values = self.values[name]
            start = self._indices[name].get(value, 0)
            strides = {1} | {max(1, len(values) // parts) for parts in _LONG_STEP_PARTS}
            indices = [start - stride for stride in strides] + [start + stride for stride in strides]
            for index in sorted(indices):
                if 0 <= index < len(values):
                    nearby.append({**config, name: values[index]})
        return [neighbour for neighbour in nearby if self.contains(neighbour) and self.plausible(neighbour)]

    def unchecked_notes(self, with_frozen: bool) -> list[str]:
        """Return sentences for the user on the values that were left out because no GPU could check them.

        With `with_frozen`, they also cover the constants that are therefore not tuned at all.
        """
        return [
            f"Values of {name} {direction} the script's need a GPU to check: {reason}."
            for (name, direction), reason in self.unproven.items()
            if with_frozen or name in self.values
        ]

    def similarity_key(self, config: Config) -> tuple[Setting, ...]:
        """Return a key that is equal for configurations which differ only in finely stepped parameters."""
        return tuple(config[name] for name, values in self.values.items() if len(values) <= SHORT_LIST)

    def contains(self, config: Config) -> bool:
        """Return whether every value that a configuration names is in the space, within the constraints."""
        is_listed = all(value in self._indices.get(name, ()) for name, value in config.items())
        return is_listed and self.allows(config)

    def allows(self, config: Config) -> bool:
        """Return whether the constraints hold. Those that read a parameter not in `config` are skipped."""
        return all(
            constraint.holds(config) for constraint in self.constraints if constraint.names <= config.keys()
        )

    def launchable(self, record: _Record) -> _Record:
        """Drop `maxnreg=0`, our value for no cap, from a record's config, unless the user wrote it."""
        if "maxnreg" in self.overridden or record.config.get("maxnreg") != 0:
            return record
        return replace(record, config=without_zero_cap(record.config))

    def coordinates(self, config: Config) -> list[float]:
        """Return a configuration's position for the optimizer. One doubling of a number is one unit."""
        position = []
        for name, axis in self._axes.items():
            position += axis(config[name])
        return position

    @cached_property
    def _indices(self) -> dict[str, dict[Setting, int]]:
        """For each parameter, the position of each value in its list."""
        return {name: _positions(values) for name, values in self.values.items()}

    @cached_property
    def _axes(self) -> dict[str, _Axis]:
        return {name: _axis(indices) for name, indices in self._indices.items()}

    def _draw(self, values: Values, rng: random.Random) -> Config | None:
        """Draw one parameter at a time, so that a tight constraint does not reject nearly every draw.

        Fixed parameters come first, and the others in a random order. Return None at a dead end.
        """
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


def _positions(values: Sequence[Setting]) -> dict[Setting, int]:
    return {value: index for index, value in enumerate(values)}


def _axis(indices: Mapping[Setting, int]) -> _Axis:
    """Choose the scale on which a parameter's values become coordinates."""
    if not indices or not all(type(value) in (int, float) for value in indices):
        return _one_hot_axis(indices)
    numbers = sorted(map(float, indices))
    low = numbers[0]
    high = numbers[-1]
    if low < 0 or high <= 0:
        return lambda value: [_LINEAR_SPAN * (float(value) - low) / (high - low or 1)]
    return _log_axis(numbers)


def _one_hot_axis(indices: Mapping[Setting, int]) -> _Axis:
    """Give each word or flag a coordinate of its own, so that any two values lie 2 apart."""
    slot_count = min(len(indices), _MAX_CATEGORIES)

    def coordinates(value: Setting) -> list[float]:
        hot_slot = indices.get(value, -1) % _MAX_CATEGORIES
        return [2**0.5 if slot == hot_slot else 0.0 for slot in range(slot_count)]

    return coordinates


def _log_axis(numbers: Sequence[float]) -> _Axis:
    """Put sorted numbers on a log2 scale, stretched to span at least 1. Zero is a doubling below all."""
    zero_stand_in = next(number for number in numbers if number > 0) / 2
    doublings = math.log2(numbers[-1] / max(numbers[0], zero_stand_in))
    stretch = 1 / min(1.0, doublings or 1.0)

    def coordinates(value: Setting) -> list[float]:
        number = float(value)
        return [stretch * math.log2(number if number > 0 else zero_stand_in)]

    return coordinates


def combinations(values: Values) -> int:
    """Count the combinations of some parameters' values, whatever the constraints."""
    return math.prod(map(len, values.values()))


def distinct(configs: Iterable[Config]) -> list[Config]:
    """Return the configurations in order, without repeats."""
    return list({config_key(config): config for config in configs}.values())


def tiling_of(config: Config) -> Config:
    """Return a configuration without its compiler options."""
    return {name: value for name, value in config.items() if name not in OPTIONS}


def space_of_rows(configs: Sequence[Config], names: Iterable[str]) -> Space:
    """Return the space of the values that some given configurations have. The user vouches for them all."""
    values = {}
    for name in names:
        values[name] = tuple(sorted({config[name] for config in configs}))
    return Space(values, overridden=frozenset(values), vouched=frozenset(values))


def listed_configs(launch: Launch, names: Collection[str]) -> list[Config]:
    """Return the configurations that the script lists, or else the one it launches, limited to `names`."""
    script_values = launch.settable
    configs = []
    for listed in launch.listed or [{}]:
        complete = {**script_values, **listed}
        configs.append({name: complete[name] for name in names})
    return distinct(configs)


def script_configs(launch: Launch, changes: Config) -> list[Config]:
    """Return `listed_configs` for the parameters that the script sets, with `changes` made to each."""
    names = [name for name in launch.settable if name in changes or name in launch.chosen_by_script]
    return [{**config, **changes} for config in listed_configs(launch, names)]
