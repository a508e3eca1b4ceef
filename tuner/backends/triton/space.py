"""Works out the space of a Triton launch: which constants and options are tuned, and over what values.

The names of the constants play no part. `probes.py` finds what each does by halving and doubling it,
`limits.py` finds how far each may move, and `options.py` gives the compiler's options. This module combines
their findings with the script's own autotuner list and with the user's overrides. A parameter that is not
tuned is "frozen", with a reason that the user is shown. `base` is the workload that the kernel's IR gives
with the script's own values.
"""

import logging
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from collectors.compile.compiler import Compiler
from collectors.records.config import Config, Setting
from collectors.records.launch import Launch
from hardware_specs import GpuSpec
from perfmodel.workload import Workload
from tuner.backends.triton import options
from tuner.backends.triton.limits import find_limits
from tuner.backends.triton.probes import DERIVED, Probe, probe_constants, sets_stages, tile_shapes
from tuner.space.space import OPTIONS, Side, Space, Values, listed_configs

logger = logging.getLogger(__name__)

DOT_BLOCK_RANGE = (16, 256)
OTHER_BLOCK_RANGE = (1, 16384)
COUNT_RANGE = (1, 32)
"""The range of a constant that sizes no tile, such as a number of splits, groups or steps."""
MAX_DOUBLINGS = 14
"""How many times the script's value is at most halved or doubled."""
MIN_TILE_ELEMENTS = 32
MAX_TILE_ELEMENTS = 65536


@dataclass
class _SpaceDraft:
    """The parts of a space that are gathered parameter by parameter. They are named as in `Space`."""

    values: dict[str, tuple[Setting, ...]] = field(default_factory=dict)
    frozen: dict[str, str] = field(default_factory=dict)
    limited: dict[str, str] = field(default_factory=dict)
    rare_values: dict[str, tuple[Setting, ...]] = field(default_factory=dict)
    """The values of the options and flags that seldom help."""


def triton_space(
    launch: Launch, compiler: Compiler, gpu: GpuSpec, overrides: Values, checked: bool = False
) -> Space:
    """Return the configurations that may be tried. `overrides` are the values that the user asks for.

    Unless outputs will be `checked` on a GPU, a constant varies only where that is shown to be safe.
    """
    base = compiler.analyse(launch, [{}])[0].workload
    probes = probe_constants(launch, compiler, base, checked)
    ranges = {}
    for name, probe in probes.items():
        if base and not probe.frozen and name not in overrides:
            ranges[name] = value_range(base, probe.first_step, probe.value)
    find_limits(launch, compiler, probes, ranges)
    flags = options.warp_specialising_flags(launch, compiler, base, gpu)

    draft = _SpaceDraft(rare_values=options.rare_options(launch, base, gpu))
    for name in launch.constants:
        listed_values = {config[name] for config in launch.listed if name in config}
        if name in overrides:
            draft.values[name] = overrides[name]
        elif name in ranges:
            _add_probed_constant(draft, name, probes[name], ranges[name], listed_values)
        elif len(listed_values) > 1:  # The script's autotuner vouches for these.
            draft.values[name] = tuple(sorted(listed_values))
        elif name in flags:
            draft.rare_values[name] = flags[name]
        else:
            draft.frozen[name] = probes[name].frozen
    _add_options(draft, launch, compiler, base, gpu, overrides)
    draft.values.update(overrides)
    logger.debug("space of %s: tuned %s, frozen %s", launch.kernel, draft.values, draft.frozen)
    return _finished_space(draft, launch, base, probes, overrides)


def _add_probed_constant(
    draft: _SpaceDraft, name: str, probe: Probe, usual_values: list[int], listed_values: set[Setting]
) -> None:
    """Tune a constant within its probe's limits, or freeze it if those leave only the script's value."""
    values = {probe.value, *listed_values, *filter(probe.allows, usual_values)}
    if probe.breakages and len(values) == 1:
        draft.frozen[name] = probe.breakages[0]
        return
    draft.values[name] = tuple(sorted(values))
    if probe.breakages:
        draft.limited[name] = "; ".join(probe.breakages)


