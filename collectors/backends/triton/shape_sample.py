"""Chooses which calls to record, among those of one kernel that differ only in their sizes.

The first few are all recorded. After that, a call is recorded only if it is unlike those before, and is
otherwise counted under the nearest. Distances are in doublings of the size that differs most.
"""

import math
from collections import Counter

import numpy as np

from collectors.backends.triton.call import TritonCall
from collectors.backends.triton.call_sizes import sizes_of
from collectors.backends.triton.recording import TritonRecording
from collectors.records.call_key import CallKey
from collectors.records.launch import ALL_KEPT
from collectors.records.script import Script
from collectors.records.sizes import Sizes

MAX_KEPT = 96
"""The most recordings of one family in one run of a script."""
UNLIKE_DOUBLINGS = 0.25


class ShapeSample:
    """The recordings of one family of calls."""

    def __init__(self) -> None:
        self.standing_in: set[str] = set()
        """The call digests under which calls at other sizes are counted."""
        self._recordings: list[TritonRecording] = []
        self._same_but_for_integers: dict[str, list[TritonRecording]] = {}
        self._kept: Counter[Script] = Counter()
        self._log_sizes = np.empty(0)
        """A row for each recording. It is brought up to date when it is needed."""

    @property
    def kernel(self) -> str:
        return self._recordings[0].launch.kernel

    def add(self, recording: TritonRecording) -> None:
        self._recordings.append(recording)
        digest = recording.launch.key.without_integers().digest
        self._same_but_for_integers.setdefault(digest, []).append(recording)
        self._kept[recording.launch.script] += 1

    def stand_in(self, call: TritonCall, key: CallKey, script: Script) -> TritonRecording | None:
        """Return the recording under which a new call is counted, or None if it is to get its own."""
        for recording in self._same_but_for_integers.get(key.without_integers().digest, ()):
            if recording.stands_for(key):
                return recording
        if self._kept[script] < ALL_KEPT:
            return None
        if len(self._log_sizes) < len(self._recordings):
            self._log_sizes = np.array([self._logarithms(kept.launch.sizes) for kept in self._recordings])
        doublings = abs(self._log_sizes - self._logarithms(sizes_of(call))).max(axis=1, initial=0)
        if doublings.min() > UNLIKE_DOUBLINGS and self._kept[script] < MAX_KEPT:
            return None
        nearest = self._recordings[int(doublings.argmin())]
        self.standing_in.add(nearest.launch.call_digest)
        return nearest

    def _logarithms(self, sizes: Sizes) -> list[float]:
        """Return the logarithms of a call's sizes in the first recording's order, leaving out seeds."""
        first = self._recordings[0]
        free = first.free_integers()
        return [math.log2(1 + abs(sizes.get(name, 0))) for name in first.launch.sizes if name not in free]
