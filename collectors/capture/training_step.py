"""Narrows a capture's counts to one step of training: what lies between the weights' last two updates."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from torch.optim.optimizer import register_optimizer_step_post_hook


class LastStep:
    """Of several optimizers, the first to update marks the steps."""

    def __init__(self, counters: Sequence[Counter[Any]]) -> None:
        self._counters, self._optimizer, self.steps = counters, 0, 0
        self._ends: list[list[Counter[Any]]] = []
        register_optimizer_step_post_hook(self._on_update)

    def _on_update(self, optimizer: Any, *_: Any) -> None:
        self._optimizer = self._optimizer or id(optimizer)
        if id(optimizer) == self._optimizer:
            self._ends = [*self._ends[-1:], [counter.copy() for counter in self._counters]]
            self.steps += 1

    def narrow(self) -> None:
        """With fewer than two updates, the counts stay those of the whole script."""
        for counter, before, after in zip(self._counters, *self._ends, strict=True) if self.steps > 1 else ():
            counter.clear()
            counter.update(after - before)
