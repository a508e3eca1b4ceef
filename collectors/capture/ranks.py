"""Runs a distributed script's ranks one after another in this process, where their launches can be seen."""

import contextlib
import multiprocessing.context
import os
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cache
from multiprocessing.process import BaseProcess
from types import FunctionType, SimpleNamespace
from typing import Any

import torch
import torch.distributed as dist

from collectors.runtime import torch_api

RANKS = SimpleNamespace(started=0, without_peers=False, later_rank=contextlib.nullcontext)
"""How many the script has started, and whether one joined a group whose collectives do nothing."""


def run_ranks_here(
    on_gpu: bool, later_rank: Callable[[], AbstractContextManager[Any]] = contextlib.nullcontext
) -> None:
    """`later_rank` surrounds each rank but the first. Call it before each run of a script."""
    RANKS.started, RANKS.later_rank = 0, later_rank
    _install(on_gpu)


@cache
def _install(on_gpu: bool) -> None:
    start, join_group = BaseProcess.start, getattr(dist, "init_process_group", None)

    def start_here(process: Any) -> None:
        if rank := _rank_of(process):
            RANKS.started += 1
            if RANKS.started == 1:
                _run_rank(rank)
            elif torch.cuda.device_count() == 1:  # Otherwise it would move to a GPU that we do not measure.
                with RANKS.later_rank():
                    _run_rank(rank)
            # A child that does nothing is left for the script to wait for.
            process._target, process._Popen = None, multiprocessing.context.ForkProcess._Popen
        start(process)

    def join_alone(backend: Any = None, init_method: Any = None, *rest: Any, **options: Any) -> None:
        given = dict(zip(("timeout", "world_size", "rank"), rest, strict=False)) | options
        size, rank = (
            given[name] if given.get(name, -1) >= 0 else int(os.environ.get(name.upper(), default))
            for name, default in (("world_size", 1), ("rank", 0))
        )
        RANKS.without_peers |= size > 1
        backend = torch_api.backend_without_peers() if size > 1 else backend if on_gpu else "gloo"
        assert join_group
        join_group(backend, store=dist.HashStore(), world_size=size, rank=rank)

    BaseProcess.start = start_here  # type: ignore[method-assign,assignment]
    if join_group:
        torch_api.replace_group_setup(join_alone)


def _rank_of(process: Any) -> Callable[[], Any] | None:
    """What a process would run, if that uses the GPU and has no queue or lock to wait on."""
    target, args, kwargs = process._target, process._args, process._kwargs
    if getattr(target, "__module__", "") == "torch.multiprocessing.spawn":
        function, index, arguments = args[:3]
        return lambda: function(index, *arguments)
    shared = any(type(value).__module__.startswith("multiprocessing") for value in (*args, *kwargs.values()))
    is_rank = not (shared or process.daemon) and any(map(_names_gpu, (target, *args)))
    return (lambda: target(*args, **kwargs)) if is_rank else None


def _names_gpu(function: Any, seen: tuple[Any, ...] = ()) -> bool:
    """Whether a function of the script, or one that it calls there, names CUDA or a process group."""
    if not isinstance(function, FunctionType) or function.__module__ != "__main__" or function in seen:
        return False
    code = function.__code__
    words = (word for word in (*code.co_names, *code.co_consts) if isinstance(word, str))
    return any(word.startswith(("cuda", "init_process_group")) for word in words) or any(
        _names_gpu(function.__globals__.get(name), (*seen, function)) for name in code.co_names
    )


def _run_rank(rank: Callable[[], Any]) -> None:
    try:
        rank()
    except SystemExit as leaving:
        if leaving.code:
            raise
    finally:
        leave_group()


def leave_group() -> None:
    """So that the next rank, or the next run of the script, can set up its own."""
    if dist.is_available() and dist.is_initialized():
        dist.destroy_process_group()
