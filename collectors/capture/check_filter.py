"""Tells the operators that only serve a script's own checks from those of its program, by data flow.

A check, such as `assert_close`, compares two tensors. One is the result under test, which stems from a
kernel. The other is the reference. An operator serves only checks if all that it computes flows into
references, or if it merely copies or converts a result for a check. Where neither tensor stems from a kernel,
both count as the program's.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import torch

from collectors.runtime.arguments import Tensor

Counting = Callable[[int], None]
"""Adds an operator's call to the counts when given 1, and takes it out again when given -1."""


@dataclass(eq=False, slots=True)
class _Origin:
    """The operator or the kernel that last wrote a storage."""

    inputs: tuple["_Origin", ...] = ()
    count: Counting | None = None
    is_copy: bool = False
    is_blank: bool = False
    """Whether it only made room, as `empty` and `zeros` do."""
    from_output: bool = False
    """Whether it stems from a tensor that a kernel got blank, and so must have written."""
    distance: float = math.inf
    """The fewest operators, apart from copies, between it and any tensor that a kernel was given."""
    users: int = 0
    """How many kernels, tests and counted operators read it."""
    is_dropped: bool = False


class CheckFilter:
    """The flow of data between a script's operators. It keeps the counts free of those that serve checks."""

    def __init__(self) -> None:
        self._origins: WeakKeyDictionary[torch.UntypedStorage, _Origin] = WeakKeyDictionary()

    def note_operator(
        self, name: str, inputs: Iterable[Tensor], outputs: Iterable[Tensor], count: Counting | None
    ) -> None:
        """Record a call of an operator, and count it."""
        is_blank = "empty" in name or "zero" in name
        sources = () if is_blank else tuple(self._origins_of(inputs))
        is_copy = name in ("_to_copy", "clone")
        nearest = min((source.distance for source in sources), default=math.inf)
        origin = _Origin(
            inputs=sources,
            count=count,
            is_copy=is_copy,
            is_blank=is_blank,
            from_output=any(source.from_output for source in sources),
            distance=nearest if is_copy else nearest + 1,
        )
        if count:
            count(1)
        _use(sources)
        for storage in _storages(outputs):
            self._origins[storage] = origin

    def note_kernel(self, tensors: Iterable[Tensor]) -> None:
        """Record a launch, which needs all its tensors and may write any of them."""
        for storage in _storages(tensors):
            before = self._origins.get(storage, _Origin())
            _use([before])
            self._origins[storage] = _Origin(from_output=before.is_blank or before.from_output, distance=0)

    def note_check(self, first: Sequence[Tensor], second: Sequence[Tensor]) -> None:
        """Record a comparison of two results, each of any number of tensors."""
        sides = [self._origins_of(first), self._origins_of(second)]
        tested, reference = sorted(sides, key=_nearness_to_kernel, reverse=True)
        if all(origin.distance == math.inf for origin in tested):
            _use([*tested, *reference])
            return
        _use([_before_copies(origin) for origin in tested])
        _drop_unused([*tested, *reference])

    def _origins_of(self, tensors: Iterable[Tensor]) -> list[_Origin]:
        return [self._origins[storage] for storage in _storages(tensors) if storage in self._origins]


def _storages(tensors: Iterable[Tensor]) -> list[torch.UntypedStorage]:
    return [tensor.untyped_storage() for tensor in tensors if tensor.layout == torch.strided]


def _nearness_to_kernel(origins: Sequence[_Origin]) -> tuple[bool, float]:
    return max(((origin.from_output, -origin.distance) for origin in origins), default=(False, -math.inf))


def _before_copies(origin: _Origin) -> _Origin:
    while origin.is_copy and origin.inputs:
        origin = origin.inputs[0]
    return origin


def _use(origins: Iterable[_Origin]) -> None:
    """Give each origin another user. One that had seemed to serve only a check is counted again."""
    pending = list(origins)
    while pending:
        origin = pending.pop()
        origin.users += 1
        if origin.is_dropped:
            origin.is_dropped = False
            if origin.count:
                origin.count(1)
            pending += origin.inputs


def _drop_unused(origins: Iterable[_Origin]) -> None:
    """Take each origin that has no user out of the counts, and then those that only it had used."""
    pending = list(origins)
    while pending:
        origin = pending.pop()
        if origin.users or origin.is_dropped:
            continue
        origin.is_dropped = True
        if origin.count:
            origin.count(-1)
        for source in origin.inputs:
            source.users -= 1
        pending += origin.inputs
