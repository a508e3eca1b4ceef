"""Says which configuration a candidate must be compared with: one that the script or the user vouches for."""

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
    """Return whether a configuration may issue a loop's loads earlier than a trusted one does."""
    stages = int(config.get("num_stages", launch.options.get("num_stages", 1)))
    trusted_stages = int(trusted.get("num_stages", stages))
    retiled = tiling_of(config) != tiling_of(trusted)
    return stages > (1 if retiled else trusted_stages)
