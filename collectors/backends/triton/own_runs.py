"""Gives each of Triton's and Inductor's wrappers a `run` of its own, when it is first launched.

A hook on a class would cost every kernel a Python call at every launch. So the hook only finds out what a
wrapper needs, and puts that among the wrapper's own attributes, where Python looks first. A wrapper with
nothing to be served gets its class's original method, and never meets our code again.
"""

from collections.abc import Callable
from types import MethodType
from typing import Any, SupportsIndex

from collectors.runtime.triton_api import KernelInterface, RunMethod

ChooseRun = Callable[[KernelInterface, RunMethod], Callable[..., Any] | None]
"""Takes a wrapper and its class's original `run`. It gives what is to run in place of that, or None."""

_given: dict[int, tuple[KernelInterface, Callable[..., Any]]] = {}
"""By `id`, each wrapper that has a `run` of its own, with that `run`."""


def giving_own_runs(choose: ChooseRun, original: RunMethod) -> RunMethod:
    """Return the method that replaces the `run` of a class of wrappers."""
    # By the wrapper's `id`. Holding the wrapper too keeps that from being reused.
    chosen: dict[int, tuple[KernelInterface, Callable[..., Any]]] = {}

    def register(wrapper: KernelInterface) -> tuple[KernelInterface, Callable[..., Any]]:
        own_run = choose(wrapper, original) or MethodType(original, wrapper)
        return chosen.setdefault(id(wrapper), (wrapper, own_run))

    def run(wrapper: KernelInterface, /, *args: Any, **kwargs: Any) -> Any:
        _, own_run = chosen.get(id(wrapper)) or register(wrapper)
        # A subclass's `run`, or one that a library has put above ours, must not be passed over.
        if type(wrapper).run is run and "run" not in vars(wrapper):
            wrapper.run = own_run
            _given[id(wrapper)] = wrapper, own_run
        return own_run(*args, **kwargs)

    KernelInterface.__reduce_ex__ = _reduce_without_own_run
    return run


def take_back_own_runs() -> None:
    """Have every wrapper go through its class's `run` again."""
    for wrapper, _ in list(_given.values()):
        _take_back(wrapper)


def _take_back(wrapper: KernelInterface) -> None:
    _, own_run = _given.pop(id(wrapper), (None, None))
    if own_run and vars(wrapper).get("run") is own_run:
        del wrapper.run


def _reduce_without_own_run(wrapper: KernelInterface, protocol: SupportsIndex) -> object:
    """Keep a wrapper's own `run` out of its copies and pickles, where it would launch the wrong wrapper."""
    _take_back(wrapper)
    return object.__reduce_ex__(wrapper, protocol)
