"""Works out a launch's space: which constants are tuned and over what values, and the compiler's options.

Names play no part. `probes.py` tells what each constant does.
"""

import logging
import math
from collections.abc import Mapping

from collectors.compile.compiler import Compiler, EvidenceQuestion
from collectors.records.config import UNSET_OPTIONS, Config, Setting
from collectors.records.launch import Launch
from hardware_specs import GpuSpec
from perfmodel.lowering.matrix import capability
from perfmodel.workload import Workload
from tuner.backends.triton.probes import (
    DERIVED,
    Probe,
    find_limits,
    probe_constants,
    sets_stages,
    tile_shapes,
    warp_specialising,
    warps_are_tied,
)
from tuner.space.space import OPTIONS, Space, listed_configs

logger = logging.getLogger(__name__)

DOT_BLOCKS = (16, 256)
OTHER_BLOCKS = (1, 16384)
COUNTS = (1, 32)
"""The range of a constant that sizes no tile, such as a number of splits, groups or steps."""
TILE_ELEMENTS = (32, 65536)
STAGES = (1, 2, 3, 4, 5, 6)
REGISTER_CAPS = (0, 64, 80, 96, 128, 168)


def triton_space(
    launch: Launch,
    compiler: Compiler,
    gpu: GpuSpec,
    overrides: Mapping[str, tuple[Setting, ...]],
    checked: bool = False,
) -> Space:
    """Unless outputs will be `checked` on a GPU, a constant varies only where that is shown to be safe."""
    base = compiler.analyse(launch, [{}])[0].workload
    probes = probe_constants(launch, compiler, base, checked)
    ranges = {
        name: value_range(base, probe.workloads[0], probe.value)
        for name, probe in probes.items()
        if base and not probe.frozen and name not in overrides
    }
    find_limits(launch, compiler, probes, ranges)
    switches = warp_specialising(launch, compiler, base, gpu)
    values: dict[str, tuple[Setting, ...]] = {}
    frozen, rare = {}, _rare_options(launch, base, gpu)
    for name, value in launch.constants.items():
        listed, probe = {config[name] for config in launch.listed if name in config}, probes[name]
        if name in overrides:
            values[name] = overrides[name]
        elif name in ranges:
            values[name] = tuple(sorted({value, *listed, *filter(probe.allows, ranges[name])}))
            if probe.breakages and len(values[name]) == 1:
                frozen[name] = probe.breakages[0]
                del values[name], ranges[name]
        elif len(listed) > 1:
            values[name] = tuple(sorted(listed))
        elif name in switches:
            rare[name] = switches[name]
        else:
            frozen[name] = probe.frozen
    options = _option_values(launch, base, gpu)
    rare = {name: option for name, option in rare.items() if name not in options}
    options |= rare
    frozen |= {name: DERIVED for name in options if name in launch.derived and name not in overrides}
    if "num_warps" not in overrides and warps_are_tied(launch, compiler):
        frozen["num_warps"] = "the kernel's layouts are written for it"
    limited = {name: "; ".join(probes[name].breakages) for name in ranges if probes[name].breakages}
    if "num_stages" not in {**overrides, **frozen} and (hazard := _prefetch_hazard(launch, compiler, base)):
        most = max(int(config["num_stages"]) for config in listed_configs(launch, ["num_stages"]))
        options["num_stages"] = tuple(stages for stages in options["num_stages"] if int(stages) <= most)
        limited["num_stages"] = f"with more stages it {hazard}"
    values |= {name: option for name, option in options.items() if name not in frozen}
    values |= overrides
    prefetches = not base or (any(loop.num_stages is None for loop in base.loops) and bool(base.dots))
    stages_matter = prefetches or "num_stages" in overrides or "num_stages" in frozen
    tuned = {name: probe for name, probe in probes.items() if name in values}
    logger.debug("space of %s: tuned %s, frozen %s", launch.kernel, values, frozen)
    return Space(
        values,
        frozen,
        frozenset(overrides),
        ineffective_options={} if stages_matter else {"num_stages": launch.options["num_stages"]},
        rare_defaults={
            name: launch.settable[name] for name in rare if name in values and name not in overrides
        },
        plausible=(lambda tiling: True)
        if set(overrides) - set(OPTIONS)
        else _TileSizes(base, tuned).plausible,
        overread=frozenset(name for probe in tuned.values() if not probe.frozen for name in probe.overread),
        unproven={
            (name, side): reason
            for name, probe in probes.items()
            for side, reason in probe.unproven.items()
            if name not in overrides
        },
        limited=limited,
        vouched=frozenset(overrides),
    )


