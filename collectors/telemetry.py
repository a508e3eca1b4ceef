"""A GPU's clocks, temperature and power, as its vendor's management library reports them."""

import importlib
import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any, TypeVar

Clock = Callable[[], float]
Answer = TypeVar("Answer")

SLOW_QUERY_LIFETIME_S = 0.5
# Energy counters step every 20 to 100 ms. One that rests for this long is not counting.
COUNTER_PATIENCE_S = 0.3


@dataclass(frozen=True)
class Conditions:
    """The state of a GPU. What the library does not report is None or False.

    `throttled` is a power cap, or a thermal or hardware slowdown. Idling is not throttling.
    `shared` means that more than one process has a context on the GPU, and the caller is taken to be one.
    """

    clock_mhz: float | None = None
    memory_clock_mhz: float | None = None
    temperature_c: float | None = None
    throttled: bool = False
    shared: bool = False


class Telemetry(ABC):
    """Reads one GPU and changes nothing on it. A query that fails is unknown, and never raises."""

    @abstractmethod
    def conditions(self) -> Conditions:
        """Cheap enough to call between launches: only the clock and throttling are read every time."""

    @abstractmethod
    def driver_version(self) -> str:
        """The version of the kernel driver, or "" if it is unknown."""

    @abstractmethod
    def mean_power_w(
        self, keep_busy: Callable[[], None], settle_s: float = 0.15, window_s: float = 0.25
    ) -> float | None:
        """Call `keep_busy` for `settle_s`, then for at least `window_s`, and return the power in that window.

        Each call should give the GPU a few milliseconds of work. Its exceptions pass through, and work
        that it has queued may still be running on return.
        """


class NoTelemetry(Telemetry):
    """Stands in where there is no library or no device."""

    def conditions(self) -> Conditions:
        return Conditions()

    def driver_version(self) -> str:
        return ""

    def mean_power_w(
        self, keep_busy: Callable[[], None], settle_s: float = 0.15, window_s: float = 0.25
    ) -> float | None:
        return None


class _VendorTelemetry(Telemetry):
    """Caching and power measurement, over the readings that each vendor supplies."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._slow = Conditions()
        self._slow_expires_s = -math.inf

    @abstractmethod
    def _clock_mhz(self) -> float | None: ...

    @abstractmethod
    def _throttled(self) -> bool: ...

    @abstractmethod
    def _slow_conditions(self) -> Conditions:
        """The memory clock, the temperature and sharing."""

    @abstractmethod
    def _energy_j(self) -> float | None: ...

    @abstractmethod
    def _power_w(self) -> float | None: ...

    def conditions(self) -> Conditions:
        if self._clock() >= self._slow_expires_s:
            self._slow = self._slow_conditions()
            self._slow_expires_s = self._clock() + SLOW_QUERY_LIFETIME_S
        return replace(self._slow, clock_mhz=self._clock_mhz(), throttled=self._throttled())

    def mean_power_w(
        self, keep_busy: Callable[[], None], settle_s: float = 0.15, window_s: float = 0.25
    ) -> float | None:
        if self._energy_j() is None and self._power_w() is None:
            return None
        settled_s = self._clock() + settle_s
        while self._clock() < settled_s:
            keep_busy()
        counted_w = self._counted_power_w(keep_busy, window_s)
        return self._sampled_power_w(keep_busy, window_s) if counted_w is None else counted_w

    def _counted_power_w(self, keep_busy: Callable[[], None], window_s: float) -> float | None:
        """Measure from one step of the counter to a later one, since between steps its value is stale."""
        first = self._next_step(keep_busy, self._energy_j())
        if first is None:
            return None
        start_s, start_j = first
        energy_j = start_j
        while step := self._next_step(keep_busy, energy_j):
            time_s, energy_j = step
            if time_s > start_s + window_s:
                return (energy_j - start_j) / (time_s - start_s)
        return None

    def _next_step(self, keep_busy: Callable[[], None], from_j: float | None) -> tuple[float, float] | None:
        """The time and energy at the counter's next rise. None if it is absent, stuck or has been reset."""
        if from_j is None:
            return None
        deadline_s = self._clock() + COUNTER_PATIENCE_S
        while self._clock() < deadline_s:
            keep_busy()
            energy_j = self._energy_j()
            if energy_j is None or energy_j < from_j:
                return None
            if energy_j > from_j:
                return self._clock(), energy_j
        return None

    def _sampled_power_w(self, keep_busy: Callable[[], None], window_s: float) -> float | None:
        end_s = self._clock() + window_s
        samples_w: list[float | None] = []
        while not samples_w or self._clock() < end_s:
            keep_busy()
            samples_w.append(self._power_w())
        known_w = [sample for sample in samples_w if sample is not None]
        return fmean(known_w) if known_w else None


