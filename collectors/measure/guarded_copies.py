"""Gives candidates their own copies of a launch's tensors, and checks what they leave there.

Each storage is copied between two guard zones, which show a write out of bounds. An output that the kernel
never reads is filled with poison before each run, which shows an element left unwritten. The baseline, the
script's own configuration, runs first, and what it leaves is taken as right.
"""

import itertools
import math
from dataclasses import dataclass, field

import torch

from collectors.backends.backend import LiveCall
from collectors.measure.comparison import (
    EXACT,
    MAX_NOISE,
    NOISE_MARGIN,
    UPDATE_SHARE,
    Difference,
    difference_between,
    tolerance,
)
from collectors.runtime.arguments import Tensor, name_storages, storage_bytes
from collectors.runtime.torch_api import storage_id
from perfmodel.workload import Footprint

GUARD_BYTES = 2**20
INPUT_GUARD = 0xFE
"""A byte that makes a huge float of any width, so that a stray read spoils the output."""
OUTPUT_GUARDS = range(0xB0, 0xBD)
"""Bytes that make small floats, so that a stray update changes them.

They differ, so a stray copy does too.
"""
POISON = 0xFF
"""A byte that makes NaN in a float of any width."""
WIDEST_ELEMENT_BYTES = 16


@dataclass
class StorageCopy:
    """The copy of one storage. The script's own is never written, and serves to restore this one."""

    name: str
    dtype: torch.dtype
    original: Tensor
    """The script's storage, as bytes."""
    pure_output: bool
    """Whether the kernel writes it and never reads it."""
    guard: int
    """The byte that fills its guard zones."""
    known_output: bool
    """Whether the kernel's code stores to it. It may already hold the answer, and so not change."""
    padded: Tensor = field(init=False)
    """The copy's bytes, with its guard zones."""
    expected: Tensor | None = None
    """What the baseline leaves, if it is an output."""
    guarded: bool = True
    """False if the baseline itself writes into the guard zones."""
    bound: Difference = EXACT

    def __post_init__(self) -> None:
        size_bytes = len(self.original) + 2 * GUARD_BYTES
        size_bytes += -size_bytes % WIDEST_ELEMENT_BYTES  # So that it can be viewed in any dtype.
        self.padded = torch.empty(size_bytes, dtype=torch.uint8, device=self.original.device)

    @property
    def data(self) -> Tensor:
        """The copy's bytes, without its guard zones."""
        return self.padded[GUARD_BYTES : GUARD_BYTES + len(self.original)]

    @property
    def is_output(self) -> bool:
        return self.expected is not None

    def reset(self) -> None:
        """Renew the guards, and poison or restore the data."""
        self.padded.fill_(self.guard)
        if self.pure_output:
            self.data.fill_(POISON)
        else:
            self.data.copy_(self.original)

    def guards_intact(self) -> bool:
        before = self.padded[:GUARD_BYTES]
        after = self.padded[GUARD_BYTES + len(self.original) :]
        return bool((before == self.guard).all()) and bool((after == self.guard).all())

    def typed(self, data: Tensor) -> Tensor:
        """View bytes as the storage's elements."""
        whole_bytes = len(data) - len(data) % self.dtype.itemsize
        return data[:whole_bytes].view(self.dtype)

    def error(self, actual: Tensor, expected: Tensor) -> Difference:
        """Compare two versions of the storage's bytes."""
        return difference_between(self.typed(actual), self.typed(expected))


