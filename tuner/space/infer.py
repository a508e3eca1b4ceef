"""Works out which of a kernel's constants can be tuned, from what halving and doubling them does to its IR.

A constant is tuned if it changes how the work is divided and leaves the memory touched as it was. Names
play no part. Each candidate's output is still checked on the GPU.
"""

import logging
import math
from collections.abc import Mapping
from dataclasses import dataclass

from collectors.compile.compiler import Compiler
from collectors.launch import UNSET_OPTIONS, Config, Launch, Setting
from hardware_specs import GpuSpec
from perfmodel.analysis.footprint import difference
from perfmodel.lowering.matrix import capability
from perfmodel.workload import Workload
from tuner.space.space import OPTIONS, Space

logger = logging.getLogger(__name__)

DOT_BLOCKS = (16, 256)
OTHER_BLOCKS = (1, 16384)
COUNTS = (1, 32)
"""The range of a constant that sizes no tile, such as a number of splits, groups or steps."""
TILE_ELEMENTS = (32, 65536)
STAGES = (1, 2, 3, 4, 5, 6)
REGISTER_CAPS = (0, 64, 80, 96, 128, 168)
_DERIVED = "`triton.heuristics` computes it"


@dataclass(frozen=True)
class _Probe:
    """A constant's value, and the kernel's workload at half and at twice that value, where it compiles."""

    value: int
    half: Workload | None
    double: Workload | None

    @property
    def workloads(self) -> list[Workload]:
        return [workload for workload in (self.half, self.double) if workload]


def infer_space(
    launch: Launch, compiler: Compiler, gpu: GpuSpec, overrides: Mapping[str, tuple[Setting, ...]]
) -> Space:
    base = compiler.analyse(launch, [{}])[0].workload
    probes = _probe(launch, compiler) if base else {}
    values: dict[str, tuple[Setting, ...]] = {}
    frozen = {}
    for name, value in launch.constants.items():
        listed = {config[name] for config in launch.listed if name in config}
        reason = _why_frozen(name, launch, base, probes.get(name), bool(listed))
        if name in overrides:
            values[name] = overrides[name]
        elif base and reason is None:
            values[name] = tuple(sorted({value, *listed, *_value_range(base, probes[name])}))
        elif len(listed) > 1:
            values[name] = tuple(sorted(listed))
        else:
            frozen[name] = reason or ""
    options = _option_values(launch, base, gpu)
    rare = {name: option for name, option in _rare_options(launch, base, gpu).items() if name not in options}
    options |= rare
    frozen |= {name: _DERIVED for name in options if name in launch.derived and name not in overrides}
    values |= {name: option for name, option in options.items() if name not in frozen}
    values |= overrides
    prefetches = not base or (any(loop.num_stages is None for loop in base.loops) and bool(base.dots))
    stages_matter = prefetches or "num_stages" in overrides or "num_stages" in frozen
    sizes = _TileSizes(base, {name: probe for name, probe in probes.items() if name in values})
    logger.debug("space of %s: tuned %s, frozen %s", launch.kernel, values, frozen)
    return Space(
        values,
        frozen,
        frozenset(overrides),
        ineffective_options={} if stages_matter else {"num_stages": launch.options["num_stages"]},
        rare_defaults={
            name: launch.settable[name] for name in rare if name in values and name not in overrides
        },
        plausible=(lambda tiling: True) if set(overrides) - set(OPTIONS) else sizes.plausible,
    )


def _probe(launch: Launch, compiler: Compiler) -> dict[str, _Probe]:
    numbers = {
        name: value
        for name, value in launch.constants.items()
        if type(value) is int and value > 0 and name not in launch.derived
    }
    tilings = [{name: new} for name, value in numbers.items() for new in (max(1, value // 2), 2 * value)]
    found = iter(compiler.analyse(launch, tilings))
    pairs = [(next(found).workload, next(found).workload) for _ in numbers]
    return {
        name: _Probe(value, half if value > 1 else None, double)
        for (name, value), (half, double) in zip(numbers.items(), pairs, strict=True)
    }


def _why_frozen(
    name: str, launch: Launch, base: Workload | None, probe: _Probe | None, listed: bool
) -> str | None:
    if name in launch.derived:
        return _DERIVED
    if base is None:
        return "the kernel's IR could not be analysed"
    if probe is None:
        return "it is not a positive integer, so it is no block size and may change the answer"
    if not probe.workloads:
        return "the kernel does not compile with half or twice the value"
    # A larger block may overrun for want of a mask, which rules out only that value. A smaller must work.
    nearest, change = probe.workloads[0], "halving" if probe.half else "doubling"
    if problem := difference(base.footprint, nearest.footprint):
        if nearest.grid != base.grid:
            return f"it sizes a buffer or changes the answer: {change} it {problem}"
        fixed = launch.key.fixed_grid
        tied = "the host's grid, or a size that it must cover," if fixed else "the shape of the data"
        return f"{tied} is tied to it: {change} it {problem}"
    only_pads = _tile_shapes(nearest) != _tile_shapes(base) and nearest.loops == base.loops
    if not probe.half and launch.key.fixed_grid and only_pads:
        return "the host's grid is tied to it: doubling it only adds padding"
    if not listed and not any(_divides_work(base, workload) for workload in probe.workloads):
        return "it does not change how the work is divided, so it may change the answer"
    return None


def _tile_shapes(workload: Workload) -> set[tuple[int, ...]]:
    return {operation.shape for operation in (*workload.accesses, *workload.dots)}


def _sets_stages(base: Workload, other: Workload) -> bool:
    before, after = ({loop.num_stages for loop in workload.loops} - {None} for workload in (base, other))
    return before != after


def _divides_work(base: Workload, other: Workload) -> bool:
    before, after = base.footprint, other.footprint
    reorders = before.read_order != after.read_order and before.write_order != after.write_order
    retiles = _tile_shapes(other) != _tile_shapes(base)
    return retiles or other.grid != base.grid or reorders or _sets_stages(base, other)


def _value_range(base: Workload, probe: _Probe) -> list[int]:
    other = probe.workloads[0]
    if _sets_stages(base, other):
        return list(STAGES)
    if {dot.shape for dot in other.dots} != {dot.shape for dot in base.dots}:
        low, high = DOT_BLOCKS
    else:
        low, high = OTHER_BLOCKS if _tile_shapes(other) != _tile_shapes(base) else COUNTS
    steps = (probe.value * 2.0**power for power in range(-14, 15))
    half = probe.value / 2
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
    return {name: tuple(sorted({*choices, launch.settable[name]})) for name, choices in values.items()}


class _TileSizes:
    """Predicts the largest tile of a tiling from how each probe scaled each access."""

    def __init__(self, base: Workload | None, probes: Mapping[str, _Probe]) -> None:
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
