"""Starts the first fork server, or tells the command why the installed torch and Triton cannot serve."""

import gc
import json
import os
import warnings
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Connection
from types import ModuleType

from packaging.version import Version

from collectors.errors import RunError
from collectors.logs import configure_logging

OLDEST_TRITON = Version("3.6")
NEWEST_TRITON = Version("3.9")
"""The ends of the range that is tested."""
_TESTED = f"{OLDEST_TRITON} to {NEWEST_TRITON}"
_NO_TRITON = (
    "Triton is not installed. Run `pip install triton`, or `uv pip install triton`. "
    "On ROCm, install the Triton of the index that your torch came from."
)
"""A CPU build of torch brings no Triton, and uv does not run the build hook with which we require one."""


def is_tested_triton(version: str) -> bool:
    """Return whether a version of Triton, whatever its patch level or its build, is in the tested range."""
    return OLDEST_TRITON.release <= Version(version).release[:2] <= NEWEST_TRITON.release


def main(argument: str) -> None:
    """Serve on the socket whose file descriptor is the argument."""
    descriptor = int(argument)
    version = ""
    configure_logging()
    warnings.filterwarnings("ignore", "TRITON_DEFAULT_FP_FUSION")  # Each of our compilers would repeat it.
    gc.disable()  # Importing makes many objects and no garbage, and forked children need not sift them.
    try:
        import triton

        version = triton.__version__
        if not is_tested_triton(version):
            print(
                f"tuner: Triton {version} is untested. If anything fails, install a version from {_TESTED}."
            )
        fork_server = _import_fork_server(triton)
    except Exception as error:
        _refuse(descriptor, _import_failure(error, version))
        return
    gc.freeze()
    gc.enable()
    fork_server.serve(descriptor)


def _import_failure(error: Exception, triton_version: str) -> str:
    """Say why torch and Triton cannot be used, and what to install."""
    if isinstance(error, ModuleNotFoundError) and error.name == "triton":
        return _NO_TRITON
    cause = f"cannot work with torch and Triton {triton_version}".strip()
    return f"{cause} ({type(error).__name__}: {error}). Install torch, and a Triton from {_TESTED}."


def _import_fork_server(triton: ModuleType) -> ModuleType:
    """Import torch and the roles, while other threads do what Triton's first compile and launch would."""
    with ThreadPoolExecutor(2) as threads:
        hashing = threads.submit(triton.runtime.cache.triton_key)  # It takes as long as importing torch.
        if os.path.exists("/dev/nvidiactl"):  # It runs a C compiler. Any failure comes again at a launch.
            threads.submit(triton.backends.nvidia.driver.CudaUtils)
        from collectors.roles import fork_server

        fork_server.import_common_roles()
        hashing.result()
    return fork_server


def _refuse(descriptor: int, message: str) -> None:
    """Answer the first request with an error, and wait until the parent has read that and left."""
    connection = Connection(descriptor)
    connection.recv_bytes()
    connection.send_bytes(json.dumps([RunError.__name__, [message]]).encode())
    while connection.poll(None) and os.read(descriptor, 4096):
        pass
