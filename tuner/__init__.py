"""Tune and predict Triton kernels. The names in `__all__` are the public API; see docs/reference.md."""

from typing import TYPE_CHECKING, Any

from tuner.imports import import_ours

if TYPE_CHECKING:
    from collectors.backends.host.params import param
    from collectors.errors import InputError, RunError
    from hardware_specs import SpecError
    from tuner.commands.predict.api import check, explain, predict, rank
    from tuner.commands.tune import tune
    from tuner.search.ask_tell import Tuning
    from tuner.search.optuna_sampler import OptunaSampler
    from tuner.serving.apply import apply
    from tuner.serving.autotune import autotune

__all__ = ["InputError", "OptunaSampler", "RunError", "SpecError", "Tuning"]
__all__ += ["apply", "autotune", "check", "explain", "param", "predict", "rank", "tune"]
_HOMES = {
    **dict.fromkeys(("InputError", "RunError"), "collectors.errors"),
    **dict.fromkeys(("check", "explain", "predict", "rank"), "tuner.commands.predict.api"),
    "SpecError": "hardware_specs",
    "param": "collectors.backends.host.params",
    "tune": "tuner.commands.tune",
    "apply": "tuner.serving.apply",
    "autotune": "tuner.serving.autotune",
    "Tuning": "tuner.search.ask_tell",
    "OptunaSampler": "tuner.search.optuna_sampler",
}


def __getattr__(name: str) -> Any:
    """Import the API on first use, which keeps the command line's start quick."""
    if name not in _HOMES:
        raise AttributeError(f"module 'tuner' has no attribute {name!r}")
    return globals().setdefault(name, getattr(import_ours(_HOMES[name]), name))


def __dir__() -> list[str]:
    return __all__
