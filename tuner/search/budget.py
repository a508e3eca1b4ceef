"""Counts the measurements of one search against its limit."""

import sys
from collections.abc import Hashable

UNLIMITED = sys.maxsize


class Budget:
    """A ceiling on the number of distinct configurations that one search measures."""

    def __init__(self, limit: int = UNLIMITED) -> None:
        self.limit = limit
        self.reserved = 0
        """The part of the limit that is held back for measurements which the optimizer does not choose."""
        self._charged: set[Hashable] = set()

    @property
    def spent(self) -> int:
        return len(self._charged)

    @property
    def left(self) -> int:
        """The measurements that are neither spent nor reserved. It is negative after overspending."""
        return self.limit - self.reserved - self.spent

    def charge(self, point: Hashable) -> None:
        """Count the measurement of a configuration. Measuring the same configuration again is free."""
        self._charged.add(point)

    def refund(self, point: Hashable) -> None:
        """Take back the charge for a configuration, if there is one."""
        self._charged.discard(point)