class GuardedCopies:
    """A call on copies of its tensors. Whole storages are copied, so aliases, strides and alignment are kept.

    `footprint` says what the kernel reads and writes. Without one, every storage may be both. `roundings` are
    the narrow types that the kernel computes in.
    """

    def __init__(self, call: LiveCall, footprint: Footprint | None, roundings: tuple[str, ...]) -> None:
        self.repeats_to_the_bit = True
        """Whether every run of the baseline has given the same bits."""
        self._roundings = roundings
        self._copies: dict[int, StorageCopy] = {}
        output_guards = itertools.cycle(OUTPUT_GUARDS)
        for storage, (name, tensor) in name_storages(call.arguments).items():
            is_written = footprint is None or name in footprint.writes
            is_read = footprint is None or name in footprint.reads or name in footprint.accumulated
            self._copies[storage] = StorageCopy(
                name=name,
                dtype=tensor.dtype.to_real(),
                original=storage_bytes(tensor),
                pure_output=is_written and not is_read,
                guard=next(output_guards) if is_written else INPUT_GUARD,
                known_output=is_written and footprint is not None,
            )
        self.call = call.with_tensors(self._view_of_copy)

    def _view_of_copy(self, tensor: Tensor) -> Tensor:
        padded = self._copies[storage_id(tensor)].padded.view(tensor.dtype)
        offset = GUARD_BYTES // tensor.element_size() + tensor.storage_offset()
        return padded.as_strided(tensor.shape, tensor.stride(), offset)

    @property
    def copies(self) -> list[StorageCopy]:
        return list(self._copies.values())

    @property
    def outputs(self) -> list[StorageCopy]:
        return [copy for copy in self._copies.values() if copy.is_output]

    @property
    def stays_inside(self) -> bool:
        """Whether the baseline wrote nothing outside its storages."""
        return all(copy.guarded for copy in self.copies)

    def has_baseline_bits(self) -> bool:
        return all(torch.equal(copy.data, copy.expected) for copy in self.outputs)

    def output_checksums(self) -> list[int]:
        """Return numbers that change with any bit of the outputs."""
        return [int(copy.padded.view(torch.int64).sum()) for copy in self.outputs]

    def storages(self) -> dict[int, tuple[str, Tensor]]:
        """Return the name and the bytes of each copy, without its guards, by `storage_id`."""
        return {storage_id(copy.padded): (copy.name, copy.data) for copy in self.copies}

    def is_input(self, tensor: Tensor) -> bool:
        """Return whether a tensor lies in a copy that the baseline leaves as it is."""
        inputs = [copy for copy in self.copies if not copy.is_output]
        return any(storage_id(copy.padded) == storage_id(tensor) for copy in inputs)

    def reset(self) -> None:
        """Restore inputs, poison pure outputs and renew the guards."""
        for copy in self._copies.values():
            copy.reset()

    def restore_updated(self) -> None:
        """Undo updates in place, which is all that must happen between timed launches."""
        for copy in self._copies.values():
            if copy.is_output and not copy.pure_output:
                copy.data.copy_(copy.original)

    def learn_reference(self) -> str | None:
        """Take the present contents as right. Return a reason if they are nothing to check against."""
        for copy in self.copies:
            copy.guarded = copy.guards_intact()
            can_be_refilled = copy.known_output and copy.dtype.is_floating_point
            if copy.pure_output or can_be_refilled or not torch.equal(copy.data, copy.original):
                copy.expected = copy.data.clone()
                copy.bound = self._bound_for(copy)
        if not self.outputs:
            return "it changes none of its tensor arguments, so there is no output to check"
        return None

    def _bound_for(self, copy: StorageCopy) -> Difference:
        """Return an output's tolerance. A small update in place must not vanish within it."""
        bound = tolerance(copy.dtype, self._roundings)
        update = copy.error(copy.original, copy.expected).overall
        if copy.pure_output or not update > 0:
            return bound
        return Difference(bound.worst, min(bound.overall, UPDATE_SHARE * update))

    def learn_noise(self) -> str | None:
        """Widen the tolerances by how far this run of the baseline is from the first, or say why not."""
        self.repeats_to_the_bit &= self.has_baseline_bits()
        for copy in self.outputs:
            noise = copy.error(copy.data, copy.expected)
            if not math.isfinite(noise.worst) or noise.overall > MAX_NOISE:
                return f"its own configuration gives a different `{copy.name}` each time it runs"
            copy.bound = copy.bound.at_least(noise, NOISE_MARGIN)
        return None

    def fault(self, compares_outputs: bool = True) -> str | None:
        """Say what is wrong with the present contents, or return None."""
        for copy in self.copies:
            if copy.guarded and not copy.guards_intact():
                return f"writes outside `{copy.name}`"
            if not copy.is_output:
                if copy.error(copy.data, copy.original) != EXACT:
                    return f"changes its input `{copy.name}`"
            elif compares_outputs and (fault := _output_fault(copy)):
                return fault
        return None


def _output_fault(copy: StorageCopy) -> str | None:
    error = copy.error(copy.data, copy.expected)
    if not math.isfinite(error.worst):
        return f"`{copy.name}` has elements that are unwritten, not finite or unequal"
    if not error.within(copy.bound):
        return f"`{copy.name}` is off by {error.overall:.2g} overall and {error.worst:.2g} at worst"
    return None
