"""The one identity of a call, which capture, the store and serving all use."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property
from hashlib import sha256

ALIGNMENT_BYTES = 16
"""A key says whether each pointer is a multiple of this. Triton compiles another binary if it is not."""

SharedStorage = tuple[tuple[int, int, int | None], ...]
"""Pairs of tensors in one storage: their positions, and the bytes between their starts if they overlap."""


@dataclass(frozen=True)
class CallKey:
    """All that can change a call's result or its time, but for the contents of tensors and run-time floats.

    Each backend's `LiveCall.key` builds it. The GPU and the Triton version are stored beside it.
    """

    kind: str
    """Triton's `autotuner`, `heuristics` or `kernel`, or else `host` for a function, or `cuda`."""
    source: str
    """A digest of the code and the functions and globals that it uses, without comments or line numbers."""
    arguments: Mapping[str, str]
    """The dtype, layout or value of each tensor, descriptor, constant and compiler option, by name."""
    integers: Mapping[str, int]
    """The run-time integer arguments."""
    shared_storage: SharedStorage
    grid: tuple[int, ...] = ()
    """The script's grid. With an autotuner, it is that of the first configuration."""
    fixed_grid: bool = True
    """Whether the host computed the grid, rather than passing a function."""

    @cached_property
    def digest(self) -> str:
        """The key as it is stored, which is called a call digest: the kind, a colon and a hash."""
        values = tuple(getattr(self, field.name) for field in fields(self))  # `astuple` would copy them all.
        return f"{self.kind}:{sha256(repr(values).encode()).hexdigest()[:24]}"

    def differs_only_in(self, other: "CallKey", names: Collection[str]) -> bool:
        """Return whether another key is this one, but for the values of some run-time integers."""
        own_values = {name: self.integers[name] for name in names}
        return self == replace(other, integers={**other.integers, **own_values})

    def without_integers(self) -> "CallKey":
        """Return the key with every run-time integer set to 0."""
        return replace(self, integers=dict.fromkeys(self.integers, 0))
