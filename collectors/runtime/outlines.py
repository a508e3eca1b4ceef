"""Builds a `CallOutline`: the plain tests with which exported code recognises a tuned call."""

from collections.abc import Collection, Mapping
from itertools import combinations
from typing import Any

import torch

from collectors.records.call_outline import CallOutline
from collectors.records.config import Setting
from collectors.runtime import triton_api
from collectors.runtime.arguments import Tensor, dtype_name
from collectors.runtime.traits import shared_storage


def outline_of(arguments: Mapping[str, Any], constants: Collection[str] = ()) -> CallOutline:
    """Describe what a caller passes. Numbers are left to the call's sizes, unless they are `constants`."""
    tensors = {name: value for name, value in arguments.items() if torch.is_tensor(value)}
    values: dict[str, Setting | None] = {}
    spelt = {}
    untestable = []
    for name, given in arguments.items():
        value = given.value if isinstance(given, triton_api.constexpr) else given
        if name in tensors or (type(value) in (int, float) and name not in constants):
            continue
        if value is None or type(value) in (bool, int, float, str):
            values[name] = value
        elif _is_identified_by_text(value):
            spelt[name] = str(value)
        else:
            untestable.append(name)
    return CallOutline(
        dtypes={name: dtype_name(tensor) for name, tensor in tensors.items()},
        contiguous=tuple(name for name, tensor in tensors.items() if tensor.is_contiguous()),
        values=values,
        spelt=spelt,
        overlaps=_overlaps(tensors),
        untestable=tuple(untestable),
    )


def _is_identified_by_text(value: object) -> bool:
    """Return whether a value's `str` tells it from every other value."""
    if isinstance(value, tuple | list):
        return all(type(item) in (bool, int, str) for item in value)
    is_empty_dictionary = type(value) is dict and not value
    return is_empty_dictionary or isinstance(value, torch.dtype | torch.device | triton_api.dtype)


def _overlaps(tensors: Mapping[str, Tensor]) -> tuple[tuple[str, str, int], ...]:
    """Return the pairs of tensors in one storage, with the bytes from the first's start to the second's."""
    return tuple(
        (first, second, tensors[second].data_ptr() - tensors[first].data_ptr())
        for first, second in combinations(tensors, 2)
        if shared_storage([tensors[first], tensors[second]])
    )
