"""One launch of a CUDA or HIP kernel, with its arguments as tensors and numpy's numbers."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from collectors.backends.cuda import driver
from collectors.backends.cuda.rtc import compiler_for
from collectors.backends.cuda.source import SourceKernel, Variant, declaration, headers_of, names_in
from collectors.blame import foreign_code, our_code
from collectors.errors import NotCovered
from collectors.io.digests import text_digest
from collectors.records.call_key import CallKey
from collectors.records.config import Config
from collectors.records.sizes import Scaling
from collectors.runtime.arguments import TensorMap, tensors_in
from collectors.runtime.identify import shared_storage, traits

_latest = SimpleNamespace(handler=lambda call: None)
REFUSALS: dict[str, None] = {}
"""Why launches of this process were passed over."""


def intercept_kernels(handler: Callable[["CudaCall"], None]) -> None:
    """It sees each launch before it is made."""
    _latest.handler = handler


@contextmanager
def passing_over_uncovered() -> Iterator[None]:
    """So that the script goes on to its other launches."""
    try:
        yield
    except NotCovered as reason:
        REFUSALS[str(reason)] = None


def announce(kernel: SourceKernel, arguments: Sequence[Any], symbols: Mapping[str, Any]) -> None:
    """`symbols` are arrays that the host copies to the kernel's own variables."""
    call = CudaCall.of(kernel, arguments, symbols)
    with our_code:
        _latest.handler(call)


@dataclass(frozen=True)
class CudaCall:
    kernel: SourceKernel
    arguments: dict[str, Any]
    """The kernel's parameters in order, and then its symbols, each with an `@` in front."""
    scalings: tuple[Scaling, ...] = ()

    @staticmethod
    def of(kernel: SourceKernel, arguments: Sequence[Any], symbols: Mapping[str, Any]) -> "CudaCall":
        declared = declaration(kernel.variant(kernel.constants).source, kernel.name)
        named = dict(
            zip(names_in(declared and declared[2], len(arguments), "argument"), arguments, strict=True)
        )
        named |= {f"@{name}": value for name, value in symbols.items()}
        converted = {
            id(value): _converted(value, f"{name} of {kernel.name}") for name, value in named.items()
        }
        return CudaCall(kernel, {name: converted[id(value)] for name, value in named.items()})

    @cached_property
    def key(self) -> CallKey:
        own, named = self.kernel.variant(self.kernel.constants), self.arguments
        headers = list(headers_of(own.source, own.options).values())
        options = [option for option in own.options if not option.startswith("-I")]
        source = text_digest(repr((own.source, own.name, options, headers, own.block, own.shared_bytes)))
        integers = {name: int(value) for name, value in named.items() if isinstance(value, np.integer)}
        others = {name: repr(traits(value)) for name, value in named.items() if name not in integers}
        return CallKey(
            "cuda", source, others, integers, shared_storage(tensors_in(*named.values())), own.grid
        )

    def with_tensors(self, change: TensorMap) -> "CudaCall":
        changed = {id(own): change(own) for own in self.arguments.values() if torch.is_tensor(own)}
        return replace(
            self, arguments={name: changed.get(id(own), own) for name, own in self.arguments.items()}
        )

    def on_gpu(self) -> "CudaCall":
        """Kernel Tuner's arguments are on the host."""
        return self.with_tensors(lambda tensor: tensor.cuda())

    def variant(self, config: Config) -> Variant:
        """A value that `config` lacks is the script's own."""
        constants = self.kernel.constants
        values = {**constants, **config}
        with foreign_code:
            variant = self.kernel.variant(values)
        names = (own.constant for own in self.scalings)
        ratios = np.array([float(values[name]) / float(constants[name]) for name in names])[:, None]

        def scaled(sizes: Sequence[int], powers: Sequence[Sequence[int]]) -> tuple[int, ...]:
            factors = np.prod(ratios ** np.reshape(powers, (-1, len(sizes))), axis=0)
            return tuple(math.ceil(size * factor - 1e-6) for size, factor in zip(sizes, factors, strict=True))

        return replace(
            variant,
            grid=scaled(variant.grid, [own.grid for own in self.scalings]),
            block=scaled(variant.block, [own.block for own in self.scalings]),
            shared_bytes=scaled([variant.shared_bytes], [[own.shared] for own in self.scalings])[0],
        )

    def prepare(self, config: Config) -> tuple[Callable[[], None], Callable[[], None]]:
        """Like `Launcher.prepare`."""
        binary = compiler_for(driver.local_target()).compile(variant := self.variant(config))
        symbols = {name[1:]: value for name, value in self.arguments.items() if name.startswith("@")}
        parameters = [value for name, value in self.arguments.items() if not name.startswith("@")]
        return (launch := driver.launcher(binary, variant, parameters, symbols)), launch


def _converted(value: Any, what: str) -> Any:
    """A tensor on the same memory, with a dtype that can be compared, or a number as CuPy passes it."""
    if torch.is_tensor(value):
        return value
    if value is None or isinstance(value, bool | int | float | complex | np.number | np.bool_):
        return np.asarray(0 if value is None else value)[()]
    if not hasattr(value, "__dlpack__") or value.dtype.kind not in "biufc":
        raise NotCovered(
            f"the argument {what} is a {type(value).__name__}. Only arrays and numbers are covered."
        )
    signed = value.view(f"i{value.itemsize}") if value.dtype.kind == "u" and value.itemsize > 1 else value
    tensor = (
        torch.from_numpy(np.require(signed, requirements="W"))
        if isinstance(signed, np.ndarray)
        else torch.from_dlpack(signed)
    )
    return torch.view_as_real(tensor) if tensor.is_complex() else tensor
