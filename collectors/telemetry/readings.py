"""What the vendors' libraries have in common: the record, the cache, and power from an energy counter."""

import logging
import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from statistics import fmean
from typing import Any, TypeVar

from collectors.records.outcomes import Conditions

logger = logging.getLogger(__name__)

Clock = Callable[[], float]
_Reading = TypeVar("_Reading")

SLOW_QUERY_LIFETIME_S = 0.5
# Energy counters step every 20 to 100 ms. One that stays put for this long is not counting.
COUNTER_TIMEOUT_S = 0.3


class Telemetry(ABC):
    """Reads one GPU and changes nothing on it. A reading that the library refuses or lacks is unknown."""

    @abstractmethod
    def conditions(self) -> Conditions:
        """Cheap enough to call between launches: only the clock and throttling are read every time."""

    @abstractmethod
    def driver_version(self) -> str:
        """The version of the kernel driver, or "" if it is unknown."""

    @abstractmethod
    def mean_power_w(
        self, keep_busy: Callable[[], None], settle_s: float = 0.15, window_s: float = 0.25
    ) -> float | None:
        """Call `keep_busy` for `settle_s`, then for at least `window_s`, and return the power in that window.

        Each call should give the GPU a few milliseconds of work. Its exceptions pass through, and work
        that it has queued may still be running on return.
        """


class NoTelemetry(Telemetry):
    """Stands in where there is no library or no device."""

    def conditions(self) -> Conditions:
        return Conditions()

    def driver_version(self) -> str:
        return ""

    def mean_power_w(
        self, keep_busy: Callable[[], None], settle_s: float = 0.15, window_s: float = 0.25
    ) -> float | None:
        return None


class VendorTelemetry(Telemetry):
    """Caching and power measurement, over the readings that each vendor supplies."""

    def __init__(self, library: Any, clock: Clock) -> None:
        self._clock, self._expected_errors = clock, expected_errors(library)
        self._slow = Conditions()
        self._slow_expires_s = -math.inf

    @abstractmethod
    def _clock_mhz(self) -> float | None: ...

    @abstractmethod
    def _throttled(self) -> bool: ...

    @abstractmethod
    def _slow_conditions(self) -> Conditions:
        """The memory clock, the temperature and sharing."""

    @abstractmethod
    def _energy_j(self) -> float | None: ...

    @abstractmethod
    def _power_w(self) -> float | None: ...

    def conditions(self) -> Conditions:
        if self._clock() >= self._slow_expires_s:
            self._slow = self._slow_conditions()
            self._slow_expires_s = self._clock() + SLOW_QUERY_LIFETIME_S
        return replace(self._slow, clock_mhz=self._clock_mhz(), throttled=self._throttled())

    def mean_power_w(
        self, keep_busy: Callable[[], None], settle_s: float = 0.15, window_s: float = 0.25
    ) -> float | None:
        if self._energy_j() is None and self._power_w() is None:
            return None
        settled_s = self._clock() + settle_s
        while self._clock() < settled_s:
            keep_busy()
        counted_w = self._counted_power_w(keep_busy, window_s)
        return self._sampled_power_w(keep_busy, window_s) if counted_w is None else counted_w

    def _query(self, read: Callable[[], _Reading]) -> _Reading | None:
        try:
            return read()
        except self._expected_errors as error:
            logger.debug("a telemetry query failed: %r", error)
            return None

    def _number(self, read: Callable[[], Any], divisor: float = 1.0) -> float | None:
        value = self._query(read)
        return None if value is None or value == "N/A" else float(value) / divisor

    def _counted_power_w(self, keep_busy: Callable[[], None], window_s: float) -> float | None:
        """Measure from one step of the counter to a later one, since between steps its value is stale."""
        first = self._next_step(keep_busy, self._energy_j())
        if first is None:
            return None
        start_s, start_j = first
        energy_j = start_j
        while step := self._next_step(keep_busy, energy_j):
            time_s, energy_j = step
            if time_s > start_s + window_s:
                return (energy_j - start_j) / (time_s - start_s)
        return None

    def _next_step(self, keep_busy: Callable[[], None], from_j: float | None) -> tuple[float, float] | None:
        """The time and energy at the counter's next rise. None if it is absent, stuck or has been reset."""
        if from_j is None:
            return None
        deadline_s = self._clock() + COUNTER_TIMEOUT_S
        while self._clock() < deadline_s:
            keep_busy()
            energy_j = self._energy_j()
            if energy_j is None or energy_j < from_j:
                return None
            if energy_j > from_j:
                return self._clock(), energy_j
        return None

    def _sampled_power_w(self, keep_busy: Callable[[], None], window_s: float) -> float | None:
        end_s = self._clock() + window_s
        samples_w: list[float | None] = []
        while not samples_w or self._clock() < end_s:
            keep_busy()
            samples_w.append(self._power_w())
        known_w = [sample for sample in samples_w if sample is not None]
        return fmean(known_w) if known_w else None


def expected_errors(library: Any) -> tuple[type[Exception], ...]:
    """A library's own errors, and those for a function, key, device or shared object that is missing."""
    names = ("NVMLError", "NVMLLibraryMismatchError", "AmdSmiException")
    declared = [getattr(library, name) for name in names if hasattr(library, name)]
    return (*declared, ImportError, AttributeError, LookupError, OSError)
