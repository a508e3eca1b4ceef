"""`@tuner.autotune`."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
import triton

from collectors.devices.device import Uncheckable
from collectors.errors import InputError
from collectors.runtime import triton_api
from collectors.runtime.serving import call_of
from tuner.serving.in_process_search import by_forecast, by_search


def autotune(
    configs: Sequence[Any], key: Sequence[str], *arguments: Any, budget: int = 10, **options: Any
) -> Callable[[Any], Any]:
    """`triton.autotune`, measuring at most `budget` configurations for each key. With 0 it only predicts."""
    if not isinstance(budget, int) or budget < 0:
        raise InputError(f"budget is {budget!r}. Give a whole number, or 0 to measure nothing.")

    def decorate(kernel: Any) -> Any:
        autotuner = triton.autotune(configs, key, *arguments, **options)(kernel)
        autotuner.__class__, autotuner.budget = _Budgeted, budget
        return autotuner

    return decorate


class _Budgeted(triton_api.Autotuner):  # type: ignore[misc]
    def run(self, *args: Any, **kwargs: Any) -> Any:
        if len(self.configs) < 2:
            return super().run(*args, **kwargs)
        named = triton_api.named_arguments(self, args, kwargs)
        key = (
            *map(named.get, self.keys),
            *(str(value.dtype) for value in named.values() if hasattr(value, "dtype")),
        )
        if key not in self.cache:
            self.cache[key] = self._choose(args, kwargs)
            self.pre_hook(named | self.cache[key].all_kwargs(), reset_only=True)
        return triton_api.run_with(self, self.cache[key], args, kwargs)

    def _choose(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        call = call_of(self, args, kwargs)
        try:
            measurable = (
                self.budget and not kwargs.get("warmup") and not torch.cuda.is_current_stream_capturing()
            )
            config = by_search(call, self.budget) if measurable else by_forecast(call)
        except Uncheckable as refusal:
            warnings.warn(
                f"{call.kernel.__name__} gets a predicted configuration, because {refusal}.", stacklevel=4
            )
            config = by_forecast(call)
        return call.listed[0] if config is None else triton_api.listed_config(self, config)