def _prefetch_hazard(launch: Launch, compiler: Compiler, base: Workload | None) -> str:
    """Return what pipelining the script's own tiling would break, if anything."""
    return compiler.evidence([EvidenceQuestion(launch, {})])[0].prefetch_hazard if base and base.dots else ""


def value_range(base: Workload, other: Workload, value: int) -> list[int]:
    """For a constant, by what it changed in `other`."""
    if sets_stages(base, other):
        return list(STAGES)
    if {dot.shape for dot in other.dots} != {dot.shape for dot in base.dots}:
        low, high = DOT_BLOCKS
    else:
        low, high = OTHER_BLOCKS if tile_shapes(other) != tile_shapes(base) else COUNTS
    steps = (value * 2.0**power for power in range(-14, 15))
    half = value / 2
    return [int(step) for step in steps if step.is_integer() and (low <= step <= high or step == half)]


def _option_values(launch: Launch, base: Workload | None, gpu: GpuSpec) -> dict[str, tuple[Setting, ...]]:
    max_warps = min(16 if base and base.dots else 32, gpu.max_threads_per_block // gpu.warp_size)
    values: dict[str, set[Setting]] = {
        "num_warps": {2**power for power in range(max_warps.bit_length())},
        "num_stages": set(STAGES if gpu.vendor == "nvidia" else STAGES[:3]),
    }
    for name, value in launch.settable.items():
        used = {value, *(config.get(name, UNSET_OPTIONS.get(name, value)) for config in launch.listed)}
        if name in OPTIONS and (name in values or len(used) > 1):
            values.setdefault(name, set()).update(used)
    return {name: tuple(sorted(choices)) for name, choices in values.items()}


def _rare_options(launch: Launch, base: Workload | None, gpu: GpuSpec) -> dict[str, tuple[Setting, ...]]:
    """The values of the compiler options that seldom help, where they can affect this kernel."""
    if base is None:
        return {}
    values: dict[str, tuple[Setting, ...]] = {}
    if gpu.vendor == "amd":
        values["waves_per_eu"] = (0, 1, 2, 3, 4)
        if base.dots and gpu.warp_size == 64:
            values["matrix_instr_nonkdim"] = (0, 16, 32)
            values |= {"kpack": (1, 2)} if gpu.target != "gfx950" else {}
    elif base.dots:
        values["maxnreg"] = REGISTER_CAPS
        if capability(gpu) // 10 in (9, 10) and any(access.descriptor for access in base.accesses):
            values["num_ctas"] = (1, 2)  # A cluster gains by sharing the copies that descriptors make.
    return {
        name: tuple(sorted({*choices, launch.settable[name]}))
        for name, choices in values.items()
        if name not in launch.details.dropped_options
    }


class _TileSizes:
    """Predicts the largest tile of a tiling from how each probe scaled each access."""

    def __init__(self, base: Workload | None, probes: Mapping[str, Probe]) -> None:
        self._elements = [access.elements for access in base.accesses] if base else [TILE_ELEMENTS[0]]
        self._scaled: dict[str, tuple[int, list[bool]]] = {}
        for name, probe in probes.items():
            if probe.workloads and len(accesses := probe.workloads[0].accesses) == len(self._elements):
                changed = [new.elements != old for new, old in zip(accesses, self._elements, strict=True)]
                self._scaled[name] = probe.value, changed

    def plausible(self, tiling: Config) -> bool:
        ratios = [(float(tiling[name]) / value, changed) for name, (value, changed) in self._scaled.items()]
        sizes = (
            size * math.prod(ratio for ratio, changed in ratios if changed[index])
            for index, size in enumerate(self._elements)
        )
        largest, original = max(sizes, default=1), max(self._elements, default=1)
        return min(TILE_ELEMENTS[0], original) <= largest <= max(TILE_ELEMENTS[1], original)
