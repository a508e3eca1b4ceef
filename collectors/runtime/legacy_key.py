"""The key of winners whose `key_version` is 1. It must never change, or they would no longer be found.

It holds line numbers, and lacks alignment, shared storage and some constants, so `CallKey` replaced it.
"""

import hashlib
from pathlib import Path
from typing import Any

import torch

from collectors.runtime import triton_api
from collectors.runtime.arguments import as_tensor
from collectors.runtime.call import Call
from collectors.runtime.host import HostCall


def legacy_digest(call: Call | HostCall) -> str:
    if isinstance(call, HostCall):
        path, code = Path(call.function.__code__.co_filename), call.function.__code__
        file = hashlib.sha256(path.read_bytes() if path.is_file() else code.co_code).hexdigest()
        kind, text = "host", repr((file, call.function.__qualname__, _traits([*call.arguments.values()])))
    else:
        constants = triton_api.constexpr_names(call.kernel)
        parts = [
            (name, repr(value) if name in constants and type(value) is float else _traits(value))
            for name, value in sorted((call.arguments | {"grid": call.grid, "warmup": False}).items())
        ]
        kind, text = triton_api.kind_of(call.wrapper), repr((triton_api.cache_key(call.kernel), parts))
    return f"{kind}:{hashlib.sha256(text.encode()).hexdigest()[:24]}"


def _traits(value: Any) -> Any:
    if value is None or isinstance(value, int | str):
        return value
    if isinstance(value := as_tensor(value), torch.Tensor):
        return value.dtype, tuple(value.shape), value.stride()
    if isinstance(value, tuple | list | dict):
        return tuple(map(_traits, value.items() if isinstance(value, dict) else value))
    if isinstance(value, triton_api.TensorDescriptor):
        return _traits((value.base, value.shape, value.strides))
    if isinstance(value, triton_api.TensorWrapper):
        return str(value.dtype), _traits(value.base)
    if isinstance(value, triton_api.JITFunction):
        return triton_api.cache_key(value)
    if isinstance(value, float) or callable(value):
        return None
    return type(value).__name__ if " at 0x" in (text := str(value)) else text
