"""Stands in for the compiled kernel that a Triton launch returns.

Some libraries keep that object, and later launch it directly, as `binary[grid](*arguments)`. Capture and
serving must see those launches too.
"""

from collections.abc import Callable
from typing import Any

from collectors.backends.triton.grid_function import Grid
from collectors.runtime.arguments import Args
from collectors.runtime.triton_api import CompiledKernel


class KeptBinary:
    """A compiled kernel whose launches go to `relaunch`.

    All else goes to the real one, which `real` gives.
    """

    __slots__ = ("_real", "_relaunch")

    def __init__(self, real: Callable[[], CompiledKernel], relaunch: Callable[[Grid, Args], object]) -> None:
        self._real = real
        self._relaunch = relaunch

    def __getitem__(self, grid: Grid) -> Callable[..., object]:
        def launch(*values: Any, stream: int | None = None) -> object:
            if stream is None:
                return self._relaunch(grid, values)
            return self._real()[grid](*values, stream=stream)

        return launch

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real(), name)
