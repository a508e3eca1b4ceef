"""Patches the parts of torch around a script's kernels, so that the script gets to its launches with no GPU.

These are checkpoints, data loaders, CUDA graphs, profilers, and the script's own checks of its results. This
is one part of the fake GPU, whose tensors live on the CPU and whose kernels never run. The patches last for
the rest of the process.
"""

import contextlib
import sys
from collections.abc import Callable

import torch
from torch.utils.data import DataLoader

from collectors.fake_gpu.device_queries import returning
from collectors.runtime import torch_api

_BEFORE_TORCHS_OWN = -1
"""The priority of our handler of loaded storages. A lower one is asked sooner."""
_TYPED_TENSOR_PREFIXES = ("Float", "Half", "BFloat16", "Double", "Long", "Int", "Byte", "Bool")
_COMPARED_KEYWORDS = ("actual", "expected", "input", "other")
CHECK_LISTENERS: list[Callable[..., None]] = []
"""Each is called with the two values of every check that the script makes."""


def fake_libraries() -> None:
    """Apply all the patches. `torch.cuda` must already have the stand-ins of `answer_device_queries`."""
    _keep_data_on_cpu()
    torch_api.skip_recomputation_check()
    _run_graphs_eagerly()
    _claim_an_accelerator()
    _profile_only_the_cpu()
    _pass_all_checks()


def _keep_data_on_cpu() -> None:
    """Cover `torch.load`, data loaders' pinned memory, and constructors such as `torch.cuda.FloatTensor`."""

    def restore_on_cpu(storage: object, saved_location: str) -> object:
        return storage if saved_location.startswith("cuda") else None  # None leaves it to torch.

    torch.serialization.register_package(_BEFORE_TORCHS_OWN, returning(None), restore_on_cpu)
    DataLoader.pin_memory = property(fget=returning(False), fset=returning(None))
    for prefix in _TYPED_TENSOR_PREFIXES:
        setattr(torch.cuda, f"{prefix}Tensor", getattr(torch, f"{prefix}Tensor"))


def _run_graphs_eagerly() -> None:
    """Give `torch.cuda.graphs` the inert graphs of `torch.cuda`, and leave callables as they are."""
    torch.cuda.graphs.CUDAGraph = torch.cuda.CUDAGraph
    torch.cuda.graphs.graph = torch.cuda.graph
    torch.cuda.make_graphed_callables = lambda callables, *_, **__: callables


def _claim_an_accelerator() -> None:
    """Make `torch.accelerator` report a GPU, except to torch itself, which would go on to use it from C++."""
    torch.accelerator.current_accelerator = _answer_by_caller(to_script=torch.device("cuda"), to_torch=None)
    torch.accelerator.is_available = _answer_by_caller(to_script=True, to_torch=False)
    torch.accelerator.device_count = _answer_by_caller(to_script=1, to_torch=0)
    torch.accelerator.current_device_index = returning(0)
    torch.accelerator.synchronize = returning(None)
    torch.accelerator.set_device_index = returning(None)


def _answer_by_caller(to_script: object, to_torch: object) -> Callable[..., object]:
    """Return a function whose answer depends on whether one of torch's own modules calls it."""

    def answer(*_: object, **__: object) -> object:
        calling_module = sys._getframe(1).f_globals.get("__name__", "")
        return to_torch if calling_module.startswith("torch.") else to_script

    return answer


def _profile_only_the_cpu() -> None:
    """Make NVIDIA's profiling markers do nothing, and keep torch's profiler away from the GPU."""
    for name in ("range_push", "range_pop", "range_start", "range_end", "mark"):
        setattr(torch.cuda.nvtx, name, returning(None))
    torch.cuda.profiler.start = returning(None)
    torch.cuda.profiler.stop = returning(None)
    torch.autograd.profiler.emit_nvtx = lambda *_, **__: contextlib.nullcontext()
    real_init = torch.autograd.profiler.profile.__init__

    def init(profiler: object, *args: object, **options: object) -> None:
        options.pop("use_cuda", None)
        options.update(use_cpu=True, use_device=None)
        real_init(profiler, *args, **options)

    torch.autograd.profiler.profile.__init__ = init


def _pass_all_checks() -> None:
    """Make tensors compare as equal. Kernels are skipped, so a check would fail and hide later launches."""
    torch.testing.assert_close = _passing_check(result=None)
    always_true = _passing_check(result=True)
    torch.allclose = always_true
    torch.equal = always_true
    torch.Tensor.allclose = always_true


def _passing_check(result: object) -> Callable[..., object]:
    """Return a stand-in for a check, which only tells the listeners what it was to compare."""

    def check(*args: object, **kwargs: object) -> object:
        compared = [*args, *(kwargs[name] for name in _COMPARED_KEYWORDS if name in kwargs)]
        for listener in CHECK_LISTENERS:
            listener(*compared[:2])
        return result

    return check
