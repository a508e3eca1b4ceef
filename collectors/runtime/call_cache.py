"""Remembers a decision for each distinct call of one kernel, and finds it again in about two microseconds."""

from collections.abc import Callable, Collection, Sequence
from operator import itemgetter
from typing import Any

import torch

from collectors.runtime.call_key import traits

MAX_CALLS = 4096
"""An argument that counts steps would otherwise fill the memory."""
_PLAIN = (int, bool, str, type(None))

Decide = Callable[[Any, tuple[Any, ...], dict[str, Any]], Any]


class CallCache:
    """Tells apart all that `site_of` does. `decide` gets the wrapper, the arguments and the keywords."""

    def __init__(self, wrapper: Any, constants: Collection[str], decide: Decide) -> None:
        self._wrapper, self._constants, self._decide = wrapper, constants, decide
        self._forms: dict[tuple[Any, ...], tuple[Any, Any, Any, dict[Any, list[tuple[Any, Any]]]]] = {}
        self._calls = 0

    def find(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        values = (*args, *kwargs.values())
        form = (*map(type, values), *kwargs)
        plain, tensors_of, others, known = self._forms.get(form) or self._learn(form, args, kwargs)
        tensors = tensors_of(values)
        key = plain(values), tensors and tensors[0].shape, others and traits(others(values))
        for matches, decision in known.get(key, ()):
            if matches(*tensors):
                return decision
        decision = self._decide(self._wrapper, args, kwargs)
        known.setdefault(key, []).append((_matcher(tensors), decision))
        self._calls += 1
        if self._calls % MAX_CALLS == 0:
            self._forms.clear()
        return decision

    def _learn(self, form: tuple[Any, ...], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Sort the places of calls with these types and keywords by how their values are compared."""
        plain, tensors, others = list[int](), list[int](), list[int]()
        names = (*self._wrapper.arg_names[: len(args)], *kwargs)
        for at, (name, value) in enumerate(zip(names, (*args, *kwargs.values()), strict=False)):
            if type(value) in _PLAIN or (type(value) is float and name in self._constants):
                plain.append(at)
            elif isinstance(value, torch.Tensor):
                tensors.append(at)
            elif type(value) is not float and not (name == "grid" and callable(value)):
                others.append(at)
        return self._forms.setdefault(
            form, (_getter(plain), _getter(tensors), _getter(others) if others else None, {})
        )


def _matcher(tensors: tuple[Any, ...]) -> Any:
    """Uses what `torch.compile` checks its inputs with: dtypes, devices, shapes and strides, all in C++.

    That refuses a tensor that is given twice, so repeats go to a check of their own.
    """
    firsts = sorted({id(tensor): at for at, tensor in enumerate(tensors)}.values())
    if len(firsts) == len(tensors):
        sizes = {"dynamic_dims_sizes": None, "dynamic_dims_strides": None}
        return torch._C._dynamo.guards.TensorGuards(*tensors, **sizes).check
    some, others = _getter(firsts), _getter([at for at in range(len(tensors)) if at not in firsts])
    some_match, others_match = _matcher(some(tensors)), _matcher(others(tensors))
    return lambda *given: some_match(*some(given)) and others_match(*others(given))


def _getter(places: Sequence[int]) -> Callable[[tuple[Any, ...]], tuple[Any, ...]]:
    """`itemgetter` gives a tuple only for two places or more, or for a slice."""
    return (
        itemgetter(*places)
        if len(places) > 1
        else itemgetter(slice(places[0], places[0] + 1) if places else slice(0))
    )
