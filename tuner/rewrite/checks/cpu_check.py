"""Finds small shapes at which the original works, and checks rewrites there with no GPU."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from collectors.capture.extracted_call import load_function
from collectors.capture.extracted_shapes import elements, free_sizes, resized
from collectors.measure.guarded_copies import GUARD_BYTES, GuardedCopies
from collectors.records.extraction import CallArguments, Extraction, RewriteVerdict, describe
from collectors.records.outcomes import Status
from collectors.runtime.failures import CandidateFailed, failing_as
from perfmodel.emulation.tensor_memory import OutOfBounds, Region
from tuner.rewrite.checks.cpu_launch import CpuLauncher, NotEmulated
from tuner.rewrite.checks.reference import Function, Original, Reference
from tuner.rewrite.checks.size_paths import telling_sizes

ALLOWANCE, REWRITE_ALLOWANCE = 250_000_000, 750_000_000
"""For one call, in the emulator's elements. The first is about a second."""
MAX_ELEMENTS, MAX_GPU_ELEMENTS = 2**21, 2**27
REGULAR, RAGGED, TINY, LONG = (32, 128, 1024), (19, 23, 17, 21), (3, 5, 7, 2), (4099, 263, 71)
GPU_RAGGED = (67, 131, 37, 45)
OVERFLOW_SCALE = 400.0
"""Enough to overflow an exponential in fp64."""


Step = Callable[[Reference, Function], str | None]
"""One check of a rewrite. It returns the fault, if there is one."""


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
        self._regular: Mapping[int, int] = {}
        """The small sizes of the first reference, by the script's."""
        self._whole: set[str] = set()
        self._varying: list[int] = []
        self.gpu_cases: list[CallArguments] = []
        """Larger shapes, of the kinds at which the original was seen to work."""
        self._find_shapes(free_sizes(self._case))

    def check(self, path: str) -> RewriteVerdict:
        """A shape that cannot be emulated is passed over. The first is run twice, to show any memory."""
        checked = set()
        first = self._references[:1]
        references = [*first, *self._references, *self._on_paths_of(path)]
        self._allowance = REWRITE_ALLOWANCE
        try:
            with failing_as(Status.CRASH):
                function = load_function(path, self._original.extraction)
                steps: list[tuple[Reference, Step]] = [
                    (reference, Reference.fault) for reference in references
                ]
                steps += [(reference, Reference.fault_on_telling_inputs) for reference in self._longest()]
                steps += [(reference, _overflow) for reference in first]
                for reference, step in steps:
                    try:
                        if fault := self._fault(step, reference, function):
                            return RewriteVerdict(
                                Status.WRONG_RESULT, f"{fault}, with {describe(reference.case)}"
                            )
                        checked.add(id(reference))
                    except NotEmulated:
                        continue
        except CandidateFailed as failure:
            return RewriteVerdict(failure.status, str(failure))
        return RewriteVerdict(cases=len(checked))

    def _on_paths_of(self, path: str) -> list[Reference]:
        """Return references at the sizes that a rewrite tests for, along each axis that may vary."""
        lengths = telling_sizes(Path(path).read_text())
        sizes = ({size: length} for size in self._varying for length in lengths)
        trials = (self._legal_trial(_assigned(self._varying, TINY) | changed) for changed in sizes)
        return [trial.reference for trial in trials if trial]

    def _longest(self) -> list[Reference]:
        """Return the first reference, and the one with the longest axis, in which a length can be longest."""

        def longest_axis(reference: Reference) -> int:
            return max(
                (max(argument.tensor.shape, default=0) for argument in reference.case if argument.tensor),
                default=0,
            )

        longest = sorted(self._references, key=longest_axis)[-1:]
        return list(dict.fromkeys([*self._references[:1], *longest]))

    def _fault(self, step: Step, reference: Reference, function: Function) -> str | None:
        try:
            fault = step(reference, function)
        except OutOfBounds as error:
            return str(error)
        is_of_values = fault and not fault.startswith("it ")
        if is_of_values and not all(launcher.exact for launcher in self._launchers):
            raise NotEmulated("a function had to be made up")
        return fault

    def _launcher(self, sandbox: GuardedCopies) -> CpuLauncher:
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

    def _legal_trial(self, sizes: Mapping[int, int]) -> _Trial | None:
        """The original was not written for a shape at which it skips a tail."""
        trial = self._try({**self._regular, **sizes})
        return trial if trial and not (self._whole - trial.whole) & self._resized(trial) else None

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
        self._regular = regular
        self._whole = base.whole

        def works(*options: Mapping[int, int]) -> bool:
            """Keep the first of the shapes that is legal, if any is."""
            trial = next(filter(None, map(self._legal_trial, options)), None)
            self._references += [trial.reference] if trial else []
            return bool(trial)

        if free and not works(_assigned(free, RAGGED)):
            free = [size for size in free if works({size: RAGGED[0]})]
        self._varying = free
        for size in free:
            works(*(_assigned(free, TINY) | {size: length} for length in LONG))
        larger = [_assigned(free, GPU_RAGGED) | {size: size * 5 // 4 + 3} for size in free]
        nearby = [{size: size - 3 - 2 * at for at, size in enumerate(free)}] if free else []
        found = (resized(self._case, sizes) for sizes in (*larger, *nearby, regular) if sizes)
        limit = max(MAX_GPU_ELEMENTS, elements(self._case))
        self.gpu_cases = [case for case in found if case and elements(case) <= limit]


def _overflow(reference: Reference, function: Function) -> str | None:
    return reference.overflow(function, OVERFLOW_SCALE)


def _assigned(sizes: Iterable[int], lengths: tuple[int, ...]) -> dict[int, int]:
    return {size: lengths[at % len(lengths)] for at, size in enumerate(sizes)}
