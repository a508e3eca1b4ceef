"""Pickles a call of the user's function with its kernels, for `collectors.capture.saved_call`."""

import ast
import copyreg
import marshal
import pickle
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

import cloudpickle
import torch

from collectors.capture.saved_call import CALL_FILE, save_context
from collectors.errors import InputError
from collectors.records.script import Script
from collectors.runtime import triton_api
from collectors.runtime.torch_api import nested_tensors
from collectors.runtime.triton_api import JITCallable, KernelInterface


@contextmanager
def saved_call(function: Callable[..., Any], arguments: Sequence[Any], seed: int = 0) -> Iterator[Script]:
    """Raises InputError if the function or an argument cannot be copied to another process."""
    name, by_value = _name(function), set[ModuleType]()
    pickler = type("Pickler", (_Pickler,), {"by_value": by_value})
    with tempfile.TemporaryDirectory(prefix="tuner-") as folder:
        try:
            module: Any = SimpleNamespace(Pickler=pickler, __name__="cloudpickle")
            torch.save(
                _in_present_modes(function, arguments), Path(folder, CALL_FILE), module, pickle_protocol=4
            )
        except (pickle.PicklingError, TypeError, ValueError) as error:
            raise InputError(
                f"the call of `{name}` cannot be copied to another process: {error}. Pass a function that "
                "makes that object itself, or one that uses only tensors and plain values."
            ) from None
        except (OSError, RuntimeError) as error:
            cure = "If that folder is full, set TMPDIR to one with room for its tensors."
            raise InputError(f"the call of `{name}` cannot be written in {folder}: {error}. {cure}") from None
        finally:
            for module in by_value:
                cloudpickle.unregister_pickle_by_value(module)
        save_context(folder, gpu_index(arguments))
        yield Script(f"`{name}`", seed=seed, call_folder=folder)


def gpu_index(arguments: Sequence[Any]) -> int:
    """That of the first argument on a GPU, or else the current one."""
    current = torch.cuda.current_device() if torch.cuda.is_initialized() else 0
    return int(next((tensor.device.index for tensor in nested_tensors(arguments) if tensor.is_cuda), current))


def _name(function: Any) -> str:
    if isinstance(function, partial):
        return _name(function.func)
    return str(getattr(function, "__name__", type(function).__name__))


def _in_present_modes(function: Callable[..., Any], arguments: Sequence[Any]) -> Callable[[], Any]:
    """Nested functions, here and below, are pickled whole. A child cannot import ours by name."""
    grad, dtype, default_device = (
        torch.is_grad_enabled(),
        torch.get_default_dtype(),
        torch.get_default_device(),
    )
    autocast = torch.is_autocast_enabled("cuda") and torch.get_autocast_dtype("cuda")

    def call() -> Any:
        torch.set_default_dtype(dtype)
        if default_device.type == "cuda":
            torch.set_default_device("cuda")
        with torch.set_grad_enabled(grad), torch.autocast("cuda", autocast or None, enabled=bool(autocast)):
            return function(*arguments)

    return call


class _Pickler(cloudpickle.Pickler):
    by_value: set[ModuleType]
    """The modules that a child could not import, as pytest's may be."""

    def reducer_override(self, value: Any) -> Any:
        if type(value) is CodeType:  # cloudpickle would drop the name of its file.
            return marshal.loads, (marshal.dumps(value),)
        if type(value) is torch.Tensor and value.is_meta:
            return _reduce_to_random(value)
        if isinstance(value, JITCallable | KernelInterface):
            return _reduce_kernel(value)
        module = sys.modules.get(value.__module__) if isinstance(value, FunctionType | type) else None
        if module and module not in self.by_value and not _is_importable(module):
            cloudpickle.register_pickle_by_value(module)
            self.by_value.add(module)
        return super().reducer_override(value)


def _is_importable(module: ModuleType) -> bool:
    package, _, inner = module.__name__.partition(".")
    specs = (finder.find_spec(package, None) for finder in sys.meta_path if package != "__main__")
    spec = next(filter(None, specs), None)
    return bool(spec and (inner or not spec.has_location or spec.origin == module.__file__))


def _reduce_to_random(outline: Any) -> Any:
    """A tensor on the meta device stands for one on the GPU: random if it holds floats, or else zero."""

    def make(shape: Any, strides: Any, dtype: Any, requires_grad: bool) -> Any:
        span = 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
        fill = torch.randn if dtype.is_floating_point else torch.zeros
        storage = fill(max(span, 0), device="cuda", dtype=torch.float16 if dtype.itemsize == 1 else dtype)
        return storage.to(dtype).as_strided(shape, strides).detach().requires_grad_(requires_grad)

    return make, (outline.shape, outline.stride(), outline.dtype, outline.requires_grad)


def _reduce_kernel(kernel: Any) -> Any:
    """By name where a child can import it. Otherwise it is defined anew, with none of its binaries."""
    plain = triton_api.python_function(kernel)
    module = sys.modules.get(plain.__module__)
    if module and getattr(module, plain.__name__, None) is kernel and _is_importable(module):
        return getattr, (module, plain.__name__)
    if not isinstance(kernel, JITCallable):
        return NotImplemented

    def define(empty: Any, state: tuple[Any, dict[str, Any], dict[str, Any], list[Any]]) -> None:
        function, options, scope, hooks = state
        function.__globals__.update(scope)
        empty.__init__(function, **options)
        empty.pre_run_hooks = hooks

    # Triton also looks up names that the function's bytecode lacks, such as those in its annotations.
    names = {node.id for node in ast.walk(ast.parse(kernel.src)) if isinstance(node, ast.Name)}
    names -= {*plain.__code__.co_varnames, *plain.__code__.co_freevars}
    scope = {name: value for name, value in plain.__globals__.items() if name in names}
    state = plain, triton_api.jit_options(kernel), scope, getattr(kernel, "pre_run_hooks", [])
    return copyreg.__newobj__, (type(kernel),), state, None, None, define  # type: ignore[attr-defined]
