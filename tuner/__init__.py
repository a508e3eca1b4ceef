"""Tune and predict Triton kernels. The names in `__all__` are the public API; see docs/reference.md."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from collectors.errors import InputError, RunError
from hardware_specs import SpecError

if TYPE_CHECKING:
    from collectors.params import param
    from tuner.api import check, explain, predict, rank
    from tuner.deploy.apply import apply
    from tuner.deploy.autotune import autotune
    from tuner.search.ask_tell import Tuning
    from tuner.search.optuna_sampler import OptunaSampler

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
]
_HOMES = {
    "param": "collectors.params",
    "apply": "tuner.deploy.apply",
    "autotune": "tuner.deploy.autotune",
    "Tuning": "tuner.search.ask_tell",
    "OptunaSampler": "tuner.search.optuna_sampler",
}


def __getattr__(name: str) -> Any:
    """Import the API on first use, which keeps the command line's start quick."""
    if name not in __all__:
        raise AttributeError(f"module 'tuner' has no attribute {name!r}")
    return globals().setdefault(name, getattr(import_module(_HOMES.get(name, "tuner.api")), name))
