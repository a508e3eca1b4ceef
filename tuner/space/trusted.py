"""Finds the trusted configuration with which a candidate is compared, to show that both compute the same.

A configuration is trusted if the script lists it, since the script might run it anyway. A tiling is the
constants of a configuration, without its compiler options.
"""

from collectors.records.config import Config
from collectors.records.launch import Launch
from tuner.space.space import listed_configs, tiling_of


def nearest_listed(launch: Launch, config: Config) -> Config:
    """Return the script's configuration that differs from `config` in the fewest constants, then options."""

    def distance(listed: Config) -> tuple[int, int]:
        differing = {name: value for name, value in config.items() if listed[name] != value}
        return len(tiling_of(differing)), len(differing)

    return min(listed_configs(launch, config.keys()), key=distance)


def prefetches_more(launch: Launch, config: Config, trusted: Config) -> bool:
    """Return whether a configuration may issue a loop's loads earlier than a trusted one does.

    With more than one stage, the compiler loads the data of later iterations ahead of time. That is wrong
    if the kernel writes such data in between, so a candidate that prefetches more needs evidence of its own.
    """
    stages = int(config.get("num_stages", launch.options.get("num_stages", 1)))
    if tiling_of(config) != tiling_of(trusted):
        return stages > 1  # With other tiles, any prefetch reaches other data than the trusted one's.
    return stages > int(trusted.get("num_stages", stages))
