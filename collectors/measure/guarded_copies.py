"""Gives candidates their own copies of a launch's tensors, and checks what they leave there.

Each storage is copied between two guard zones, which show a write out of bounds. An output that the kernel
never reads is filled with poison before each run, which shows an element left unwritten. The baseline, the
script's own configuration, runs first, and what it leaves is taken as right.
"""

import itertools
import math
from collections.abc import Callable, Mapping

from collectors.backends.backend import LiveCall
from collectors.measure.comparison import (
    EXACT,
    MAX_NOISE,
    NOISE_MARGIN,
    UPDATE_SHARE,
    Difference,
    tolerance,
)
from collectors.measure.gpu_memory import NO_ROOM
from collectors.measure.patterned_copy import MAX_CHANGED_SHARE, PatternedCopy, can_be_patterned
from collectors.measure.storage_copy import GUARD_BYTES, StorageCopy, StorageUse
from collectors.runtime.arguments import Tensor, name_storages, to_meta
from collectors.runtime.torch_api import storage_id
from perfmodel.workload import Footprint

INPUT_GUARD = 0xFE
"""A byte that makes a huge float of any width, so that a stray read spoils the output."""
OUTPUT_GUARDS = range(0xB0, 0xBD)
"""Bytes that make small floats, so that a stray update changes them.

They differ, so a stray copy does too.
"""
OUTPUT_ROOM = 8
"""The copy of an output, the results that are kept, and comparing them take this many times its size."""


class GuardedCopies:
    """A call on copies of its tensors. Whole storages are copied, so aliases, strides and alignment are kept.

    `footprint` says what the kernel reads and writes. Without one, every storage may be both. `roundings` are
    the narrow types that the kernel computes in.
    """

    def __init__(
        self,
        call: LiveCall,
        footprint: Footprint | None,
        roundings: tuple[str, ...],
        room_bytes: float = math.inf,
    ) -> None:
        """If the copies would take more than `room_bytes`, huge storages are freed and stood in for."""
        self.repeats_to_the_bit = True
        """Whether every run of the baseline has given the same bits."""
        self._roundings = roundings
        meta_call = call.with_tensors(to_meta())  # Its storages can be told apart after some are freed.
        uses = _uses_of(meta_call, footprint)
        originals = [tensor for _, tensor in name_storages(call.arguments).values()]
        tensors = dict(zip(uses, originals, strict=True))
        self._patterned = _storages_to_pattern(tensors, uses, footprint, room_bytes) if footprint else set()
        self._copies: dict[int, StorageCopy] = {}
        for storage, tensor in tensors.items():
            kind = PatternedCopy if storage in self._patterned else StorageCopy
            self._copies[storage] = kind(tensor, uses[storage])
        self.call = meta_call.with_tensors(self._view_of_copy)

    @property
    def has_freed_storages(self) -> bool:
        """Whether some of the tensors that the call was made with are now empty."""
        return bool(self._patterned)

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

    @property
    def hides_an_update(self) -> bool:
        """Whether the baseline leaves one of its outputs as it is, on the script's data."""
        return any(copy.hides_update for copy in self.copies)

    def has_baseline_bits(self) -> bool:
        return all(copy.has_bits_of(copy.expected) for copy in self.copies if copy.expected)

    def output_checksums(self) -> list[int]:
        """Return numbers that change with any bit of the outputs."""
        return [copy.checksum() for copy in self.outputs]

    def storages(self) -> dict[int, tuple[str, Tensor]]:
        """Return the name and the bytes of each copy, without its guards, by `storage_id`."""
        return {storage_id(copy.padded): (copy.name, copy.data) for copy in self.copies}

    def is_input(self, tensor: Tensor) -> bool:
        """Return whether a tensor lies in a copy that the baseline leaves as it is."""
        inputs = [copy for copy in self.copies if not copy.is_output]
        return any(storage_id(copy.padded) == storage_id(tensor) for copy in inputs)

    def reset(self, refill: Callable[[], None] = lambda: None) -> None:
        """Restore inputs, poison pure outputs and renew the guards. `refill` may then change the inputs."""
        for copy in self.copies:
            copy.reset()
        refill()
        for copy in self.copies:
            copy.load()

    def restore_updated(self) -> None:
        """Undo updates in place, which is all that must happen between timed launches."""
        for copy in self._copies.values():
            if copy.is_output and not copy.pure_output:
                copy.undo_update()

    def shows_an_output(self) -> bool:
        """Return whether the kernel's code, or its last run, shows any tensor to be an output."""
        return any(copy.must_compare or copy.is_changed() for copy in self.copies)

    def learn_reference(self) -> str | None:
        """Take the present contents as right. Return a reason if they are nothing to check against."""
        for copy in self.copies:
            copy.guarded = copy.guards_intact()
            if not copy.can_keep_contents():
                return NO_ROOM
            is_changed = copy.pure_output or copy.is_changed()
            if is_changed or copy.must_compare:
                copy.hides_update = not is_changed
                copy.expected = copy.contents()
                copy.bound = self._bound_for(copy)
        if not self.outputs:
            return "it changes none of its tensor arguments, so there is no output to check"
        return None

    def _bound_for(self, copy: StorageCopy) -> Difference:
        """Return an output's tolerance. A small update in place must not vanish within it."""
        bound = tolerance(copy.dtype, self._roundings)
        update = 0.0 if copy.pure_output else copy.update().overall
        if not update > 0:
            return bound
        return Difference(bound.worst, min(bound.overall, UPDATE_SHARE * update))

    def learn_noise(self) -> str | None:
        """Widen the tolerances by how far this run of the baseline is from the first, or say why not."""
        self.repeats_to_the_bit &= self.has_baseline_bits()
        for copy in self.outputs:
            noise = _error_of(copy)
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
                if copy.is_changed() and not (copy.can_keep_contents() and copy.update() == EXACT):
                    return f"changes its input `{copy.name}`"
            elif compares_outputs and (fault := _output_fault(copy)):
                return fault
        return None


