"""Derives the sizes at which a configuration computes what the script's own does.

A guard starts as the whole box of sizes that a rule covers. The call is rebuilt at a sample of sizes on every
path through the kernel, and the two configurations are compared at each. A size at which they differ narrows
the box, by a divisor or by an end, until every sample agrees: counterexample-guided refinement (Clarke and
others, 2000).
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
from perfmodel.equivalence.paths import SizeTests
from perfmodel.workload import Footprint, Workload
from tuner.rules.relations import Relations
from tuner.rules.size_samples import Box, SizeSampler, ragged
from tuner.space.space import tiling_of
from tuner.space.trusted import nearest_listed, prefetches_more
from tuner.winners.rule import Bounds

MAX_ROUNDS = 8
MAX_SAMPLES = 64
"""A configuration that needs more of either is served only at the sizes that were checked."""
MAX_DIVISOR_TRIES = 3
"""The tile itself, and its first multiples."""
MAX_OUTER_PROGRAMS = 65535
"""Along a grid's second and third axes."""


@dataclass(frozen=True)
class GuardFinder:
    launch: Launch
    compiler: ParallelCompiler
    relations: Relations
    limits: Box

    def guards(self, config: Config, checked_at: Sizes) -> dict[str, Bounds]:
        """Return the bounds that are narrower than `limits`. `checked_at` is where the GPU found it right."""
        tiling = tiling_of(config)
        listed = nearest_listed(self.launch, config)
        prefetches = prefetches_more(self.launch, config, listed) and self._reads_what_it_writes()
        if tiling == tiling_of(listed) and not prefetches:
            return {}  # The script itself might choose it.
        start = self.relations.on_axes(checked_at)
        box = _Refinement(self, tiling, tiling_of(listed), prefetches, start).box()
        return {axis: bounds for axis, bounds in box.items() if bounds != self.limits[axis]}

    def _reads_what_it_writes(self) -> bool:
        workload = self.compiler.analyse(self.launch, [{}])[0].workload
        return bool(workload and workload.footprint.reads.keys() & workload.footprint.writes.keys())


