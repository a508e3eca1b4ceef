"""Derives a configuration's guards: the sizes at which it computes what the script's own configuration does.

The GPU checked the configuration at one shape, the start. A rule would serve it over a whole box, which gives
bounds to each axis, or independent size. So the call is rebuilt on the CPU at a sample of sizes on every path
through the kernel, and the two configurations are compared at each. A size at which they differ narrows the
box, by a divisor or by an end, until every sample agrees: counterexample-guided refinement (Clarke and
others, 2000). If that does not succeed, the box is pinned to the start.

A tiling is the constants of a configuration, without its compiler options. A footprint is the memory that a
launch reads and writes.
"""

import bisect
from collections.abc import Sequence
from dataclasses import dataclass, replace

from collectors.compile.compiler import EvidenceQuestion
from collectors.compile.parallel import ParallelCompiler
from collectors.records.config import Config
from collectors.records.launch import Launch
from collectors.records.sizes import Sizes
from perfmodel.analysis.footprint import difference, less_written
from perfmodel.equivalence.evidence import Evidence, Verdict
from perfmodel.equivalence.paths import Expression, SizeTests
from perfmodel.workload import Workload
from tuner.rules.coincidences import covered_buffers
from tuner.rules.relations import Relations
from tuner.rules.size_samples import Box, Derived, SizeSampler, ragged
from tuner.space.space import tiling_of
from tuner.space.trusted import nearest_listed, prefetches_more
from tuner.winners.rule import Bounds

MAX_ROUNDS = 8
MAX_SAMPLES = 64
"""A configuration that needs more rounds, or more samples, is served only at the sizes that were checked."""
MAX_DIVISOR_TRIES = 3
"""The divisors that are tried first are the tile itself, and its first multiples."""
MAX_OUTER_PROGRAMS = 65535
"""The most programs that a GPU launches along a grid's second and third axes."""
MIN_UNFOLDED_SIZE = 3
"""Tests of sizes are read from the IR at no smaller size than this, since Triton folds in a size of 1."""


@dataclass(frozen=True)
class GuardFinder:
    """The finder of guards for the configurations of one rule."""

    launch: Launch
    """Any launch of the kernel. It is rebuilt at other sizes."""
    compiler: ParallelCompiler
    relations: Relations
    limits: Box
    """The whole box that the rule covers."""

    def guards(self, config: Config, checked_at: Sizes) -> dict[str, Bounds]:
        """Return the bounds that are narrower than `limits`. `checked_at` is where the GPU found it right."""
        tiling = tiling_of(config)
        listed = nearest_listed(self.launch, config)
        prefetch_matters = prefetches_more(self.launch, config, listed) and self._reads_what_it_writes()
        if tiling == tiling_of(listed) and not prefetch_matters:
            return {}  # The script itself might choose it.
        refinement = _Refinement(
            self,
            tiling=tiling,
            trusted=tiling_of(listed),
            prefetch_matters=prefetch_matters,
            start=self.relations.on_axes(checked_at),
        )
        return {axis: bounds for axis, bounds in refinement.box().items() if bounds != self.limits[axis]}

    def _reads_what_it_writes(self) -> bool:
        workload = self.compiler.analyse(self.launch, [{}])[0].workload
        return bool(workload and workload.footprint.reads.keys() & workload.footprint.writes.keys())


