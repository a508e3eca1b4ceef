"""`@tuner.autotune`."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
import triton

from collectors.backends.triton.call import TritonCall
from collectors.backends.triton.launcher import Launcher, finish_tuning, listed_config
from collectors.errors import InputError, Uncheckable
from collectors.records.config import Config
from collectors.runtime import triton_api
from tuner.serving.in_process_search import by_forecast, by_search


def autotune(
    configs: Sequence[Any], key: Sequence[str], *arguments: Any, budget: int = 10, **options: Any
) -> Callable[[Any], Any]:
    """`triton.autotune`, measuring at most `budget` configurations for each key. With 0 it only predicts."""
    if not isinstance(budget, int) or budget < 0:
        raise InputError(f"budget is {budget!r}. Give a whole number, or 0 to measure nothing.")

    def decorate(kernel: Any) -> Any:
        autotuner = triton.autotune(configs, key, *arguments, **options)(kernel)
        autotuner.__class__, autotuner.budget, autotuner.launchers = _Budgeted, budget, {}
        return autotuner

    return decorate


class _Budgeted(triton_api.Autotuner):  # type: ignore[misc]
    def run(self, *args: Any, **kwargs: Any) -> Any:
        call = TritonCall.of(self, args, kwargs)
        if len(self.configs) < 2 or not call.reaches_kernel:
            return super().run(*args, **kwargs)
        if (key := triton_api.tuning_key(self, call.arguments)) not in self.cache:
            listed = call.listing(triton_api.pruned_configs(self, args, kwargs))
            if not self.budget or kwargs.get("warmup") or torch.cuda.is_current_stream_capturing():
                finish_tuning(call, by_forecast(listed) or {}, self.cache)
            else:
                triton_api.tune_once(
                    self,
                    key,
                    f"tuner {self.budget}",
                    lambda: finish_tuning(call, self._search(listed) or {}, self.cache),
                )
        if (form := (id(self.cache[key]), len(args))) not in self.launchers:
            self.launchers[form] = Launcher(call.on_meta(), {}, self.cache[key])
        return self.launchers[form](args, kwargs)

    def _search(self, call: TritonCall) -> Config | None:
        def users_time(config: Config) -> float:
            return triton_api.bench(self, listed_config(call, config), *call.split())

        try:
            return by_search(call, self.budget, users_time if triton_api.has_own_timer(self) else None)
        except Uncheckable as refusal:
            warnings.warn(f"{call.name} gets a predicted configuration, because {refusal}.", stacklevel=6)
        return by_forecast(call)
