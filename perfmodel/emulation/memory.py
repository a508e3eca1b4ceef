"""The interface between an emulator and the memory that it runs on."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from perfmodel.analysis.floats import as_floats
from perfmodel.analysis.integers import Array
from perfmodel.ir.syntax import Type

COMBINES: dict[str, np.ufunc] = {
    **dict.fromkeys(("add", "fadd"), np.add),
    **dict.fromkeys(("max", "umax"), np.maximum),
    **dict.fromkeys(("min", "umin"), np.minimum),
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}


class OutOfWork(Exception):
    """An emulator has computed as many elements as it was allowed to."""


@dataclass(frozen=True)
class Access:
    """One execution of a load, a store or an atomic, by a batch of programs."""

    site: int
    """The position of the operation in the kernel."""
    kind: Type
    addresses: Array
    """Flat, without the masked elements, and all within one buffer."""
    active: NDArray[np.bool_]
    """Which elements take part, with a row for each program of the batch."""
    atomic: str = ""
    """How an atomic combines its value with the one in memory, such as `fadd`."""
    first_program: int = 0
    """The programs that ran on this memory in earlier batches."""

    @cached_property
    def programs(self) -> Array:
        """For each address, the program that uses it, counted over all batches."""
        counts = np.count_nonzero(self.active.reshape(len(self.active), -1), axis=1)
        return np.repeat(self.first_program + np.arange(len(counts)), counts)


class Memory(ABC):
    """Values are int64. A float of any width is held as the bits of a float64."""

    @abstractmethod
    def load(self, access: Access) -> Array: ...

    @abstractmethod
    def store(self, access: Access, values: Array) -> None:
        """Where an address occurs twice, the later value stays."""

    def update(self, access: Access, values: Array) -> Array:
        """Apply an atomic. Elements with one address all get the value that it had before any of them."""
        before = self.load(access)
        if access.atomic == "exch":
            self.store(access, values)
            return before
        _, firsts, groups = np.unique(access.addresses, return_index=True, return_inverse=True)
        totals = before[firsts]
        view: Any = as_floats if access.kind.is_float else np.asarray
        COMBINES[access.atomic].at(view(totals), groups, view(values))
        self.store(access, totals[groups])
        return before
