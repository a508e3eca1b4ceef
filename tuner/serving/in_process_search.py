"""Chooses from a Triton autotuner's list of configurations inside the user's own process.

`tuner run` searches in child processes. This is its small counterpart, for a call that a running program is
making right now: under `@tuner.autotune`, or when nothing was stored for the call. The choice comes from the
performance model alone, or from a short search on the GPU. A pool is the candidates with their forecasts.
"""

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
from tuner.search.pool import CandidatePool
from tuner.search.prediction import best_compiled
from tuner.search.predictor import Predictor
from tuner.space.space import listed_configs
from tuner.target import local_spec


def choose_by_forecast(call: TritonCall) -> Config | None:
    """Return the listed configuration that is forecast to be fastest, or None if none compiles."""
    pool = _forecast_list(call)
    best = best_compiled(pool, pool.candidates)
    return best.config if best else None


def choose_by_search(
    call: TritonCall, budget: int, timer: Callable[[Config], float] | None = None
) -> Config | None:
    """Measure at most `budget` listed configurations, and return the fastest, or None if none works.

    The search starts from the model's favourite, whose output the others must match. A `timer` is the user's
    own benchmark, and has the last word among the configurations that were right.
    """
    pool = _forecast_list(call)
    favourite = best_compiled(pool, pool.candidates)
    if not favourite:
        return None
    with torch.no_grad():
        device = InProcessGpu(call.starting_with(favourite.config), favourite.analysis.workload)
        search = Search(pool, proposers=[], device=device, on_trial=lambda trial: None, repeatable=True)
        search.run([favourite.config], budget)
        if timer:
            working_configs = [trial.config for trial in search.trials if trial.time_us]
            for config in sorted(working_configs, key=timer):
                if device.confirm(config).status == Status.OK:  # The stricter check that a winner gets.
                    return config
        best = select_winner(search, [favourite.config]).best
    return best.config if best else None


def _forecast_list(call: TritonCall) -> CandidatePool:
    gpu = _local_gpu()
    compiler = InProcessCompiler(call, gpu)
    launch = compiler.launch
    parameter_names: list[str] = []
    for config in launch.listed:
        parameter_names += [name for name in config if name not in parameter_names]
    configs = listed_configs(launch, parameter_names)
    return Predictor(compiler, gpu).pool_of_listed(launch, configs)


@cache
def _local_gpu() -> GpuSpec:
    gpu = local_spec(describe_machine(probe_gpu=True))
    assert gpu  # The program is launching a kernel on it.
    return gpu
