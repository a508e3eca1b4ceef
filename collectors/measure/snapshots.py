"""Copies a script's launches in one run of it, so that each can be measured without running it again."""

import contextlib
import math
import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import torch

from collectors.backends.backend import LiveCall
from collectors.backends.data_kinds import rank_of_data
from collectors.backends.registry import backend_of, intercept_calls
from collectors.capture.script import ScriptFailed, run_script
from collectors.capture.stopping import ScriptStopper
from collectors.records.launch import Launch
from collectors.runtime.arguments import name_storages
from collectors.runtime.torch_api import without_modes

MEMORY_SHARE = 1 / 8
"""The share of the GPU's memory for all snapshots. Launches beyond it are measured inside the script."""
OTHER_DATA_SHARE = 1 / 8
"""A call with other data than the tuned ones is copied only if it takes no more of the room that is left."""
RERUN_MARGIN = 3.0
"""A script that its capture cut short gets this many times as long to make its launches again."""

Snapshots = dict[int, LiveCall]
"""The copied calls of one launch, by the position of their data in `Launch.data_kinds`. Number 0 is tuned."""


def take_snapshots(launches: Sequence[Launch]) -> dict[str, Snapshots]:
    """Return, by call digest, calls on copies of their tensors as they stood. Some may be missing."""
    launches = [launch for launch in launches if backend_of(launch).takes_snapshots]
    camera = _Camera()
    intercept_calls(camera)
    for script in dict.fromkeys(launch.script for launch in launches):
        camera.wanted = [launch for launch in launches if launch.script == script]
        camera.stopper = stopper_for_rerun(camera.wanted[0])
        try:
            with eager_graphs(camera.wanted), camera.stopper:
                run_script(script)
        except ScriptFailed as failure:
            if isinstance(failure.__cause__, torch.OutOfMemoryError):
                return {}
    torch.cuda.synchronize()
    return camera.take_all()


class _Camera:
    """A handler of calls that copies each wanted launch as it comes, for as long as there is room."""

    stopper: ScriptStopper
    """The stopper of the script that is running."""

    def __init__(self) -> None:
        self.wanted: list[Launch] = []
        self._snapshots: dict[str, Snapshots] = defaultdict(dict)
        self._seen: dict[str, set[int]] = defaultdict(set)
        """The kinds of data that each launch has come with."""
        self._room_bytes = MEMORY_SHARE * torch.cuda.get_device_properties().total_memory
        self._lock = threading.Lock()

    def take_all(self) -> dict[str, Snapshots]:
        snapshots = self._snapshots
        self._snapshots = defaultdict(dict)
        return snapshots

    def __call__(self, call: LiveCall, proceed: Callable[[], Any]) -> Any:
        with self._lock, without_modes():
            for launch in list(self.wanted):
                if matched := backend_of(launch).as_launch(call, launch):
                    self._see(launch, matched)
        if not self.wanted:
            self.stopper.stop()
        self.stopper.raise_if_stopped()
        return proceed()

    def _see(self, launch: Launch, call: LiveCall) -> None:
        """Copy a launch's call if it is the first with one of the launch's kinds of data."""
        rank = rank_of_data(call, launch.data_kinds)
        seen = self._seen[launch.call_digest]
        if rank is None or rank in seen:
            return
        seen.add(rank)
        self._copy(launch, call, rank)
        if len(seen) >= len(launch.data_kinds):
            self.wanted.remove(launch)

    def _copy(self, launch: Launch, call: LiveCall, rank: int) -> None:
        storages = name_storages(call.arguments).values()
        size_bytes = sum(tensor.untyped_storage().nbytes() for _, tensor in storages)
        if size_bytes <= self._room_bytes * (OTHER_DATA_SHARE if rank else 1):
            self._room_bytes -= size_bytes
            self._snapshots[launch.call_digest][rank] = backend_of(launch).snapshot(call)


def stopper_for_rerun(launch: Launch) -> ScriptStopper:
    """Return what stops a launch's script if it may never end, and does not make its launches again."""
    return ScriptStopper.after(RERUN_MARGIN * (launch.cut_short_s or math.inf))


def eager_graphs(launches: Sequence[Launch]) -> contextlib.ExitStack:
    """If a launch is first made in a CUDA graph, run graphs eagerly until the result is closed."""
    stack = contextlib.ExitStack()
    if any(launch.in_graph for launch in launches):
        for method in ("capture_begin", "capture_end", "replay"):
            stack.callback(setattr, torch.cuda.CUDAGraph, method, getattr(torch.cuda.CUDAGraph, method))
            setattr(torch.cuda.CUDAGraph, method, lambda *_, **__: None)
    return stack
