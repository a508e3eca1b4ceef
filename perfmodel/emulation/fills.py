"""Recipes for the made-up data on which a kernel is run to check its results.

A recipe, called a fill, computes any element of a buffer from the element's position. So a buffer is never
built in full, and a launch can be emulated at its real size. Random values come from a hash of the position,
which indexes a fixed table of random numbers. The same position therefore always holds the same value.
"""

import math
from dataclasses import dataclass
from enum import StrEnum
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from perfmodel.analysis.integers import Array

Elements = NDArray[Any]
"""Values of float64 for a fill of floats, and of int64 for a fill of integers."""

_HASH_BITS = 16
_FIBONACCI_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
"""Fibonacci hashing: Knuth, The Art of Computer Programming, section 6.4."""
_SALT_SHIFT = 40
"""A salt is added to the bits of a position from this one upwards, which no real buffer reaches."""
_RANDOM_SHARES = np.random.default_rng(0).random(2**_HASH_BITS)
"""For each hash, a random number between 0 and 1."""

_GOLDEN_SHARE = 0.618
_SPECIAL_SHARE = 0.3
"""The share of the elements that a fill's special values replace."""
_TIED_LEVELS = 4
"""How many distinct values the pattern TIED has."""
_RISING_JITTER = 0.8
"""How far a rising value may wander, in even steps. It is below 1, so the values stay in order."""


class Pattern(StrEnum):
    """The way in which a fill spreads its values over a buffer."""

    UNIFORM = "uniform"
    """Random floats between `low` and `high`."""
    TIED = "tied"
    """A few distinct floats between `low` and `high`, so that many elements are equal."""
    MASKED = "masked"
    """Minus infinity, except for the last element of each row, which is as in UNIFORM."""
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
    """A recipe for the contents of one buffer."""

    pattern: Pattern
    low: int | float = 0
    high: int | float = 0
    specials: tuple[int | float, ...] = ()
    """Values that the kernel compares its data with. They replace about a third of the elements."""

    @staticmethod
    def constant(value: int) -> "Fill":
        """Return a fill that has one integer in every element."""
        return Fill(Pattern.STEP, low=value, high=value)

    @property
    def is_float(self) -> bool:
        return self.pattern in (Pattern.UNIFORM, Pattern.TIED, Pattern.MASKED)

    def values(self, positions: Array, length: int, row_length: int, salt: int) -> Elements:
        """Return the elements at `positions` of a buffer with `length` elements, in rows of `row_length`.

        Buffers with different salts get unrelated random values.
        """
        hashes = _hash_positions(positions, salt)
        match self.pattern:
            case Pattern.UNIFORM | Pattern.TIED | Pattern.BITS:
                return _values_by_hash(self).take(hashes)
            case Pattern.MASKED:
                ends_row = positions % row_length == row_length - 1
                return np.where(ends_row, _values_by_hash(self).take(hashes), -np.inf)
            case Pattern.STEP:
                return np.where(positions == 0, int(self.low), int(self.high))
            case Pattern.RISING:
                return self._rising(positions, length, hashes)
        return _mix_in_specials(self._scattered(positions, length, hashes), self.specials, hashes)

    def _scattered(self, positions: Array, length: int, hashes: Array) -> Array:
        """Return distinct integers if the range has one for every element, and random ones otherwise."""
        range_size = int(self.high - self.low) + 1
        offsets: Array
        if range_size < length:
            offsets = (_RANDOM_SHARES.take(hashes) * range_size).astype(np.int64)
        else:
            offsets = (positions + 1) * _coprime_step(range_size) % range_size
        return int(self.low) + offsets

    def _rising(self, positions: Array, length: int, hashes: Array) -> Array:
        """Return integers in even steps, each moved a little at random. Both ends are exact."""
        jitter = _RISING_JITTER * (_RANDOM_SHARES.take(hashes) - 0.5)
        progress = (positions + jitter) / max(1, length - 1)
        progress = np.where(positions >= length - 1, 1.0, progress)
        progress = np.where(positions == 0, 0.0, progress)
        return np.asarray(self.low + progress * (self.high - self.low)).astype(np.int64)


PLAIN_FLOATS = Fill(Pattern.UNIFORM, low=0.05, high=0.95)
"""Positive, so that roots and logarithms are finite."""
SMALL_INTEGERS = Fill(Pattern.SCATTERED, low=1, high=99)
RANDOM_BITS = Fill(Pattern.BITS)


def _hash_positions(positions: Array, salt: int) -> Array:
    """Return a hash of `_HASH_BITS` bits for each position."""
    salted = positions + ((salt + 1) << _SALT_SHIFT)
    mixed = salted.view(np.uint64) * _FIBONACCI_MULTIPLIER
    return (mixed >> np.uint64(64 - _HASH_BITS)).view(np.int64)


@lru_cache(maxsize=64)
def _values_by_hash(fill: Fill) -> Elements:
    """Return a table with the fill's value for each hash, for a pattern that ignores the position."""
    table_size = len(_RANDOM_SHARES)
    if fill.pattern == Pattern.BITS:
        return np.random.default_rng(1).integers(-(2**63), 2**63, table_size)
    shares = _RANDOM_SHARES
    if fill.pattern == Pattern.TIED:
        shares = np.floor(shares * _TIED_LEVELS) / (_TIED_LEVELS - 1)
    values = fill.low + shares * (fill.high - fill.low)
    return _mix_in_specials(values, fill.specials, np.arange(table_size))


def _mix_in_specials(values: Elements, specials: tuple[int | float, ...], hashes: Array) -> Elements:
    """Replace a random share of the values with special ones."""
    if not specials:
        return values
    replacements = np.array(specials, dtype=values.dtype).take(hashes % len(specials))
    # The table is read backwards, so that which elements are replaced does not depend on their values.
    is_replaced = _RANDOM_SHARES[::-1].take(hashes) < _SPECIAL_SHARE
    return np.where(is_replaced, replacements, values)


def _coprime_step(modulus: int) -> int:
    """Return a step whose multiples visit every residue of `modulus`, and keep neighbours far apart."""
    step = max(1, round(modulus * _GOLDEN_SHARE))
    while math.gcd(step, modulus) > 1:
        step += 1
    return step
