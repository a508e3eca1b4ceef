"""Narrows a capture's counts to one step of training: what lies between the weights' last two updates."""

from collections import Counter, deque
from collections.abc import Sequence
from typing import Any

from torch.optim.optimizer import Optimizer, register_optimizer_step_post_hook


class LastStep:
    """Copies some counters at each update of the weights.

    Of several optimizers, the first marks the steps.
    """

    def __init__(self, counters: Sequence[Counter[Any]]) -> None:
        self.steps = 0
        self._counters = counters
        self._optimizer_id: int | None = None
        self._last_two: deque[list[Counter[Any]]] = deque(maxlen=2)
        register_optimizer_step_post_hook(self._on_update)

    def _on_update(self, optimizer: Optimizer, *_: object) -> None:
        self._optimizer_id = self._optimizer_id or id(optimizer)
        if id(optimizer) == self._optimizer_id:
            self._last_two.append([counter.copy() for counter in self._counters])
            self.steps += 1

    def narrow(self) -> None:
        """Set the counters to the last step's counts.

        With fewer than two updates, leave the whole script's.
        """
        if self.steps < 2:
            return
        for counter, before, after in zip(self._counters, *self._last_two, strict=True):
            counter.clear()
            counter.update(after - before)
