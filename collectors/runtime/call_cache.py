"""Remembers a decision for each distinct call of one kernel, and finds it again in a few microseconds."""

from collections.abc import Callable, Collection, Sequence
from operator import itemgetter
from typing import Any

import torch

from collectors.backends.triton.launcher import Args, Kwargs
from collectors.runtime import triton_api
from collectors.runtime.arguments import tensors_in
from collectors.runtime.identify import ALIGNMENT_BYTES, is_large, shared_storage, traits
from collectors.runtime.torch_api import is_deterministic, layout_guard

MAX_ENTRIES = 2**14
"""An argument that counts steps would otherwise fill the memory."""
_PLAIN = (int, bool, str, type(None))
_address = torch.Tensor.data_ptr


class CallCache:
    """Tells apart all the arguments that a `CallKey` does, without building one.

    `names` are those of the positional arguments. `decide` may be asked about one call more than once.
    Of the integers in `free`, only what Triton specialises on counts.
    """

    def __init__(
        self,
        names: Sequence[str],
        constants: Collection[str],
        decide: Callable[[Args, Kwargs], Any],
        free: Collection[str] = (),
    ) -> None:
        self._names, self._constants, self._decide, self._free = names, constants, decide, free
        self._forms: dict[Args, tuple[Any, Any, Any, dict[Any, list[tuple[Any, dict[Any, Any]]]]]] = {}
        self._entries = 0
        self._notes_large = triton_api.specialises_on_storage_size()

    def find(self, args: Args, kwargs: Kwargs) -> Any:
        values = (*args, *kwargs.values())
        form = (*map(type, values), *kwargs)
        plain, tensors_of, others, known = self._forms.get(form) or self._learn(form, args, kwargs)
        tensors = tensors_of(values)
        large = self._notes_large and (*map(is_large, tensors),)
        key = (
            plain(values),
            tensors and tensors[0].shape,
            others and others(values),
            large,
            is_deterministic(),
        )
        for matches, decisions in known.get(key, ()):  # noqa: B007
            if matches(*tensors):
                break
        else:
            known.setdefault(key, []).append((_matcher(tensors), decisions := {}))
        # An allocator hands out the same addresses again, and they settle alignment and overlap.
        if (addresses := (*map(_address, tensors),)) in decisions:
            return decisions[addresses]
        placement = shared_storage(tensors), *(address % ALIGNMENT_BYTES == 0 for address in addresses)
        if placement not in decisions:
            decisions[placement] = self._decide(args, kwargs)
        self._entries += 1
        if self._entries % MAX_ENTRIES == 0:
            self._forms.clear()
        return decisions.setdefault(addresses, decisions[placement])

    def _learn(self, form: Args, args: Args, kwargs: Kwargs) -> Any:
        """Sort the positions of calls with these types and keywords by how their values are compared."""
        plain, tensors, others = list[int](), list[int](), dict[int, bool]()
        free: list[int] = []
        names = (*self._names[: len(args)], *kwargs)
        for index, (name, value) in enumerate(zip(names, (*args, *kwargs.values()), strict=False)):
            kind, constant = type(value), name in self._constants
            if kind is int and name in self._free:
                free.append(index)
            elif kind in _PLAIN or (kind is float and constant) or (kind is tuple and name == "grid"):
                plain.append(index)
            elif isinstance(value, torch.Tensor):
                tensors.append(index)
            elif kind is not float and not (name == "grid" and callable(value)):
                others[index] = constant

        def describe_others(values: Args) -> Any:
            described = tuple([traits(values[index], constant) for index, constant in others.items()])
            nested = tensors_in(*map(values.__getitem__, others))
            devices = tuple([tensor.device for tensor in nested])
            return described, devices, shared_storage(tensors_in(*values)) if nested else ()

        def describe_free(values: Args) -> Any:
            return *map(_specialisation, free_of(values)), bool(others) and describe_others(values)

        free_of, describe = tuple_getter(free), describe_free if free else describe_others if others else None
        getters = tuple_getter(plain), tuple_getter(tensors), describe
        return self._forms.setdefault(form, (*getters, {}))


def _specialisation(integer: int) -> tuple[bool, bool, bool, bool]:
    return integer == 1, integer % ALIGNMENT_BYTES == 0, -(2**31) <= integer < 2**31, integer < 2**63


def _matcher(tensors: Args) -> Any:
    """A `layout_guard`, in which a tensor that is given twice gets a guard of its own."""
    firsts = sorted({id(tensor): index for index, tensor in enumerate(tensors)}.values())
    if len(firsts) == len(tensors):
        return layout_guard(tensors)
    some, others = (
        tuple_getter(firsts),
        tuple_getter([index for index in range(len(tensors)) if index not in firsts]),
    )
    some_match, others_match = _matcher(some(tensors)), _matcher(others(tensors))
    return lambda *given: some_match(*some(given)) and others_match(*others(given))


def tuple_getter(indices: Sequence[int]) -> Callable[[Args], Args]:
    """`itemgetter` gives a tuple only for two indices or more, or for a slice."""
    if len(indices) > 1:
        return itemgetter(*indices)
    return itemgetter(slice(indices[0], indices[0] + 1) if indices else slice(0))
