"""Checks a rewrite of a kernel against the original with no GPU, by emulating both at small shapes.

A case is the arguments of one call, and a reference is the original's results on a case. The script's own
case is usually too large to emulate, so smaller ones are made by changing its free sizes, the lengths that
can vary independently. A shape is "legal" if the original works there, and still touches the whole of each
tensor that it does at regular sizes. A rewrite must be right on the legal shapes of these kinds:

- regular: small powers of two;
- ragged: odd sizes, which leave partial tiles;
- long: one axis long enough to need several tiles, and the others tiny;
- the sizes that the rewrite's own source tests for.

It must also agree on inputs chosen to expose faults, and must not overflow where the original does not.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from collectors.capture.extracted_call import LaunchingFunction, load_function
from collectors.capture.extracted_shapes import element_count, free_sizes, resized
from collectors.errors import NotEmulated
from collectors.measure.guarded_copies import GuardedCopies
from collectors.measure.storage_copy import GUARD_BYTES
from collectors.records.extraction import CallArguments, Extraction, RewriteVerdict, describe, tensor_specs
from collectors.records.outcomes import Status
from collectors.runtime.failures import CandidateFailed, failing_as
from perfmodel.emulation.tensor_memory import OutOfBounds, Region
from tuner.rewrite.checks.cpu_launch import CpuLauncher
from tuner.rewrite.checks.reference import Original, Reference
from tuner.rewrite.checks.size_paths import telling_sizes

ORIGINAL_ALLOWANCE = 250_000_000
REWRITE_ALLOWANCE = 750_000_000
"""The work that one call may take, in elements that the emulator computes. The first is about a second."""
MAX_CPU_ELEMENTS = 2**21
MAX_GPU_ELEMENTS = 2**27
"""The most elements in the tensors of a new case."""
REGULAR_SIZES = (32, 128, 1024)
RAGGED_SIZES = (19, 23, 17, 21)
TINY_SIZES = (3, 5, 7, 2)
LONG_SIZES = (4099, 263, 71)
GPU_RAGGED_SIZES = (67, 131, 37, 45)
OVERFLOW_SCALE = 400.0
"""A factor for the inputs that is enough to overflow an exponential in fp64."""
_PADDING_BYTES = 3
"""A storage is rounded up to whole floats, so this many bytes at its end may belong to no element."""

SizeChanges = Mapping[int, int]
"""New values for free sizes, keyed by the script's values."""
Comparison = Callable[[Reference, LaunchingFunction], str | None]
"""One check of a rewrite against a reference. It returns the fault, if there is one."""


@dataclass(frozen=True)
class _WorkingShape:
    """A shape at which the original ran with no fault."""

    reference: Reference
    covered: set[str]
    """The tensors of which the original touched every element."""