class NvmlTelemetry(_VendorTelemetry):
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
            if (device := _ask(lambda: nvml.nvmlDeviceGetHandleByUUID(name))) is not None:
                return device
        if (
            pci_bus_id
            and (device := _ask(lambda: nvml.nvmlDeviceGetHandleByPciBusId(pci_bus_id))) is not None
        ):
            return device
        if nvml.nvmlDeviceGetCount() != 1:
            raise LookupError("NVML cannot tell which GPU is meant.")
        return nvml.nvmlDeviceGetHandleByIndex(0)

    def driver_version(self) -> str:
        version = _ask(lambda: self._nvml.nvmlSystemGetDriverVersion()) or ""
        return version.decode() if isinstance(version, bytes) else str(version)

    def _clock_mhz(self) -> float | None:
        return _number(lambda: self._nvml.nvmlDeviceGetClockInfo(self._device, self._nvml.NVML_CLOCK_SM))

    def _throttled(self) -> bool:
        # Drivers before 535 have only the second name.
        reasons = _ask(lambda: self._nvml.nvmlDeviceGetCurrentClocksEventReasons(self._device))
        if reasons is None:
            reasons = _ask(lambda: self._nvml.nvmlDeviceGetCurrentClocksThrottleReasons(self._device))
        return bool((reasons or 0) & self._THROTTLE_REASONS)

    def _slow_conditions(self) -> Conditions:
        nvml, device = self._nvml, self._device
        # Entries are counted because their process ids mean nothing inside a container or virtual machine.
        compute = _ask(lambda: nvml.nvmlDeviceGetComputeRunningProcesses(device)) or []
        graphics = _ask(lambda: nvml.nvmlDeviceGetGraphicsRunningProcesses(device)) or []
        graphics_only = {each.pid for each in graphics} - {each.pid for each in compute}
        return Conditions(
            memory_clock_mhz=_number(lambda: nvml.nvmlDeviceGetClockInfo(device, nvml.NVML_CLOCK_MEM)),
            temperature_c=_number(lambda: nvml.nvmlDeviceGetTemperature(device, nvml.NVML_TEMPERATURE_GPU)),
            shared=len(compute) + len(graphics_only) > 1,
        )

    def _energy_j(self) -> float | None:
        return _number(lambda: self._nvml.nvmlDeviceGetTotalEnergyConsumption(self._device) / 1e3)

    def _power_w(self) -> float | None:
        return _number(lambda: self._nvml.nvmlDeviceGetPowerUsage(self._device) / 1e3)


