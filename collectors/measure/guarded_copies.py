"""Gives candidates their own copies of a launch's tensors, and checks what they leave there."""

import itertools
import math
from dataclasses import dataclass, field
from typing import Any

import torch

from collectors.backends.backend import LiveCall
from collectors.measure.comparison import (
    EXACT,
    NOISE_MARGIN,
    UPDATE_SHARE,
    Difference,
    difference_between,
    tolerance,
)
from collectors.runtime.arguments import name_storages, storage_bytes
from collectors.runtime.torch_api import storage_id
from perfmodel.workload import Footprint

GUARD_BYTES = 2**20
INPUT_GUARD = 0xFE
"""Huge as a float of any width, so that a stray read spoils the output."""
OUTPUT_GUARDS = range(0xB0, 0xBD)
"""Small, so that a stray update changes them, and unlike each other, so that a stray copy does."""
POISON = 0xFF
"""NaN as a float of any width."""


@dataclass
class StorageCopy:
    """One storage. The script's own is never written, and serves to restore this one."""

    name: str
    dtype: Any
    original: Any
    pure_output: bool
    guard: int
    known_output: bool
    """Whether the kernel's code stores to it. It may already hold the answer, and so not change."""
    padded: Any = field(init=False)
    expected: Any = None
    """What the baseline leaves, if it is an output."""
    guarded: bool = True
    bound: Difference = EXACT

    def __post_init__(self) -> None:
        size = len(self.original) + 2 * GUARD_BYTES
        self.padded = torch.empty(size + -size % 16, dtype=torch.uint8, device=self.original.device)

    @property
    def data(self) -> Any:
        return self.padded[GUARD_BYTES : GUARD_BYTES + len(self.original)]

    def reset(self) -> None:
        self.padded.fill_(self.guard)
        if self.pure_output:
            self.data.fill_(POISON)
        else:
            self.data.copy_(self.original)

    def guards_intact(self) -> bool:
        guards = self.padded[:GUARD_BYTES], self.padded[GUARD_BYTES + len(self.original) :]
        return all(bool((guard == self.guard).all()) for guard in guards)

    def typed(self, data: Any) -> Any:
        """View bytes as the storage's elements."""
        return data[: len(data) // self.dtype.itemsize * self.dtype.itemsize].view(self.dtype)

    def error(self, got: Any, want: Any) -> Difference:
        return difference_between(self.typed(got), self.typed(want))


class GuardedCopies:
    """Aliases, strides and alignment are kept, because whole storages are copied."""

    def __init__(self, call: LiveCall, footprint: Footprint | None, roundings: tuple[str, ...]) -> None:
        self._roundings = roundings
        self.repeats_to_the_bit = True
        """Whether every run of the baseline has given the same bits."""
        self._copies: dict[int, StorageCopy] = {}
        output_guards = itertools.cycle(OUTPUT_GUARDS)
        for address, (name, tensor) in name_storages(call.arguments).items():
            written = footprint is None or name in footprint.writes
            read = footprint is None or name in footprint.reads or name in footprint.accumulated
            guard = next(output_guards) if written else INPUT_GUARD
            self._copies[address] = StorageCopy(
                name,
                tensor.dtype.to_real(),
                storage_bytes(tensor),
                pure_output=written and not read,
                guard=guard,
                known_output=written and footprint is not None,
            )
        self.call = call.with_tensors(self._relocate)

    def _relocate(self, tensor: Any) -> Any:
        padded = self._copies[storage_id(tensor)].padded.view(tensor.dtype)
        offset = GUARD_BYTES // tensor.element_size() + tensor.storage_offset()
        return padded.as_strided(tensor.shape, tensor.stride(), offset)

    @property
    def copies(self) -> list[StorageCopy]:
        return list(self._copies.values())

    def has_baseline_bits(self) -> bool:
        return all(torch.equal(copy.data, copy.expected) for copy in self.copies if copy.expected is not None)

    def output_checksums(self) -> list[int]:
        """Return numbers that change with any bit of the outputs."""
        outputs = (copy.padded.view(torch.int64) for copy in self.copies if copy.expected is not None)
        return [int(words.sum()) for words in outputs]

    def storages(self) -> dict[int, tuple[str, Any]]:
        """The name and the bytes of each copy, without its guards, by `storage_id`."""
        return {storage_id(copy.padded): (copy.name, copy.data) for copy in self._copies.values()}

    def is_input(self, tensor: Any) -> bool:
        """Whether the baseline leaves it as it is."""
        return any(
            own.expected is None and storage_id(own.padded) == storage_id(tensor)
            for own in self._copies.values()
        )

    @property
    def stays_inside(self) -> bool:
        return all(copy.guarded for copy in self._copies.values())

    def reset(self) -> None:
        """Restore inputs, poison pure outputs and renew the guards."""
        for copy in self._copies.values():
            copy.reset()

    def restore_updated(self) -> None:
        """Undo updates in place, which is all that must happen between timed launches."""
        for copy in self._copies.values():
            if copy.expected is not None and not copy.pure_output:
                copy.data.copy_(copy.original)

    def learn_reference(self) -> str | None:
        """Take the present contents as right. Return a reason if they are nothing to check against."""
        for copy in self._copies.values():
            copy.guarded = copy.guards_intact()
            refillable = copy.known_output and copy.dtype.is_floating_point
            if copy.pure_output or refillable or not torch.equal(copy.data, copy.original):
                copy.expected = copy.data.clone()
                copy.bound = tolerance(copy.dtype, self._roundings)
                update = copy.error(copy.original, copy.expected).overall
                if not copy.pure_output and update > 0:
                    copy.bound = Difference(copy.bound.worst, min(copy.bound.overall, UPDATE_SHARE * update))
        if all(copy.expected is None for copy in self._copies.values()):
            return "it changes none of its tensor arguments, so there is no output to check"
        return None

    def learn_noise(self) -> str | None:
        """Widen the tolerances by how much another run of the baseline differs from the first."""
        self.repeats_to_the_bit &= self.has_baseline_bits()
        for copy in self._copies.values():
            if copy.expected is not None:
                noise = copy.error(copy.data, copy.expected)
                if not math.isfinite(noise.worst) or noise.overall > 0.05:
                    return f"its own configuration gives a different `{copy.name}` each time it runs"
                copy.bound = copy.bound.at_least(noise, NOISE_MARGIN)
        return None

    def fault(self, compares_outputs: bool = True) -> str | None:
        """Say what is wrong with the present contents, or return None."""
        for copy in self._copies.values():
            if copy.guarded and not copy.guards_intact():
                return f"writes outside `{copy.name}`"
            if copy.expected is not None and not compares_outputs:
                continue
            error = copy.error(copy.data, copy.original if copy.expected is None else copy.expected)
            if copy.expected is None and error != EXACT:
                return f"changes its input `{copy.name}`"
            if not math.isfinite(error.worst):
                return f"`{copy.name}` has elements that are unwritten, not finite or unequal"
            if not error.within(copy.bound):
                return f"`{copy.name}` is off by {error.overall:.2g} overall and {error.worst:.2g} at worst"
        return None