class CpuChecker:
    """The original's results at small shapes. Each rewrite is checked in a fork, so they are made once."""

    def __init__(self, path: str, extraction: Extraction, roundings: tuple[str, ...]) -> None:
        self.gpu_cases: list[CallArguments] = []
        """Larger shapes for the check on the GPU, of the kinds at which the original was seen to work."""
        self._original = Original(
            extraction=extraction,
            function=load_function(path, extraction),
            roundings=roundings,
            make_handler=self._make_launcher,
            noise_runs=0,
        )
        self._script_case = extraction.cases[0]
        self._allowance = ORIGINAL_ALLOWANCE
        self._side_by_side = False
        self._launchers: list[CpuLauncher] = []
        self._latest_regions: dict[int, Region] = {}
        """The memory of the latest call, by storage."""
        self._references: list[Reference] = []
        """The first is at the regular shape. There are none if the original cannot be emulated."""
        self._regular_sizes: SizeChanges = {}
        self._covered_when_regular: set[str] = set()
        self._varying_sizes: list[int] = []
        """The free sizes that the original allows to be ragged."""
        self._find_shapes()

    def check(self, path: str) -> RewriteVerdict:
        """Check the rewrite in a file. A comparison that cannot be emulated is passed over."""
        comparisons = self._comparisons_for(path)
        self._allowance = REWRITE_ALLOWANCE
        checked_references = set()
        try:
            with failing_as(Status.CRASH):
                function = load_function(path, self._original.extraction)
                for reference, comparison in comparisons:
                    try:
                        fault = self._fault(comparison, reference, function)
                    except NotEmulated:
                        continue
                    if fault:
                        detail = f"{fault}, with {describe(reference.case)}"
                        return RewriteVerdict(status=Status.WRONG_RESULT, detail=detail)
                    checked_references.add(reference)
        except CandidateFailed as failure:
            return RewriteVerdict(status=failure.status, detail=str(failure))
        return RewriteVerdict(cases=len(checked_references))

    def _comparisons_for(self, path: str) -> list[tuple[Reference, Comparison]]:
        """Return all that a rewrite must pass, in order."""
        regular = self._references[:1]
        # The regular shape is run twice, to show any state that the rewrite keeps between calls.
        references = regular + self._references + self._references_on_paths_of(path)
        comparisons: list[tuple[Reference, Comparison]] = []
        comparisons += [(reference, Reference.fault) for reference in references]
        comparisons += [(reference, self._fault_side_by_side) for reference in self._references]
        # A length that is loaded from a tensor can be longest where an axis is.
        longest = sorted(self._references, key=_longest_axis)[-1:]
        for reference in dict.fromkeys(regular + longest):
            comparisons.append((reference, Reference.fault_on_telling_inputs))
        comparisons += [(reference, _overflow_fault) for reference in regular]
        return comparisons

    def _fault_side_by_side(self, reference: Reference, function: LaunchingFunction) -> str | None:
        """Compare a rewrite whose programs all advance together, as they may on a GPU."""
        self._side_by_side = True
        try:
            return reference.fault(function)
        finally:
            self._side_by_side = False

    def _references_on_paths_of(self, path: str) -> list[Reference]:
        """Return references at the sizes that a rewrite tests for, along each axis that may vary."""
        lengths = telling_sizes(Path(path).read_text())
        tiny = _dealt(self._varying_sizes, TINY_SIZES)
        references = []
        for size in self._varying_sizes:
            for length in lengths:
                if reference := self._legal_reference(tiny | {size: length}):
                    references.append(reference)
        return references

    def _fault(self, comparison: Comparison, reference: Reference, function: LaunchingFunction) -> str | None:
        """Make one comparison. Raises NotEmulated if a difference in values may be the emulator's doing."""
        try:
            fault = comparison(reference, function)
        except OutOfBounds as error:
            return str(error)
        is_about_values = fault and not fault.startswith("it ")  # Other faults say what "it" did.
        if is_about_values and not all(launcher.exact for launcher in self._launchers):
            raise NotEmulated("a function had to be made up")
        return fault

    def _make_launcher(self, copies: GuardedCopies) -> CpuLauncher:
        """Return the handler that emulates the launches of one call on these tensors."""
        self._latest_regions = {
            storage: Region.of(name, data.numpy(), GUARD_BYTES)
            for storage, (name, data) in copies.storages().items()
        }
        launcher = CpuLauncher(self._allowance, self._latest_regions, self._side_by_side)
        self._launchers.append(launcher)
        return launcher

    def _find_shapes(self) -> None:
        """Make the references of each kind, and choose the cases for the GPU."""
        free = free_sizes(self._script_case)
        if not self._find_regular_shape(free):
            return
        if free and not self._keep_first_legal([_dealt(free, RAGGED_SIZES)]):
            free = [size for size in free if self._keep_first_legal([{size: RAGGED_SIZES[0]}])]
        self._varying_sizes = free
        tiny = _dealt(free, TINY_SIZES)
        for size in free:
            self._keep_first_legal([tiny | {size: length} for length in LONG_SIZES])
        self.gpu_cases = self._cases_for_gpu()

    def _find_regular_shape(self, free: Sequence[int]) -> bool:
        """Keep the small regular shape at which the original covers most tensors. Return whether one works.

        All sizes are capped at each regular size in turn. Failing that, one size at a time is left as it is.
        """
        best: _WorkingShape | None = None
        for limit in REGULAR_SIZES:
            sizes = {size: limit for size in free if size > limit}
            shape = self._run_original(sizes)
            if shape and (not best or shape.covered > best.covered):
                best = shape
                self._regular_sizes = sizes
            if best and (len(best.covered) == len(self._latest_regions) or not self._regular_sizes):
                break
        large_sizes = [size for size in free if size > REGULAR_SIZES[0]]
        for kept_size in large_sizes:
            if best:
                break
            sizes = {size: REGULAR_SIZES[0] for size in large_sizes if size != kept_size}
            if best := self._run_original(sizes):
                self._regular_sizes = sizes
        if not best:
            return False
        self._references.append(best.reference)
        self._covered_when_regular = best.covered
        return True

    def _cases_for_gpu(self) -> list[CallArguments]:
        """Return shapes with one size above the script's, with all just below it, and the regular shape."""
        ragged = _dealt(self._varying_sizes, GPU_RAGGED_SIZES)
        changes: list[SizeChanges] = [ragged | {size: size * 5 // 4 + 3} for size in self._varying_sizes]
        changes.append({size: size - 3 - 2 * index for index, size in enumerate(self._varying_sizes)})
        changes.append(self._regular_sizes)
        cases = [resized(self._script_case, sizes) for sizes in changes if sizes]
        max_elements = max(MAX_GPU_ELEMENTS, element_count(self._script_case))
        return [case for case in cases if case and element_count(case) <= max_elements]

    def _keep_first_legal(self, alternatives: Iterable[SizeChanges]) -> bool:
        """Add a reference for the first of some shapes that is legal. Return whether any is."""
        for sizes in alternatives:
            if reference := self._legal_reference(sizes):
                self._references.append(reference)
                return True
        return False

    def _legal_reference(self, sizes: SizeChanges) -> Reference | None:
        """Return the reference for the regular shape with some sizes changed, if that shape is legal.

        If the original skips the tail of a resized tensor, it was not written for that shape.
        """
        shape = self._run_original({**self._regular_sizes, **sizes})
        if not shape:
            return None
        resized_names = {
            argument.name for argument in shape.reference.case if argument not in self._script_case
        }
        no_longer_covered = self._covered_when_regular - shape.covered
        return None if no_longer_covered & resized_names else shape.reference

    def _run_original(self, sizes: SizeChanges) -> _WorkingShape | None:
        """Emulate the original at a shape. Return None if the shape is too large, or the original fails."""
        case = resized(self._script_case, sizes) if sizes else self._script_case
        if not case or element_count(case) > MAX_CPU_ELEMENTS:
            return None
        try:
            with failing_as(Status.CRASH):
                reference = Reference(self._original, case)
                refusal = reference.choose_draw()
        except (CandidateFailed, NotEmulated):
            return None
        if refusal:
            return None
        regions = self._latest_regions.values()
        covered = {region.name for region in regions if region.touched[:-_PADDING_BYTES].all()}
        return _WorkingShape(reference=reference, covered=covered)


def _overflow_fault(reference: Reference, function: LaunchingFunction) -> str | None:
    return reference.overflow_fault(function, OVERFLOW_SCALE)


def _longest_axis(reference: Reference) -> int:
    return max((length for spec in tensor_specs(reference.case) for length in spec.shape), default=0)


def _dealt(sizes: Iterable[int], lengths: Sequence[int]) -> dict[int, int]:
    """Give each free size one of the lengths in turn, so that neighbouring sizes differ."""
    return {size: lengths[index % len(lengths)] for index, size in enumerate(sizes)}
