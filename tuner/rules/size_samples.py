"""Chooses the sizes at which a configuration is compared with the script's own, within a box of sizes.

A box gives bounds to each axis, which is a size that varies independently. A kernel tests its sizes, as in
`N % BLOCK == 0` or `N <= BLOCK`, and a path is one combination of those tests' outcomes. A configuration that
is right at one size may be wrong on another path.

So the samples are the ends and the middle of each axis, and both ends of every path. Each is as ragged as its
path and the box allow, which means that it has few factors of two. Only such a size shows a missing mask.
While one axis is varied, the sizes on the other axes are called the background.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from collectors.records.sizes import Sizes, cdiv
from perfmodel.analysis.integers import Array
from perfmodel.equivalence.paths import SizeTests
from tuner.rules.relations import Relations
from tuner.winners.rule import Bounds

RAGGED_TILES = 16
"""The middle of an axis is about this many of the largest tile, so that groups of tiles are ragged too."""
DENSE_SIZES = 2**16
"""Paths are found at every size of an axis with up to this many. A longer axis is sampled, and bisected."""
SPREAD_SIZES = 256
"""How many places of a longer axis are looked at, besides a dense window at each end."""
POWERS_OF_TWO = 15
"""At each such place, the nearest multiples of this many powers of two are looked at."""

HEURISTIC_POWERS = 14
"""Heuristics are called at sizes with up to this many factors of two."""
MAX_FLAG_VALUES = 3
"""A heuristic with more values than this computes a size, and does not choose a path."""
THRESHOLD_ROUNDS = 6
THRESHOLD_PARTS = 9
"""Each round of closing in on a heuristic's threshold tries this many sizes across the gap."""
MAX_THRESHOLDS = 4

Box = Mapping[str, Bounds]
Derived = tuple[str, ...]
"""What a kernel's heuristics, such as those of `triton.heuristics`, compute for one call."""
DerivedValues = Callable[[Sequence[Sizes]], list[Derived]]
"""Calls the heuristics at each of some sizes."""


