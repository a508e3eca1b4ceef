"""amdsmi's readings. They have never been taken on real hardware."""

import math
import time
from typing import Any

from collectors.records.outcomes import Conditions
from collectors.telemetry.readings import Clock, VendorTelemetry


class AmdSmiTelemetry(VendorTelemetry):
    """An AMD GPU, through the `amdsmi` module. Raises if the device cannot be opened.

    It is found by its bus address alone, because HIP and amdsmi give one GPU different UUIDs.
    """

    _RESIDENCIES = tuple(
        f"{limit}_residency_acc" for limit in ("ppt", "prochot", "socket_thm", "vr_thm", "hbm_thm")
    )

    def __init__(self, smi: Any, pci_bus_id: str | None = None, clock: Clock = time.monotonic) -> None:
        super().__init__(smi, clock)
        smi.amdsmi_init()
        self._smi = smi
        self._device = self._find(pci_bus_id)
        self._residency = math.inf

    def _find(self, pci_bus_id: str | None) -> Any:
        devices = self._smi.amdsmi_get_processor_handles()
        if len(devices) == 1:
            return devices[0]
        for device in devices:
            address = self._smi.amdsmi_get_gpu_device_bdf(device)
            if pci_bus_id and _bus_address(address) == _bus_address(pci_bus_id):
                return device
        raise LookupError("amdsmi cannot tell which GPU is meant.")

    def driver_version(self) -> str:
        version = self._query(lambda: self._smi.amdsmi_get_gpu_driver_info(self._device)["driver_version"])
        return "" if version in (None, "N/A") else str(version)

    def _domain_mhz(self, domain: str) -> float | None:
        smi = self._smi
        return self._number(lambda: smi.amdsmi_get_clock_info(self._device, smi.AmdSmiClkType[domain])["clk"])

    def _clock_mhz(self) -> float | None:
        return self._domain_mhz("GFX")

    def _throttled(self) -> bool:
        """From MI300 on there is no status, only time spent at each limit, which rises between calls."""
        metrics = self._query(lambda: self._smi.amdsmi_get_gpu_metrics_info(self._device)) or {}
        counts = [count for name in self._RESIDENCIES if isinstance(count := metrics.get(name), int)]
        before, self._residency = self._residency, sum(counts) if counts else math.inf
        return bool(self._number(lambda: metrics["throttle_status"])) or sum(counts) > before

    def _temperature_c(self, sensor: str) -> float | None:
        smi = self._smi
        return self._number(
            lambda: smi.amdsmi_get_temp_metric(
                self._device, smi.AmdSmiTemperatureType[sensor], smi.AmdSmiTemperatureMetric["CURRENT"]
            )
        )

    def _slow_conditions(self) -> Conditions:
        processes = self._query(lambda: self._smi.amdsmi_get_gpu_process_list(self._device)) or []
        return Conditions(
            memory_clock_mhz=self._domain_mhz("MEM"),
            temperature_c=self._temperature_c("HOTSPOT") or self._temperature_c("EDGE"),
            shared=len(processes) > 1,
        )

    def _energy_j(self) -> float | None:
        count = self._query(lambda: self._smi.amdsmi_get_energy_count(self._device)) or {}
        # Older releases call the accumulator "power". The resolution is in microjoules.
        ticks = self._number(lambda: count.get("energy_accumulator", count.get("power")))
        tick_uj = self._number(lambda: count["counter_resolution"])
        return None if ticks is None or tick_uj is None else ticks * tick_uj / 1e6

    def _power_w(self) -> float | None:
        power = self._query(lambda: self._smi.amdsmi_get_power_info(self._device)) or {}
        current_w = self._number(lambda: power["current_socket_power"])
        return current_w or self._number(lambda: power["average_socket_power"])


def _bus_address(text: str) -> list[int]:
    """Domain, bus and device as numbers, since libraries pad them differently."""
    return [int(part, 16) for part in text.partition(".")[0].split(":")]
