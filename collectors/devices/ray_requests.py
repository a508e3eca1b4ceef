"""Every request that a command makes of a worker on a Ray cluster. Each class names the type of its reply.

`collectors.devices.cluster` sends them, and `collectors.devices.ray_worker` answers. They travel as JSON, in
the form that `collectors.process.messages` defines. The requests that use a device mirror the methods of
`Device`, and each is sent with the `DeviceSpec` that says which device is meant.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from collectors.process.messages import Request
from collectors.records.config import Config
from collectors.records.machine import Machine
from collectors.records.outcomes import Measurement
from perfmodel.equivalence.inputs import Challenge


@dataclass(frozen=True)
class DescribeNode(Request[Machine]):
    """Describe the worker's machine: its GPU, and the installed versions. No device is needed."""


@dataclass(frozen=True)
class OpenDevice(Request[int]):
    """Open the device ahead of its first use. The reply is the worker's process id."""


@dataclass(frozen=True)
class MeasureOnDevice(Request[Measurement]):
    """Check a configuration's output, and time it."""

    config: Config


@dataclass(frozen=True)
class ConfirmOnDevice(Request[Measurement]):
    """Check one of the best configurations many times over, and on the made-up inputs of a challenge."""

    config: Config
    challenge: Challenge | None = None


@dataclass(frozen=True)
class CompareOnDevice(Request[list[list[Measurement]] | None]):
    """Time working configurations again. The reply has each one's rounds, or is None for a table."""

    configs: Sequence[Config]


@dataclass(frozen=True)
class CloseDevice(Request[None]):
    """Close whichever device is open."""


RayRequest = DescribeNode | OpenDevice | MeasureOnDevice | ConfirmOnDevice | CompareOnDevice | CloseDevice
