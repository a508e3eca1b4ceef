"""Decides, in the user's own process, what is served to each distinct call, and keeps count.

These are the two objects that `collectors.backends.serving` describes. Each backend gets its own. Nothing
here imports torch, since a program that uses CuPy may have none.
"""

import logging
import multiprocessing
import os
import sys
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from collectors.backends.serving import CallCounter, Ruling, wants_determinism
from collectors.records.config import Config
from collectors.records.marks import MarkedFunction
from collectors.records.served import CallIdentity, SizeLimit
from collectors.records.transformations import joined
from tuner.serving.counters import Counter, CounterFile
from tuner.serving.size_limits import size_limits
from tuner.winners.call_stats import CallStats
from tuner.winners.tuned import Needs, Tuned

MAX_COUNTED_SIZES = 2**14
"""Beyond this many distinct calls, further ones are counted without their sizes."""
MIN_DESCRIBED_CALLS = 256
"""Even then, so many of each kernel's distinct calls are counted by their family, for `run --misses`."""
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class BackendResults:
    """The stored results of one backend, for any machine."""

    tuned: Tuned
    counters: CounterFile | None
    """If there are any, every call is looked up, so that its misses are seen."""
    fallback: Callable[[], Callable[[Any], Config | None] | None]
    """Imports and returns what picks for an autotuner that has no winner, if the user wants that."""
    serves_callers: bool = False

    def decider(self, gpu_name: Callable[[], str], triton_version: str | None) -> "ResultsDecider":
        tuned = self.tuned.where(lambda result: triton_version in (None, result.triton_version))
        return ResultsDecider(tuned, gpu_name, self.counters)


class ResultsDecider:
    """The `Decider` for one backend's results."""

    def __init__(self, tuned: Tuned, gpu_name: Callable[[], str], counters: CounterFile | None) -> None:
        self._tuned = tuned
        self._gpu_name = gpu_name
        self._counters = counters
        self._decisions: dict[str, int] = defaultdict(int)
        self._screened_counters: dict[str, Counter] = {}
        self._useful_kernels = {(result.kernel, result.kind) for result in tuned.worth_serving.results}

    @property
    def has_results(self) -> bool:
        return bool(self._tuned.results)

    @property
    def marked_functions(self) -> list[MarkedFunction]:
        return self._tuned.marked_functions

    def concerns(self, kernel: str, kind: str) -> bool:
        return self._counters is not None or (kernel, kind) in self._useful_kernels

    def free_integers(self, kernel: str) -> set[str]:
        return self._tuned.free_integers(kernel)

    def size_limits(self, kernel: str, kind: str) -> dict[str, SizeLimit] | None:
        return size_limits(self._tuned.where(lambda result: (result.kernel, result.kind) == (kernel, kind)))

    def describes_misses(self, kernel: str) -> bool:
        if _log.isEnabledFor(logging.DEBUG):
            return True
        if self._counters is None:
            return False
        return len(self._counters) < MAX_COUNTED_SIZES or self._decisions[kernel] < MIN_DESCRIBED_CALLS

    def screened_counter(self, kernel: str) -> Counter:
        if kernel not in self._screened_counters:
            stats = CallStats(kernel, "script", "it was not tuned at these sizes")
            self._screened_counters[kernel] = self._counter(stats)
        return self._screened_counters[kernel]

    def decide(self, call: CallIdentity, is_pruned: Callable[[Config], bool] | None = None) -> Ruling:
        served = self._for_this_gpu.choose(call, Needs(wants_determinism(), world_size()), is_pruned)
        self._decisions[call.kernel] += 1
        outcome = "no winner" if served.config is None else f"serving {served.config}"
        _log.debug("%s, %s: %s, since %s", call.kernel, call.call_digest, outcome, served.reason)
        stats = CallStats(
            call.kernel,
            served.source,
            served.reason,
            call.family,
            call.sizes,
            config=served.config and joined(served.config, served.transformations),
        )
        return Ruling(served, self._counter(stats))

    def count_as_missed(self, counter: CallCounter, reason: str) -> None:
        assert isinstance(counter, Counter)
        counter.calls.value -= 1
        missed = replace(counter.stats, source="script", reason=reason, config=None)
        self._counter(missed).calls.value += 1

    def _counter(self, stats: CallStats) -> Counter:
        """Return a call's counter. Calls that differ only in seeds share one."""
        if self._counters is None:
            return Counter(stats)
        sizes = {}
        if len(self._counters) < MAX_COUNTED_SIZES:
            free = self._for_this_gpu.free_integers(stats.kernel)
            sizes = {name: size for name, size in stats.sizes.items() if name not in free}
        return self._counters.counter(replace(stats, sizes=sizes))

    @cached_property
    def _for_this_gpu(self) -> Tuned:
        """The results for this GPU. Asking for its name starts the driver, so this waits for a launch."""
        return self._tuned.where(lambda result: result.device_name == self._gpu_name())


def world_size() -> int:
    """Return the number of ranks in this process's job.

    With no process group and no launcher's variable, a spawned child is taken to be one of two ranks.
    """
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return int(distributed.get_world_size())
    declared = os.environ.get("WORLD_SIZE", "")
    if declared.isdecimal():
        return int(declared)
    return 2 if multiprocessing.parent_process() else 1
