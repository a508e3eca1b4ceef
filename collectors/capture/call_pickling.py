"""Pickles a call of the user's function with its kernels, so that child processes can run it as a script.

`tuner.tune` and `tuner.predict` take a function, which may come from a notebook or a test. cloudpickle copies
it, and this file teaches cloudpickle about Triton's kernels. `saved_call.py` loads the result. The functions
that the child must run are nested ones, since those are pickled whole: a child cannot import ours by name.
"""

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
    """Save a call for the length of a block, and give the recipe for running it.

    Raises InputError if the function or an argument cannot be copied to another process.
    """
    name = _name(function)
    by_value: set[ModuleType] = set()
    pickler = type("Pickler", (_Pickler,), {"by_value": by_value})
    pickle_module = SimpleNamespace(Pickler=pickler, __name__="cloudpickle")
    with tempfile.TemporaryDirectory(prefix="tuner-") as folder:
        try:
            call = _in_present_modes(function, arguments)
            torch.save(call, Path(folder, CALL_FILE), pickle_module, pickle_protocol=4)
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
    """Return the index of the GPU that holds the first argument on any, or else of the current GPU."""
    current = torch.cuda.current_device() if torch.cuda.is_initialized() else 0
    return int(next((tensor.device.index for tensor in nested_tensors(arguments) if tensor.is_cuda), current))


def _name(function: Any) -> str:
    if isinstance(function, partial):
        return _name(function.func)
    return str(getattr(function, "__name__", type(function).__name__))


def _in_present_modes(function: Callable[..., Any], arguments: Sequence[Any]) -> Callable[[], Any]:
    """Return a function that makes the call with torch's present defaults, gradient mode and autocast."""
    grad = torch.is_grad_enabled()
    dtype = torch.get_default_dtype()
    default_device = torch.get_default_device()
    autocast = torch.is_autocast_enabled("cuda") and torch.get_autocast_dtype("cuda")

    def call() -> Any:
        torch.set_default_dtype(dtype)
        if default_device.type == "cuda":
            torch.set_default_device("cuda")
        with torch.set_grad_enabled(grad), torch.autocast("cuda", autocast or None, enabled=bool(autocast)):
            return function(*arguments)

    return call


class _Pickler(cloudpickle.Pickler):
    """A pickler that also copies kernels, and the modules that a child could not import."""

    by_value: set[ModuleType]
    """The modules that it has told cloudpickle to copy whole, such as those of pytest's tests."""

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
    """Return whether a new process would find this very module under its name."""
    package, _, inner = module.__name__.partition(".")
    specs = (finder.find_spec(package, None) for finder in sys.meta_path if package != "__main__")
    spec = next(filter(None, specs), None)
    return bool(spec and (inner or not spec.has_location or spec.origin == module.__file__))


def _reduce_to_random(outline: Any) -> Any:
    """Pickle a tensor on the meta device as one on the GPU: random if it holds floats, or else zero."""

    def make(shape: Any, strides: Any, dtype: Any, requires_grad: bool) -> Any:
        span = 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
        fill = torch.randn if dtype.is_floating_point else torch.zeros
        storage = fill(max(span, 0), device="cuda", dtype=torch.float16 if dtype.itemsize == 1 else dtype)
        return storage.to(dtype).as_strided(shape, strides).detach().requires_grad_(requires_grad)

    return make, (outline.shape, outline.stride(), outline.dtype, outline.requires_grad)


def _reduce_kernel(kernel: Any) -> Any:
    """Pickle a kernel by name if a child can import it, or else to be defined anew, without binaries."""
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
