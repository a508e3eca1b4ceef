"""Several devices of one kind, used as one."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from collectors.devices.device import Device, DeviceLost
from collectors.records.config import Config
from collectors.records.outcomes import Measurement
from perfmodel.equivalence.inputs import Challenge

_Reply = TypeVar("_Reply")


class DeviceGroup(Device):
    """The work of a device that is lost goes to the others. Finalists are compared on one."""

    def __init__(self, devices: Sequence[Device], warn: Callable[[str], None]) -> None:
        self._devices, self._warn = list(devices), warn
        self.needs_binary, self.width = devices[0].needs_binary, len(devices)
        self._threads = ThreadPoolExecutor(len(devices))

    def measure(self, config: Config) -> Measurement:
        return self._on_first(lambda device: device.measure(config))

    def measure_all(self, configs: Sequence[Config]) -> Iterator[Measurement]:
        rest = list(configs)
        while rest:
            devices = self._devices[: len(rest)]
            batch, rest = rest[: len(devices)], rest[len(devices) :]
            futures = [
                self._threads.submit(device.measure, config)
                for device, config in zip(devices, batch, strict=True)
            ]
            errors = [future.exception() for future in futures]
            for device, error in zip(devices, errors, strict=True):
                if isinstance(error, DeviceLost) and len(self._devices) > 1:
                    self._lose(device, error)
            for config, future, error in zip(batch, futures, errors, strict=True):
                yield self.measure(config) if isinstance(error, DeviceLost) else future.result()

    def confirm(self, config: Config, challenge: Challenge | None = None) -> Measurement:
        return self._on_first(lambda device: device.confirm(config, challenge))

    def compare(self, configs: Sequence[Config]) -> list[list[Measurement]] | None:
        return self._on_first(lambda device: device.compare(configs))

    def release(self) -> None:
        for device in self._devices:
            device.release()

    def close(self) -> None:
        for device in self._devices:
            device.close()

    def _on_first(self, work: Callable[[Device], _Reply]) -> _Reply:
        while True:
            try:
                return work(self._devices[0])
            except DeviceLost as error:
                self._lose(self._devices[0], error)

    def _lose(self, device: Device, error: DeviceLost) -> None:
        if len(self._devices) == 1:
            raise DeviceLost(f"{error}, and no other is left. What was measured is saved.")
        self._devices.remove(device)
        self.width = len(self._devices)
        self._warn(f"{error}. The other {self.width} go on.")