def _uses_of(call: LiveCall, footprint: Footprint | None) -> dict[int, StorageUse]:
    """Return how a kernel uses each storage, by `storage_id`."""
    uses = {}
    output_guards = itertools.cycle(OUTPUT_GUARDS)
    for storage, (name, _) in name_storages(call.arguments).items():
        is_written = footprint is None or name in footprint.writes
        is_read = footprint is None or name in footprint.reads or name in footprint.accumulated
        uses[storage] = StorageUse(
            name=name,
            pure_output=is_written and not is_read,
            known_output=is_written and footprint is not None,
            guard=next(output_guards) if is_written else INPUT_GUARD,
        )
    return uses


def _storages_to_pattern(
    tensors: Mapping[int, Tensor], uses: Mapping[int, StorageUse], footprint: Footprint, room_bytes: float
) -> set[int]:
    """Choose the storages that are not copied, costliest first, until the copies of the others fit."""
    needs_bytes = {}
    eligible = []
    for storage, tensor in tensors.items():
        size_bytes = tensor.untyped_storage().nbytes()
        written = footprint.writes.get(uses[storage].name)
        needs_bytes[storage] = OUTPUT_ROOM * size_bytes if written else size_bytes
        writes_little = not written or written.total_bytes <= MAX_CHANGED_SHARE * size_bytes
        if writes_little and can_be_patterned(tensor, uses[storage]):
            eligible.append(storage)
    chosen = set()
    for storage in sorted(eligible, key=lambda storage: -needs_bytes[storage]):
        if sum(needs_bytes.values()) > room_bytes:
            chosen.add(storage)
            del needs_bytes[storage]
    return chosen


def _error_of(output: StorageCopy) -> Difference:
    """Compare what the last run left in an output with what the baseline leaves."""
    assert output.expected
    return output.error_from(output.expected)


def _output_fault(copy: StorageCopy) -> str | None:
    error = _error_of(copy)
    if not math.isfinite(error.worst):
        return f"`{copy.name}` has elements that are unwritten, not finite or unequal"
    if not error.within(copy.bound):
        return f"`{copy.name}` {error.describe()}"
    return None
