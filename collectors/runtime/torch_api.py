"""All our use of torch's private API. Inductor's is in `inductor.py`."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

__all__ = ["tree_map"]

without_function_modes = torch._C.DisableTorchFunction
without_dispatch_modes = torch._C._DisableTorchDispatch
spin_gpu = torch.cuda._sleep
"""Keep the GPU busy for so many clocks."""


class DispatchMode(TorchDispatchMode):
    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Otherwise the first operation imports torch._dynamo, which takes seconds.


@contextmanager
def without_modes() -> Iterator[None]:
    """Hide our own tensor operations from the fake GPU and from the operator log."""
    with without_function_modes(), without_dispatch_modes():
        yield


def drop_function_modes() -> None:
    while torch._C._len_torch_function_stack():
        torch._C._pop_torch_function_stack()


def skip_cuda_init() -> None:
    torch.cuda._lazy_init = lambda: None


def run_backward_in(mode: Callable[[], AbstractContextManager[Any]]) -> None:
    """A function mode is off while it handles `backward()`. This turns one on for custom functions."""
    run_backward = torch.autograd._engine_run_backward

    def run_in_mode(*args: Any, **kwargs: Any) -> Any:
        with mode():
            return run_backward(*args, **kwargs)

    torch.autograd._engine_run_backward = run_in_mode


def nested_tensors(value: Any) -> list[Any]:
    """The tensors in any nest of lists, tuples and dictionaries."""
    return list(filter(torch.is_tensor, tree_leaves(value)))


def schema_of(operator: Any) -> Any:
    return operator._schema


def storage_id(tensor: Any) -> int:
    """Its storage's address, or on the meta device, where all are zero, the storage's identity."""
    storage = tensor.untyped_storage()
    return int(storage._cdata if storage.device.type == "meta" else storage.data_ptr())


def layout_guard(tensors: Sequence[Any]) -> Any:
    """A C++ predicate: whether other tensors have these dtypes, devices, shapes and strides.

    It is what `torch.compile` checks its inputs with, and it refuses a tensor that is given twice.
    """
    sizes = {"dynamic_dims_sizes": None, "dynamic_dims_strides": None}
    return torch._C._dynamo.guards.TensorGuards(*tensors, **sizes).check