class AmdSmiTelemetry(_VendorTelemetry):
    """An AMD GPU, through the `amdsmi` module. Raises if the device cannot be opened.

    It is found by its bus address alone, because HIP and amdsmi give one GPU different UUIDs.
    """

    _RESIDENCIES = tuple(
        f"{limit}_residency_acc" for limit in ("ppt", "prochot", "socket_thm", "vr_thm", "hbm_thm")
    )

    def __init__(self, smi: Any, pci_bus_id: str | None = None, clock: Clock = time.monotonic) -> None:
        super().__init__(clock)
        smi.amdsmi_init()
        self._smi = smi
        self._device = self._find(pci_bus_id)
        self._residency = math.inf

    def _find(self, pci_bus_id: str | None) -> Any:
        devices = self._smi.amdsmi_get_processor_handles()
        if len(devices) == 1:
            return devices[0]
        for device in devices:
            if pci_bus_id and _bus_address(self._smi.amdsmi_get_gpu_device_bdf(device)) == _bus_address(
                pci_bus_id
            ):
                return device
        raise LookupError("amdsmi cannot tell which GPU is meant.")

    def driver_version(self) -> str:
        version = _ask(lambda: self._smi.amdsmi_get_gpu_driver_info(self._device)["driver_version"])
        return "" if version in (None, "N/A") else str(version)

    def _domain_mhz(self, domain: str) -> float | None:
        smi = self._smi
        return _number(lambda: smi.amdsmi_get_clock_info(self._device, smi.AmdSmiClkType[domain])["clk"])

    def _clock_mhz(self) -> float | None:
        return self._domain_mhz("GFX")

    def _throttled(self) -> bool:
        """From MI300 on there is no status, only time spent at each limit, which rises between calls."""
        metrics = _ask(lambda: self._smi.amdsmi_get_gpu_metrics_info(self._device)) or {}
        counts = [count for name in self._RESIDENCIES if isinstance(count := metrics.get(name), int)]
        before, self._residency = self._residency, sum(counts) if counts else math.inf
        return bool(_number(lambda: metrics["throttle_status"])) or sum(counts) > before

    def _temperature_c(self, sensor: str) -> float | None:
        smi = self._smi
        return _number(
            lambda: smi.amdsmi_get_temp_metric(
                self._device, smi.AmdSmiTemperatureType[sensor], smi.AmdSmiTemperatureMetric["CURRENT"]
            )
        )

    def _slow_conditions(self) -> Conditions:
        processes = _ask(lambda: self._smi.amdsmi_get_gpu_process_list(self._device)) or []
        return Conditions(
            memory_clock_mhz=self._domain_mhz("MEM"),
            temperature_c=self._temperature_c("HOTSPOT") or self._temperature_c("EDGE"),
            shared=len(processes) > 1,
        )

    def _energy_j(self) -> float | None:
        count = _ask(lambda: self._smi.amdsmi_get_energy_count(self._device)) or {}
        # Older releases call the accumulator "power". The resolution is in microjoules.
        ticks = count.get("energy_accumulator", count.get("power"))
        return _number(lambda: ticks * count["counter_resolution"] / 1e6)

    def _power_w(self) -> float | None:
        power = _ask(lambda: self._smi.amdsmi_get_power_info(self._device)) or {}
        current_w = _number(lambda: power["current_socket_power"])
        return current_w or _number(lambda: power["average_socket_power"])


def open_telemetry(vendor: str, pci_bus_id: str | None = None, uuid: str | None = None) -> Telemetry:
    """Open the GPU with this address (as in `0000:3b:00.0`) or UUID, or else the machine's only one.

    Never raises: with no library or no such device, the result knows nothing.
    """
    opened: Telemetry | None = None
    if vendor == "nvidia":
        opened = _ask(lambda: NvmlTelemetry(importlib.import_module("pynvml"), pci_bus_id, uuid))
    elif vendor == "amd":
        opened = _ask(lambda: AmdSmiTelemetry(importlib.import_module("amdsmi"), pci_bus_id))
    return opened or NoTelemetry()


def _ask(query: Callable[[], Answer]) -> Answer | None:
    # Besides their own errors, the libraries raise AttributeError, KeyError and OSError across versions.
    try:
        return query()
    except Exception:
        return None


def _number(query: Callable[[], Any]) -> float | None:
    """The answer, or None if the query fails or gives "N/A"."""
    return _ask(lambda: float(query()))


def _bus_address(text: str) -> list[int]:
    """Domain, bus and device as numbers, since libraries pad them differently."""
    return [int(part, 16) for part in text.partition(".")[0].split(":")]
