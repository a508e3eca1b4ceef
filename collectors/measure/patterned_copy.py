"""Stands in for a storage that is too large to copy, such as a cache of which a launch touches a few rows.

The script's own storage is freed, and one of the same size takes its place, between guard zones. That one
holds a short random pattern over and over, so it can be restored, and every byte of it can be checked, with
no second copy. A run's result is kept as the pages that differ from the pattern.
"""

import math
from collections.abc import Iterator

import torch

from collectors.measure.comparison import UNEQUAL, Difference
from collectors.measure.storage_copy import Contents, StorageCopy, StorageUse
from collectors.runtime.arguments import Tensor

MAX_PAGE_BYTES = 4096
PATTERN_BYTES = 4099 * MAX_PAGE_BYTES
"""The factor is prime, so that rows which a wrong stride would confuse hold different values."""
MIN_STORAGE_BYTES = 4 * PATTERN_BYTES
PATTERNS_AT_ONCE = 64
"""So many repeats of the pattern are compared in one step, which bounds the memory for that."""
MAX_CHANGED_SHARE = 1 / 16
"""The most of the storage that a run may change, since a few copies of those pages must fit in memory."""
FLOAT_RANGE = (0.1, 1.0)
BYTE_RANGE = (0, 64)
"""The pattern's values. They are legal as a variance, as a divisor, and as the bits of an 8-bit float."""


def can_be_patterned(tensor: Tensor, use: StorageUse) -> bool:
    """Return whether a storage is large, can be freed, and holds data. Wide integers may be indices."""
    storage = tensor.untyped_storage()
    holds_data = use.pure_output or tensor.is_floating_point() or tensor.dtype in (torch.int8, torch.uint8)
    has_whole_elements = storage.nbytes() % tensor.element_size() == 0
    is_large = storage.nbytes() >= MIN_STORAGE_BYTES
    return bool(holds_data and has_whole_elements and is_large and storage.resizable())


class PatternedCopy(StorageCopy):
    """A stand-in for a tensor's storage. Making it empties that storage, so the script cannot go on."""

    def __init__(self, tensor: Tensor, use: StorageUse) -> None:
        super().__init__(tensor, use)
        page_bytes = math.gcd(len(self.data), MAX_PAGE_BYTES)
        word = torch.int64 if page_bytes % torch.int64.itemsize == 0 else torch.uint8
        self._pattern = torch.empty_like(self.original)
        self._pattern_pages = self._pattern.view(-1, page_bytes).view(word)
        self._pages = self.data.view(-1, page_bytes).view(word)
        self._found_changed: Tensor | None = None

    def _take_original(self, tensor: Tensor) -> Tensor:
        tensor.untyped_storage().resize_(0)
        generator = torch.Generator().manual_seed(self.guard)
        values = torch.empty(PATTERN_BYTES // self.dtype.itemsize, device="cpu")
        values.uniform_(*(FLOAT_RANGE if self.dtype.is_floating_point else BYTE_RANGE), generator=generator)
        return values.to(tensor.device).to(self.dtype).view(torch.uint8)

    @property
    def inputs(self) -> Tensor:
        return self._pattern

    def load(self) -> None:
        for repeats, pattern in self._stretches():
            repeats.copy_(pattern)
        self._found_changed = None

    def undo_update(self) -> None:
        assert self.expected
        self._pages[self.expected.pages] = self._pattern_at(self.expected.pages)

    def is_changed(self) -> bool:
        return len(self._changed_pages()) > 0

    def update(self) -> Difference:
        pages = self._changed_pages()
        return self._difference(_as_bytes(self._pattern_at(pages)), _as_bytes(self._pages[pages]))

    def can_keep_contents(self) -> bool:
        return len(self._changed_pages()) <= MAX_CHANGED_SHARE * len(self._pages)

    def contents(self) -> Contents:
        pages = self._changed_pages()
        return Contents(self._pages[pages], pages)

    def has_bits_of(self, contents: Contents) -> bool:
        has_same_pages = torch.equal(self._changed_pages(), contents.pages)
        return bool(has_same_pages and torch.equal(self._pages[contents.pages], contents.data))

    def error_from(self, contents: Contents) -> Difference:
        """Compare the pages that either run has changed. All others hold the pattern after both."""
        if not self.can_keep_contents():
            return UNEQUAL
        pages = torch.cat([self._changed_pages(), contents.pages]).unique()
        expected = self._pattern_at(pages)
        expected[torch.searchsorted(pages, contents.pages)] = contents.data
        return self._difference(_as_bytes(self._pages[pages]), _as_bytes(expected))

    def has_overflowed(self) -> bool:
        assert self.expected
        if not self.can_keep_contents() or self._is_overflow(_as_bytes(self.expected.data)).any():
            return False
        return bool(self._is_overflow(_as_bytes(self.contents().data)).any())

    def _changed_pages(self) -> Tensor:
        """Return, in rising order, the numbers of the pages that the run since `load` has changed."""
        if self._found_changed is None:
            flags = [(repeats != pattern).any(dim=-1).flatten() for repeats, pattern in self._stretches()]
            self._found_changed = torch.cat(flags).nonzero().flatten()
        return self._found_changed

    def _pattern_at(self, pages: Tensor) -> Tensor:
        return self._pattern_pages[pages % len(self._pattern_pages)]

    def _stretches(self) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield all the pages in order, some repeats at a time, with the pattern that each repeat gets."""
        pattern = self._pattern_pages
        left_over = len(self._pages) % len(pattern)
        whole, last_pages = self._pages.split([len(self._pages) - left_over, left_over])
        for repeats in whole.view(-1, *pattern.shape).split(PATTERNS_AT_ONCE):
            yield repeats, pattern
        yield last_pages, pattern[:left_over]


def _as_bytes(pages: Tensor) -> Tensor:
    return pages.view(torch.uint8).flatten()
