"""Applies a set of transformations: to a kernel's code, and to one call of it."""

from collections.abc import Iterator, Mapping

from collectors.records.config import Config
from collectors.source.edits import Unpatchable
from collectors.transforms.descriptors import Descriptors
from collectors.transforms.hints import LoopHints
from collectors.transforms.kernel_code import KernelCode
from collectors.transforms.knobs import KnobSettings, Pass, parts_of
from collectors.transforms.programs import PersistentPrograms, ProgramOrder
from collectors.transforms.sizes import DroppedMasks, FixedIntegers, NarrowOffsets

PASSES = (
    LoopHints(),
    DroppedMasks(),
    NarrowOffsets(),
    Descriptors(),
    ProgramOrder(),
    FixedIntegers(),
    PersistentPrograms(),
)
"""In the order of their use. The last moves the kernel's body, and so must find all other knobs in place."""


def opened(code: KernelCode, transformations: Config) -> KernelCode:
    """Return a kernel's code with the knobs of some transformations. Raises Unpatchable."""
    for transform, chosen in _by_pass(transformations):
        code = transform.opened(code, chosen)
    return code


def knob_settings(
    transformations: Config, integers: Mapping[str, int], grid: tuple[int, ...]
) -> KnobSettings:
    """Return the knobs and the grid with which a call is made of the transformed kernel."""
    settings = KnobSettings(integers, grid)
    for transform, chosen in _by_pass(transformations):
        transform.set_knobs(chosen, settings)
    return settings


def fit_all_sizes(transformations: Config) -> bool:
    """Return whether transformations keep a kernel's result at other sizes than they were found for."""
    return not any(transform.fits_one_call for transform, _ in _by_pass(transformations))


def reorder_accesses(transformations: Config) -> bool:
    """Return whether transformations may change the order of a kernel's loads and stores."""
    return any(
        subject in ("order", "persistent") or option in ("num_stages", "warp_specialize")
        for subject, _, option in map(parts_of, transformations)
    )


def hints_among(transformations: Config) -> Config:
    """Return the transformations whose knobs take their values as they are, whatever the call."""
    hints = [chosen for transform, chosen in _by_pass(transformations) if isinstance(transform, LoopHints)]
    return {name: value for chosen in hints for name, value in chosen.items()}


def _by_pass(transformations: Config) -> Iterator[tuple[Pass, Config]]:
    """Yield each pass that has anything to do, with its transformations in a fixed order."""
    left = dict(sorted(transformations.items()))
    for transform in PASSES:
        names = [name for name in left if transform.handles(*parts_of(name)[::2])]
        if names:
            yield transform, {name: left.pop(name) for name in names}
    if left:
        raise Unpatchable(f"there is no transformation `{next(iter(left))}` in this release")
