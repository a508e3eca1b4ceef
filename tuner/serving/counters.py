"""Counts each distinct kernel call that a program makes, for `tuner exec --stats` and `--save-misses`.

The counts live in a memory-mapped file. So counting a call is one addition in memory, and the counts outlive
the process however it ends, even by a kill. Each of the program's processes writes two files in one folder:

- `NAME.counts` is an array of 64-bit integers.
- `NAME.stats` has a line of JSON for each integer that is in use: a `CallStats` that says what it counts.

`tuner exec` reads them all with `read_stats` when the program has ended.
"""

import ctypes
import json
import mmap
import os
import tempfile
import threading
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from msgspec import convert

from collectors.io.json_text import to_json
from tuner.winners.call_stats import CallStats

MAX_COUNTERS = 2**18
BYTES_PER_COUNT = ctypes.sizeof(ctypes.c_int64)
_COUNTS_SUFFIX = ".counts"
_STATS_SUFFIX = ".stats"


class Counter:
    """The count of one distinct call. The code that launches the call does `counter.calls.value += 1`."""

    __slots__ = ("calls", "stats")

    def __init__(self, stats: CallStats) -> None:
        self.stats = stats
        self.calls = ctypes.c_int64()


class CounterFile:
    """A process's counters, and the files that hold them. A forked child starts again in new files."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._counters: dict[tuple[object, ...], Counter] = {}
        self._start_afresh()
        os.register_at_fork(after_in_child=self._start_afresh)

    def __len__(self) -> int:
        return len(self._counters)

    def counter(self, stats: CallStats) -> Counter:
        """Return the counter of the call that `stats` describes, and make it if the call is new."""
        identity = stats.identity
        with self._lock:
            if identity not in self._counters:
                counter = Counter(stats)
                self._place_in_file(counter)
                self._counters[identity] = counter
            return self._counters[identity]

    def _start_afresh(self) -> None:
        """Forget any files, and move the counters that a forked child has inherited into its own."""
        self._lock = threading.Lock()  # Another thread may have held the parent's lock at the fork.
        self._counts: mmap.mmap | None = None
        self._used_slots = 0
        for counter in self._counters.values():
            self._place_in_file(counter)

    def _place_in_file(self, counter: Counter) -> None:
        """Give a counter the next slot of the file, at 0. If that fails, it counts in memory and is not read.

        The file may be full, or its folder gone because this process has outlived `tuner exec`. Neither may
        disturb the user's program.
        """
        counter.calls = ctypes.c_int64()
        with suppress(OSError, ValueError):
            counts = self._counts or self._create_counts_file()
            slot = ctypes.c_int64.from_buffer(counts, self._used_slots * BYTES_PER_COUNT)
            with self._stats_path.open("a") as file:
                file.write(to_json(counter.stats) + "\n")
            counter.calls = slot
            self._used_slots += 1

    def _create_counts_file(self) -> mmap.mmap:
        with tempfile.NamedTemporaryFile(suffix=_COUNTS_SUFFIX, dir=self._folder, delete=False) as file:
            file.truncate(MAX_COUNTERS * BYTES_PER_COUNT)
            self._stats_path = Path(file.name).with_suffix(_STATS_SUFFIX)
            self._counts = mmap.mmap(file.fileno(), 0)
        return self._counts


def read_stats(folder: Path) -> list[CallStats]:
    """Return what all processes have counted so far, with a separate record for each process and call."""
    all_stats = []
    for stats_path in folder.glob(f"*{_STATS_SUFFIX}"):
        whole_lines = stats_path.read_text().split("\n")[:-1]  # A last line with no end is being written.
        count_bytes = stats_path.with_suffix(_COUNTS_SUFFIX).read_bytes()
        counts = memoryview(count_bytes).cast("q")
        for line, calls in zip(whole_lines, counts, strict=False):
            stats = convert(json.loads(line), CallStats)
            all_stats.append(replace(stats, calls=calls))
    return all_stats
