"""An emulator of CUDA and HIP blocks in which a missing barrier shows.

`ThreadEmulator` advances all threads together, which hides races. Here a warp does not see what another has
stored to shared memory until the next barrier. A GPU may behave so too.
"""

from typing import Any

import numpy as np

from perfmodel.analysis.integers import Array
from perfmodel.emulation.memory import Mask
from perfmodel.threads.code import Instruction
from perfmodel.threads.emulator import ThreadEmulator

_NO_WARP = -1


class RacingEmulator(ThreadEmulator):
    """A run of some blocks, in which each warp runs ahead of the others' stores."""

    def __init__(self, *arguments: Any) -> None:
        """Take the arguments of `ThreadEmulator`."""
        super().__init__(*arguments)
        shared = self._on_chip_bytes["shared"]
        self._at_barrier = shared.copy()
        """Shared memory as it was at the last barrier."""
        self._writers = np.full(shared.shape, _NO_WARP, dtype=np.int8)
        """At the first byte of each word, the one warp that has stored it since then."""
        self.has_raced = False
        """Whether a warp has missed another's store."""

    def _is_needed(self, instruction: Instruction) -> bool:
        return instruction.unit == "barrier" or super()._is_needed(instruction)

    def _compute_results(self, instruction: Instruction, operands: list[Array], mask: Mask) -> list[Array]:
        if instruction.unit != "barrier" or instruction.results:
            return super()._compute_results(instruction, operands, mask)
        blocks = mask.any(axis=1)
        self._at_barrier[blocks] = self._on_chip_bytes["shared"][blocks]
        self._writers[blocks] = _NO_WARP
        return []

    def _access_on_chip(
        self, instruction: Instruction, space: str, addresses: Array, mask: Mask, stored: list[Array]
    ) -> Array:
        current = super()._access_on_chip(instruction, space, addresses, mask, stored)
        if space != "shared" or instruction.operation == "atomic":
            return current
        blocks, threads = mask.nonzero()
        warps = threads // self._warp_size
        word_bytes = instruction.kind.bits // 8
        addresses = addresses.clip(0, self._writers.shape[1] - word_bytes)
        if stored:
            self._writers[blocks, addresses] = warps
            by_several = self._writers[blocks, addresses] != warps
            self._writers[blocks[by_several], addresses[by_several]] = _NO_WARP
            return current
        writers = self._writers[blocks, addresses]
        is_unseen = (writers != _NO_WARP) & (writers != warps)
        if not is_unseen.any():
            return current
        self.has_raced = True
        words_at_barrier = self._at_barrier.view(f"i{word_bytes}")[blocks, addresses // word_bytes]
        return np.where(is_unseen, words_at_barrier, current)
