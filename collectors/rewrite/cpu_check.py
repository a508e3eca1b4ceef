"""Finds small shapes at which the original works, and checks rewrites there with no GPU."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from collectors.launch import Status
from collectors.measure.sandbox import GUARD_BYTES, Sandbox
from collectors.rewrite.cpu_launch import CpuLauncher, NotEmulated
from collectors.rewrite.inputs import load_function
from collectors.rewrite.records import Case, Extraction, Verdict, describe
from collectors.rewrite.reference import Function, Original, Reference
from collectors.rewrite.shapes import elements, free_sizes, resized
from collectors.runtime.failures import CandidateFailed, failing_as
from perfmodel.emulation.tensor_memory import OutOfBounds, Region

ALLOWANCE, REWRITE_ALLOWANCE = 250_000_000, 750_000_000
"""For one call, in the emulator's elements. The first is about a second."""
MAX_ELEMENTS, MAX_GPU_ELEMENTS = 2**21, 2**27
REGULAR, RAGGED, TINY, LONG = (32, 128, 1024), (19, 23, 17, 21), (3, 5, 7, 2), (4099, 263, 71)
GPU_RAGGED = (67, 131, 37, 45)
OVERFLOW_SCALE = 400.0
"""Enough to overflow an exponential in fp64."""


@dataclass(frozen=True)
class _Trial:
    reference: Reference
    whole: set[str]
    """The tensors of which the original touches every element."""


class CpuChecker:
    """A rewrite is checked in a fork of the process that holds this, so the original runs once for all."""

    def __init__(self, path: str, extraction: Extraction, roundings: tuple[str, ...]) -> None:
        self._original = Original(extraction, load_function(path, extraction), roundings, self._launcher, 0)
        self._case, self._regions = extraction.cases[0], dict[int, Region]()
        self._allowance = ALLOWANCE
        self._launchers: list[CpuLauncher] = []
        self._references: list[Reference] = []
        self.gpu_cases: list[Case] = []
        """Larger shapes, of the kinds at which the original was seen to work."""
        self._find_shapes(free_sizes(self._case))

    def check(self, path: str) -> Verdict:
        """A shape that cannot be emulated is passed over. The first is run twice, to show any memory."""
        checked, self._allowance = set(), REWRITE_ALLOWANCE
        try:
            with failing_as(Status.CRASH):
                function = load_function(path, self._original.extraction)
                steps = [(reference, False) for reference in (*self._references[:1], *self._references)]
                for reference, large in (*steps, *((own, True) for own in self._references[:1])):
                    try:
                        if fault := self._fault(reference, function, large):
                            return Verdict(Status.WRONG_RESULT, f"{fault}, with {describe(reference.case)}")
                        checked.add(id(reference))
                    except NotEmulated:
                        continue
        except CandidateFailed as failure:
            return Verdict(failure.status, str(failure))
        return Verdict(cases=len(checked))

    def _fault(self, reference: Reference, function: Function, large: bool) -> str | None:
        try:
            fault = reference.overflow(function, OVERFLOW_SCALE) if large else reference.run(function)
        except OutOfBounds as error:
            return str(error)
        if fault or large or not (fault := reference.sandbox.fault()):
            return fault
        if not all(launcher.exact for launcher in self._launchers):
            raise NotEmulated("a function had to be made up")
        return fault

    def _launcher(self, sandbox: Sandbox) -> CpuLauncher:
        self._regions = {
            storage: Region.of(name, data.numpy(), GUARD_BYTES)
            for storage, (name, data) in sandbox.storages().items()
        }
        self._launchers.append(CpuLauncher(self._allowance, self._regions))
        return self._launchers[-1]

    def _try(self, sizes: Mapping[int, int]) -> _Trial | None:
        case = resized(self._case, sizes) if sizes else self._case
        if not case or elements(case) > MAX_ELEMENTS:
            return None
        try:
            with failing_as(Status.CRASH):
                if (reference := Reference(self._original, case)).choose_draw():
                    return None
        except (CandidateFailed, NotEmulated):
            return None
        return _Trial(reference, {own.name for own in self._regions.values() if own.touched[:-3].all()})

    def _resized(self, trial: _Trial) -> set[str]:
        return {new.name for new in trial.reference.case if new not in self._case}

    def _find_shapes(self, free: list[int]) -> None:
        regular, base = dict[int, int](), None
        all_small = [{size: limit for size in free if size > limit} for limit in REGULAR]
        but_one = [{size: REGULAR[0] for size in all_small[0] if size != kept} for kept in all_small[0]]
        for at, sizes in enumerate((*all_small, *but_one)):
            if base and (at >= len(all_small) or len(base.whole) == len(self._regions) or not regular):
                break
            if (trial := self._try(sizes)) and (not base or trial.whole > base.whole):
                regular, base = sizes, trial
        if not base:
            return
        self._references.append(base.reference)

        def works(*options: Mapping[int, int]) -> bool:
            """Keeps the first. The original was not written for a shape at which it skips a tail."""
            for trial in (self._try({**regular, **sizes}) for sizes in options):
                if trial and not (base.whole - trial.whole) & self._resized(trial):
                    self._references.append(trial.reference)
                    return True
            return False

        if free and not works(_assigned(free, RAGGED)):
            free = [size for size in free if works({size: RAGGED[0]})]
        for size in free:
            works(*(_assigned(free, TINY) | {size: length} for length in LONG))
        larger = [_assigned(free, GPU_RAGGED) | {size: size * 5 // 4 + 3} for size in free]
        nearby = [{size: size - 3 - 2 * at for at, size in enumerate(free)}] if free else []
        found = (resized(self._case, sizes) for sizes in (*larger, *nearby, regular) if sizes)
        limit = max(MAX_GPU_ELEMENTS, elements(self._case))
        self.gpu_cases = [case for case in found if case and elements(case) <= limit]


def _assigned(sizes: Iterable[int], lengths: tuple[int, ...]) -> dict[int, int]:
    return {size: lengths[at % len(lengths)] for at, size in enumerate(sizes)}
