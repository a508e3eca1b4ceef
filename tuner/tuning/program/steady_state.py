"""Finds the steady state of a program in its timeline, and compares that between runs.

A timeline is cut into spans, one for each call of a tunable kernel. Some spans set something up: they compile
or autotune, or run a kernel for the first time, or hold a rare, long pause. Those split the others into
*stretches*. In a program's first step the stretches are short, as new kernels keep coming, and its main loop
is a long one. The steady state is the long stretches, less the start of each, in which caches are still cold.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from collectors.records.timeline import Timeline
from surrogate.arrays import Floats, Mask

MIN_CALLS = 8
"""A program has no steady state unless that holds this many calls of tunable kernels."""
MIN_STEADY_SHARE = 0.4
"""Nor has it one unless that holds this share of all such calls."""
LONG_STRETCH_SHARE = 0.1
"""A stretch is long if the GPU works in it for this share of what it does in the busiest one."""
WARM_UP_SHARE = 0.1
MIN_PAUSE_US = 2000.0
RECURRING_WAITS = 5
PAUSE_FACTOR = 5
"""A pause is a wait this many times as long as the fifth longest, so a wait in every step is none."""
HOST_BOUND_SHARE = 0.1
"""If the GPU waits for more than this share of the time, one run says little, as a host's speed varies."""
MAX_MIX_DIFFERENCE = 0.03
"""Runs with different numbers of calls are comparable if each kernel's share of them is this close."""


@dataclass(frozen=True)
class SteadySums:
    """The sums over some spans of one run."""

    calls: Counter[str]
    """By the tunable kernel's name, as is `kernel_us`."""
    kernel_us: dict[str, float]
    busy_us: dict[str, float]
    """By the kind of work."""
    wall_us: float

    @property
    def total_busy_us(self) -> float:
        """The time for which the GPU did work of any kind."""
        return sum(self.busy_us.values())

    @property
    def waiting_us(self) -> float:
        """The time for which the GPU had nothing to do."""
        return max(0.0, self.wall_us - self.total_busy_us)

    @property
    def is_host_bound(self) -> bool:
        return self.waiting_us > HOST_BOUND_SHARE * self.wall_us

    @property
    def us_per_call(self) -> float:
        """The wall time for each call of a tunable kernel, which is the inverse of the program's speed."""
        return self.wall_us / self.calls.total()

    @property
    def busy_us_per_call(self) -> float:
        return self.total_busy_us / self.calls.total()

    def mean_us(self, kernel: str) -> float:
        return self.kernel_us[kernel] / self.calls[kernel]


def steady_state(timeline: Timeline) -> SteadySums | None:
    """Sum the steady spans of one run, or return None if the program does not repeat itself."""
    return _summed(timeline, _steady_spans(timeline))


def comparable_states(timelines: Sequence[Timeline], has_one_shape: bool) -> list[SteadySums] | None:
    """Sum the same work in each of several runs, or return None if they did different work.

    Runs that make the same calls are summed over the spans that are steady in all. A loop that is bounded by
    the clock makes other calls on each run. Its mean is still comparable, if each kernel `has_one_shape`.
    """
    masks = [_steady_spans(timeline) for timeline in timelines]
    in_step = _make_same_calls(timelines)
    if in_step:
        spans = min(len(mask) for mask in masks)
        masks = [np.logical_and.reduce([mask[:spans] for mask in masks])] * len(masks)
    states = [state for state in map(_summed, timelines, masks) if state]
    if len(states) < len(timelines):
        return None
    if in_step or (has_one_shape and all(_have_same_mix(states[0], state) for state in states)):
        return states
    return None


def _make_same_calls(timelines: Sequence[Timeline]) -> bool:
    """Return whether runs call the same kernels in the same order, for as long as each was let run."""
    longest = max((timeline.kernels for timeline in timelines), key=len)
    return all(
        timeline.kernels == (longest[: len(timeline.kernels)] if timeline.was_stopped else longest)
        for timeline in timelines
    )


def _have_same_mix(first: SteadySums, second: SteadySums) -> bool:
    for kernel in first.calls | second.calls:
        first_share = first.calls[kernel] / first.calls.total()
        second_share = second.calls[kernel] / second.calls.total()
        if abs(first_share - second_share) > MAX_MIX_DIFFERENCE:
            return False
    return True


def _steady_spans(timeline: Timeline) -> Mask:
    steady = np.zeros(len(timeline.kernels), dtype=bool)
    if len(steady) < MIN_CALLS:
        return steady
    busy_us = np.sum(list(timeline.busy_us.values()), axis=0)
    breaks = np.array(timeline.sets_up) | _pauses(np.array(timeline.wall_us) - busy_us, timeline.sets_up)
    edges = np.flatnonzero(np.diff([True, *breaks, True]))
    stretches = list(zip(edges[::2], edges[1::2], strict=True))
    stretches_busy_us = [busy_us[start:end].sum() for start, end in stretches]
    long_busy_us = LONG_STRETCH_SHARE * max(stretches_busy_us, default=0.0)
    for (start, end), stretch_busy_us in zip(stretches, stretches_busy_us, strict=True):
        if stretch_busy_us >= long_busy_us:
            steady[start + int(WARM_UP_SHARE * (end - start)) : end] = True
    return steady


def _pauses(waits_us: Floats, sets_up: Sequence[bool]) -> Mask:
    """Mark the spans in which the GPU waited far longer than it does again and again."""
    ordinary_waits_us = np.where(sets_up, 0.0, waits_us)
    recurring_wait_us = np.sort(ordinary_waits_us)[-RECURRING_WAITS]
    pauses: Mask = waits_us > max(MIN_PAUSE_US, PAUSE_FACTOR * recurring_wait_us)
    return pauses


def _summed(timeline: Timeline, mask: Mask) -> SteadySums | None:
    """Sum the spans in a mask, which may be shorter than the timeline. Return None if they are too few."""
    spans = np.flatnonzero(mask)
    if len(spans) < max(MIN_CALLS, MIN_STEADY_SHARE * len(mask)):
        return None
    calls = Counter[str]()
    kernel_us: dict[str, float] = {}
    for span in spans.tolist():
        kernel = timeline.kernels[span]
        calls[kernel] += 1
        kernel_us[kernel] = kernel_us.get(kernel, 0.0) + timeline.kernel_us[span]
    return SteadySums(
        calls=calls,
        kernel_us=kernel_us,
        busy_us={kind: float(np.take(times_us, spans).sum()) for kind, times_us in timeline.busy_us.items()},
        wall_us=float(np.take(timeline.wall_us, spans).sum()),
    )
