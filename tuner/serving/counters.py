"""Counts a process's calls in a mapped file, so that the counts outlive it however it ends.

Each process has a file of counts, and beside it a file with one line of JSON for each count's `CallStats`.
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
COUNT_BYTES = ctypes.sizeof(ctypes.c_int64)


class Counter:
    __slots__ = ("calls", "stats")

    def __init__(self, stats: CallStats) -> None:
        self.stats = stats
        self.calls = ctypes.c_int64()


class CounterFile:
    """Keeps a counter for each distinct call. A forked child starts again in a new file."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._counters: dict[tuple[object, ...], Counter] = {}
        self._start()
        os.register_at_fork(after_in_child=self._start)

    def __len__(self) -> int:
        return len(self._counters)

    def counter(self, stats: CallStats) -> Counter:
        with self._lock:
            if stats.identity not in self._counters:
                self._counters[stats.identity] = self._mapped(Counter(stats))
            return self._counters[stats.identity]

    def _start(self) -> None:
        self._lock = threading.Lock()
        self._counts: mmap.mmap | None = None
        self._used = 0
        for counter in self._counters.values():
            self._mapped(counter)

    def _mapped(self, counter: Counter) -> Counter:
        """Move a counter into the file, at 0. The folder is gone if this process has outlived the command."""
        counter.calls = ctypes.c_int64()
        with suppress(OSError, ValueError):
            counts = self._counts or self._create()
            calls = ctypes.c_int64.from_buffer(counts, self._used * COUNT_BYTES)
            with self._path.with_suffix(".stats").open("a") as file:
                file.write(to_json(counter.stats) + "\n")
            counter.calls = calls
            self._used += 1
        return counter

    def _create(self) -> mmap.mmap:
        with tempfile.NamedTemporaryFile(suffix=".counts", dir=self._folder, delete=False) as file:
            file.truncate(MAX_COUNTERS * COUNT_BYTES)
            self._path = Path(file.name)
            self._counts = mmap.mmap(file.fileno(), 0)
        return self._counts


def read_stats(folder: Path) -> list[CallStats]:
    """Return what all processes have counted so far. A line that is still being written is left out."""
    all_stats = []
    for path in folder.glob("*.stats"):
        *lines, _ = path.read_text().split("\n")
        counts = memoryview(path.with_suffix(".counts").read_bytes()).cast("q")
        for line, calls in zip(lines, counts, strict=False):
            all_stats.append(replace(convert(json.loads(line), CallStats), calls=calls))
    return all_stats
