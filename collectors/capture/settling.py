"""Decides when a script has settled: it only repeats the launches that it has made, and may never end.

Time counts from the last new launch. The time in which the script is busy without launching is left out,
since it may be compiling or loading data for a further phase, such as the evaluation after a training.
"""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch

from collectors.records.launch import ALL_KEPT, Launch

MIN_REPEATS = 50
"""The calls of known launches that show a script to be in a loop."""
IDLE_PATIENCES = 3
"""A script with fewer calls, such as a server that waits for requests, gets this many times the patience."""
BUSY_PATIENCES = 20
"""A script that is busy without launching gets this many times the patience."""
IDLE_CPU_SHARE = 0.1
"""A process that uses less than this share of one core is waiting."""


class Settling:
    """Follows one run of a script. `patience_s` is how long it may repeat itself."""

    def __init__(self, patience_s: float) -> None:
        self._patience_s = patience_s
        self._shapes: Counter[str] = Counter()
        """The distinct launches of each family."""
        self._has_launched = False
        self._called_in_tick = False
        self._clock_s = time.monotonic()
        self._cpu_clock_s = time.process_time()
        # Since the last new launch:
        self._repeats = 0
        self._elapsed_s = 0.0
        self._repeating_or_idle_s = 0.0

    def note_new(self, launch: Launch) -> None:
        """Start counting anew, unless the launch is only one more of very many sizes."""
        self._shapes[launch.family] += 1
        if self._shapes[launch.family] <= ALL_KEPT:
            self._repeats = 0
            self._elapsed_s = 0.0
            self._repeating_or_idle_s = 0.0

    def note_call(self) -> None:
        self._has_launched = True
        self._called_in_tick = True
        self._repeats += 1

    def tick(self) -> bool:
        """Count the time since the last tick, and return whether the script has settled."""
        clock_s = time.monotonic()
        cpu_clock_s = time.process_time()
        self.pass_time(clock_s - self._clock_s, cpu_s=cpu_clock_s - self._cpu_clock_s)
        self._clock_s = clock_s
        self._cpu_clock_s = cpu_clock_s
        return self.has_settled

    def pass_time(self, wall_s: float, cpu_s: float) -> None:
        """Count a stretch of time, in which the process used `cpu_s` of the processor."""
        self._elapsed_s += wall_s
        if self._called_in_tick or cpu_s < IDLE_CPU_SHARE * wall_s:
            self._repeating_or_idle_s += wall_s
        self._called_in_tick = False

    @property
    def has_settled(self) -> bool:
        if not self._has_launched:
            return False
        patiences = 1 if self._repeats >= MIN_REPEATS else IDLE_PATIENCES
        if self._repeating_or_idle_s > patiences * self._patience_s:
            return True
        return self._elapsed_s > BUSY_PATIENCES * self._patience_s


@contextmanager
def on_graph_replays(listener: Callable[[], None]) -> Iterator[None]:
    """Call `listener` before each replay of a CUDA graph, which repeats launches that no hook sees."""
    graph_class = torch.cuda.CUDAGraph
    replay = graph_class.replay

    def note_and_replay(graph: torch.cuda.CUDAGraph) -> None:
        listener()
        replay(graph)

    graph_class.replay = note_and_replay
    try:
        yield
    finally:
        graph_class.replay = replay
