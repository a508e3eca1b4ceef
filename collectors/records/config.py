"""A configuration: one value for each of a kernel's tunable constants and compiler options."""

from collections.abc import Mapping

from perfmodel.program import Options

Setting = bool | int | float | str
"""The value of one parameter."""
Config = Mapping[str, Setting]
"""A flat mapping, with a kernel's constants beside `num_warps`, `num_stages` and other compiler options."""
ConfigKey = tuple[tuple[str, Setting], ...]
"""A configuration in a form that can be hashed."""

CONFIG_KEYWORDS = ("num_warps", "num_stages", "num_ctas", "maxnreg")
"""The options that `triton.Config` takes as keywords, and not in its dictionary."""
UNSET_OPTIONS = {"num_ctas": 1, "maxnreg": 0, "waves_per_eu": 0, "matrix_instr_nonkdim": 0, "kpack": 1}
"""For each of these options, the value that leaves the choice to the compiler."""
BLOCK_SIZES = ("block_size_x", "block_size_y", "block_size_z")
"""The parameters that stand for the sides of a CUDA block. The names are Kernel Tuner's."""
MAX_CANDIDATES = 100_000
"""The most configurations in a list to rank, or in a table to replay."""


def config_key(config: Config) -> ConfigKey:
    """Return a key that is equal for equal configurations, whatever the order of their parameters."""
    return tuple(sorted(config.items()))


def without_zero_cap(config: Config) -> dict[str, Setting]:
    """Drop `maxnreg=0`. That is our value for no cap on registers, and Triton refuses it."""
    return {name: value for name, value in config.items() if name != "maxnreg" or value != 0}


def options_of(config: Config) -> Options:
    """Return the compiler options of a configuration, as the performance model takes them."""
    names = [name for name in Options.__dataclass_fields__ if name in config]
    return Options(**{name: int(config[name]) for name in names})