@dataclass(frozen=True)
class SizeSampler:
    """The chooser of sample sizes for comparing two configurations of one kernel."""

    relations: Relations
    tests: SizeTests
    """The tests of sizes in the IR of either configuration."""
    derived_values: DerivedValues | None
    """None if the kernel has no heuristics."""
    tile: int
    """The largest block size of either configuration."""

    def samples(self, box: Box, start: Sizes) -> list[Sizes]:
        """Return sizes in the box, by axis, the simplest first. `start` is where the GPU made its check."""
        middle = {axis: ragged(bounds, self._middle(bounds) + 1) for axis, bounds in box.items()}
        lowest = {axis: ragged(bounds, bounds.low) for axis, bounds in box.items()}
        highest = {axis: ragged(bounds, bounds.high) for axis, bounds in box.items()}
        samples: list[Sizes] = [middle]
        for axis, bounds in box.items():
            below_middle = ragged(bounds, self._middle(bounds) - 1)
            samples += [{**middle, axis: value} for value in (below_middle, lowest[axis], highest[axis])]
        samples += [lowest, highest]
        seen_paths: set[int] = set()
        for background in (middle, start, lowest, highest):
            for axis, bounds in box.items():
                samples += self._on_new_paths(background, axis, bounds, seen_paths)
        if self.derived_values:
            for axis, bounds in box.items():
                samples += self._on_heuristics_paths(start, axis, bounds)
        return [dict(items) for items in dict.fromkeys(tuple(sizes.items()) for sizes in samples)]

    def edges(self, background: Sizes, axis: str, bounds: Bounds) -> set[int]:
        """Return the first and the last size of each path along an axis."""
        values = self._values_along(background, axis, bounds)
        paths = self._paths(background, axis, values)
        edges = set()
        for path in np.unique(paths):
            on_path = values[paths == path]
            edges |= {int(on_path[0]), int(on_path[-1])}
        return edges

    def _middle(self, bounds: Bounds) -> int:
        """Return a power of two. Just above it is ragged if a grid rounds up, and just below if down."""
        wanted = max(min(bounds.high // 2, RAGGED_TILES * self.tile), 2 * bounds.low)
        return 1 << max(1, wanted.bit_length() - 1)

    # Paths through the tests in the IR.

    def _on_new_paths(
        self, background: Sizes, axis: str, bounds: Bounds, seen_paths: set[int]
    ) -> list[Sizes]:
        """Return the ends of each path along an axis that is not in `seen_paths`, and add the paths to it."""
        values = self._values_along(background, axis, bounds)
        paths = self._paths(background, axis, values)
        distinct_paths = np.unique(paths).tolist()
        # If the very first line has a single path, the ends and the middle of the axes have covered it.
        is_covered = len(distinct_paths) == 1 and not seen_paths
        samples: list[Sizes] = []
        for path in distinct_paths:
            if path not in seen_paths and not is_covered:
                samples += [{**background, axis: value} for value in _ends(values[paths == path])]
            seen_paths.add(path)
        return samples

    def _values_along(self, background: Sizes, axis: str, bounds: Bounds) -> Array:
        """Return sizes along an axis, in order: all if they are few, or those likeliest to show a path."""
        step = bounds.multiple_of
        first, last = _steps_within(bounds)
        if last - first < DENSE_SIZES:
            return step * np.arange(first, last + 1)
        spread = step * np.geomspace(max(1, first), last, SPREAD_SIZES).astype(np.int64)
        window = DENSE_SIZES // 4
        parts = [step * np.arange(first, first + window), step * np.arange(last + 1 - window, last + 1)]
        for modulus in {*self.tests.moduli(), *(2**power for power in range(POWERS_OF_TWO))}:
            multiples_below = spread // modulus * modulus
            parts += [multiples_below, multiples_below + modulus]
        values = np.unique(np.concatenate(parts))
        values = values[(values % step == 0) & (values >= bounds.low) & (values <= bounds.high)]
        return np.union1d(values, self._boundaries(background, axis, values, step))

    def _boundaries(self, background: Sizes, axis: str, values: Array, step: int) -> Array:
        """Return the sizes around each change of path, by bisection, and around the tests' constants."""
        paths = self._paths(background, axis, values)
        changes = np.flatnonzero((paths[1:] != paths[:-1]) & (np.diff(values) > step))
        low = values[changes] // step
        high = values[changes + 1] // step
        while (high - low > 1).any():
            middle = (low + high) // 2
            is_on_low_path = self._paths(background, axis, middle * step) == paths[changes]
            low = np.where(is_on_low_path, middle, low)
            high = np.where(is_on_low_path, high, middle)
        constants = []
        for test in self.tests.tests:
            constants += [token for token in test if isinstance(token, int)]
        centres = np.concatenate([low, high, np.array(constants).astype(np.int64) // step])
        around = centres[:, None] + np.array([-1, 0, 1])
        return np.asarray(around.ravel() * step).clip(values[0], values[-1])

    def _paths(self, background: Sizes, axis: str, values: Array) -> Array:
        """Return a number for the path that each of some values takes: a hash of the tests' outcomes."""
        sizes = self.relations.complete_along(background, axis, values)
        paths = np.zeros(len(values), dtype=np.int64)
        for outcome in self.tests.outcomes(sizes):  # type: ignore[arg-type]  # Integers broadcast.
            paths = 3 * paths + outcome
        return paths

    # Paths through the heuristics. They are Python, so their paths are found by calling them.

    def _on_heuristics_paths(self, background: Sizes, axis: str, bounds: Bounds) -> list[Sizes]:
        """Return the ends of each stretch of an axis on which the heuristics set their flags alike."""
        derived = self._derived_at(background, axis, self._sizes_of_every_alignment(axis, bounds))
        columns = zip(*derived.values(), strict=True)
        flags = [index for index, column in enumerate(columns) if 1 < len(set(column)) <= MAX_FLAG_VALUES]
        if not flags:
            return []

        def path_at(value: int) -> Derived:
            return tuple(derived[value][index] for index in flags)

        step = bounds.multiple_of
        # Where a flag changes between two ragged sizes, it has a threshold. Close in on that.
        for _ in range(THRESHOLD_ROUNDS):
            odd_multiples = sorted(value for value in derived if value // step % 2)
            gaps = [(low, high) for low, high in pairwise(odd_multiples) if path_at(low) != path_at(high)]
            untried = sorted(_sizes_across(gaps[:MAX_THRESHOLDS], bounds) - derived.keys())
            if not untried:
                break
            derived |= self._derived_at(background, axis, untried)

        values_by_path: dict[Derived, list[int]] = {}
        for value in sorted(derived):
            values_by_path.setdefault(path_at(value), []).append(value)
        samples: list[Sizes] = []
        for values in values_by_path.values():
            samples += [{**background, axis: value} for value in _ends(np.array(values))]
        return samples

    def _sizes_of_every_alignment(self, axis: str, bounds: Bounds) -> list[int]:
        """Return odd multiples of many steps near the ends and middle, and a ragged size per doubling."""
        values = {2**power - 1 for power in range(bounds.high.bit_length())}
        for power in range(min(HEURISTIC_POWERS, bounds.high.bit_length())):
            for step in (2**power, 3 * 2**power):
                for place in (bounds.low, self._middle(bounds), bounds.high):
                    values.add(_made_odd(place // step) * step)
        return sorted(value for value in values if not bounds.objection(axis, value))

    def _derived_at(self, background: Sizes, axis: str, values: Sequence[int]) -> dict[int, Derived]:
        assert self.derived_values
        derived = self.derived_values([{**background, axis: value} for value in values])
        return dict(zip(values, derived, strict=True))


def ragged(bounds: Bounds, near: int) -> int:
    """Return an odd multiple of the bounds' step close to `near`, or any multiple if they hold no odd one."""
    step = bounds.multiple_of
    first, last = _steps_within(bounds)
    last_odd = last if last % 2 else last - 1
    if last_odd < first:
        return step * first
    wanted = max(_made_odd(near // step), _made_odd(first))
    return step * min(wanted, last_odd)


def _steps_within(bounds: Bounds) -> tuple[int, int]:
    """Return the first and the last size within some bounds, each divided by the bounds' step."""
    return cdiv(bounds.low, bounds.multiple_of), bounds.high // bounds.multiple_of


def _made_odd(number: int) -> int:
    """Return an odd number as it is, and an even number plus one."""
    return number | 1


def _sizes_across(gaps: Sequence[tuple[int, int]], bounds: Bounds) -> set[int]:
    """Return evenly spaced sizes in each gap, in pairs of neighbours, so that one of each pair is ragged."""
    step = bounds.multiple_of
    sizes = set()
    for low, high in gaps:
        sizes |= {int(value) // step * step for value in np.linspace(low, high, THRESHOLD_PARTS)}
    return sizes | {size + step for size in sizes if size + step <= bounds.high}


def _ends(values: Array) -> list[int]:
    """Return the first and last of the sorted values with the fewest factors of two, and then of all."""
    lowest_set_bits = values & -values
    least_aligned = values[lowest_set_bits == lowest_set_bits.min()]
    return [int(least_aligned[0]), int(least_aligned[-1]), int(values[0]), int(values[-1])]
