"""Records everything that the GPU runs, and when the host was compiling or autotuning.

The record comes from torch's profiler, which is asked for the GPU's activity alone. That slows each launch by
a few microseconds, and sees the kernels of every library, and those inside CUDA graphs.
"""

import contextlib
import functools
import time
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any, NamedTuple

import torch

from collectors.imports import when_imported
from collectors.runtime.triton_api import Autotuner, JITFunction

CLOCK_MARGIN_S = 0.001
"""The GPU idles for this long on each side of a window's edge, as its clock is not quite the host's."""
_INDUCTOR_AUTOTUNER_MODULE = "torch._inductor.runtime.triton_heuristics"


class Activity(NamedTuple):
    """A kernel or a copy that the GPU ran. Times are since the epoch."""

    start_ns: int
    end_ns: int
    name: str


class Window(NamedTuple):
    """A time for which the host compiled or autotuned a kernel. Nothing else ran on the GPU then."""

    start_ns: int
    end_ns: int


@contextlib.contextmanager
def tracing() -> Iterator[list[Activity]]:
    """Yield a list that, once the block has ended, holds what the GPU ran in it."""
    activities: list[Activity] = []
    with torch.autograd.profiler.profile(use_cpu=False, use_device="cuda", use_kineto=True) as profiler:
        # While this flag is set, Inductor takes a slow path to describe each launch, which we do not read.
        torch.autograd.profiler._is_profiler_enabled = False
        yield activities
    assert profiler.kineto_results
    for event in profiler.kineto_results.events():
        if event.device_type() == torch.autograd.DeviceType.CUDA and not event.is_user_annotation():
            activities.append(Activity(event.start_ns(), event.end_ns(), event.name()))


def settled_time_ns() -> int:
    """Wait for the GPU, and return a time that falls clearly between its last kernel and its next."""
    torch.cuda.synchronize()
    time.sleep(CLOCK_MARGIN_S)
    now_ns = time.time_ns()
    time.sleep(CLOCK_MARGIN_S)
    return now_ns


class SetUpWindows:
    """The windows in which Triton or Inductor has compiled or autotuned, since this object was made."""

    def __init__(self, before_each: Callable[[], None]) -> None:
        """`before_each` is called as a window opens, and may raise to stop the script there."""
        self.windows: list[Window] = []
        self.total_s = 0.0
        """The time in all windows that have closed."""
        self._before_each = before_each
        self._is_open = False
        self._watch(JITFunction, "_do_compile")
        self._watch(Autotuner, "_bench")
        when_imported(_INDUCTOR_AUTOTUNER_MODULE, self._watch_inductor)

    def _watch_inductor(self, module: ModuleType) -> None:
        self._watch(module.CachingAutotuner, "bench")

    def _watch(self, owner: type, method_name: str) -> None:
        method: Callable[..., Any] = getattr(owner, method_name)

        @functools.wraps(method)
        def in_window(*args: Any, **kwargs: Any) -> Any:
            with self._window():
                return method(*args, **kwargs)

        setattr(owner, method_name, in_window)

    @contextlib.contextmanager
    def _window(self) -> Iterator[None]:
        if self._is_open or torch.cuda.is_current_stream_capturing():  # A capture must not wait for the GPU.
            yield
            return
        self._before_each()
        self._is_open = True
        began_s = time.monotonic()
        start_ns = settled_time_ns()
        try:
            yield
        finally:
            self._is_open = False
            self.total_s += time.monotonic() - began_s
            self.windows.append(Window(start_ns, settled_time_ns()))
