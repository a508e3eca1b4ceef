"""Joins several devices of one kind, such as a machine's GPUs, so that a search can use them as one.

A device measures the configurations of one kernel launch. A group measures a batch of them at once, with one
thread for each device. All other work goes to its first device, so the best configurations are compared on
one GPU. If a device is lost, as when a cluster's node goes away, the others take over its work.
"""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from collectors.devices.device import Device, DeviceLost
from collectors.records.config import Config
from collectors.records.outcomes import Measurement
from perfmodel.equivalence.inputs import Challenge

_Result = TypeVar("_Result")


class DeviceGroup(Device):
    """Several devices that serve the same launch. It raises DeviceLost only when the last one is lost."""

    def __init__(self, devices: Sequence[Device], warn: Callable[[str], None]) -> None:
        """Take the devices, and a function that tells the user of each one that is lost."""
        self.needs_binary = devices[0].needs_binary
        self.width = len(devices)
        self._devices = list(devices)
        self._warn = warn
        self._threads = ThreadPoolExecutor(len(devices))

    def measure(self, config: Config) -> Measurement:
        return self._on_first_device(lambda device: device.measure(config))

    def measure_all(self, configs: Sequence[Config]) -> Iterator[Measurement]:
        waiting = list(configs)
        while waiting:
            batch = waiting[: self.width]
            del waiting[: self.width]
            yield from self._measure_batch(batch)

    def confirm(self, config: Config, challenge: Challenge | None = None) -> Measurement:
        return self._on_first_device(lambda device: device.confirm(config, challenge))

    def compare(self, configs: Sequence[Config]) -> list[list[Measurement]] | None:
        return self._on_first_device(lambda device: device.compare(configs))

    def release(self) -> None:
        for device in self._devices:
            device.release()

    def close(self) -> None:
        for device in self._devices:
            device.close()

    def _measure_batch(self, batch: Sequence[Config]) -> Iterator[Measurement]:
        """Measure one configuration on each device at once. A lost device's is measured again on another."""
        devices = self._devices[: len(batch)]
        futures = [
            self._threads.submit(device.measure, config)
            for device, config in zip(devices, batch, strict=True)
        ]
        # Wait for every thread before the first result is yielded, as the caller may then use any device.
        errors = [future.exception() for future in futures]
        for device, error in zip(devices, errors, strict=True):
            if isinstance(error, DeviceLost) and len(self._devices) > 1:
                self._drop(device, error)
        for config, future, error in zip(batch, futures, errors, strict=True):
            if isinstance(error, DeviceLost):
                yield self.measure(config)
            else:
                yield future.result()

    def _on_first_device(self, work: Callable[[Device], _Result]) -> _Result:
        """Do some work on the first device, and again on the next each time that one is lost."""
        while True:
            device = self._devices[0]
            try:
                return work(device)
            except DeviceLost as error:
                self._drop(device, error)

    def _drop(self, device: Device, error: DeviceLost) -> None:
        """Take a lost device out of the group, or raise DeviceLost if it is the last."""
        if len(self._devices) == 1:
            raise DeviceLost(f"{error}, and no other is left. What was measured is saved.")
        self._devices.remove(device)
        self.width = len(self._devices)
        self._warn(f"{error}. The other {self.width} go on.")
