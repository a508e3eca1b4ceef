"""Starts the fork server, or says why the installed torch and Triton cannot serve."""

import gc
import json
import os
import re
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Connection

from collectors.errors import RunError
from collectors.logs import configure_logging

TESTED_VERSIONS = ((3, 6), (3, 9))
"""The oldest and the newest Triton."""
_TESTED = " to ".join(".".join(map(str, version)) for version in TESTED_VERSIONS)


def main(argument: str) -> None:
    descriptor, version = int(argument), ""
    configure_logging()
    gc.disable()  # Importing makes many objects and no garbage, and forked children need not sift them.
    try:
        import triton

        version = triton.__version__
        if not TESTED_VERSIONS[0] <= tuple(map(int, re.findall(r"\d+", version)[:2])) <= TESTED_VERSIONS[1]:
            print(
                f"tuner: Triton {version} is untested. If anything fails, install a version from {_TESTED}."
            )
        # Every compile needs a hash of Triton's own files. It takes about as long as importing torch.
        with ThreadPoolExecutor(2) as threads:
            hashing = threads.submit(triton.runtime.cache.triton_key)
            if os.path.exists("/dev/nvidiactl"):  # Any failure comes again at the first launch.
                threads.submit(triton.backends.nvidia.driver.CudaUtils)  # It runs a C compiler.
            from collectors.process import server

            hashing.result()
    except Exception as error:
        cause = f"cannot work with torch and Triton {version}".strip()
        message = f"{cause} ({type(error).__name__}: {error}). Install torch, and a Triton from {_TESTED}."
        connection = Connection(descriptor)
        connection.recv_bytes()
        connection.send_bytes(json.dumps([RunError.__name__, [message]]).encode())
        while connection.poll(None) and os.read(descriptor, 4096):  # Until the parent has read it and left.
            pass
    else:
        gc.freeze()
        gc.enable()
        server.serve_requests(descriptor)
