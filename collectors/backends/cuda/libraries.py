"""Hooks CuPy and Kernel Tuner as a script imports them."""

import sys
from collections.abc import Callable
from functools import cache
from types import ModuleType
from typing import Any

from collectors.backends.cuda.cupy_kernels import hook_cupy
from collectors.backends.cuda.kernel_tuner_calls import hook_kernel_tuner

_HOOKS: dict[str, Callable[[Any], None]] = {"cupy": hook_cupy, "kernel_tuner": hook_kernel_tuner}


class _AfterImport:
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        others = (finder.find_spec(name, path) for finder in sys.meta_path if finder is not self)
        spec: Any = next(filter(None, others), None) if name in _HOOKS else None
        if spec and spec.loader:
            load = spec.loader.exec_module

            def load_and_hook(module: ModuleType) -> None:
                load(module)
                _HOOKS[name](module)

            spec.loader.exec_module = load_and_hook
        return spec


@cache
def hook_libraries() -> None:
    sys.meta_path.insert(0, _AfterImport())
