"""A stand-in for CuPy, which lets a script run as far as its CUDA launches with no GPU and no CuPy installed.

CuPy copies numpy's interface, so an import hook makes `cupy` a module that forwards to numpy, with arrays
that have CuPy's few extra methods. What numpy lacks, such as streams, kernels and all of `cupyx`, becomes an
inert object that accepts any use. Kernels do not run, so CuPy's comparisons of results always pass. The CUDA
backend puts its own hooks on this module, to capture the launches.
"""

import sys
from collections.abc import Callable, Sequence
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType, SimpleNamespace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from collectors.fake_gpu.device_queries import MADE_UP_ELAPSED_MS, returning
from hardware_specs import GpuSpec

_PACKAGES = ("cupy", "cupyx")


def fake_cupy(gpu: GpuSpec) -> None:
    """Make every later import of CuPy give the stand-in, even if the real one is installed."""
    sys.meta_path.insert(0, _Importer(gpu))


class _CupyArray(np.ndarray):
    """A numpy array with CuPy's methods for copying from and to the GPU."""

    def get(self, *_: object, **__: object) -> np.ndarray:
        return np.array(self)

    def set(self, values: ArrayLike) -> None:
        self[...] = values


class _Anything:
    """An inert device, stream, event, kernel or memory pool.

    Calling it, entering it, or reading any attribute that it was not given returns the object itself.
    """

    def __init__(self, **attributes: object) -> None:
        vars(self).update(attributes)

    def __call__(self, *_: object, **__: object) -> Self:
        return self

    def __getattr__(self, name: str) -> object:
        return returning(MADE_UP_ELAPSED_MS) if name == "get_elapsed_time" else self

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        pass


class _CupyRandom:
    """`numpy.random` or one of its generators, with functions that take a `dtype` as CuPy's do."""

    def __init__(self, numpy_random: object) -> None:
        self._numpy_random = numpy_random

    def __getattr__(self, name: str) -> Callable[..., object]:
        def draw(*args: object, dtype: DTypeLike | None = None, **kwargs: object) -> object:
            result = getattr(self._numpy_random, name)(*args, **kwargs)
            if result is None:  # As from `seed`.
                return None
            if isinstance(result, np.random.Generator | np.random.RandomState):
                return _CupyRandom(result)
            return np.asarray(result, dtype).view(_CupyArray)

        return draw


def _from_numpy(name: str) -> object:
    """Return numpy's attribute of a name. A plain function is wrapped, so that it gives CuPy's arrays."""
    attribute = getattr(np, name, _Anything())
    if not callable(attribute) or isinstance(attribute, type | np.ufunc):
        return attribute

    def call(*args: object, **kwargs: object) -> object:
        result = attribute(*args, **kwargs)
        return result.view(_CupyArray) if isinstance(result, np.ndarray) else result

    return call


class _Importer(MetaPathFinder, Loader):
    """The import hook that makes `cupy`, `cupyx` and any of their submodules."""

    def __init__(self, gpu: GpuSpec) -> None:
        self._gpu = gpu

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name.partition(".")[0] not in _PACKAGES:
            return None
        # The loader is a new object, so that a hook which wraps its methods affects this one import only.
        return ModuleSpec(name, loader=_Importer(self._gpu), is_package=True)

    def exec_module(self, module: ModuleType) -> None:
        is_cupy_itself = module.__name__ == "cupy"

        def missing_attribute(name: str) -> object:
            if name.startswith("__") and name != "__version__":
                raise AttributeError(name)
            return _from_numpy(name) if is_cupy_itself else _Anything()

        vars(module)["__getattr__"] = missing_attribute
        if is_cupy_itself:
            vars(module).update(self._cupy())

    def _cupy(self) -> dict[str, object]:
        """Return the attributes of the module `cupy` that are not simply numpy's."""
        gpu = self._gpu
        device = _Anything(
            attributes={"MultiProcessorCount": gpu.sm_count, "WarpSize": gpu.warp_size},
            compute_capability=gpu.target.removeprefix("sm_"),
            id=0,
        )
        runtime = SimpleNamespace(deviceSynchronize=_Anything(), is_hip=gpu.vendor == "amd")
        return {
            "ndarray": _CupyArray,
            "asnumpy": np.array,
            "random": _CupyRandom(np.random),
            "cuda": _Anything(Device=device, runtime=runtime),
            "testing": _Anything(),
            "allclose": returning(True),
            "array_equal": returning(True),
        }
