"""Picks from an autotuner's list inside the user's own process, by forecast or by a short search."""

from collections.abc import Callable
from functools import cache

import torch

from collectors.backends.triton.call import TritonCall
from collectors.compile.in_process import InProcessCompiler
from collectors.devices.in_process import InProcessGpu
from collectors.measure.machine import describe_machine
from collectors.records.config import Config
from collectors.records.outcomes import Status
from hardware_specs import GpuSpec
from tuner.search.final_selection import select_winner
from tuner.search.loop import Search
from tuner.search.pool import Candidate, CandidatePool
from tuner.search.prediction import best_compiled
from tuner.search.predictor import Predictor
from tuner.space.space import listed_configs
from tuner.target import local_spec


def by_forecast(call: TritonCall) -> Config | None:
    """The listed configuration that is forecast to be fastest, or None if none compiles."""
    pool, listed = _pool(call)
    best = best_compiled(pool, listed)
    return best.config if best else None


def by_search(call: TritonCall, budget: int, timer: Callable[[Config], float] | None = None) -> Config | None:
    """The fastest of at most `budget` measured ones. The model's pick is the reference for their outputs.

    A `timer` has the last word among those that were right.
    """
    pool, listed = _pool(call)
    if not (first := best_compiled(pool, listed)):
        return None
    with torch.no_grad():
        device = InProcessGpu(call.starting_with(first.config), first.analysis.workload)
        search = Search(pool, [], device, lambda trial: None, repeatable=True)
        search.run([first.config], budget)
        right = [trial.config for trial in search.trials if trial.time_us]
        for config in sorted(right, key=timer) if timer else ():
            if device.confirm(config).status == Status.OK:
                return config
        best = select_winner(search, [first.config]).best
    return best.config if best else None


def _pool(call: TritonCall) -> tuple[CandidatePool, list[Candidate]]:
    compiler = InProcessCompiler(call, _gpu())
    launch = compiler.launch
    names = list(dict.fromkeys(name for config in launch.listed for name in config))
    configs = listed_configs(launch, names)
    pool = Predictor(compiler, _gpu()).pool_of_listed(launch, configs)
    return pool, pool.candidates


@cache
def _gpu() -> GpuSpec:
    gpu = local_spec(describe_machine(probe_gpu=True))
    assert gpu
    return gpu
