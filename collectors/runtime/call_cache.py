"""Remembers a decision for each distinct call of one kernel, and finds it again in a few microseconds.

Serving cannot build a `CallKey` at every launch. So calls are told apart in four steps, cheapest first, which
together distinguish all that a key does:

1. the form: the types of the arguments, and the keywords;
2. the values of the plain arguments;
3. the layouts of the tensors, by a C++ guard of torch's;
4. the tensors' addresses, or if those are new, their alignment and overlap.
"""

from collections.abc import Callable, Collection, Hashable, Sequence
from operator import itemgetter
from typing import Generic, NamedTuple, TypeVar

import torch

from collectors.records.call_key import ALIGNMENT_BYTES
from collectors.runtime import triton_api
from collectors.runtime.arguments import Args, Kwargs, tensors_in
from collectors.runtime.torch_api import is_deterministic, layout_guard
from collectors.runtime.traits import is_large, shared_storage, traits

MAX_ENTRIES = 2**14
"""All is forgotten after this many entries. An argument that counts steps would otherwise fill the memory."""
_PLAIN = (int, bool, str, type(None))
_address = torch.Tensor.data_ptr
_Decision = TypeVar("_Decision")
_Guard = Callable[..., bool]


class _Form(NamedTuple, Generic[_Decision]):
    """How to read the calls of one form, and the decisions for them."""

    plain_of: Callable[[Args], Args]
    tensors_of: Callable[[Args], Args]
    describe_others: Callable[[Args], Hashable] | None
    layouts: dict[Hashable, list[tuple[_Guard, dict[Hashable, _Decision]]]]


class CallCache(Generic[_Decision]):
    """The decisions for the calls of one kernel or function.

    `names` are those of its positional arguments, and `constants` those whose values count even as floats.
    `decide` may be asked about one call more than once. Of the integers in `free`, only what Triton
    specialises on counts.
    """

    def __init__(
        self,
        names: Sequence[str],
        constants: Collection[str],
        decide: Callable[[Args, Kwargs], _Decision],
        free: Collection[str] = (),
    ) -> None:
        self._names = names
        self._constants = constants
        self._decide = decide
        self._free = free
        self._forms: dict[Args, _Form[_Decision]] = {}
        self._entries = 0
        self._notes_large = triton_api.specialises_on_storage_size()

    def find(self, args: Args, kwargs: Kwargs) -> _Decision:
        """Return the decision for a call. This runs at every launch, so it is one function."""
        values = (*args, *kwargs.values())
        form = (*map(type, values), *kwargs)
        plain_of, tensors_of, describe_others, layouts = self._forms.get(form) or self._learn(
            form, args, kwargs
        )
        tensors = tensors_of(values)
        key = (
            plain_of(values),
            tensors and tensors[0].shape,  # It keeps the lists of guards short.
            describe_others and describe_others(values),
            self._notes_large and (*map(is_large, tensors),),
            is_deterministic(),
        )
        for matches, decisions in layouts.get(key, ()):  # noqa: B007
            if matches(*tensors):
                break
        else:
            decisions = {}
            layouts.setdefault(key, []).append((_layout_matcher(tensors), decisions))
        # An allocator hands out the same addresses again, and they settle alignment and overlap.
        addresses = (*map(_address, tensors),)
        if addresses in decisions:
            return decisions[addresses]
        placement = shared_storage(tensors), *(address % ALIGNMENT_BYTES == 0 for address in addresses)
        if placement not in decisions:
            decisions[placement] = self._decide(args, kwargs)
        self._entries += 1
        if self._entries % MAX_ENTRIES == 0:
            self._forms.clear()
        return decisions.setdefault(addresses, decisions[placement])

    def _learn(self, form: Args, args: Args, kwargs: Kwargs) -> _Form[_Decision]:
        """Sort the positions of a new form by how their values are compared. Run-time floats never are."""
        plain = []
        tensors = []
        free = []
        others = {}  # Whether each is a constant.
        names = (*self._names[: len(args)], *kwargs)
        for position, (name, value) in enumerate(zip(names, (*args, *kwargs.values()), strict=False)):
            kind = type(value)
            is_constant = name in self._constants
            if kind is int and name in self._free:
                free.append(position)
            elif kind in _PLAIN or (kind is float and is_constant) or (kind is tuple and name == "grid"):
                plain.append(position)
            elif isinstance(value, torch.Tensor):
                tensors.append(position)
            elif kind is not float and not (name == "grid" and callable(value)):
                others[position] = is_constant
        learnt: _Form[_Decision] = _Form(
            tuple_getter(plain), tuple_getter(tensors), _describer(free, others), {}
        )
        return self._forms.setdefault(form, learnt)


def _describer(free: Sequence[int], others: dict[int, bool]) -> Callable[[Args], Hashable] | None:
    """Return a function that describes a call's free integers, and its descriptors, tuples and such."""
    free_of = tuple_getter(free)

    def describe_others(values: Args) -> Hashable:
        described = tuple([traits(values[position], is_constant) for position, is_constant in others.items()])
        nested = tensors_in(*map(values.__getitem__, others))
        devices = tuple([tensor.device for tensor in nested])
        return described, devices, shared_storage(tensors_in(*values)) if nested else ()

    def describe_both(values: Args) -> Hashable:
        return *map(_specialisation, free_of(values)), bool(others) and describe_others(values)

    if free:
        return describe_both
    return describe_others if others else None


def _specialisation(integer: int) -> tuple[bool, bool, bool, bool]:
    """Return what Triton compiles another binary for: a 1, a multiple of 16, and the integer's type."""
    return integer == 1, integer % ALIGNMENT_BYTES == 0, -(2**31) <= integer < 2**31, integer < 2**63


def _layout_matcher(tensors: Args) -> _Guard:
    """Return a `layout_guard`. That refuses a tensor which is given twice, so repeats get another guard."""
    distinct = sorted({id(tensor): position for position, tensor in enumerate(tensors)}.values())
    if len(distinct) == len(tensors):
        return layout_guard(tensors)  # type: ignore[no-any-return]
    distinct_of = tuple_getter(distinct)
    repeats_of = tuple_getter([position for position in range(len(tensors)) if position not in distinct])
    distinct_match = _layout_matcher(distinct_of(tensors))
    repeats_match = _layout_matcher(repeats_of(tensors))
    return lambda *given: distinct_match(*distinct_of(given)) and repeats_match(*repeats_of(given))


def tuple_getter(positions: Sequence[int]) -> Callable[[Args], Args]:
    """Return a function that picks a tuple of items. `itemgetter` does so only for several, or a slice."""
    if len(positions) > 1:
        return itemgetter(*positions)
    return itemgetter(slice(positions[0], positions[0] + 1) if positions else slice(0))
