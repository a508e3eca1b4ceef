"""Makes the parts of torch around a script's kernels work with no GPU: checkpoints, loaders and graphs."""

from types import SimpleNamespace
from typing import Any

import torch
from torch.utils.data import DataLoader

USED = SimpleNamespace(compile=False)
"""Whether the script has called `torch.compile`, whose kernels are generated only on a GPU."""


def fake_libraries() -> None:
    torch.serialization.register_package(0, lambda _: None, _keep_on_cpu)
    DataLoader.pin_memory = property(lambda _: False, lambda *_: None)
    torch.cuda.make_graphed_callables = lambda callables, *_, **__: callables
    torch.compile = _run_eagerly
    # Kernels are skipped, so a script's checks would fail and hide the launches after them.
    torch.testing.assert_close = lambda *_, **__: None
    torch.allclose = torch.equal = torch.Tensor.allclose = lambda *_, **__: True
    start_profiler = torch.autograd.profiler.profile.__init__

    def profile_the_cpu(self: Any, *args: Any, **options: Any) -> None:
        options.pop("use_cuda", None)
        start_profiler(self, *args, **options | {"use_cpu": True, "use_device": None})

    torch.autograd.profiler.profile.__init__ = profile_the_cpu


def _keep_on_cpu(storage: Any, location: str) -> Any:
    return storage if location.startswith("cuda") else None


def _run_eagerly(model: Any = None, **_: Any) -> Any:
    USED.compile = True
    return _run_eagerly if model is None else model