def _add_options(
    draft: _SpaceDraft,
    launch: Launch,
    compiler: Compiler,
    base: Workload | None,
    gpu: GpuSpec,
    overrides: Values,
) -> None:
    """Add the compiler's options and the rare flags, each either tuned or frozen."""
    option_values = options.common_options(launch, base, gpu)
    for name in option_values:  # An option that the script's own list varies is not rare.
        draft.rare_values.pop(name, None)
    option_values |= draft.rare_values

    for name in option_values:
        if name in launch.derived and name not in overrides:
            draft.frozen[name] = DERIVED
    if "num_warps" not in overrides and options.warps_are_tied(launch, compiler):
        draft.frozen["num_warps"] = "the kernel's layouts are written for it"
    stages_are_free = "num_stages" not in overrides and "num_stages" not in draft.frozen
    if stages_are_free and (hazard := options.prefetch_hazard(launch, compiler, base)):
        most_listed = max(int(config["num_stages"]) for config in listed_configs(launch, ["num_stages"]))
        safe_stages = [stages for stages in option_values["num_stages"] if int(stages) <= most_listed]
        option_values["num_stages"] = tuple(safe_stages)
        draft.limited["num_stages"] = f"with more stages it {hazard}"
    draft.values |= {name: values for name, values in option_values.items() if name not in draft.frozen}


def _finished_space(
    draft: _SpaceDraft, launch: Launch, base: Workload | None, probes: Mapping[str, Probe], overrides: Values
) -> Space:
    """Complete a draft with what the search needs in order to spend its effort well."""
    ineffective_options = {}
    if not (options.stages_have_effect(base) or "num_stages" in overrides or "num_stages" in draft.frozen):
        ineffective_options["num_stages"] = launch.options["num_stages"]
    rare_names = [name for name in draft.rare_values if name in draft.values and name not in overrides]

    tuned_probes = {name: probe for name, probe in probes.items() if name in draft.values}
    overread: set[str] = set()
    for probe in tuned_probes.values():
        if not probe.frozen:
            overread |= probe.overread
    unproven: dict[Side, str] = {}
    for name, probe in probes.items():
        if name not in overrides:
            unproven |= {(name, direction): reason for direction, reason in probe.unproven.items()}

    space = Space(
        values=draft.values,
        frozen=draft.frozen,
        overridden=frozenset(overrides),
        ineffective_options=ineffective_options,
        rare_defaults={name: launch.settable[name] for name in rare_names},
        overread=frozenset(overread),
        unproven=unproven,
        limited=draft.limited,
        vouched=frozenset(overrides),
    )
    if any(name not in OPTIONS for name in overrides):  # The user's own tiles are tried whatever their size.
        return space
    return replace(space, plausible=_TileSizePredictor(base, tuned_probes).is_plausible)


def value_range(base: Workload, other: Workload, value: int) -> list[int]:
    """Return the usual values for a constant, judging its role by what a step changed in `other`.

    They are the script's `value` times powers of two. Half of the value is included even out of range.
    """
    if sets_stages(base, other):
        return list(options.STAGES)
    if {dot.shape for dot in other.dots} != {dot.shape for dot in base.dots}:
        low, high = DOT_BLOCK_RANGE
    elif tile_shapes(other) != tile_shapes(base):
        low, high = OTHER_BLOCK_RANGE
    else:
        low, high = COUNT_RANGE
    values = []
    for doublings in range(-MAX_DOUBLINGS, MAX_DOUBLINGS + 1):
        scaled = value * 2.0**doublings
        if scaled.is_integer() and (low <= scaled <= high or doublings == -1):
            values.append(int(scaled))
    return values


class _TileSizePredictor:
    """A quick estimate of a tiling's largest tile, which spares analysing tilings of absurd size.

    Each load or store is taken to grow in proportion to every constant whose probe changed its size.
    """

    def __init__(self, base: Workload | None, probes: Mapping[str, Probe]) -> None:
        self._script_values = {name: probe.value for name, probe in probes.items()}
        self._script_elements = [access.elements for access in base.accesses] if base else [MIN_TILE_ELEMENTS]
        self._constants_by_access: list[list[str]] = [[] for _ in self._script_elements]
        for name, probe in probes.items():
            if not probe.steps or len(probe.first_step.accesses) != len(self._script_elements):
                continue
            for index, access in enumerate(probe.first_step.accesses):
                if access.elements != self._script_elements[index]:
                    self._constants_by_access[index].append(name)

    def is_plausible(self, tiling: Config) -> bool:
        """Return whether the largest tile has a usual size, or is no further out than the script's."""
        predicted_elements = []
        for elements, names in zip(self._script_elements, self._constants_by_access, strict=True):
            growth = math.prod(float(tiling[name]) / self._script_values[name] for name in names)
            predicted_elements.append(elements * growth)
        largest = max(predicted_elements, default=1)
        script_largest = max(self._script_elements, default=1)
        return min(MIN_TILE_ELEMENTS, script_largest) <= largest <= max(MAX_TILE_ELEMENTS, script_largest)
