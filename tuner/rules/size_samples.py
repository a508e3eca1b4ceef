"""Chooses the sizes at which a configuration is compared with the script's own, within a box of sizes.

The samples are the ends and the middle of each axis, and both ends of every path through the kernel's tests
of its sizes. Each is as ragged as its path and the box allow, since only a ragged size shows a missing mask.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from collectors.records.sizes import Sizes
from perfmodel.analysis.integers import Array
from perfmodel.equivalence.paths import SizeTests
from tuner.rules.relations import Relations
from tuner.winners.rule import Bounds

RAGGED_TILES = 16
"""The middle of an axis is about this many of the largest tile, so that groups of tiles are ragged too."""
DENSE_SIZES = 2**16
"""Paths are found at every size of an axis with up to this many. A longer axis is sampled, and bisected."""
THRESHOLD_ROUNDS = 6
THRESHOLD_PARTS = 9
MAX_THRESHOLDS = 4
MAX_FLAG_VALUES = 3
"""A heuristic with more values than this computes a size, and does not choose a path."""

Box = Mapping[str, Bounds]
DerivedValues = Callable[[Sequence[Sizes]], list[tuple[str, ...]]]
"""Gives what the kernel's heuristics compute at each of some sizes."""


@dataclass(frozen=True)
class SizeSampler:
    relations: Relations
    tests: SizeTests
    derived_values: DerivedValues | None
    tile: int
    """The largest block size of either configuration."""

    def samples(self, box: Box, start: Sizes) -> list[Sizes]:
        """Return sizes in the box, by axis, the simplest first. `start` is where the GPU made its check."""
        middle = {axis: ragged(bounds, self._middle(bounds) + 1) for axis, bounds in box.items()}
        lowest = {axis: ragged(bounds, bounds.low) for axis, bounds in box.items()}
        highest = {axis: ragged(bounds, bounds.high) for axis, bounds in box.items()}
        samples: list[Sizes] = [middle]
        for axis, bounds in box.items():
            values = (ragged(bounds, self._middle(bounds) - 1), lowest[axis], highest[axis])
            samples += [{**middle, axis: value} for value in values]
        samples += [lowest, highest]
        seen_paths: set[bytes] = set()
        for background in (middle, start, lowest, highest):
            for axis, bounds in box.items():
                samples += self._on_paths(background, axis, bounds, seen_paths)
        for axis, bounds in box.items() if self.derived_values else ():
            samples += self._by_heuristics(start, axis, bounds)
        return [dict(sizes) for sizes in dict.fromkeys(tuple(sizes.items()) for sizes in samples)]

    def edges(self, background: Sizes, axis: str, bounds: Bounds) -> set[int]:
        """Return the first and the last size of each path along an axis."""
        values, paths = self._classified(background, axis, bounds)
        return {int(values[paths == path][end]) for path in np.unique(paths) for end in (0, -1)}

    def _middle(self, bounds: Bounds) -> int:
        """Return a power of two. Just above it is ragged if a grid rounds up, and just below if down."""
        wanted = max(min(bounds.high // 2, RAGGED_TILES * self.tile), 2 * bounds.low)
        return 1 << max(1, wanted.bit_length() - 1)

    def _on_paths(self, background: Sizes, axis: str, bounds: Bounds, seen_paths: set[bytes]) -> list[Sizes]:
        values, paths = self._classified(background, axis, bounds)
        distinct = np.unique(paths)
        samples: list[Sizes] = []
        for path in distinct:
            is_base = len(distinct) == 1 and not seen_paths
            if path.tobytes() not in seen_paths and not is_base:
                samples += [{**background, axis: value} for value in _ends(values[paths == path])]
            seen_paths.add(path.tobytes())
        return samples

    def _classified(self, background: Sizes, axis: str, bounds: Bounds) -> tuple[Array, Array]:
        """Return many sizes along an axis, in order, with a number for the path that each takes."""
        step = bounds.multiple_of
        first = -(-bounds.low // step)
        last = bounds.high // step
        if last - first < DENSE_SIZES:
            values = step * np.arange(first, last + 1)
            return values, self._paths(background, axis, values)
        spread = np.geomspace(max(1, first), last, 256).astype(np.int64)
        moduli = {1, *self.tests.moduli(), *(2**power for power in range(15))}
        near = [(spread * step // modulus + shift) * modulus for modulus in moduli for shift in (0, 1)]
        windows = [
            step * np.arange(end, end + DENSE_SIZES // 4) for end in (first, last + 1 - DENSE_SIZES // 4)
        ]
        values = np.unique(np.concatenate([*near, *windows]))
        values = values[(values % step == 0) & (values >= bounds.low) & (values <= bounds.high)]
        values = np.union1d(values, self._boundaries(background, axis, values, step))
        return values, self._paths(background, axis, values)

    def _boundaries(self, background: Sizes, axis: str, values: Array, step: int) -> Array:
        """Bisect between neighbours on different paths, and return the sizes around each change."""
        paths = self._paths(background, axis, values)
        changes = np.flatnonzero((paths[1:] != paths[:-1]) & (np.diff(values) > step))
        low = values[changes] // step
        high = values[changes + 1] // step
        while (high - low > 1).any():
            middle = (low + high) // 2
            same = self._paths(background, axis, middle * step) == paths[changes]
            low = np.where(same, middle, low)
            high = np.where(same, high, middle)
        numbers = np.array([token for test in self.tests.tests for token in test if isinstance(token, int)])
        around = np.concatenate([low, high, numbers.astype(np.int64) // step])[:, None] + np.arange(-1, 2)
        return np.asarray(around.ravel() * step).clip(values[0], values[-1])

    def _paths(self, background: Sizes, axis: str, values: Array) -> Array:
        sizes = self.relations.complete_along(background, axis, values)
        paths = np.zeros(len(values), dtype=np.int64)
        for outcome in self.tests.outcomes(sizes):  # type: ignore[arg-type]
            paths = 3 * paths + outcome
        return paths

    def _by_heuristics(self, background: Sizes, axis: str, bounds: Bounds) -> list[Sizes]:
        """Heuristics are Python, so their paths are found by calling them, at sizes of every alignment."""
        places = (bounds.low, self._middle(bounds), bounds.high)
        steps = [factor << power for power in range(min(14, bounds.high.bit_length())) for factor in (1, 3)]
        multiples = {(place // step | 1) * step for place in places for step in steps}
        doublings = {2**power - 1 for power in range(bounds.high.bit_length())}
        values = sorted(value for value in multiples | doublings if not bounds.objection(axis, value))
        rows = dict(zip(values, self._derived_at(background, axis, values), strict=True))
        columns = zip(*rows.values(), strict=True)
        flags = [index for index, column in enumerate(columns) if 1 < len(set(column)) <= MAX_FLAG_VALUES]

        def path(value: int) -> tuple[str, ...]:
            return tuple(rows[value][index] for index in flags)

        step = bounds.multiple_of
        # Where a flag changes between ragged sizes, close in on the threshold.
        for _ in range(THRESHOLD_ROUNDS):
            odd = sorted(value for value in rows if value // step % 2)
            gaps = [(low, high) for low, high in pairwise(odd) if path(low) != path(high)][:MAX_THRESHOLDS]
            between = {
                int(value) // step * step for gap in gaps for value in np.linspace(*gap, THRESHOLD_PARTS)
            }
            between |= {value + step for value in between if value + step <= bounds.high}
            if not (new := sorted(between - rows.keys())):
                break
            rows |= zip(new, self._derived_at(background, axis, new), strict=True)
        by_path: dict[tuple[str, ...], list[int]] = {}
        for value in sorted(rows) if flags else ():
            by_path.setdefault(path(value), []).append(value)
        return [{**background, axis: value} for same in by_path.values() for value in _ends(np.array(same))]

    def _derived_at(self, background: Sizes, axis: str, values: Sequence[int]) -> list[tuple[str, ...]]:
        assert self.derived_values
        return self.derived_values([{**background, axis: value} for value in values])


def ragged(bounds: Bounds, near: int) -> int:
    """Return an odd multiple of the bounds' step close to `near`, or any multiple if they hold none."""
    step = bounds.multiple_of
    first = -(-bounds.low // step)
    last = bounds.high // step
    count = min(max(near // step | 1, first | 1), last - 1 + last % 2)
    return step * (count if count >= first else first)


def _ends(values: Array) -> list[int]:
    """Return the smallest and largest of some values, and of those with the fewest factors of two."""
    alignments = values & -values
    least_aligned = values[alignments == alignments.min()]
    return [int(least_aligned[0]), int(least_aligned[-1]), int(values[0]), int(values[-1])]
