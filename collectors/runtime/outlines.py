"""Builds the `CallOutline` of a live call."""

from itertools import combinations
from typing import Any

import torch

from collectors.backends.host.call import HostCall
from collectors.backends.triton.call import TritonCall
from collectors.records.call_outline import CallOutline
from collectors.runtime import triton_api
from collectors.runtime.arguments import plain
from collectors.runtime.identify import shared_storage


def outline_of(call: TritonCall | HostCall) -> CallOutline:
    """Describe what the caller passes. What an autotuner or a heuristic supplies is left out."""
    arguments = call.arguments
    constants: set[str] = set()
    if isinstance(call, TritonCall):
        constants = set(triton_api.constexpr_names(call.kernel))
        supplied = {*call.heuristics, *(name for config in call.listed for name in config)}
        arguments = triton_api.defaults_of(call.kernel) | arguments
        arguments = {
            name: value
            for name, value in arguments.items()
            if name in call.kernel.arg_names and name not in supplied
        }
    tensors = {name: value for name, value in arguments.items() if torch.is_tensor(value)}
    values: dict[str, Any] = {}
    spelt = {}
    untestable = []
    for name, given in arguments.items():
        value = given.value if isinstance(given, triton_api.constexpr) else given
        if name in tensors or (type(value) in (int, float) and name not in constants):
            continue
        if value is None or type(value) in (bool, int, float, str):
            values[name] = value
        elif isinstance(value, torch.dtype | torch.device | triton_api.dtype) or _is_plain_collection(value):
            spelt[name] = str(value)
        else:
            untestable.append(name)
    overlaps = [
        (first, second, tensors[second].data_ptr() - tensors[first].data_ptr())
        for first, second in combinations(tensors, 2)
        if shared_storage([tensors[first], tensors[second]])
    ]
    autotuner = call.autotuner if isinstance(call, TritonCall) else None
    return CallOutline(
        dtypes={name: str(tensor.dtype).removeprefix("torch.") for name, tensor in tensors.items()},
        contiguous=tuple(name for name, tensor in tensors.items() if tensor.is_contiguous()),
        values=values,
        spelt=spelt,
        overlaps=tuple(overlaps),
        untestable=tuple(untestable),
        has_hooks=bool(autotuner and _has_hooks(autotuner)),
        is_pruned=bool(autotuner and autotuner.early_config_prune),
    )


def _is_plain_collection(value: Any) -> bool:
    is_plain = isinstance(value, tuple | list) and all(type(item) in (bool, int, str) for item in value)
    return is_plain or (type(value) is dict and not value)


def _has_hooks(autotuner: Any) -> bool:
    listed = autotuner.configs
    hooked = (
        autotuner.user_defined_pre_hook
        or autotuner.reset_to_zero
        or any(config.pre_hook for config in listed)
    )
    return bool(hooked) or any(plain(config.kwargs).keys() != config.kwargs.keys() for config in listed)
