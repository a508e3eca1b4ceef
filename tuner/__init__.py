"""Tune GPU kernels with few measurements, and predict their times on GPUs that you do not have.

The names in `__all__` are the public API, which docs/reference/python.md lists. Each is imported when it is
first used, so `import tuner` is instant. The command line starts in `__main__.py`.
"""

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

__all__ = [
    "InputError",
    "OptunaSampler",
    "RunError",
    "SpecError",
    "Tuning",
    "apply",
    "autotune",
    "check",
    "explain",
    "param",
    "predict",
    "rank",
    "tune",
]
_DEFINING_MODULES = {
    "InputError": "collectors.errors",
    "OptunaSampler": "tuner.search.optuna_sampler",
    "RunError": "collectors.errors",
    "SpecError": "hardware_specs",
    "Tuning": "tuner.search.ask_tell",
    "apply": "tuner.serving.apply",
    "autotune": "tuner.serving.autotune",
    "check": "tuner.commands.predict.api",
    "explain": "tuner.commands.predict.api",
    "param": "collectors.backends.host.params",
    "predict": "tuner.commands.predict.api",
    "rank": "tuner.commands.predict.api",
    "tune": "tuner.commands.tune",
}


def __getattr__(name: str) -> Any:
    """Import a public name, and keep it among the globals so that Python does not ask again."""
    if name not in _DEFINING_MODULES:
        raise AttributeError(f"module 'tuner' has no attribute {name!r}")
    module = import_ours(_DEFINING_MODULES[name])  # Even if the program has a `collectors` of its own.
    return globals().setdefault(name, getattr(module, name))


def __dir__() -> list[str]:
    return __all__
