"""The part of a backend's interface that runs in the user's own process, to serve winners.

Each backend has a module with a function `serve(results: ServingResults)`. That hooks the backend's library,
replacing any earlier hook. For each distinct call it asks a `Decider` once, and launches what it is told to.
`tuner.serving` makes the decisions. This file imports no torch, since a program that uses CuPy may have none.
"""

import ctypes
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from collectors.records.config import Config
from collectors.records.marks import MarkedFunction
from collectors.records.served import CallIdentity, Served, SizeLimit


@dataclass(frozen=True)
class ServingModule:
    """Where a backend's `serve` function is."""

    backend: str
    module: str
    library: str
    """The package whose import is waited for, so that a program pays only for the libraries that it uses."""
    serves_misses: bool = True
    """Whether it has anything to do for calls that have no result: to count them, or to pick for them."""
    callers: str = ""
    """The backend whose functions launch this one's kernels, if there is one."""


SERVING_MODULES = (
    ServingModule("triton", "collectors.backends.triton.serving", library="triton", callers="host"),
    ServingModule("host", "collectors.backends.host.serving", library="torch", serves_misses=False),
    ServingModule("cuda", "collectors.backends.cuda.serving", library="cupy"),
)
KERNEL_LIBRARIES = ("triton", "cupy")
"""A process that imports none of these launches nothing that can be served."""
CAPTURING = "tuner_is_capturing"
"""An attribute of `sys` in the child processes that run scripts for our commands. Nothing is served there."""


class CallCounter(Protocol):
    """The count of one distinct call. A backend adds to `calls.value` itself, to spare a method call."""

    calls: ctypes.c_int64


class Uncounted:
    """A counter that nobody reads."""

    def __init__(self) -> None:
        self.calls = ctypes.c_int64()


class Ruling(NamedTuple):
    """The choice for a distinct call, with the call's counter."""

    served: Served
    counter: CallCounter


class Decider(Protocol):
    """Chooses among the results of one backend that were tuned on a machine like this one."""

    @property
    def has_results(self) -> bool: ...

    @property
    def marked_functions(self) -> Sequence[MarkedFunction]:
        """The host functions that must be compiled anew, to ask for their winners."""

    def concerns(self, kernel: str, kind: str) -> bool:
        """Return whether the calls of a kernel with this name and `CallKey.kind` need looking up at all."""

    def free_integers(self, kernel: str) -> set[str]:
        """Return the arguments of a kernel that cannot change a ruling, such as seeds."""

    def size_limits(self, kernel: str, kind: str) -> Mapping[str, SizeLimit] | None:
        """Return limits on sizes that every served call of a kernel keeps, or None if none is served."""

    def describes_misses(self, kernel: str) -> bool:
        """Return whether even a call that is known to miss must go to `decide`, to be logged or counted."""

    def screened_counter(self, kernel: str) -> CallCounter:
        """Return the counter that a kernel's misses share if they did not go to `decide`."""

    def decide(self, call: CallIdentity, is_pruned: Callable[[Config], bool] | None = None) -> Ruling:
        """Rule on a call. `is_pruned` says whether the script rules a configuration out."""

    def count_as_missed(self, counter: CallCounter, reason: str) -> None:
        """Take back the last call that was counted as served, since the script's choice ran after all."""


class ServingResults(Protocol):
    """The stored results, as one backend is given them."""

    def decider(self, gpu_name: Callable[[], str], triton_version: str | None) -> Decider:
        """Narrow the results to this machine. Asking for a GPU's name starts its driver, so that waits.

        With no `triton_version`, results that were tuned beside any Triton count.
        """

    @property
    def serves_callers(self) -> bool:
        """Whether host functions, which launch this backend's kernels, have results of their own."""

    @property
    def fallback(self) -> Callable[[], Callable[[Any], Config | None] | None]:
        """Loads what picks from an autotuner's list for a call that has no winner, if the user wants that."""


def wants_determinism() -> bool:
    """Return whether the program has asked torch for deterministic algorithms. Torch is not imported."""
    torch = sys.modules.get("torch")
    return bool(torch and torch.are_deterministic_algorithms_enabled())
