"""Compares the steady state of a program without its winners and with them, over a few runs of each."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from tuner.tuning.program.steady_state import SteadySums

MAX_RUNS = 3
"""The most runs without the winners, and the most with each set of them."""
SMALL_GAIN = 0.02
"""A gain below this is not worth more runs."""
MAX_LOSS = 0.01
"""A program may be this much slower, which is within the noise."""


@dataclass(frozen=True)
class BeforeAndAfter:
    """The steady states of the runs without the winners, and of those with them."""

    befores: Sequence[SteadySums]
    afters: Sequence[SteadySums]

    @property
    def before(self) -> SteadySums:
        """The fastest run without the winners. Whatever disturbs a run makes it slower."""
        return min(self.befores, key=lambda state: state.us_per_call)

    @property
    def after(self) -> SteadySums:
        return min(self.afters, key=lambda state: state.us_per_call)

    @property
    def clock_speedup(self) -> float:
        return self.before.us_per_call / self.after.us_per_call

    @property
    def explained_speedup(self) -> float:
        """The speed-up if all that the GPU was spared came off the program's time."""
        saved_us = max(0.0, self.before.busy_us_per_call - self.after.busy_us_per_call)
        return self.before.us_per_call / (self.before.us_per_call - saved_us)

    @property
    def speedup(self) -> float:
        """The speed-up by the clock. More than the GPU's savings explain counts only if all runs agree.

        A host's speed varies from run to run by more than serving usually changes it.
        """
        slowest_after_us = max(state.us_per_call for state in self.afters)
        if len(self.afters) == MAX_RUNS and slowest_after_us < self.before.us_per_call:
            return self.clock_speedup
        return min(self.clock_speedup, self.explained_speedup)

    @property
    def is_in_doubt(self) -> bool:
        """Whether the program waits for its host, and either that or the winners may matter."""
        return self.after.is_host_bound and max(self.clock_speedup, self.explained_speedup) > 1 + SMALL_GAIN

    @property
    def is_slower(self) -> bool:
        """Whether the program loses more than the limit. If noise may be the cause, it still counts."""
        return self.speedup < 1 - MAX_LOSS

    @property
    def kernel_gains(self) -> dict[str, float]:
        kernels = [kernel for kernel in self.before.calls if kernel in self.after.calls]
        return {kernel: self.before.mean_us(kernel) / self.after.mean_us(kernel) for kernel in kernels}

    def share_changed_by(self, kernels: Collection[str]) -> float:
        """Return the share of the program's time that the winners of some kernels save or lose."""
        changes_us = [
            self.before.calls[kernel] * abs(self.before.mean_us(kernel) - self.after.mean_us(kernel))
            for kernel in kernels
        ]
        return sum(changes_us) / self.before.wall_us