@dataclass
class _Refinement:
    """The search for one configuration's box."""

    finder: GuardFinder
    tiling: Config
    against: Config
    prefetches: bool
    start: Sizes

    def __post_init__(self) -> None:
        self._sampler = self._new_sampler()

    def box(self) -> Box:
        pinned = {axis: Bounds(size, size) for axis, size in self.start.items()}
        box: Box = {
            axis: limit if self._may_vary(axis) else pinned[axis]
            for axis, limit in self.finder.limits.items()
        }
        for _ in range(MAX_ROUNDS):
            samples = self._sampler.samples(box, self.start)
            if box == pinned or len(samples) > MAX_SAMPLES:
                break
            failing = [
                sizes for sizes, agrees in zip(samples, self._agree(samples), strict=True) if not agrees
            ]
            if not failing:
                return box
            if not self._agree([self.start])[0]:
                break
            box = self._narrowed(box, failing[0])
        return pinned

    def _new_sampler(self) -> SizeSampler:
        compiler = self.finder.compiler
        tilings = (self.against, self.tiling)
        unfolded = {axis: max(3, size) for axis, size in self.start.items()}  # Triton folds in a size of 1.
        tests = [test for found in compiler.size_tests(self._at(unfolded), tilings) for test in found.tests]

        def derived_values(samples: Sequence[Sizes]) -> list[tuple[str, ...]]:
            return compiler.derived_values(list(map(self._at, samples)), tilings)

        changed = [name for name in self.tiling if self.tiling[name] != self.against[name]]
        blocks = [tiling[name] for tiling in tilings for name in changed]
        return SizeSampler(
            self.finder.relations,
            SizeTests(tuple(dict.fromkeys(tests))),
            derived_values if self.finder.launch.derived else None,
            tile=max((block for block in blocks if type(block) is int), default=1),
        )

    def _narrowed(self, box: Box, failing: Sizes) -> Box:
        """Exclude a failing size. Its axes are tried one by one, and the first that fails is narrowed."""
        axes = [axis for axis in box if failing[axis] != self.start[axis]]
        steps = [
            {**self.start, **{axis: failing[axis] for axis in axes[: count + 1]}}
            for count in range(len(axes))
        ]
        guilty = self._agree(steps).index(False)
        axis = axes[guilty]
        bounds = self._with_divisor(steps[guilty], axis, box[axis]) or self._with_end(
            steps[guilty], axis, box[axis]
        )
        return {**box, axis: bounds}

    def _with_divisor(self, failing: Sizes, axis: str, bounds: Bounds) -> Bounds | None:
        """Return the bounds with the least divisor whose multiples around the failing size agree, if any."""
        start = self.start[axis]
        powers = (2**power for power in range(start.bit_length()))
        steps = [
            step
            for step in powers
            if start % step == 0 and failing[axis] % step and step > bounds.multiple_of
        ]

        def agrees(step: int) -> bool:
            coarser = replace(bounds, multiple_of=step)
            values = {ragged(coarser, failing[axis] + shift) for shift in (-step, step)}
            return values != {start} and all(self._agree([{**failing, axis: value} for value in values]))

        likeliest = sorted(
            steps, key=lambda step: (step < self._sampler.tile, abs(step - self._sampler.tile))
        )
        least = next(filter(agrees, likeliest[:MAX_DIVISOR_TRIES]), None)
        if least is None:
            return None
        smaller = [step for step in steps if step < least]
        return replace(bounds, multiple_of=[*smaller, least][bisect.bisect(smaller, False, key=agrees)])

    def _with_end(self, failing: Sizes, axis: str, bounds: Bounds) -> Bounds:
        """Return the bounds cut short of the failing size, at a power of two or where a path ends."""
        start = self.start[axis]
        low, high = sorted((start, failing[axis]))
        cuts = self._sampler.edges(failing, axis, bounds) | {2**power for power in range(high.bit_length())}
        outward = sorted(cut for cut in cuts if low < cut < high and cut % bounds.multiple_of == 0)
        if failing[axis] < start:
            outward.reverse()
        agreeing = bisect.bisect(outward, False, key=lambda cut: not self._agree([{**failing, axis: cut}])[0])
        end = [start, *outward][agreeing]
        return replace(bounds, low=end) if failing[axis] < start else replace(bounds, high=end)

    def _may_vary(self, axis: str) -> bool:
        """Return False if the tiling changes a grid whose function reads a size that we cannot change."""
        if self.start[axis] < 1:
            return False
        here = self._at(self.start)
        doubled = self._at({**self.start, axis: 2 * self.start[axis]})
        pairs = [(here, self.against), (here, self.tiling), (doubled, self.against)]
        old, new, larger = (analysis.workload for analysis in self.finder.compiler.analyse_each(pairs))
        if not (old and new):
            return False
        if old.grid == new.grid:
            return True
        return larger is not None and _covered(old.footprint) <= _covered(larger.footprint)

    def _agree(self, samples: Sequence[Sizes]) -> list[bool]:
        compiler = self.finder.compiler
        launches = list(map(self._at, samples))
        questions = [EvidenceQuestion(launch, self.tiling, self.against) for launch in launches]
        analyses = compiler.analyse_each(
            [(one, tiling) for one in launches for tiling in (self.against, self.tiling)]
        )
        workloads = [
            (old.workload, new.workload) for old, new in zip(analyses[::2], analyses[1::2], strict=True)
        ]
        plausible = {
            index: (old, new)
            for index, (old, new) in enumerate(workloads)
            if old and new and _same_addresses(old, new)
        }
        answers = dict(
            zip(plausible, compiler.evidence([questions[index] for index in plausible]), strict=True)
        )
        return [
            index in plausible and self._settles(answers[index], *plausible[index])
            for index in range(len(samples))
        ]

    def _settles(self, evidence: Evidence, old: Workload, new: Workload) -> bool:
        """Where values cannot be compared, as with some atomics, each address must be known and the same."""
        if self.prefetches and evidence.prefetch_hazard:
            return False
        if evidence.verdict != Verdict.UNKNOWN:
            return evidence.verdict == Verdict.SAME and not less_written(old.footprint, new.footprint)
        extents = (*new.footprint.reads.values(), *new.footprint.writes.values())
        known = all(extent.exact for extent in extents) and not new.assumptions
        return known and not difference(old.footprint, new.footprint)

    def _at(self, sizes: Sizes) -> Launch:
        return self.finder.launch.at(self.finder.relations.complete(sizes))


def _covered(footprint: Footprint) -> set[str]:
    extents = (*footprint.reads.items(), *footprint.writes.items())
    return {name for name, extent in extents if extent.exact and extent.end_byte == footprint.sizes[name]}


def _same_addresses(old: Workload, new: Workload) -> bool:
    launchable = max(new.grid[1:]) <= max(MAX_OUTER_PROGRAMS, *old.grid[1:])
    return launchable and not difference(old.footprint, new.footprint, overread=old.footprint.reads)
