"""NVML's readings."""

import time
from typing import Any

from collectors.records.outcomes import Conditions
from collectors.telemetry.readings import Clock, VendorTelemetry


class NvmlTelemetry(VendorTelemetry):
    """An NVIDIA GPU, through the `pynvml` module. Raises if the device cannot be opened."""

    # nvmlClocksEventReasons: power cap, hardware slowdown, both thermal slowdowns and the power brake.
    _THROTTLE_REASONS = 0x04 | 0x08 | 0x20 | 0x40 | 0x80

    def __init__(
        self, nvml: Any, pci_bus_id: str | None = None, uuid: str | None = None, clock: Clock = time.monotonic
    ) -> None:
        super().__init__(nvml, clock)
        nvml.nvmlInit()
        self._nvml = nvml
        self._device = self._find(pci_bus_id, uuid)

    def _find(self, pci_bus_id: str | None, uuid: str | None) -> Any:
        nvml, device = self._nvml, None
        if uuid:
            name = uuid if uuid.startswith(("GPU-", "MIG-")) else f"GPU-{uuid}"  # torch omits the prefix.
            device = self._query(lambda: nvml.nvmlDeviceGetHandleByUUID(name))
        if device is None and pci_bus_id:
            device = self._query(lambda: nvml.nvmlDeviceGetHandleByPciBusId(pci_bus_id))
        if device is not None:
            return device
        if nvml.nvmlDeviceGetCount() != 1:
            raise LookupError("NVML cannot tell which GPU is meant.")
        return nvml.nvmlDeviceGetHandleByIndex(0)

    def driver_version(self) -> str:
        return str(self._query(lambda: self._nvml.nvmlSystemGetDriverVersion()) or "")

    def _clock_mhz(self) -> float | None:
        return self._number(lambda: self._nvml.nvmlDeviceGetClockInfo(self._device, self._nvml.NVML_CLOCK_SM))

    def _throttled(self) -> bool:
        # Drivers before 535 have only the second name.
        reasons = self._query(lambda: self._nvml.nvmlDeviceGetCurrentClocksEventReasons(self._device))
        if reasons is None:
            reasons = self._query(lambda: self._nvml.nvmlDeviceGetCurrentClocksThrottleReasons(self._device))
        return bool((reasons or 0) & self._THROTTLE_REASONS)

    def _slow_conditions(self) -> Conditions:
        nvml, device = self._nvml, self._device
        # Entries are counted because their process ids mean nothing inside a container or virtual machine.
        compute = self._query(lambda: nvml.nvmlDeviceGetComputeRunningProcesses(device)) or []
        graphics = self._query(lambda: nvml.nvmlDeviceGetGraphicsRunningProcesses(device)) or []
        graphics_only = {process.pid for process in graphics} - {process.pid for process in compute}
        memory_mhz = self._number(lambda: nvml.nvmlDeviceGetClockInfo(device, nvml.NVML_CLOCK_MEM))
        celsius = self._number(lambda: nvml.nvmlDeviceGetTemperature(device, nvml.NVML_TEMPERATURE_GPU))
        shared = len(compute) + len(graphics_only) > 1
        return Conditions(memory_clock_mhz=memory_mhz, temperature_c=celsius, shared=shared)

    def _energy_j(self) -> float | None:
        return self._number(lambda: self._nvml.nvmlDeviceGetTotalEnergyConsumption(self._device), 1e3)

    def _power_w(self) -> float | None:
        return self._number(lambda: self._nvml.nvmlDeviceGetPowerUsage(self._device), 1e3)
