"""Picks from an autotuner's list inside the user's own process, by forecast or by a short search."""

from functools import cache

import torch

from collectors.capture import Machine
from collectors.child import triton_api
from collectors.child.call import Call
from collectors.child.in_process import OwnCompiler, OwnGpu
from collectors.child.machine import describe_machine
from collectors.launch import Config
from hardware_specs import GpuSpec
from perfmodel.records import from_json
from tuner.search.finals import settle
from tuner.search.loop import Search
from tuner.search.pool import Candidate, Pool
from tuner.search.prediction import best_compiled
from tuner.search.space import own_configs, space_of_rows
from tuner.target import local_spec


def by_forecast(call: Call) -> Config | None:
    """None if nothing on the list compiles."""
    pool, listed = _pool(call)
    best = best_compiled(pool, listed)
    return best.config if best else None


def by_search(call: Call, budget: int) -> Config | None:
    """The model's pick is the reference for the others' outputs."""
    pool, listed = _pool(call)
    if not (first := best_compiled(pool, listed)):
        return None
    reference = triton_api.changed_config(call.listed[0], first.config)
    with torch.no_grad():
        device = OwnGpu(call.starting_with(reference), first.analysis.workload)
        search = Search(pool, [], device, lambda trial: None, repeatable=True)
        search.run([first.config], budget)
        best = settle(search, [first.config]).best
    return best.config if best else None


def _pool(call: Call) -> tuple[Pool, list[Candidate]]:
    compiler = OwnCompiler(call, _gpu())
    launch = compiler.launch
    names = list(dict.fromkeys(name for each in launch.listed for name in each))
    pool = Pool(launch, space_of_rows(configs := own_configs(launch, names), names), compiler, _gpu())
    pool.add_listed(configs)
    return pool, pool.candidates


@cache
def _gpu() -> GpuSpec:
    gpu = local_spec(from_json(Machine, describe_machine(probe_gpu=True)))
    assert gpu
    return gpu
