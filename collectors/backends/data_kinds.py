"""Sorts the calls of one launch by their data, to find the call that stands for the script's steady state.

Calls of one shape can differ in the lengths, indices or masks that they load, and the best configuration
differs with those. Some of the calls are sampled, and each other counts with the sample before it.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np
import torch

from collectors.backends.backend import LiveCall
from collectors.records.data_kind import DataKind, DataTraits, doublings_apart
from collectors.records.sizes import cdiv
from collectors.runtime.arguments import Tensor, tensors_in
from collectors.runtime.torch_api import without_modes

ALIKE_DOUBLINGS = 1.0
"""Calls are of one kind if no statistic of their data differs by more than this."""
SAMPLE_GROWTH = 1.05
"""After call number n is sampled, the next is number n times this. So the first twenty all are."""
MAX_KINDS = 6
REPORTED_KINDS = 3
WARM_UP_WEIGHT = 0.1
"""The weight of a call with the script's first data, if those never come back after other data."""
MAX_SAMPLE_ELEMENTS = 2**18
NONZERO_STEPS = 16
"""A share of nonzero elements that is below one in this many is as good as none."""

_Kept = TypeVar("_Kept")


@dataclass
class _Kind(Generic[_Kept]):
    traits: DataTraits
    kept: _Kept
    is_warm_up: bool
    calls: int = 0

    @property
    def weight(self) -> float:
        return self.calls * WARM_UP_WEIGHT if self.is_warm_up else self.calls


class DataKinds(Generic[_Kept]):
    """The kinds of data in the tensors `names` over one launch's calls, with something kept of each."""

    def __init__(self, names: Collection[str]) -> None:
        self._names = names
        self._kinds: list[_Kind[_Kept]] = []
        self._current: _Kind[_Kept] | None = None
        self._calls = 0
        self._next_sample = 0.0

    def note(self, call: LiveCall, keep: Callable[[], _Kept]) -> None:
        """Count a call that is about to be made. `keep` is called if its data are of a new kind."""
        self._calls += 1
        if self._names and self._calls >= self._next_sample and _can_read_tensors():
            self._next_sample = self._calls * SAMPLE_GROWTH
            self._current = self._kind_of(_traits_of(call, self._names), keep)
        if self._current:
            self._current.calls += 1

    def steady(self) -> _Kept | None:
        """Return what was kept of the kind that counts most, or None if no data were read."""
        return self._ranked()[0].kept if self._kinds else None

    def reported(self) -> tuple[DataKind, ...]:
        """Return the kinds that count most, in that order, or none if all calls are alike."""
        if len(self._kinds) < 2:
            return ()
        return tuple(DataKind(kind.traits, kind.weight) for kind in self._ranked()[:REPORTED_KINDS])

    def _ranked(self) -> list[_Kind[_Kept]]:
        """Return the kinds by falling weight. Of two that weigh the same, the later comes first."""
        return sorted(reversed(self._kinds), key=lambda kind: -kind.weight)

    def _kind_of(self, traits: DataTraits, keep: Callable[[], _Kept]) -> _Kind[_Kept]:
        for kind in self._kinds:
            if doublings_apart(traits, kind.traits) <= ALIKE_DOUBLINGS:
                kind.is_warm_up &= kind is self._current
                return kind
        if len(self._kinds) == MAX_KINDS:
            lightest = self._ranked()[-1]
            self._kinds = [kind for kind in self._kinds if kind is not lightest]
        self._kinds.append(_Kind(traits, keep(), is_warm_up=not self._kinds))
        return self._kinds[-1]


def rank_of_data(call: LiveCall, kinds: tuple[DataKind, ...]) -> int | None:
    """Return the position of the kind that a call's data are of, if any. With no kinds, that is 0."""
    if not kinds:
        return 0
    if not _can_read_tensors():
        return None
    traits = _traits_of(call, kinds[0].traits)
    for rank, kind in enumerate(kinds):
        if doublings_apart(traits, kind.traits) <= ALIKE_DOUBLINGS / 2:
            return rank
    return None


def tensor_names(arguments: Mapping[str, object], with_floats: bool) -> set[str]:
    """Return the arguments that are tensors of integers or flags, and `with_floats`, of floats too."""
    names = set()
    for name, value in arguments.items():
        tensors = tensors_in(value)
        if len(tensors) != 1 or tensors[0].is_complex():
            continue
        if with_floats or not tensors[0].is_floating_point():
            names.add(name)
    return names


def _can_read_tensors() -> bool:
    return not torch.cuda.is_current_stream_capturing()  # Reading a tensor would spoil the graph.


def _traits_of(call: LiveCall, names: Collection[str]) -> DataTraits:
    with without_modes():
        return {name: _statistics(tensors_in(call.arguments[name])[0]) for name in names}


def _statistics(tensor: Tensor) -> tuple[float, ...]:
    """Describe a tensor by its share of nonzeros. Integers add their mean, their largest, and their steps."""
    is_unknown = hasattr(tensor.untyped_storage(), "not_computed")  # That is on a fake GPU.
    values = np.zeros(1) if is_unknown or not tensor.numel() else _sample_of(tensor)
    statistics = [NONZERO_STEPS * np.mean(values != 0)]
    if not tensor.is_floating_point():
        largest_step = abs(np.diff(values)).max(initial=0)  # Between offsets, that is the longest length.
        statistics += [abs(values).mean(), abs(values).max(), largest_step]
    return tuple(float(np.log2(1 + statistic)) for statistic in statistics)


def _sample_of(tensor: Tensor) -> np.ndarray:
    """Return evenly spread elements of a tensor, without copying the others."""
    sample = tensor.detach()
    for axis in range(sample.dim()):
        step = cdiv(sample.numel(), MAX_SAMPLE_ELEMENTS)
        sample = sample[(slice(None),) * axis + (slice(None, None, step),)]
    return np.asarray(sample.cpu().double().flatten().numpy())
