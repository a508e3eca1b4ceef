"""Tells the failures of a script or a candidate, which are results, from our own bugs, which are raised."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from collectors.blame import is_foreign
from collectors.errors import DiskFault, InputError, NotCovered, RunError
from collectors.io.printable import printable
from collectors.records.outcomes import Status
from collectors.runtime.triton_api import OutOfResources
from perfmodel.emulation.tensor_memory import OutOfBounds

_VERDICTS = (torch.OutOfMemoryError, torch.AcceleratorError, InputError, RunError, OutOfBounds)
"""Errors that are never our bugs: a GPU reports a fault to the next call, and we raise the others."""
MAX_SUMMARY_CHARACTERS = 300


class CandidateFailed(RunError):
    """The failure of a configuration or a script, with the status that its trial gets."""

    def __init__(self, status: Status, cause: BaseException | str) -> None:
        super().__init__(cause if isinstance(cause, str) else summarise(cause))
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
        if isinstance(error, OutOfResources):
            status = Status.OUT_OF_RESOURCES
        raise CandidateFailed(status, error) from error


def is_our_bug(error: BaseException) -> bool:
    """Return whether an error came from our own code, and not from a script, a compiler or the GPU."""
    is_device_fault = re.match(r"(CUDA|HIP) (driver )?error", str(error))
    return not (is_foreign(error) or isinstance(error, _VERDICTS) or is_device_fault)


def summarise(error: BaseException) -> str:
    """Return an error in one line. Triton nests its errors, and the innermost has the cause."""
    while error.__cause__ and type(error).__module__.startswith("triton"):
        error = error.__cause__
    text = getattr(error, "error_message", None) or str(error)
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    fatal = [line for line in lines if line.startswith("ptxas") and "fatal" in line]
    return printable(": ".join([type(error).__name__, *(fatal or lines)[:1]]))[:MAX_SUMMARY_CHARACTERS]
