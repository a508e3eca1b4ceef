"""Makes the parts of torch around a script's kernels work with no GPU: checkpoints, loaders and profilers."""

import contextlib
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch.utils.data import DataLoader

from collectors.runtime import torch_api


def fake_libraries() -> None:
    torch.serialization.register_package(-1, lambda _: None, _keep_on_cpu)
    DataLoader.pin_memory = property(lambda _: False, lambda *_: None)
    torch_api.skip_recomputation_check()
    torch.cuda.graphs.CUDAGraph, torch.cuda.graphs.graph = torch.cuda.CUDAGraph, torch.cuda.graph
    torch.cuda.make_graphed_callables = lambda callables, *_, **__: callables
    for kind in ("Float", "Half", "BFloat16", "Double", "Long", "Int", "Byte", "Bool"):
        setattr(torch.cuda, f"{kind}Tensor", getattr(torch, f"{kind}Tensor"))
    torch.accelerator.current_accelerator = _for_the_script(torch.device("cuda"), otherwise=None)
    torch.accelerator.is_available = _for_the_script(True, otherwise=False)
    torch.accelerator.device_count = _for_the_script(1, otherwise=0)
    torch.accelerator.current_device_index = lambda: 0
    for module, functions in (
        (torch.accelerator, ("synchronize", "set_device_index")),
        (torch.cuda.nvtx, ("range_push", "range_pop", "range_start", "range_end", "mark")),
        (torch.cuda.profiler, ("start", "stop")),
    ):
        for function in functions:
            setattr(module, function, lambda *_, **__: None)
    torch.autograd.profiler.emit_nvtx = lambda *_, **__: contextlib.nullcontext()
    # Kernels are skipped, so a script's checks would fail and hide the launches after them.
    torch.testing.assert_close = lambda *_, **__: None
    torch.allclose = torch.equal = torch.Tensor.allclose = lambda *_, **__: True
    start_profiler = torch.autograd.profiler.profile.__init__

    def profile_the_cpu(self: Any, *args: Any, **options: Any) -> None:
        options.pop("use_cuda", None)
        start_profiler(self, *args, **options | {"use_cpu": True, "use_device": None})

    torch.autograd.profiler.profile.__init__ = profile_the_cpu


def _for_the_script(answer: Any, otherwise: Any) -> Callable[..., Any]:
    """Torch itself is told of no accelerator, since it would go on to use one from C++."""
    return lambda *_, **__: (
        otherwise if sys._getframe(1).f_globals.get("__name__", "").startswith("torch.") else answer
    )


def _keep_on_cpu(storage: Any, location: str) -> Any:
    return storage if location.startswith("cuda") else None
