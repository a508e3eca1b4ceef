"""The backends, for a child process that runs a user's script."""

from collectors.backends.backend import Backend, CallHandler
from collectors.backends.cuda.backend import CudaBackend
from collectors.backends.host.backend import HostBackend
from collectors.backends.triton.backend import TritonBackend
from collectors.records.launch import Launch

BACKENDS: dict[str, Backend] = {"triton": TritonBackend(), "cuda": CudaBackend(), "host": HostBackend()}
"""By the name that a launch's details give. A capture lists its launches in this order."""


def backend_of(launch: Launch) -> Backend:
    return BACKENDS[launch.details.backend]


def intercept_calls(handler: CallHandler) -> None:
    """Show `handler` each call of every backend from now on, before it is made."""
    for backend in BACKENDS.values():
        backend.intercept(handler)
