"""The space of a CUDA or HIP kernel: as declared, or else the constants that its launch can follow."""

import itertools
from collections.abc import Iterator, Mapping

from collectors.compile.compiler import Compiler
from collectors.records.config import BLOCK_SIZES, Setting
from collectors.records.launch import Launch
from collectors.records.launch_details import CudaDetails
from collectors.records.sizes import Scaling
from perfmodel.threads.agreement import mismatch
from perfmodel.threads.work import ThreadWork
from tuner.space.constraints import parse_constraint
from tuner.space.space import Side, Space

FACTORS = tuple(2.0**power for power in range(-4, 5))
NO_GRID_FITS = "with half or twice the value, no grid and block were found that do the same work"
MAY_CHANGE_VALUES = "it does not change how the work is divided, so it may change the answer"


def cuda_space(launch: Launch, overrides: Mapping[str, tuple[Setting, ...]], checked: bool) -> Space:
    """Unless outputs will be `checked` on a GPU, a constant varies only if the launch has to follow it."""
    assert isinstance(launch.details, CudaDetails)
    values, frozen, unproven = {**launch.choices}, {}, dict[Side, str]()
    scalings = {scaling.constant: scaling for scaling in launch.details.scalings}
    for name, own in launch.constants.items():
        if name in values or name in overrides:
            continue
        if name not in scalings:
            frozen[name] = NO_GRID_FITS
        elif (follows := any(scalings[name].grid) or any(scalings[name].block)) or checked:
            values[name] = tuple(
                int(value) for factor in FACTORS if (value := int(own) * factor).is_integer()
            )
            unproven |= (
                {} if follows else {(name, "below"): MAY_CHANGE_VALUES, (name, "above"): MAY_CHANGE_VALUES}
            )
        else:
            frozen[name] = f"it needs a GPU to check: {MAY_CHANGE_VALUES}"
    constraints = tuple(map(parse_constraint, launch.details.constraints))
    vouched = frozenset([*values, *overrides] if checked and launch.details.verifies else overrides)
    return Space(
        {**values, **overrides},
        frozen,
        overridden=vouched,
        constraints=constraints,
        unproven=unproven,
        vouched=vouched,
    )


def with_scalings(launch: Launch, compiler: Compiler) -> Launch:
    """For each constant, the simplest change of the launch with which it can be halved, or else doubled."""
    base = compiler.analyse(launch, [{}])[0].workload if not launch.choices else None
    if not (base and base.threads):
        return launch
    trials = [
        (
            launch.with_details(scalings=(scaling,)),
            {name: int(own) // 2 if int(own) % 2 == 0 else 2 * int(own)},
        )
        for name, own in launch.constants.items()
        for scaling in _guesses(name, int(own), base.grid, base.threads)
    ]
    found: dict[str, Scaling] = {}
    for (trial, _), analysis in zip(trials, compiler.analyse_each(trials), strict=True):
        if analysis.workload and not mismatch(base, analysis.workload):
            found.setdefault(trial.details.scalings[0].constant, trial.details.scalings[0])
    return launch.with_details(scalings=tuple(found.values()))


def _guesses(name: str, value: int, grid: tuple[int, ...], work: ThreadWork) -> Iterator[Scaling]:
    """A block size would sooner keep the number of threads in the grid, and a macro the whole launch."""
    is_block_size = name in BLOCK_SIZES
    grids = [*itertools.product(*([0, -1][: 1 + (size > 1)] for size in grid))]
    related = (
        size > 1 and not is_block_size and max(size, value) % min(size, value) == 0 for size in work.block
    )
    blocks = itertools.product(*([0, 1][: 1 + own] for own in related))
    powers = itertools.product(grids, blocks, (1, 2, 0) if work.dynamic_shared_bytes else (0,))
    for own in sorted(powers, key=lambda own: abs(is_block_size + sum(own[0])) + sum(own[1])):
        yield Scaling(name, *own)
