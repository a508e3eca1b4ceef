"""One launch of a CUDA or HIP kernel, and the way in which such launches are announced.

CuPy, Kernel Tuner and problem files each describe a kernel as a `SourceKernel`, and call `announce`.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch

from collectors.backends.backend import LiveCall, PreparedLaunch
from collectors.backends.cuda import driver
from collectors.backends.cuda.call_key import (
    NUMBERS,
    SYMBOL,
    as_number,
    key_of,
    parameter_names,
    source_digest,
)
from collectors.backends.cuda.rtc import compiler_for
from collectors.backends.cuda.source import SourceKernel, Variant
from collectors.blame import our_code
from collectors.errors import NotCovered
from collectors.records.call_key import CallKey
from collectors.records.config import Config
from collectors.records.sizes import Scaling
from collectors.runtime.arguments import Tensor, TensorMap
from perfmodel.workload import Footprint


@dataclass(frozen=True)
class CudaCall(LiveCall):
    """A kernel's source with the arguments of one launch, as tensors and numpy's numbers."""

    kernel: SourceKernel
    arguments: dict[str, Any]
    """The kernel's parameters in order, and then its symbols, each with an `@` in front."""
    call_key: CallKey
    scalings: tuple[Scaling, ...] = ()

    @staticmethod
    def of(kernel: SourceKernel, arguments: Sequence[Any], symbols: Mapping[str, Any]) -> "CudaCall":
        """Make a call from a script's arrays and numbers. Raises NotCovered for any other argument."""
        variant = kernel.variant(kernel.constants)
        given = dict(zip(parameter_names(variant, len(arguments)), arguments, strict=True))
        given |= {f"{SYMBOL}{name}": value for name, value in symbols.items()}
        key = key_of(source_digest(variant), variant.grid, given, kernel.name)
        converted = {id(value): _converted(value) for value in given.values()}  # Once, if it is given twice.
        return CudaCall(kernel, {name: converted[id(value)] for name, value in given.items()}, key)

    @property
    def name(self) -> str:
        return self.kernel.name

    @property
    def parameters(self) -> dict[str, Any]:
        """The arguments that are passed to the kernel."""
        return {name: value for name, value in self.arguments.items() if not name.startswith(SYMBOL)}

    @property
    def symbols(self) -> dict[str, Tensor]:
        """The tensors that are copied to the kernel's own variables, by the names of those."""
        return {name[1:]: value for name, value in self.arguments.items() if name.startswith(SYMBOL)}

    def key(self) -> CallKey:
        return self.call_key

    def with_tensors(self, change: TensorMap) -> "CudaCall":
        changed = {id(value): change(value) for value in self.arguments.values() if torch.is_tensor(value)}
        arguments = {name: changed.get(id(value), value) for name, value in self.arguments.items()}
        return replace(self, arguments=arguments)

    def variant(self, config: Config) -> Variant:
        return self.kernel.scaled_variant(config, self.scalings)

    def prepare(self, config: Config) -> PreparedLaunch:
        variant = self.variant(config)
        binary = compiler_for(driver.local_target()).compile(variant)
        launch = driver.launcher(binary, variant, list(self.parameters.values()), self.symbols)
        return PreparedLaunch(first=launch, again=launch)

    def for_measuring(self, footprint: Footprint | None) -> tuple["CudaCall", Footprint | None]:
        """Have no output poisoned if the script has a check, which reads what a kernel leaves unwritten."""
        return self, None if self.kernel.fault_of else footprint

    @property
    def judges_results(self) -> bool:
        return self.kernel.verifies

    def script_fault(self) -> str | None:
        return self.kernel.fault_of(list(self.arguments.values())) if self.kernel.fault_of else None


def _converted(value: Any) -> Any:
    """Return a tensor on an array's memory, with a dtype that can be compared, or a number as numpy's."""
    if torch.is_tensor(value):
        return value
    if isinstance(value, NUMBERS):
        return as_number(value)
    if value.dtype.kind == "u" and value.itemsize > 1:  # Torch has few operators for these.
        value = value.view(f"i{value.itemsize}")
    if isinstance(value, np.ndarray):
        tensor = torch.from_numpy(np.require(value, requirements="W"))
    else:
        tensor = torch.from_dlpack(value)
    return torch.view_as_real(tensor) if tensor.is_complex() else tensor


@dataclass
class _Interception:
    handler: Callable[[CudaCall], object] = lambda call: None
    refusals: dict[str, None] = field(default_factory=dict)


_interception = _Interception()


def intercept_kernels(handler: Callable[[CudaCall], object]) -> None:
    """Show `handler` each launch from now on, before it is made."""
    _interception.handler = handler


def announce(kernel: SourceKernel, arguments: Sequence[Any], symbols: Mapping[str, Any]) -> None:
    """Show the handler a launch. `symbols` are arrays that the host copies to the kernel's own variables."""
    call = CudaCall.of(kernel, arguments, symbols)
    with our_code:
        _interception.handler(call)


@contextmanager
def passing_over_uncovered() -> Iterator[None]:
    """Record an unsupported launch and skip it, so that the script continues."""
    try:
        yield
    except NotCovered as reason:
        _interception.refusals[str(reason)] = None


def refusals() -> list[str]:
    """Return why launches of this process were passed over."""
    return list(_interception.refusals)
