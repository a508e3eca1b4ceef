"""Runs the user's program as it is, under a profiler, to learn where its time goes before anything is tuned.

Only a program that repeats itself has a profile. One that launches each kernel a few times stands for some
other program, so its launches are weighed by their forecasts instead.
"""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace

from collectors.errors import RunError
from collectors.process.requests import WATCHER, WatchScripts
from collectors.process.worker import Worker
from collectors.records.launch import Launch
from collectors.records.marks import MarkedFunction
from collectors.records.script import Script
from collectors.records.timeline import Timeline
from tuner.results import Profile
from tuner.tuning.program.steady_state import MIN_CALLS, SteadySums, steady_state

SERVE = "tuner.serving.apply:apply"
SET_UP_WEIGHT = 0.25
"""What a kernel's time outside the steady state counts for. A script's one step may stand for many."""
REPEATING_S = 5.0
"""An endless script is watched for this long after it has made all its distinct launches."""
SET_UP_LIMIT_S = 60.0
"""A script that compiles and autotunes for longer is stopped, as each run would cost more than its search."""
SET_UP_SHARE = 0.2
"""Under a time limit, the same holds for this share of the time that is left."""
HANG_S = 120.0
HANG_FACTOR = 3
"""A watcher hangs if it takes this many times as long as the capture did, and `HANG_S` more."""


@dataclass(frozen=True)
class UserProgram:
    """The user's scripts, with what is needed to run them again."""

    fork_server: Worker
    gpu_index: int | None
    scripts: Sequence[Script]
    launches: Sequence[Launch]
    """All that the scripts make, whether or not they are tuned."""
    capture_s: float
    """How long the scripts took to make all their distinct launches, when those were captured."""
    is_endless: bool
    deadline: float
    """The `time.monotonic()` at which the command is to end."""

    @property
    def repeats_itself(self) -> bool:
        """Whether the capture suggests a steady state. A CUDA graph's replays are not in its counts."""
        calls = Counter[str]()
        for launch in self.launches:
            if not launch.serving_obstacle:
                calls[launch.kernel] += MIN_CALLS + 1 if launch.in_graph else launch.calls
        return max(calls.values(), default=0) > MIN_CALLS

    @property
    def has_one_shape(self) -> bool:
        """Whether each kernel is launched at one shape only."""
        return len({launch.kernel for launch in self.launches}) == len(self.launches)

    def watch(self, served: bool, marked: Sequence[MarkedFunction] = ()) -> Timeline:
        """Run the scripts in a new process. If `served`, it gets the stored results, as from `tuner exec`.

        `marked` are the host functions that have winners.
        """
        time_left_s = self.deadline - time.monotonic()
        request = WatchScripts(
            scripts=[replace(script, marked=tuple(marked)) for script in self.scripts],
            kernels=sorted({launch.kernel for launch in self.launches}),
            limit_s=self.capture_s + REPEATING_S if self.is_endless else None,
            set_up_limit_s=min(SET_UP_LIMIT_S, max(self.capture_s, SET_UP_SHARE * time_left_s)),
            serve=SERVE if served else None,
        )
        with closing(self.fork_server.fork(WATCHER, self.gpu_index)) as watcher:
            try:
                return watcher.call(request, HANG_FACTOR * self.capture_s + HANG_S)
            except RunError as error:
                return Timeline(failure=str(error))


@dataclass(frozen=True)
class ProgramProfile:
    """A program, with its first run under the profiler."""

    program: UserProgram
    timeline: Timeline
    steady: SteadySums
    run_s: float
    """How long that run took, from the start of its process."""

    @property
    def summary(self) -> Profile:
        steady = self.steady
        times_us = steady.busy_us | {"host": steady.waiting_us}
        return Profile(
            steady_us=steady.wall_us,
            shares={kind: time_us / steady.wall_us for kind, time_us in times_us.items()},
            kernel_shares={kernel: time_us / steady.wall_us for kernel, time_us in steady.kernel_us.items()},
            set_up_us=max(0.0, self.timeline.total_busy_us - steady.total_busy_us),
        )

    def weighted_times_us(self) -> dict[str, float]:
        """Return the time of each kernel that ran. What lies outside the steady state counts for less."""
        times_us = {
            kernel: (1 - SET_UP_WEIGHT) * time_us for kernel, time_us in self.steady.kernel_us.items()
        }
        for kernel, call_us in zip(self.timeline.kernels, self.timeline.kernel_us, strict=True):
            times_us[kernel] = times_us.get(kernel, 0.0) + SET_UP_WEIGHT * call_us
        return times_us


def profile_program(program: UserProgram, warn: Callable[[str], None]) -> ProgramProfile | None:
    """Run a program under the profiler.

    Return None if it has no steady state, or warn of another obstacle.
    """
    began = time.monotonic()
    timeline = program.watch(served=False)
    steady = steady_state(timeline)
    if timeline.contended:
        warn("The whole program was not timed, because another process was using the GPU.")
    elif timeline.was_stopped and not program.is_endless:
        warn("The whole program was not timed, because it spends too long compiling and autotuning.")
    elif steady:
        return ProgramProfile(program, timeline, steady, run_s=time.monotonic() - began)
    elif timeline.failure:
        warn(f"The whole program was not timed, because under the profiler {timeline.failure}.")
    return None
