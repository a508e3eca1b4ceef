"""A GPU's clocks, temperature and power, as its vendor's management library reports them."""

import importlib
import logging

from collectors.telemetry.amd import AmdSmiTelemetry
from collectors.telemetry.nvidia import NvmlTelemetry
from collectors.telemetry.readings import NoTelemetry, Telemetry, expected_errors

__all__ = ["Telemetry", "open_telemetry"]


def open_telemetry(vendor: str, pci_bus_id: str | None = None, uuid: str | None = None) -> Telemetry:
    """Open the GPU with this address (as in `0000:3b:00.0`) or UUID, or else the machine's only one.

    With no working library or no such device, every reading of the result is unknown.
    """
    library = None
    try:
        if vendor == "nvidia":
            return NvmlTelemetry(library := importlib.import_module("pynvml"), pci_bus_id, uuid)
        if vendor == "amd":
            return AmdSmiTelemetry(library := importlib.import_module("amdsmi"), pci_bus_id)
    except expected_errors(library) as error:
        logging.getLogger(__name__).debug("no %s telemetry: %r", vendor, error)
    return NoTelemetry()