class _Refinement:
    """The search for the box within which one tiling agrees with a trusted tiling."""

    def __init__(
        self, finder: GuardFinder, tiling: Config, trusted: Config, prefetch_matters: bool, start: Sizes
    ) -> None:
        """With `prefetch_matters`, a size also fails if loading ahead could overtake a store there."""
        self._finder = finder
        self._compiler = finder.compiler
        self._tiling = tiling
        self._trusted = trusted
        self._prefetch_matters = prefetch_matters
        self._start = start
        tests = self._size_tests()
        self._sees_all_paths = all(
            set(finder.launch.size_constants) <= size_tests.sizes() for size_tests in tests
        )
        """False if a tiling needs a size at compile time, which leaves no test of it in the IR."""
        self._sampler = self._new_sampler(tests)

    def box(self) -> Box:
        """Narrow the rule's limits until all samples agree, and return the result."""
        pinned = {axis: Bounds(size, size) for axis, size in self._start.items()}
        if not self._sees_all_paths:
            return pinned
        box: Box = {
            axis: limit if self._may_vary(axis) else pinned[axis]
            for axis, limit in self._finder.limits.items()
        }
        for _ in range(MAX_ROUNDS):
            samples = self._sampler.samples(box, self._start)
            if box == pinned or len(samples) > MAX_SAMPLES:
                break
            agreements = self._agreements(samples)
            if all(agreements):
                return box
            if not self._agrees_at(self._start):  # The CPU cannot show even what the GPU has checked.
                break
            box = self._narrowed(box, failing=samples[agreements.index(False)])
        return pinned

    def _size_tests(self) -> list[SizeTests]:
        unfolded = {axis: max(MIN_UNFOLDED_SIZE, size) for axis, size in self._start.items()}
        return self._compiler.size_tests(self._launch_at(unfolded), (self._trusted, self._tiling))

    def _new_sampler(self, tests_of_tilings: Sequence[SizeTests]) -> SizeSampler:
        tilings = (self._trusted, self._tiling)
        tests: list[Expression] = []
        for tests_of_tiling in tests_of_tilings:
            tests += tests_of_tiling.tests

        def derived_values(samples: Sequence[Sizes]) -> list[Derived]:
            return self._compiler.derived_values([self._launch_at(sizes) for sizes in samples], tilings)

        changed_values = []
        for name, value in self._tiling.items():
            if value != self._trusted[name]:
                changed_values += [value, self._trusted[name]]
        return SizeSampler(
            relations=self._finder.relations,
            tests=SizeTests(tuple(dict.fromkeys(tests))),
            derived_values=derived_values if self._finder.launch.derived else None,
            tile=max((value for value in changed_values if type(value) is int), default=1),
        )

    def _may_vary(self, axis: str) -> bool:
        """Return False if the tiling changes a grid whose function reads a size that we cannot change.

        Such a grid stays as it was when the axis is doubled, and so no longer covers its buffers.
        """
        if self._start[axis] < 1:
            return False
        at_start = self._launch_at(self._start)
        doubled = self._launch_at({**self._start, axis: 2 * self._start[axis]})
        pairs = [(at_start, self._trusted), (at_start, self._tiling), (doubled, self._trusted)]
        trusted, retiled, trusted_doubled = (
            analysis.workload for analysis in self._compiler.analyse_each(pairs)
        )
        if not (trusted and retiled):
            return False
        if trusted.grid == retiled.grid:
            return True
        if not trusted_doubled:
            return False
        return covered_buffers(trusted.footprint) <= covered_buffers(trusted_doubled.footprint)

    # Narrowing the box.

    def _narrowed(self, box: Box, failing: Sizes) -> Box:
        """Exclude a failing sample. Walk there from the start by axes, and narrow the first that fails."""
        axes = [axis for axis in box if failing[axis] != self._start[axis]]
        walk: list[Sizes] = []
        position = self._start
        for axis in axes:
            position = {**position, axis: failing[axis]}
            walk.append(position)
        first_failure = self._agreements(walk).index(False)
        axis = axes[first_failure]
        sizes = walk[first_failure]
        bounds = self._with_divisor(sizes, axis, box[axis]) or self._with_end(sizes, axis, box[axis])
        return {**box, axis: bounds}

    def _with_divisor(self, failing: Sizes, axis: str, bounds: Bounds) -> Bounds | None:
        """Return the bounds with the least divisor whose multiples around the failing size agree, if any."""
        start = self._start[axis]
        powers_of_two = [2**power for power in range(start.bit_length())]
        divisors = [
            divisor
            for divisor in powers_of_two
            if start % divisor == 0 and failing[axis] % divisor != 0 and divisor > bounds.multiple_of
        ]

        def is_enough(divisor: int) -> bool:
            coarser = replace(bounds, multiple_of=divisor)
            values = {ragged(coarser, failing[axis] - divisor), ragged(coarser, failing[axis] + divisor)}
            if values == {start}:  # That would show nothing.
                return False
            return all(self._agreements([{**failing, axis: value} for value in values]))

        tile = self._sampler.tile
        likeliest = sorted(divisors, key=lambda divisor: (divisor < tile, abs(divisor - tile)))
        enough = next((divisor for divisor in likeliest[:MAX_DIVISOR_TRIES] if is_enough(divisor)), None)
        if enough is None:
            return None
        smaller = [divisor for divisor in divisors if divisor < enough]
        too_small_count = bisect.bisect(smaller, False, key=is_enough)
        return replace(bounds, multiple_of=[*smaller, enough][too_small_count])

    def _with_end(self, failing: Sizes, axis: str, bounds: Bounds) -> Bounds:
        """Return the bounds cut short of the failing size, at a power of two or where a path ends."""
        start = self._start[axis]
        low, high = sorted((start, failing[axis]))
        fails_below = failing[axis] < start
        cuts = self._sampler.edges(failing, axis, bounds) | {2**power for power in range(high.bit_length())}
        between = [cut for cut in cuts if low < cut < high and cut % bounds.multiple_of == 0]
        outward = sorted(between, reverse=fails_below)
        agreeing_count = bisect.bisect(
            outward, False, key=lambda cut: not self._agrees_at({**failing, axis: cut})
        )
        end = [start, *outward][agreeing_count]
        return replace(bounds, low=end) if fails_below else replace(bounds, high=end)

    # Comparing the two tilings.

    def _agrees_at(self, sizes: Sizes) -> bool:
        return self._agreements([sizes])[0]

    def _agreements(self, samples: Sequence[Sizes]) -> list[bool]:
        """Return whether the tilings agree at each sample. Addresses are compared before values."""
        launches = [self._launch_at(sizes) for sizes in samples]
        pairs = []
        for launch in launches:
            pairs += [(launch, self._trusted), (launch, self._tiling)]
        workloads = [analysis.workload for analysis in self._compiler.analyse_each(pairs)]

        with_same_addresses: dict[int, tuple[Workload, Workload]] = {}
        for index in range(len(samples)):
            trusted = workloads[2 * index]
            retiled = workloads[2 * index + 1]
            if trusted and retiled and _same_addresses(trusted, retiled):
                with_same_addresses[index] = (trusted, retiled)

        questions = [
            EvidenceQuestion(launches[index], self._tiling, self._trusted) for index in with_same_addresses
        ]
        agreements = [False] * len(samples)
        for index, evidence in zip(with_same_addresses, self._compiler.evidence(questions), strict=True):
            trusted, retiled = with_same_addresses[index]
            agreements[index] = self._shows_agreement(evidence, trusted, retiled)
        return agreements

    def _shows_agreement(self, evidence: Evidence, trusted: Workload, retiled: Workload) -> bool:
        if self._prefetch_matters and evidence.prefetch_hazard:
            return False
        if evidence.verdict != Verdict.UNKNOWN:
            return evidence.verdict == Verdict.SAME and not less_written(trusted.footprint, retiled.footprint)
        # Where values cannot be compared, as with some atomics, each address must be known and the same.
        extents = (*retiled.footprint.reads.values(), *retiled.footprint.writes.values())
        is_known = all(extent.exact for extent in extents) and not retiled.assumptions
        return is_known and not difference(trusted.footprint, retiled.footprint)

    def _launch_at(self, sizes: Sizes) -> Launch:
        return self._finder.launch.at(self._finder.relations.complete(sizes))


def _same_addresses(trusted: Workload, retiled: Workload) -> bool:
    """Return whether a retiled launch has a legal grid, and touches the memory that the trusted one does."""
    is_launchable = max(retiled.grid[1:]) <= max(MAX_OUTER_PROGRAMS, *trusted.grid[1:])
    if not is_launchable:
        return False
    return not difference(trusted.footprint, retiled.footprint, overread=trusted.footprint.reads)
