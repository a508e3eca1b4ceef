"""A stand-in for CuPy, on numpy's arrays, that lets a script run as far as its launches with no GPU."""

import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from hardware_specs import GpuSpec

_PACKAGES = ("cupy", "cupyx")


class _Array(np.ndarray):
    def get(self, *_: Any, **__: Any) -> Any:
        return np.array(self)

    def set(self, values: Any) -> None:
        self[...] = values


class _Anything:
    """A device, a stream, an event, a kernel or a pool of memory, which does nothing."""

    def __call__(self, *_: Any, **__: Any) -> Any:
        return self

    def __getattr__(self, name: str) -> Any:
        return (lambda *_: 1000.0) if name == "get_elapsed_time" else self

    __enter__ = __call__

    def __exit__(self, *_: Any) -> None:
        pass


def _as_cupy(function: Any) -> Any:
    """Like the function, giving arrays that have CuPy's methods."""

    def call(*args: Any, **kwargs: Any) -> Any:
        result = function(*args, **kwargs)
        return result.view(_Array) if isinstance(result, np.ndarray) else result

    return call if callable(function) and not isinstance(function, type | np.ufunc) else function


class _Random:
    """CuPy's functions take a `dtype` where numpy's do not."""

    def __init__(self, source: Any) -> None:
        self._source = source

    def __getattr__(self, name: str) -> Callable[..., Any]:
        def draw(*args: Any, dtype: Any = None, **kwargs: Any) -> Any:
            result = getattr(self._source, name)(*args, **kwargs)
            if isinstance(result, np.random.Generator | np.random.RandomState):
                return _Random(result)
            return result if result is None else np.asarray(result, dtype).view(_Array)

        return draw


class _Importer:
    def __init__(self, gpu: GpuSpec) -> None:
        self._gpu = gpu

    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        own: Any = _Importer(self._gpu)
        return ModuleSpec(name, own, is_package=True) if name.partition(".")[0] in _PACKAGES else None

    def create_module(self, _: ModuleSpec) -> None:
        pass

    def exec_module(self, module: ModuleType) -> None:
        def attribute(name: str) -> Any:
            if name.startswith("__") and name != "__version__":
                raise AttributeError(name)
            return _as_cupy(getattr(np, name, _Anything())) if module.__name__ == "cupy" else _Anything()

        vars(module).update(__getattr__=attribute, **(self._cupy() if module.__name__ == "cupy" else {}))

    def _cupy(self) -> dict[str, Any]:
        cuda, device, gpu = _Anything(), _Anything(), self._gpu
        attributes = {"MultiProcessorCount": gpu.sm_count, "WarpSize": gpu.warp_size}
        vars(device).update(attributes=attributes, compute_capability=gpu.target.removeprefix("sm_"), id=0)
        vars(cuda).update(
            Device=device, runtime=SimpleNamespace(deviceSynchronize=_Anything(), is_hip=gpu.vendor == "amd")
        )
        return {
            **{"ndarray": _Array, "asnumpy": np.array, "random": _Random(np.random), "cuda": cuda},
            **{
                "testing": _Anything(),
                "allclose": lambda *_, **__: True,
                "array_equal": lambda *_, **__: True,
            },
        }


def fake_cupy(gpu: GpuSpec) -> None:
    """Kernels do not run, so CuPy's own comparisons always pass."""
    sys.meta_path.insert(0, _Importer(gpu))
