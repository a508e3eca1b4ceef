"""The one identity of a call, which capture, the store and serving all use."""

import hashlib
from collections.abc import Mapping
from dataclasses import astuple, dataclass, replace
from functools import cached_property


@dataclass(frozen=True)
class CallKey:
    """All that can change a call's result or its time, but for the contents of tensors and run-time floats.

    `collectors.runtime.identify.key_of` builds it. The GPU and the Triton version are stored beside it.
    """

    kind: str
    """What the caller called: `autotuner`, `heuristics`, `kernel`, a `host` function, or a `cuda` kernel."""
    source: str
    """A digest of the code and the functions and globals that it uses, without comments or line numbers."""
    arguments: Mapping[str, str]
    """The `traits` of each tensor, descriptor, constant and compiler option, by name."""
    integers: Mapping[str, int]
    """The run-time integer arguments."""
    shared_storage: tuple[tuple[int, int, int | None], ...]
    """Pairs of tensors in one storage, by position, and the bytes between their starts if they overlap."""
    grid: tuple[int, ...] = ()
    """With an autotuner, that of its first configuration."""
    fixed_grid: bool = True
    """Whether the host computed the grid, rather than passing a function."""

    @cached_property
    def digest(self) -> str:
        """The key as it is stored: `kind:` and a hash."""
        return f"{self.kind}:{hashlib.sha256(repr(astuple(self)).encode()).hexdigest()[:24]}"

    def without_integers(self) -> "CallKey":
        return replace(self, integers=dict.fromkeys(self.integers, 0))
