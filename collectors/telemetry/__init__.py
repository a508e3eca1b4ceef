"""A GPU's clocks, temperature and power, as its vendor's management library reports them."""

import importlib

from collectors.telemetry.amd import AmdSmiTelemetry
from collectors.telemetry.nvidia import NvmlTelemetry
from collectors.telemetry.readings import Conditions, NoTelemetry, Telemetry, ask

__all__ = ["Conditions", "Telemetry", "open_telemetry"]


def open_telemetry(vendor: str, pci_bus_id: str | None = None, uuid: str | None = None) -> Telemetry:
    """Open the GPU with this address (as in `0000:3b:00.0`) or UUID, or else the machine's only one.

    Never raises: with no library or no such device, the result knows nothing.
    """
    opened: Telemetry | None = None
    if vendor == "nvidia":
        opened = ask(lambda: NvmlTelemetry(importlib.import_module("pynvml"), pci_bus_id, uuid))
    elif vendor == "amd":
        opened = ask(lambda: AmdSmiTelemetry(importlib.import_module("amdsmi"), pci_bus_id))
    return opened or NoTelemetry()
