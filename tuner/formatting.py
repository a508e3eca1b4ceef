"""Formats times, configurations and sizes as text, for the terminal, the HTML report and exported code.

A configuration is one flat dictionary of a kernel's constants, such as block sizes, and of compiler options,
such as `num_warps`.
"""

import json
import math
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING

from collectors.records.config import CONFIG_KEYWORDS, UNSET_OPTIONS, Config
from collectors.records.sizes import ALIGNMENT, Sizes
from collectors.records.transformations import Transformed
from tuner.winners.rule import Bounds, Option

if TYPE_CHECKING:
    from surrogate.model.ratio import TimeRatio
    from tuner.results import Choice, Profile, ProgramResult, Trial

MICROJOULES_PER_MILLIJOULE = 1000
_SHARE_LABELS = {
    "tunable": "in kernels that can be tuned",
    "vendor": "in vendor libraries",
    "torch": "in PyTorch's kernels",
    "copies": "in copies",
    "host": "waiting for the host",
}
_LIMIT_LABELS = {
    "tensor": "tensor cores",
    "fma": "float math",
    "integer": "integer math",
    "special": "exp, log, div",
    "issue": "instructions",
    "lanes": "instructions",
    "shared": "shared memory",
    "l1": "L1 cache",
    "l2": "L2 cache",
    "dram": "DRAM",
    "waiting": "latency",
    "dispatch": "program starts",
    "starting": "program starts",
    "launch": "launch cost",
    "link": "interconnect",
}
TIMING_LABELS = {"cold": "L2 flushed", "warm": "L2 warm", "graph": "in a CUDA graph"}
_TRANSFORMATION_PHRASES = {
    "integers.fixed": "integer arguments made constants",
    "loop.num_stages": "loop {number} pipelined in {value} stages",
    "loop.loop_unroll_factor": "loop {number} unrolled {value} times",
    "loop.warp_specialize": "specialised warps in loop {number}",
    "load.unmasked": "{count} needless mask{s} dropped",
    "store.unmasked": "{count} needless mask{s} dropped",
    "load.descriptor": "{count} load{s} through TMA",
    "offsets.int32": "32-bit offsets",
    "order.group": "programs started in groups of {value} rows",
    "order.width": "{value} programs to a row",
    "persistent.tiles": "{value} tiles for each program",
    "persistent.programs": "{value} persistent programs",
    "persistent.num_stages": "the loop over tiles pipelined in {value} stages",
    "persistent.flatten": "nested loops flattened",
}
"""By a transformation's name without its number. `count` is how many of its kind the kernel has."""
LEAST_SHARE_SHOWN = 0.005
US_PER_MS = 1000


def format_time(time_us: float | None) -> str:
    """Format a time as `12.34 us`, or from 100 up as `123.4 us`."""
    if time_us is None:
        return "unknown"
    return f"{time_us:.1f} us" if time_us >= 100 else f"{time_us:.2f} us"


def limit_label(limit: str | None) -> str:
    """Name the part of the GPU that limits a time, which JSON calls its `bound`."""
    return _LIMIT_LABELS.get(limit, limit) if limit else ""


def status_label(status: str) -> str:
    return status.replace("_", " ")


def format_ratio(ratio: "TimeRatio") -> str:
    """Format a ratio of times with its interval: `1.32x (1.18 to 1.48)`."""
    return f"{ratio.value:.2f}x ({ratio.low:.2f} to {ratio.high:.2f})"


def format_cost(result: "Trial | Choice") -> str:
    """Format a result's time, after its energy if it has one: `1.5 mJ in 12.34 us`."""
    time = format_time(result.time_us)
    if not result.energy_uj:
        return time
    return f"{result.energy_uj / MICROJOULES_PER_MILLIJOULE:.4g} mJ in {time}"


def describe_transformed(transformed: Transformed) -> str:
    """Describe a transformed kernel: `12.34 us  BLOCK=64 num_warps=4, with 32-bit offsets`."""
    time = format_time(transformed.time_us) + ("" if transformed.measured else " predicted")
    return f"{time}  {format_variant(transformed.config, transformed.transformations)}"


def format_variant(config: Config, transformations: Config) -> str:
    """Format a configuration, and the transformations of the kernel's code if there are any."""
    text = format_config(config)
    return f"{text}, with {describe_transformations(transformations)}" if transformations else text


