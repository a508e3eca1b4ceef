"""Recipes for made-up data. A recipe gives any element of a buffer, so a buffer is never built in full."""

import math
from dataclasses import dataclass
from enum import StrEnum
from functools import lru_cache
from typing import Any

import numpy as np

from perfmodel.analysis.integers import Array

_HASH_BITS = 16
_FIBONACCI_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
"""Fibonacci hashing: Knuth, The Art of Computer Programming, section 6.4."""
_GOLDEN_SHARE = 0.618
_SPECIAL_SHARE = 0.3
_TIED_LEVELS = 4


class Pattern(StrEnum):
    UNIFORM = "uniform"
    """Random floats between `low` and `high`."""
    TIED = "tied"
    """A few distinct floats between `low` and `high`, so that many elements are equal."""
    MASKED = "masked"
    """Minus infinity, except for the last element of each row."""
    BITS = "bits"
    """Integers with random bits."""
    SCATTERED = "scattered"
    """Integers from `low` to `high` in no order. They are distinct if the range has enough of them."""
    RISING = "rising"
    """Integers that rise from `low` to `high` in uneven steps, as the offsets of sequences do."""
    STEP = "step"
    """The integer `low` in the first element, and `high` in all others."""


@dataclass(frozen=True)
class Fill:
    """The contents of one buffer."""

    pattern: Pattern
    low: int | float = 0
    high: int | float = 0
    specials: tuple[int | float, ...] = ()
    """Values that the kernel compares its data with. They replace about a third of the elements."""

    @staticmethod
    def constant(value: int) -> "Fill":
        return Fill(Pattern.STEP, value, value)

    @property
    def is_float(self) -> bool:
        return self.pattern in (Pattern.UNIFORM, Pattern.TIED, Pattern.MASKED)

    def values(self, positions: Array, length: int, row_length: int, salt: int) -> Any:
        """Return the float64 or int64 elements at `positions` of a buffer with `length` elements.

        Buffers with different salts get unrelated values.
        """
        hashes = _hashes(positions, salt)
        match self.pattern:
            case Pattern.UNIFORM | Pattern.TIED | Pattern.BITS:
                return _table(self).take(hashes)
            case Pattern.MASKED:
                ends_row = positions % row_length == row_length - 1
                return np.where(ends_row, _table(self).take(hashes), -np.inf)
            case Pattern.STEP:
                return np.where(positions == 0, int(self.low), int(self.high))
            case Pattern.RISING:
                return self._rising(positions, length, hashes)
        return self._with_specials(self._scattered(positions, length, hashes), hashes)

    def _scattered(self, positions: Array, length: int, hashes: Array) -> Array:
        count = int(self.high - self.low) + 1
        offsets: Array
        if count < length:
            offsets = (_SHARES.take(hashes) * count).astype(np.int64)
        else:
            offsets = (positions + 1) * _coprime_step(count) % count
        return int(self.low) + offsets

    def _rising(self, positions: Array, length: int, hashes: Array) -> Array:
        places = (positions + 0.8 * (_SHARES.take(hashes) - 0.5)) / max(1, length - 1)
        places = np.where(positions == 0, 0.0, np.where(positions >= length - 1, 1.0, places))
        return np.asarray(self.low + places * (self.high - self.low)).astype(np.int64)

    def _with_specials(self, values: Any, hashes: Array) -> Any:
        if not self.specials:
            return values
        specials = np.array(self.specials, dtype=values.dtype).take(hashes % len(self.specials))
        return np.where(_SHARES[::-1].take(hashes) < _SPECIAL_SHARE, specials, values)


PLAIN_FLOATS = Fill(Pattern.UNIFORM, 0.05, 0.95)
"""Positive, so that roots and logarithms are finite."""
SMALL_INTEGERS = Fill(Pattern.SCATTERED, 1, 99)
RANDOM_BITS = Fill(Pattern.BITS)
_SHARES = np.random.default_rng(0).random(2**_HASH_BITS)


def _hashes(positions: Array, salt: int) -> Array:
    mixed = (positions + ((salt + 1) << 40)).view(np.uint64) * _FIBONACCI_MULTIPLIER
    return (mixed >> np.uint64(64 - _HASH_BITS)).view(np.int64)


@lru_cache(maxsize=64)
def _table(fill: Fill) -> Any:
    """Return the value for each hash."""
    if fill.pattern == Pattern.BITS:
        return np.random.default_rng(1).integers(-(2**63), 2**63, len(_SHARES))
    shares = _SHARES
    if fill.pattern == Pattern.TIED:
        shares = np.floor(shares * _TIED_LEVELS) / (_TIED_LEVELS - 1)
    return fill._with_specials(fill.low + shares * (fill.high - fill.low), np.arange(len(_SHARES)))


def _coprime_step(count: int) -> int:
    """Return a step that visits every residue of `count`, and keeps neighbours far apart."""
    step = max(1, round(count * _GOLDEN_SHARE))
    while math.gcd(step, count) > 1:
        step += 1
    return step
