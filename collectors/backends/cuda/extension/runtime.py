"""Does for one extension's host code what CUDA's runtime would. `host_runtime.h` calls these methods.

Each launch is announced. On a real GPU it is then made, from the same source, as NVRTC compiles it.
"""

import re
import sys
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any, NoReturn

import numpy as np
import torch

from collectors.backends.cuda import driver
from collectors.backends.cuda.call import CudaCall, announce
from collectors.backends.cuda.cupy_source import source_kernel, source_obstacle
from collectors.backends.cuda.extension.device_source import device_source
from collectors.backends.cuda.extension.pointers import SeenTensors
from collectors.backends.cuda.rtc import CompileError, compiler_for
from collectors.backends.cuda.source import Variant, plain_name
from collectors.blame import our_code
from collectors.errors import NotCovered
from collectors.fake_gpu.fake_cuda import is_gpu_faked
from collectors.runtime.arguments import Tensor

_LIBRARY_NAMES = re.compile(
    r"\b(?:cuda[A-Z]|cu[A-Z]|cub|thrust|c10|C10_|at::|torch::|std::|nvcuda|gpuAtomic|[A-Z]+_[A-Z]+\b)"
    r'|namespace "|not found|No such file|/include/|overloaded function'
)
"""What a compiler's error names if the cause may be a header that we leave out."""


def is_our_limit(error: CompileError) -> bool:
    """Return whether a source that we could not compile may still compile with nvcc."""
    return bool(_LIBRARY_NAMES.search(str(error)))


class ExtensionRuntime:
    """The device code of one extension, with the memory and the variables that its host code has set."""

    def __init__(self, name: str, cuda_source: str, options: tuple[str, ...], file: str) -> None:
        """`options` are NVRTC's, and `file` is where the source is said to be."""
        self.seen = SeenTensors()
        self._name = name
        self._options = options
        self._file = file
        self._source_of = cache(lambda kernel: device_source(cuda_source, kernel))
        self._allocations: dict[int, Tensor] = {}
        self._symbols: dict[str, Tensor] = {}
        self._covered_variants: set[Variant] = set()

    def refuse(self, what_it_does: str) -> NoReturn:
        raise NotCovered(f"the extension {self._name} {what_it_does}, which is not covered.")

    def launch(
        self,
        signature: str,
        template_count: int,
        grid: tuple[int, ...],
        block: tuple[int, ...],
        shared_bytes: int,
        described: Sequence[tuple[str, bytes]],
    ) -> None:
        """Make a launch. `signature` is the compiler's text for the stub, and `described` its arguments."""
        name = _kernel_name(signature, template_count)
        variant = Variant(self._source_of(name), name, self._options, grid, block, shared_bytes)
        arguments = [self._argument(name, kind, content) for kind, content in described]
        with our_code:
            self._refuse_unless_compiled(variant.without_grid())
        kernel = source_kernel(variant, self._file)
        kernel = replace(kernel, serving_obstacle="a torch extension is compiled by its own program")
        announce(kernel, arguments, self._symbols)
        if not is_gpu_faked():
            CudaCall.of(kernel, arguments, self._symbols).prepare({}).first()

    def _refuse_unless_compiled(self, variant: Variant) -> None:
        """Refuse a kernel that only nvcc may run rightly. An error of the source's own is reported later."""
        if variant in self._covered_variants:
            return
        if source_obstacle(variant) and not is_gpu_faked():
            self.refuse("has a variable that its kernels share")
        try:
            compiler_for(driver.local_target()).compile(variant)
        except CompileError as error:
            if is_our_limit(error) or not is_gpu_faked():
                self.refuse(f"needs more than NVRTC has ({error})")
        self._covered_variants.add(variant)

    def _argument(self, kernel: str, kind: str, content: bytes) -> Any:
        """Return an argument as a tensor, or as one of numpy's numbers."""
        if kind == "V":
            self.refuse(f"passes a struct to {plain_name(kernel)}")
        if kind != "P":
            return np.frombuffer(content, f"{kind}{len(content)}")[0]
        address = int.from_bytes(content, sys.byteorder)
        if not address:
            return np.int64(0)
        tensor = self.seen.tensor_at(address)
        if tensor is None:
            self.refuse(f"gives {plain_name(kernel)} a pointer that is no tensor's")
        return tensor

    def allocate(self, size_bytes: int) -> int:
        memory = torch.empty(size_bytes, dtype=torch.uint8, device="cuda")
        self.seen.note([memory])
        self._allocations[memory.data_ptr()] = memory
        return int(memory.data_ptr())

    def free(self, address: int) -> None:
        self._allocations.pop(address, None)

    def copy(self, destination: int, source: int, size_bytes: int) -> None:
        if not size_bytes:
            return
        copied = self.seen.bytes_at(source, size_bytes)
        if self.seen.tensor_at(destination) is None:
            copied[0].item()  # So that a check with no GPU sees the host read these values.
        self.seen.bytes_at(destination, size_bytes).copy_(copied)

    def fill(self, address: int, value: int, size_bytes: int) -> None:
        if size_bytes:
            self.seen.bytes_at(address, size_bytes).fill_(value % 256)

    def set_symbol(self, name: str, source: int, size_bytes: int, offset_bytes: int) -> None:
        if offset_bytes:
            self.refuse(f"sets a part of `{name}`")
        self._symbols[name] = self.seen.bytes_at(source, size_bytes).to("cuda", copy=True)


def _kernel_name(signature: str, template_count: int) -> str:
    """Turn `void ns::k(tuner::Launch, T*) [with T = float; int N = 4]` into `ns::k<float, 4>`."""
    heading = signature.partition("(tuner::Launch")[0]
    name = heading.rpartition("void ")[2].replace("{anonymous}::", "")
    if not template_count:
        return name
    bindings = signature.partition("[with ")[2].removesuffix("]").split("; ")
    values = [binding.partition(" = ")[2] for binding in bindings[:template_count]]
    return f"{name}<{', '.join(values)}>".replace("{anonymous}::", "")
