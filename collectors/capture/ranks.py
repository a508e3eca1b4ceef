"""Runs a distributed script's ranks one after another in this process, where their launches can be seen.

When the script starts a process that would be a rank, that process's function is called here instead. A rank
that joins a process group gets one whose collectives return at once.
"""

import multiprocessing.context
import os
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cache, partial
from multiprocessing.process import BaseProcess
from types import FunctionType
from typing import Any

import torch
import torch.distributed as dist

from collectors.runtime import torch_api

_Surround = Callable[[], AbstractContextManager[object]]


@dataclass
class _Ranks:
    started: int = 0
    """How many ranks this run of the script has started."""
    without_peers: bool = False
    """Whether a rank has joined a group whose collectives do nothing."""
    later_rank: _Surround = nullcontext


RANKS = _Ranks()


def run_ranks_here(on_gpu: bool, later_rank: _Surround = nullcontext) -> None:
    """Prepare for one run of a script.

    `later_rank` gives a context that surrounds each rank but the first.
    """
    RANKS.started = 0
    RANKS.later_rank = later_rank
    _install(on_gpu)


def leave_group() -> None:
    """Leave any process group, so that the next rank, or the next run of the script, can set up its own."""
    if dist.is_available() and dist.is_initialized():
        dist.destroy_process_group()


@cache
def _install(on_gpu: bool) -> None:
    real_start = BaseProcess.start

    def start(process: Any) -> None:
        if rank := _rank_of(process):
            _start_here(rank)
            # A child that does nothing is left for the script to wait for.
            process._target = None
            process._Popen = multiprocessing.context.ForkProcess._Popen
        real_start(process)

    BaseProcess.start = start  # type: ignore[method-assign,assignment]
    if hasattr(dist, "init_process_group"):
        torch_api.replace_group_setup(partial(_join_alone, dist.init_process_group, on_gpu))


def _start_here(rank: Callable[[], object]) -> None:
    RANKS.started += 1
    if RANKS.started == 1:
        _run_rank(rank)
    elif torch.cuda.device_count() == 1:  # Otherwise it would move to a GPU that we do not measure.
        with RANKS.later_rank():
            _run_rank(rank)


def _run_rank(rank: Callable[[], object]) -> None:
    try:
        rank()
    except SystemExit as leaving:
        if leaving.code:
            raise
    finally:
        leave_group()


def _join_alone(
    real_join: Callable[..., None],
    on_gpu: bool,
    backend: str | None = None,
    init_method: str | None = None,
    *args: Any,
    **kwargs: Any,
) -> None:
    """Stand in for `init_process_group`: keep the rank and the world's size, and wait for no peer."""
    given = dict(zip(("timeout", "world_size", "rank"), args, strict=False)) | kwargs

    def setting(name: str, default: int) -> int:
        value = given.get(name, -1)
        return int(value if value >= 0 else os.environ.get(name.upper(), default))

    world_size = setting("world_size", 1)
    if world_size > 1:
        RANKS.without_peers = True
        backend = torch_api.backend_without_peers()
    elif not on_gpu:
        backend = "gloo"
    real_join(backend, store=dist.HashStore(), world_size=world_size, rank=setting("rank", 0))


def _rank_of(process: Any) -> Callable[[], object] | None:
    """Return a process's work if it is a rank: it uses the GPU, and has no queue or lock to wait on."""
    target = process._target
    args = process._args
    kwargs = process._kwargs
    if getattr(target, "__module__", "") == "torch.multiprocessing.spawn":
        function, index, arguments = args[:3]
        return partial(function, index, *arguments)
    may_wait = any(
        type(value).__module__.startswith("multiprocessing") for value in (*args, *kwargs.values())
    )
    if may_wait or process.daemon or not any(map(_names_gpu, [target, *args])):
        return None
    return partial(target, *args, **kwargs)


def _names_gpu(function: object, callers: tuple[object, ...] = ()) -> bool:
    """Return whether a function of the script, or one that it calls there, names CUDA or a process group."""
    if not isinstance(function, FunctionType) or function.__module__ != "__main__" or function in callers:
        return False
    code = function.__code__
    words = [word for word in (*code.co_names, *code.co_consts) if isinstance(word, str)]
    if any(word.startswith(("cuda", "init_process_group")) for word in words):
        return True
    return any(_names_gpu(function.__globals__.get(name), (*callers, function)) for name in code.co_names)
