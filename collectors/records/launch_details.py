"""The part of a `Launch` that only one backend fills in: for a Triton kernel, a host function or CUDA.

These are msgspec's tagged structs, so that JSON says which of the three it holds.
"""

from typing import ClassVar

from msgspec import Struct

from collectors.records.marks import Caller, MarkedFunction
from collectors.records.sizes import GridTerm, Scaling, Sizes


class _Details(Struct, frozen=True, tag=True):
    """The details that code outside a backend may read. A backend with no such thing leaves it empty."""

    backend: ClassVar[str]
    """The name of the backend, as `backend_of_kind` gives it."""
    wraps_kernels: ClassVar[bool] = False
    """Whether the call makes launches of kernels, which are captured too."""

    @property
    def backend_options(self) -> tuple[str, ...]:
        """The integer options that the target's compiler takes, beside `num_warps` and `num_stages`."""
        return ()

    @property
    def dropped_options(self) -> tuple[str, ...]:
        """The compiler options that `torch.compile` would not pass on if they were served."""
        return ()

    @property
    def can_be_transformed(self) -> bool:
        """Whether passes may change the kernel's code."""
        return False

    @property
    def caller(self) -> Caller | None:
        """The Python function and the line that make the launch."""
        return None

    @property
    def parameters(self) -> tuple[str, ...]:
        """The names of the kernel's parameters in order, which say what a caller passes by position."""
        return ()

    @property
    def grid_inputs(self) -> Sizes:
        """The numbers that the host may have computed its grid from. Empty if no other grid can be served."""
        return {}

    @property
    def grid_terms(self) -> tuple[GridTerm, ...]:
        """How a grid that the host computed follows the block sizes."""
        return ()

    @property
    def scalings(self) -> tuple[Scaling, ...]:
        """How a grid, a block and dynamic shared memory follow the constants in a source."""
        return ()

    @property
    def marked(self) -> MarkedFunction | None:
        """The marks that make a function ask for its values, if it does not use `tuner.param`."""
        return None

    @property
    def inner(self) -> tuple[str, ...]:
        """The call digests of the launches that are made inside this one."""
        return ()

    @property
    def counters(self) -> tuple[str, ...]:
        """A host function's integer arguments that are mere data, so that they may have any value."""
        return ()


class TritonDetails(_Details, frozen=True):
    """The details of a launch of a Triton kernel."""

    backend: ClassVar[str] = "triton"

    explicit_layouts: bool = False
    """Whether the kernel is written in Gluon, whose source fixes how tiles are spread over warps."""
    in_host: bool = False
    """Whether the kernel is first launched inside a host function that is tuned whole."""
    can_be_transformed: bool = True
    backend_options: tuple[str, ...] = ()
    dropped_options: tuple[str, ...] = ()
    caller: Caller | None = None
    parameters: tuple[str, ...] = ()
    grid_inputs: Sizes = {}
    grid_terms: tuple[GridTerm, ...] = ()


class HostDetails(_Details, frozen=True):
    """The details of a call of a host function."""

    backend: ClassVar[str] = "host"
    wraps_kernels: ClassVar[bool] = True

    marked: MarkedFunction | None = None
    inner: tuple[str, ...] = ()
    counters: tuple[str, ...] = ()


class CudaDetails(_Details, frozen=True):
    """The details of a launch of a CUDA or HIP kernel."""

    backend: ClassVar[str] = "cuda"

    verifies: bool = False
    """Whether the script has a function that says which results are right."""
    constraints: tuple[str, ...] = ()
    """The conditions that the declared choices must meet."""
    grid_inputs: Sizes = {}
    """The integer arguments, by which serving tells a call that cannot be this one."""
    scalings: tuple[Scaling, ...] = ()


LaunchDetails = TritonDetails | HostDetails | CudaDetails


def backend_of_kind(kind: str) -> str:
    """Return the name of the backend for a `CallKey.kind`. Triton has three kinds, and the others one."""
    if kind in (HostDetails.backend, CudaDetails.backend):
        return kind
    return TritonDetails.backend
