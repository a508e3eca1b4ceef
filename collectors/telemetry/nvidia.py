"""NVML's readings."""

import time
from typing import Any

from collectors.telemetry.readings import Clock, Conditions, VendorTelemetry, ask, number


class NvmlTelemetry(VendorTelemetry):
    """An NVIDIA GPU, through the `pynvml` module. Raises if the device cannot be opened."""

    # nvmlClocksEventReasons: power cap, hardware slowdown, both thermal slowdowns and the power brake.
    _THROTTLE_REASONS = 0x04 | 0x08 | 0x20 | 0x40 | 0x80

    def __init__(
        self, nvml: Any, pci_bus_id: str | None = None, uuid: str | None = None, clock: Clock = time.monotonic
    ) -> None:
        super().__init__(clock)
        nvml.nvmlInit()
        self._nvml = nvml
        self._device = self._find(pci_bus_id, uuid)

    def _find(self, pci_bus_id: str | None, uuid: str | None) -> Any:
        nvml = self._nvml
        if uuid:
            # torch leaves out the prefix.
            name = uuid if uuid.startswith(("GPU-", "MIG-")) else f"GPU-{uuid}"
            if (device := ask(lambda: nvml.nvmlDeviceGetHandleByUUID(name))) is not None:
                return device
        if pci_bus_id and (device := ask(lambda: nvml.nvmlDeviceGetHandleByPciBusId(pci_bus_id))) is not None:
            return device
        if nvml.nvmlDeviceGetCount() != 1:
            raise LookupError("NVML cannot tell which GPU is meant.")
        return nvml.nvmlDeviceGetHandleByIndex(0)

    def driver_version(self) -> str:
        version = ask(lambda: self._nvml.nvmlSystemGetDriverVersion()) or ""
        return str(version)

    def _clock_mhz(self) -> float | None:
        return number(lambda: self._nvml.nvmlDeviceGetClockInfo(self._device, self._nvml.NVML_CLOCK_SM))

    def _throttled(self) -> bool:
        # Drivers before 535 have only the second name.
        reasons = ask(lambda: self._nvml.nvmlDeviceGetCurrentClocksEventReasons(self._device))
        if reasons is None:
            reasons = ask(lambda: self._nvml.nvmlDeviceGetCurrentClocksThrottleReasons(self._device))
        return bool((reasons or 0) & self._THROTTLE_REASONS)

    def _slow_conditions(self) -> Conditions:
        nvml, device = self._nvml, self._device
        # Entries are counted because their process ids mean nothing inside a container or virtual machine.
        compute = ask(lambda: nvml.nvmlDeviceGetComputeRunningProcesses(device)) or []
        graphics = ask(lambda: nvml.nvmlDeviceGetGraphicsRunningProcesses(device)) or []
        graphics_only = {graphic.pid for graphic in graphics} - {process.pid for process in compute}
        return Conditions(
            memory_clock_mhz=number(lambda: nvml.nvmlDeviceGetClockInfo(device, nvml.NVML_CLOCK_MEM)),
            temperature_c=number(lambda: nvml.nvmlDeviceGetTemperature(device, nvml.NVML_TEMPERATURE_GPU)),
            shared=len(compute) + len(graphics_only) > 1,
        )

    def _energy_j(self) -> float | None:
        return number(lambda: self._nvml.nvmlDeviceGetTotalEnergyConsumption(self._device) / 1e3)

    def _power_w(self) -> float | None:
        return number(lambda: self._nvml.nvmlDeviceGetPowerUsage(self._device) / 1e3)
