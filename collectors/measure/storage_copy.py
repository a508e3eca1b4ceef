"""The copy of one storage on which candidates run, between two guard zones. `guarded_copies.py` uses it."""

from typing import NamedTuple

import torch

from collectors.measure.comparison import EXACT, Difference, difference_between
from collectors.runtime.arguments import Tensor, storage_bytes

GUARD_BYTES = 2**20
POISON = 0xFF
"""A byte that makes NaN in a float of any width."""
WIDEST_ELEMENT_BYTES = 16


class StorageUse(NamedTuple):
    """A kernel's use of one storage, as far as that is known before the kernel runs."""

    name: str
    pure_output: bool
    """Whether the kernel writes it and never reads it."""
    known_output: bool
    """Whether the kernel's code stores to it. It may already hold the answer, and so not change."""
    guard: int
    """The byte that fills its guard zones."""


class Contents(NamedTuple):
    """The bytes that one run left in a copy."""

    data: Tensor
    pages: Tensor | None = None
    """If `data` holds only some pages of the copy, their numbers."""


class StorageCopy:
    """The copy of a tensor's storage. The script's own is never written, and serves to restore this one."""

    def __init__(self, tensor: Tensor, use: StorageUse) -> None:
        self.name = use.name
        self.pure_output = use.pure_output
        self.guard = use.guard
        self.dtype = tensor.dtype.to_real()
        self.must_compare = use.pure_output or (use.known_output and self.dtype.is_floating_point)
        """Whether it is an output even if the baseline leaves it as it is. Other data then show changes."""
        self.hides_update = False
        """Whether it is an output which the baseline leaves as it is, on the script's data."""
        self.expected: Contents | None = None
        """What the baseline leaves, if it is an output."""
        self.guarded = True
        """False if the baseline itself writes into the guard zones."""
        self.bound = EXACT

        size_bytes = tensor.untyped_storage().nbytes()
        self.original = self._take_original(tensor)
        """The bytes that `inputs` is restored from."""
        padded_bytes = size_bytes + 2 * GUARD_BYTES
        padded_bytes += -padded_bytes % WIDEST_ELEMENT_BYTES  # So that it can be viewed in any dtype.
        self.padded = torch.empty(padded_bytes, dtype=torch.uint8, device=tensor.device)
        self.data = self.padded[GUARD_BYTES : GUARD_BYTES + size_bytes]
        """The copy's bytes, without its guard zones."""
        self._guard_zones = self.padded[:GUARD_BYTES], self.padded[GUARD_BYTES + size_bytes :]

    def _take_original(self, tensor: Tensor) -> Tensor:
        return storage_bytes(tensor)

    @property
    def is_output(self) -> bool:
        return self.expected is not None

    # Before a run: `reset`, then any changes to `inputs`, then `load`.

    @property
    def inputs(self) -> Tensor:
        """The bytes that decide what the next run starts from."""
        return self.data

    def reset(self) -> None:
        """Renew the guards, and poison or restore the inputs."""
        for zone in self._guard_zones:
            zone.fill_(self.guard)
        if self.pure_output:
            self.inputs.fill_(POISON)
        else:
            self.inputs.copy_(self.original)

    def load(self) -> None:
        """Put the inputs where the kernel reads them. Here they are there already."""

    def undo_update(self) -> None:
        """Restore what the baseline updates in place."""
        self.data.copy_(self.original)

    # After a run.

    def guards_intact(self) -> bool:
        return all(bool((zone == self.guard).all()) for zone in self._guard_zones)

    def checksum(self) -> int:
        """Return a number that changes with any bit of the copy."""
        return int(self.padded.view(torch.int64).sum())

    def is_changed(self) -> bool:
        """Return whether a run on the script's data has changed the copy."""
        return not torch.equal(self.data, self.original)

    def update(self) -> Difference:
        """Return how far a run on the script's data has moved the copy."""
        return self._difference(self.original, self.data)

    def can_keep_contents(self) -> bool:
        return True

    def contents(self) -> Contents:
        """Return what the last run left, to compare later runs with."""
        return Contents(self.data.clone())

    def has_bits_of(self, contents: Contents) -> bool:
        return bool(torch.equal(self.data, contents.data))

    def error_from(self, contents: Contents) -> Difference:
        """Compare what the last run left with what an earlier one did."""
        return self._difference(self.data, contents.data)

    def has_overflowed(self) -> bool:
        """Return whether an output was written with values that are not finite, unlike in `expected`."""
        assert self.expected
        return bool((self._is_finite(self.expected.data) & self._is_overflow(self.data)).any())

    def typed(self, data: Tensor) -> Tensor:
        """View bytes as the storage's elements."""
        whole_bytes = len(data) - len(data) % self.dtype.itemsize
        return data[:whole_bytes].view(self.dtype)

    def _difference(self, actual: Tensor, expected: Tensor) -> Difference:
        return difference_between(self.typed(actual), self.typed(expected))

    def _is_finite(self, data: Tensor) -> Tensor:
        return self.typed(data).float().isfinite()

    def _is_overflow(self, data: Tensor) -> Tensor:
        """Return, for each element, whether it is neither finite nor poison."""
        element_bytes = self.typed(data).view(torch.uint8).view(-1, self.dtype.itemsize)
        return ~self._is_finite(data) & (element_bytes != POISON).any(dim=1)
