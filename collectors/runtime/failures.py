"""Tells the failures of a script or a candidate, which are results, from our own bugs, which are raised."""

import logging
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from collectors.errors import DiskFault, InputError, NotCovered, RunError
from collectors.launch import Status
from collectors.runtime.triton_api import OutOfResources

_PACKAGE = Path(__file__).parents[1]
_FOLDERS = (
    "runtime",
    "compile",
    "measure",
    "disasm",
    "process",
    "capture/record",
    "cuda/builder",
    "cuda/driver",
)
_OUR_CODE = (str(_PACKAGE.with_name("perfmodel")), *(str(_PACKAGE / folder) for folder in _FOLDERS))
"""Not the modules that only pass on a script's own calls of torch."""


class CandidateFailed(RunError):
    def __init__(self, status: Status, cause: BaseException) -> None:
        super().__init__(summarise(cause))
        self.status = status


@contextmanager
def failing_as(status: Status) -> Iterator[None]:
    """Raise CandidateFailed for whatever Triton, the driver or the script's own code raises in the block."""
    try:
        yield
    except Exception as error:
        if isinstance(error, DiskFault | NotCovered | CandidateFailed) or is_our_bug(error):
            raise
        logging.getLogger(__name__).debug("a candidate failed as %s", status, exc_info=True)
        raise CandidateFailed(
            Status.OUT_OF_RESOURCES if isinstance(error, OutOfResources) else status, error
        ) from error


def is_our_bug(error: BaseException) -> bool:
    """Whether our own code raised it. The C++ of torch and Triton has no frames, and raises RuntimeError."""
    file = traceback.extract_tb(error.__traceback__)[-1].filename
    return file.startswith(_OUR_CODE) and not isinstance(error, RuntimeError | InputError)


def summarise(error: BaseException) -> str:
    """An error in one line. Triton nests its errors, and the innermost has the cause."""
    while error.__cause__ and type(error).__module__.startswith("triton"):
        error = error.__cause__
    text = getattr(error, "error_message", None) or str(error)
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    fatal = [line for line in lines if line.startswith("ptxas") and "fatal" in line]
    return ": ".join([type(error).__name__, *(fatal or lines)[:1]])[:300]
