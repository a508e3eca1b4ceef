"""Transformations of a kernel's code, as they travel within a configuration.

A transformation has a name and a value, such as `loop1.num_stages` and 3. `collectors.transforms` defines
them. To a compiler or a device they are parameters like any other, whose names start with a mark that no
parameter of a kernel can have. Results keep the two apart, so that a configuration is right by itself.
"""

from dataclasses import dataclass

from collectors.records.config import Config

_MARK = "@"


@dataclass(frozen=True)
class Transformed:
    """A configuration of a transformed kernel, which is faster than any of the kernel as it is written."""

    config: Config
    transformations: Config
    time_us: float
    measured: bool
    grid: tuple[int, ...]
    """The grid of the kernel as it is written, with this configuration."""
    bitwise: bool = False
    max_ranks: int = 0
    """With `bitwise`, as in a `Winner`."""


def joined(config: Config, transformations: Config) -> Config:
    """Return one configuration that holds both."""
    return {**config, **{_MARK + name: value for name, value in transformations.items()}}


def is_transformed(config: Config) -> bool:
    return any(name.startswith(_MARK) for name in config)


def split(config: Config) -> tuple[Config, Config]:
    """Undo `joined`."""
    plain = {name: value for name, value in config.items() if not name.startswith(_MARK)}
    transformations = {name.removeprefix(_MARK): value for name, value in config.items() if name not in plain}
    return plain, transformations
