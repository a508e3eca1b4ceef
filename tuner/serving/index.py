"""Finds what is to be served for a live call, and keeps count."""

import logging
from functools import cache, cached_property

import torch

from collectors.backends.host.call import HostCall
from collectors.backends.triton.call import TritonCall
from collectors.backends.triton.call_sizes import grid_inputs, sizes_of
from collectors.backends.triton.launcher import is_pruned
from collectors.records.sizes import Sizes, rule_inputs
from collectors.runtime import triton_api
from collectors.runtime.identify import family_of, key_of
from collectors.runtime.torch_api import is_deterministic
from tuner.serving.counters import Counter, CounterFile
from tuner.serving.world_size import world_size
from tuner.winners.call_stats import CallStats
from tuner.winners.tuned import Needs, Served, Tuned

MAX_TALLIES = 2**14
"""Beyond this many distinct calls, further ones are counted without their sizes."""
_log = logging.getLogger(__name__)


class ServingIndex:
    def __init__(self, tuned: Tuned, counters: CounterFile | None) -> None:
        """With `counters`, every kernel is looked up, so that its misses are seen."""
        self.tuned = tuned.where(lambda result: result.triton_version == triton_api.VERSION)
        self._counters = counters
        # Where the script's own choice won, only an autotuner has anything to be spared.
        useful = (
            won for won in self.tuned.winners if won.time_us != won.baseline_us or won.kind == "autotuner"
        )
        self._names = {(winner.kernel, winner.kind) for winner in useful}
        self._names |= {(rule.kernel, rule.kind) for rule in self.tuned.rules}

    def concerns(self, kernel: str, kind: str) -> bool:
        return self._counters is not None or (kernel, kind) in self._names

    def find(self, call: TritonCall | HostCall) -> tuple[Served, Counter]:
        key = key_of(call)
        family, sizes = family_of(call, key), sizes_of(call)
        inputs = grid_inputs(call) if isinstance(call, TritonCall) and key.fixed_grid else {}
        needs = Needs(is_deterministic(), world_size())
        served = self._here.choose(key.digest, family, rule_inputs(sizes, inputs, key.grid), needs)
        if isinstance(call, TritonCall) and served.source == "rule" and _script_prunes(call, served):
            served = Served("script", "the script prunes the rule's configuration here")
        outcome = "no winner" if served.config is None else f"serving {served.config}"
        _log.debug("%s, %s: %s, since %s", call.name, key.digest, outcome, served.reason)
        return served, self.counter(call.name, served, family, sizes)

    def counter(self, kernel: str, served: Served, family: str, sizes: Sizes) -> Counter:
        if self._counters is None:
            return Counter(CallStats(kernel, served.source, served.reason))
        free = self._here.free_integers(kernel) if len(self._counters) < MAX_TALLIES else sizes
        kept = {name: size for name, size in sizes.items() if name not in free}
        tally = CallStats(kernel, served.source, served.reason, family, kept, config=served.config)
        return self._counters.counter(tally)

    @cached_property
    def _here(self) -> Tuned:
        """Asking for the GPU's name starts its driver, so this waits for the first launch."""
        return self.tuned.where(lambda result: result.device_name == _device_name())


def _script_prunes(call: TritonCall, served: Served) -> bool:
    return bool(call.autotuner and call.autotuner.early_config_prune) and is_pruned(call, served.config or {})


@cache
def _device_name() -> str:
    """No GPU's name if the visible ones differ, since a launch may then be for any of them."""
    return " and ".join({torch.cuda.get_device_name(index) for index in range(torch.cuda.device_count())})
