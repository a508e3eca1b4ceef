"""`@tuner.autotune`, a replacement for `@triton.autotune` that times only the promising configurations.

Triton's autotuner times every configuration in its list for each new key, which is the values of the
arguments that `key` names, with the tensors' dtypes. This one forecasts the list, times at most `budget` of
it, and notes its choice in Triton's own cache of choices. It all happens inside the user's process.
"""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
import triton

from collectors.backends.triton.call import TritonCall
from collectors.backends.triton.launcher import Launcher, finish_tuning
from collectors.backends.triton.listed_configs import listed_config
from collectors.errors import InputError, Uncheckable
from collectors.records.config import Config
from collectors.runtime import triton_api
from tuner.serving.in_process_search import choose_by_forecast, choose_by_search

_FRAMES_UP_TO_CALLER = 7
"""The `stacklevel` at which a warning from the search points at the user's launch of the kernel."""


def autotune(
    configs: Sequence[Any], key: Sequence[str], *arguments: Any, budget: int = 10, **options: Any
) -> Callable[[Any], Any]:
    """Decorate a kernel as `triton.autotune` does, but measure at most `budget` configurations for each key.

    With a budget of 0, the choice is only predicted. All other arguments are those of `triton.autotune`.
    """
    if not isinstance(budget, int) or budget < 0:
        raise InputError(f"budget is {budget!r}. Give a whole number, or 0 to measure nothing.")

    def decorate(kernel: Any) -> Any:
        # Triton builds the object, so that it takes whatever arguments the installed release does.
        autotuner = triton.autotune(configs, key, *arguments, **options)(kernel)
        autotuner.__class__ = _BudgetedAutotuner
        autotuner.budget = budget
        autotuner.launchers = {}
        return autotuner

    return decorate


class _BudgetedAutotuner(triton_api.Autotuner):  # type: ignore[misc]
    """Triton's autotuner with our way of choosing. `configs` and `cache` are the base class's."""

    budget: int
    launchers: dict[tuple[int, int], Launcher]
    """A launcher for each chosen configuration, by its `id` and the count of positional arguments."""

    def run(self, *args: Any, **kwargs: Any) -> Any:
        """Launch the kernel, and first choose its configuration if the key is new."""
        call = TritonCall.of(self, args, kwargs)
        if len(self.configs) < 2 or not call.reaches_kernel:
            return super().run(*args, **kwargs)
        key = triton_api.tuning_key(self, call.arguments)
        if key not in self.cache:
            self._choose(call, key, args, kwargs)
        chosen = self.cache[key]
        launcher_key = (id(chosen), len(args))
        if launcher_key not in self.launchers:
            # The launcher is kept, so it gets a call whose tensors hold no memory.
            self.launchers[launcher_key] = Launcher(call.on_meta(), {}, chosen)
        return self.launchers[launcher_key](args, kwargs)

    def _choose(
        self, call: TritonCall, key: tuple[object, ...], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> None:
        """Put a choice for `key` in the cache, from the configurations that the user's pruning leaves."""
        pruned_call = call.listing(triton_api.pruned_configs(self, args, kwargs))
        # Nothing can be timed in a call that only compiles, or while a CUDA graph is being recorded.
        if not self.budget or kwargs.get("warmup") or torch.cuda.is_current_stream_capturing():
            finish_tuning(call, choose_by_forecast(pruned_call) or {}, self.cache)
            return

        def search_and_note() -> None:
            finish_tuning(call, self._search(pruned_call) or {}, self.cache)

        # With `cache_results`, Triton may have a choice on disk. The tag keeps other budgets' choices apart.
        triton_api.tune_once(self, key, f"tuner {self.budget}", search_and_note)

    def _search(self, call: TritonCall) -> Config | None:
        """Search within the budget, or fall back to the forecast if outputs cannot be compared."""

        def time_with_users_benchmark(config: Config) -> float:
            args, kwargs = call.split()
            return triton_api.bench(self, listed_config(call, config), args, kwargs)

        timer = time_with_users_benchmark if triton_api.has_own_timer(self) else None
        try:
            return choose_by_search(call, self.budget, timer)
        except Uncheckable as refusal:
            message = f"{call.name} gets a predicted configuration, because {refusal}."
            warnings.warn(message, stacklevel=_FRAMES_UP_TO_CALLER)
        return choose_by_forecast(call)
