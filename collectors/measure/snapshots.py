"""Copies a script's launches in one run of it, so that each can be measured without running it again."""

import contextlib
import threading
from collections.abc import Callable, Sequence
from typing import Any

import torch

from collectors.backends.triton.call import TritonCall
from collectors.backends.triton.hooks import intercept_launches
from collectors.backends.triton.recording import makes
from collectors.capture.script import ScriptFailed, run_script
from collectors.records.launch import Launch
from collectors.runtime.arguments import name_storages, storage_bytes, to_copies
from collectors.runtime.torch_api import without_modes

MEMORY_SHARE = 1 / 8
"""Of the GPU's, for all snapshots. A launch that does not fit is measured inside the stopped script."""


class _AllSeen(BaseException):
    """Unwinds the script."""


def take_snapshots(launches: Sequence[Launch]) -> dict[str, TritonCall]:
    """By call_digest, calls on copies of their tensors as they were before them. Some may be missing."""
    snapshots: dict[str, TritonCall] = {}
    wanted: list[Launch] = []
    lock, room_bytes = threading.Lock(), MEMORY_SHARE * torch.cuda.get_device_properties().total_memory

    def on_launch(call: TritonCall, proceed: Callable[[], Any]) -> Any:
        nonlocal room_bytes
        with lock, without_modes():
            for launch in [one for one in wanted if makes(call.as_captured(one), one)]:
                wanted.remove(launch)
                size_bytes = sum(
                    len(storage_bytes(tensor)) for _, tensor in name_storages(call.arguments).values()
                )
                if size_bytes <= room_bytes:
                    room_bytes -= size_bytes
                    snapshots[launch.call_digest] = call.as_captured(launch).frozen(to_copies())
        if not wanted and threading.current_thread() is threading.main_thread():
            raise _AllSeen
        return proceed()

    intercept_launches(on_launch)
    for script in dict.fromkeys(launch.script for launch in launches):
        wanted[:] = [launch for launch in launches if launch.script == script]
        try:
            with contextlib.suppress(_AllSeen), eager_graphs(wanted):
                run_script(script)
        except ScriptFailed as failure:
            if isinstance(failure.__cause__, torch.OutOfMemoryError):
                return {}
    torch.cuda.synchronize()
    return snapshots


def eager_graphs(launches: Sequence[Launch]) -> contextlib.ExitStack:
    """If a launch is first made in a CUDA graph, graphs run as they are captured, until this is closed."""
    stack = contextlib.ExitStack()
    for method in ("capture_begin", "capture_end", "replay") * any(launch.in_graph for launch in launches):
        stack.callback(setattr, torch.cuda.CUDAGraph, method, getattr(torch.cuda.CUDAGraph, method))
        setattr(torch.cuda.CUDAGraph, method, lambda *_, **__: None)
    return stack
