"""The recordings of calls that differ only in their sizes. Of very many, a spread is kept."""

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
"""For one run of a script. From `ALL_KEPT` on, a call is kept only if it is unlike those before."""
UNLIKE_DOUBLINGS = 0.25


class ShapeSample:
    def __init__(self) -> None:
        self.standing_in: set[str] = set()
        """The call_digests under which calls at other sizes are counted."""
        self._recordings: list[TritonRecording] = []
        self._alike: dict[str, list[TritonRecording]] = {}
        self._kept: Counter[Script] = Counter()
        self._places = np.empty(0)

    @property
    def kernel(self) -> str:
        return self._recordings[0].launch.kernel

    def add(self, recording: TritonRecording) -> None:
        self._recordings.append(recording)
        self._alike.setdefault(recording.launch.key.without_integers().digest, []).append(recording)
        self._kept[recording.launch.script] += 1

    def stand_in(self, call: TritonCall, key: CallKey, script: Script) -> TritonRecording | None:
        """The recording under which a new call is counted, or None if it is to get its own."""
        for recording in self._alike.get(key.without_integers().digest, ()):
            if recording.stands_for(key):
                return recording
        if self._kept[script] < ALL_KEPT:
            return None
        if len(self._places) < len(self._recordings):
            self._places = np.array([self._place(kept.launch.sizes) for kept in self._recordings])
        doublings = abs(self._places - self._place(sizes_of(call))).max(1, initial=0)
        if doublings.min() > UNLIKE_DOUBLINGS and self._kept[script] < MAX_KEPT:
            return None
        nearest = self._recordings[int(doublings.argmin())]
        self.standing_in.add(nearest.launch.call_digest)
        return nearest

    def _place(self, sizes: Sizes) -> list[float]:
        first = self._recordings[0]
        free = first.free_integers()
        return [math.log2(1 + abs(sizes.get(name, 0))) for name in first.launch.sizes if name not in free]
