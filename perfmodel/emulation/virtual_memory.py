"""Memory of any size, in which only what is written takes room."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np

from perfmodel.analysis import memory
from perfmodel.analysis.floats import as_bits, as_floats
from perfmodel.analysis.integers import Array, Integers
from perfmodel.emulation.operations import wrapped
from perfmodel.ir.syntax import Type
from perfmodel.program import Buffer

_HASH_BITS, _MULTIPLIER = 16, np.uint64(0x9E3779B97F4A7C15)
"""Fibonacci hashing: Knuth, The Art of Computer Programming, section 6.4."""
_FLOATS = as_bits(np.random.default_rng(0).uniform(0.05, 0.95, 2**_HASH_BITS))
"""Positive, so that roots and logarithms are finite."""
_INTEGERS = np.random.default_rng(1).integers(1, 100, 2**_HASH_BITS)
_COMBINES: dict[str, np.ufunc] = {
    **dict.fromkeys(("add", "fadd"), np.add),
    **dict.fromkeys(("max", "umax"), np.maximum),
    **dict.fromkeys(("min", "umin"), np.minimum),
    **{"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor},
}


class Writes:
    """What has been written to one buffer."""

    def __init__(self) -> None:
        self.is_float, self.low, self.high = False, 2**63, 0
        self._parts: list[tuple[Array, Array]] = []
        self._sorted = False

    def add(self, addresses: Array, values: Array, kind: Type) -> None:
        self.low, self.high = min(self.low, int(addresses.min())), max(self.high, int(addresses.max()))
        self.is_float, self._sorted = kind.is_float, False
        self._parts.append((addresses, values))

    def latest(self) -> tuple[Array, Array]:
        """The addresses in order, and the last value of each."""
        if not self._sorted:
            addresses, values = (np.concatenate(parts)[::-1] for parts in zip(*self._parts, strict=True))
            addresses, last = np.unique(addresses, return_index=True)
            self._parts, self._sorted = [(addresses, values[last])], True
        return self._parts[0]


class Memory(ABC):
    """Addresses are flat arrays within one buffer."""

    @abstractmethod
    def load(self, addresses: Array, kind: Type) -> Array: ...

    @abstractmethod
    def store(self, addresses: Array, values: Array, kind: Type) -> None: ...

    def update(self, how: str, addresses: Array, values: Array, kind: Type) -> Array:
        """An atomic. Elements with one address all get the value that it had before any of them."""
        distinct, at = np.unique(addresses, return_inverse=True)
        before = self.load(distinct, kind)
        after = before.copy()
        if how == "exch":
            after[at] = values
        else:
            view: Any = as_floats if kind.is_float else np.asarray
            _COMBINES[how].at(view(after), at, view(values))
        self.store(distinct, after, kind)
        return before[at]


class VirtualMemory(Memory):
    """An address that was never written holds the script's integers if they are known, or else its hash.

    `charge` is told of elements sorted, which may be many.
    """

    def __init__(self, buffers: tuple[Buffer, ...], charge: Callable[[int], None]) -> None:
        self._buffers, self._charge = buffers, charge
        self.writes: dict[int | None, Writes] = defaultdict(Writes)
        self.made_up_integers = False

    def load(self, addresses: Array, kind: Type) -> Array:
        index = memory.buffer_at(int(addresses[0]), self._buffers)
        if not kind.is_float and index is not None and self._buffers[index].contents is not None:
            values = memory.read(Integers(addresses), kind, self._buffers).data
        else:
            hashes = (addresses.view(np.uint64) * _MULTIPLIER >> np.uint64(64 - _HASH_BITS)).view(np.int64)
            values = _FLOATS[hashes] if kind.is_float else wrapped(_INTEGERS[hashes], kind)
            self.made_up_integers |= not kind.is_float
        writes = self.writes.get(index)
        if writes and addresses.min() <= writes.high and addresses.max() >= writes.low:
            known, written = writes.latest()
            self._charge(4 * len(known))
            at = np.searchsorted(known, addresses).clip(max=len(known) - 1)
            values = np.where(known[at] == addresses, written[at], values)
        return values

    def store(self, addresses: Array, values: Array, kind: Type) -> None:
        self.writes[memory.buffer_at(int(addresses[0]), self._buffers)].add(addresses, values, kind)
