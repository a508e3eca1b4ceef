"""A configuration that was measured and checked, with the call that it is for."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from collectors.launch import Config


@dataclass(frozen=True)
class Winner:
    kernel: str
    site: str
    """See `collectors.runtime.call_key`."""
    signature: str
    scalars: str
    gpu: str
    device_name: str
    """As the driver gives it. Empty for a replay, whose winner was not checked here and is never served."""
    triton_version: str
    timing: str
    config: Config
    time_us: float
    baseline_us: float | None
    constants: Config
    """All of the kernel's, as the script launched it."""
    source: str
    """`file:line`."""
    source_digest: str
    """Of that whole file."""


def digest_of(source: str) -> str:
    """`source` is `file:line`. Empty if the file cannot be read."""
    try:
        return hashlib.sha256(Path(source.rpartition(":")[0]).read_bytes()).hexdigest()[:24]
    except OSError:
        return ""
