"""Loads and launches a binary on torch's GPU and stream, through CUDA's driver or HIP's runtime."""

import ctypes
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

import torch

from collectors.backends.cuda.rtc import RtcBinary, find_rocm_library
from collectors.backends.cuda.source import Variant
from collectors.blame import foreign_code

_HIP_NAMES = {
    "LaunchKernel": "ModuleLaunchKernel",
    "ModuleGetGlobal_v2": "ModuleGetGlobal",
    "MemcpyDtoD_v2": "MemcpyDtoD",
}
_MAX_DYNAMIC_SHARED_BYTES = 8
"""The attribute that lets a CUDA kernel have more than 48 KiB."""


def local_target() -> str:
    device = torch.cuda.get_device_properties(torch.cuda.current_device())
    return (
        str(device.gcnArchName.partition(":")[0]) if torch.version.hip else f"sm_{device.major}{device.minor}"
    )


@cache
def _library() -> Any:
    return ctypes.CDLL(find_rocm_library("amdhip64") if torch.version.hip else "libcuda.so.1")


@foreign_code
def _call(name: str, *arguments: Any) -> None:
    function = f"hip{_HIP_NAMES.get(name, name)}" if torch.version.hip else f"cu{name}"
    if status := getattr(_library(), function)(*arguments):
        raise RuntimeError(f"{function} failed with {error_name(_library(), status)}")


def error_name(library: ctypes.CDLL, status: int) -> str:
    """Return the driver's name for a status, such as `CUDA_ERROR_ILLEGAL_ADDRESS` for 700."""
    if hasattr(library, "hipGetErrorName"):
        library.hipGetErrorName.restype = ctypes.c_char_p
        name = library.hipGetErrorName(status)
    else:
        text = ctypes.c_char_p()
        library.cuGetErrorName(status, ctypes.byref(text))
        name = text.value
    return f"{name.decode()} ({status})" if name else f"error {status}"


@cache
def _module(code: bytes) -> Any:
    _call("ModuleLoadData", ctypes.byref(module := ctypes.c_void_p()), code)
    return module


def launcher(
    binary: RtcBinary, variant: Variant, arguments: Sequence[Any], symbols: Mapping[str, Any]
) -> Callable[[], None]:
    """`arguments` are tensors and numpy's numbers. `symbols` are tensors for the kernel's own variables."""
    torch.cuda.synchronize()  # It also makes torch's context this thread's.
    module, function = _module(binary.code), ctypes.c_void_p()
    _call("ModuleGetFunction", ctypes.byref(function), module, binary.name.encode())
    if variant.shared_bytes and not torch.version.hip:
        _call("FuncSetAttribute", function, _MAX_DYNAMIC_SHARED_BYTES, variant.shared_bytes)
    for name, tensor in symbols.items():
        address, size = ctypes.c_void_p(), ctypes.c_size_t()
        _call("ModuleGetGlobal_v2", ctypes.byref(address), ctypes.byref(size), module, name.encode())
        _call(
            "MemcpyDtoD_v2",
            address,
            ctypes.c_void_p(tensor.data_ptr()),
            ctypes.c_size_t(min(size.value, tensor.nbytes)),
        )
    values: list[Any] = [
        ctypes.c_void_p(own.data_ptr())
        if torch.is_tensor(own)
        else ctypes.create_string_buffer(own.tobytes(), 16)
        for own in arguments
    ]
    table = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))

    def launch(_kept_alive: object = values) -> None:
        stream = ctypes.c_void_p(torch.cuda.current_stream().cuda_stream)
        _call(
            "LaunchKernel", function, *variant.grid, *variant.block, variant.shared_bytes, stream, table, None
        )

    return launch
