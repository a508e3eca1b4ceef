"""Cuts the profiler's record of a run into a `Timeline`, with a span for each call of a tunable kernel."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cache

from collectors.measure.gpu_trace import Activity, Window
from collectors.records.timeline import COPIES, TORCH, TUNABLE, VENDOR, WORK_KINDS, Timeline

NS_PER_US = 1000


def cut_into_spans(
    activities: Sequence[Activity], windows: Sequence[Window], tunable_kernels: Collection[str]
) -> Timeline:
    """Return the timeline of a run. `windows` are the times of compiling and autotuning, in order."""
    cutter = _Cutter(tunable_kernels)
    coming_windows = list(reversed(windows))
    set_up_until_ns = 0
    for activity in sorted(activities):
        while coming_windows and coming_windows[-1].start_ns <= activity.start_ns:
            set_up_until_ns = coming_windows.pop().end_ns
            cutter.mark_as_set_up()
        cutter.add(activity, is_autotuning=activity.start_ns < set_up_until_ns)
    cutter.mark_as_set_up()  # The last span has no end.
    return replace(cutter.timeline, total_busy_us=cutter.total_busy_us)


class _Cutter:
    """A timeline that grows as the GPU's activities are added, in the order of their starts."""

    def __init__(self, tunable_kernels: Collection[str]) -> None:
        self.timeline = Timeline(busy_us={kind: [] for kind in WORK_KINDS})
        self.total_busy_us = 0.0
        self._tunable_kernels = {plain_kernel_name(kernel): kernel for kernel in tunable_kernels}
        self._names_seen: set[str] = set()
        self._busy_until_ns = 0
        self._span_start_ns = 0

    def mark_as_set_up(self) -> None:
        if self.timeline.sets_up:
            self.timeline.sets_up[-1] = True

    def add(self, activity: Activity, is_autotuning: bool) -> None:
        busy_us = max(0, activity.end_ns - max(activity.start_ns, self._busy_until_ns)) / NS_PER_US
        self._busy_until_ns = max(self._busy_until_ns, activity.end_ns)
        self.total_busy_us += busy_us
        if is_autotuning:
            return
        kernel = self._tunable_kernels.get(plain_kernel_name(activity.name))
        if kernel:
            self._begin_span(kernel, activity)
        if activity.name not in self._names_seen:
            self._names_seen.add(activity.name)
            self.mark_as_set_up()
        if self.timeline.kernels:
            self.timeline.busy_us[TUNABLE if kernel else _kind_of(activity.name)][-1] += busy_us

    def _begin_span(self, kernel: str, call: Activity) -> None:
        timeline = self.timeline
        if timeline.kernels:
            timeline.wall_us[-1] = (call.start_ns - self._span_start_ns) / NS_PER_US
        self._span_start_ns = call.start_ns
        timeline.kernels.append(kernel)
        timeline.kernel_us.append((call.end_ns - call.start_ns) / NS_PER_US)
        timeline.wall_us.append(0.0)
        timeline.sets_up.append(False)
        for times_us in timeline.busy_us.values():
            times_us.append(0.0)


@cache
def plain_kernel_name(name: str) -> str:
    """Drop a C++ kernel's return type, its template's arguments and its parameters."""
    return re.split(r"[<(]", name.removeprefix("void "), maxsplit=1)[0]


@cache
def _kind_of(name: str) -> str:
    """Return the kind of work of an activity that we cannot tune."""
    if name.startswith(("Memcpy", "Memset")):
        return COPIES
    return TORCH if "at::" in name or "at_cuda_detail::" in name else VENDOR
