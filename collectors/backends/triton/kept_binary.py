"""A compiled kernel whose launches come back to us. Some libraries keep it, and launch it directly."""

from collections.abc import Callable
from typing import Any


class KeptBinary:
    """`relaunch` gets the grid and the arguments. All else goes to the real one, made on demand."""

    __slots__ = ("_real", "_relaunch")

    def __init__(self, real: Callable[[], Any], relaunch: Callable[[Any, tuple[Any, ...]], Any]) -> None:
        self._real, self._relaunch = real, relaunch

    def __getitem__(self, grid: Any) -> Callable[..., Any]:
        def launch(*values: Any, stream: Any = None) -> Any:
            return (
                self._relaunch(grid, values) if stream is None else self._real()[grid](*values, stream=stream)
            )

        return launch

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real(), name)