def describe_transformations(transformations: Config) -> str:
    """Say in words how a kernel's code is changed: `loop 1 unrolled 4 times and 2 needless masks dropped`."""
    kinds = [name.partition(".")[2] for name in transformations]
    phrases = []
    for name, value in transformations.items():
        kind = re.sub(r"\d+\.", ".", name)
        count = kinds.count(name.partition(".")[2])
        phrase = _TRANSFORMATION_PHRASES.get(kind, "{name}={value}").format(
            name=name,
            value=value,
            number="".join(re.findall(r"(\d+)\.", name)),
            count=count,
            s="s" if count > 1 else "",
        )
        phrases.append(phrase)
    *others, last = dict.fromkeys(phrases)
    return f"{', '.join(others)} and {last}" if others else last


def names_by_reason(reasons: Mapping[str, str]) -> list[tuple[str, str]]:
    """Return each distinct reason after the names that it is given for, as in `("A, B", reason)`."""
    groups: dict[str, list[str]] = {}
    for name, reason in reasons.items():
        groups.setdefault(reason, []).append(name)
    return [(", ".join(names), reason) for reason, names in groups.items()]


def without_unset(config: Config) -> Config:
    """Drop each compiler option whose value is the one that stands for "leave it to the compiler"."""
    return {name: value for name, value in config.items() if UNSET_OPTIONS.get(name) != value}


def format_config(config: Config) -> str:
    """Format a configuration as `BLOCK=64 num_warps=4`."""
    return " ".join(f"{name}={value}" for name, value in without_unset(config).items())


def triton_config(config: Config) -> str:
    """Return Python source to paste into an autotuner's list: `triton.Config({"BLOCK": 64}, num_warps=4)`."""
    config = without_unset(config)
    constants = {name: value for name, value in config.items() if name not in CONFIG_KEYWORDS}
    keywords = [f"{name}={value!r}" for name, value in config.items() if name in CONFIG_KEYWORDS]
    arguments = ", ".join([python_dictionary(constants), *keywords])
    return f"triton.Config({arguments})"


def python_dictionary(values: Mapping[str, object]) -> str:
    """Return Python source for a dictionary, with its keys in double quotes."""
    entries = [f"{json.dumps(name)}: {value!r}" for name, value in values.items()]
    return "{" + ", ".join(entries) + "}"


def format_sizes(sizes: Sizes) -> str:
    """Format sizes as `M=512, N=64`."""
    return ", ".join(f"{name}={size}" for name, size in sizes.items())


def format_region(region: Mapping[str, Bounds], option: Option) -> str:
    """Format the sizes at which a rule serves one configuration: `1 <= M <= 512 and M % 16 == 0`.

    A rule is a decision tree over sizes. `region` bounds the sizes that reach one leaf, and `option` is that
    leaf's configuration. Its guards bound the sizes at which it is known to be right. A size must meet both.
    """
    conditions = []
    for name, bounds in region.items():
        guard = option.guards.get(name, bounds)
        conditions.append(f"{max(bounds.low, guard.low)} <= {name} <= {min(bounds.high, guard.high)}")
        if bounds.ragged:
            conditions.append(f"{name} % {ALIGNMENT} != 0")
        multiple = math.lcm(bounds.multiple_of, guard.multiple_of)
        if multiple > 1:
            conditions.append(f"{name} % {multiple} == 0")
    return " and ".join(conditions)


def describe_profile(profile: "Profile") -> str:
    """Say where the GPU's time goes."""
    shares = [
        f"{share:.0%} {_SHARE_LABELS[kind]}"
        for kind, share in profile.shares.items()
        if share >= LEAST_SHARE_SHOWN or kind == "tunable"
    ]
    return f"After warm-up the program takes {profile.steady_us / US_PER_MS:,.1f} ms: {', '.join(shares)}."


def describe_program_gain(program: "ProgramResult") -> str:
    if program.speedup is None:
        return f"The whole program was not timed with the winners, because {program.untimed_because}."
    if not program.runs:
        return "The whole program: no faster, since no tuned configuration speeds it up."
    return f"The whole program: {program.speedup:.2f}x as fast (measured after warm-up, host time included)."
