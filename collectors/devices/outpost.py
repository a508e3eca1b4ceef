"""What runs on a machine of a cluster: a device, behind requests in JSON.

Every request holds all that is needed to answer it, so a worker that was restarted has lost nothing.
"""

import hashlib
import os
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from collectors.capture import Workshop
from collectors.devices.device import Device, Uncheckable
from collectors.devices.gpu import LocalGpu, Station
from collectors.devices.replay import Replay
from collectors.errors import InputError, RunError
from collectors.launch import Launch, Status
from perfmodel.records import from_json, to_json
from perfmodel.workload import Workload

MOST_PARCEL_BYTES = 64 * 2**20
REFUSALS: Mapping[str, type[Exception]] = {
    each.__name__: each for each in (Uncheckable, InputError, RunError)
}


@dataclass(frozen=True)
class Parcel:
    """Files that a worker needs, by their absolute paths here. Their bytes are kept as Latin-1."""

    files: Mapping[str, str]

    @staticmethod
    def of(paths: Sequence[str | Path]) -> "Parcel":
        if sum(os.path.getsize(each) for each in paths) > MOST_PARCEL_BYTES:
            raise InputError(
                f"the script's files are over {MOST_PARCEL_BYTES >> 20} MB. Install its modules on the nodes."
            )
        return Parcel({os.path.abspath(each): Path(each).read_bytes().decode("latin-1") for each in paths})

    def unpack(self, folder: str, path: str) -> str:
        """Return where one of the files is on this machine. A shared file system is used as it is."""
        contents = {Path(name): text.encode("latin-1") for name, text in self.files.items()}
        if all(file.is_file() and file.read_bytes() == content for file, content in contents.items()):
            return path
        root = Path(folder, hashlib.sha256(repr(sorted(self.files.items())).encode()).hexdigest()[:16])
        for file, content in contents.items():
            (copy := root / file.relative_to(file.anchor)).parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(content)
        return str(root / path.lstrip("/"))


@dataclass(frozen=True)
class Order:
    """The device to open."""

    launch: Launch
    workload: Workload | None
    method: str
    table: str | None
    """To replay, in place of the GPU."""
    parcel: Parcel


def answered(work: Callable[[], Any]) -> tuple[str, Any]:
    """Return `ok` and the reply, or the name of a refusal and its message."""
    try:
        return "ok", work()
    except (InputError, RunError) as error:
        return next(name for name, kind in REFUSALS.items() if isinstance(error, kind)), str(error)


class Outpost:
    def __init__(self) -> None:
        self._folder = tempfile.TemporaryDirectory()
        self._workshop: Workshop | None = None
        self._open: tuple[Any, Device] | None = None

    def answer(self, request: str, order: Any = None, argument: Any = None) -> tuple[str, Any]:
        return answered(lambda: to_json(self._answer(request, order, argument)))

    def _answer(self, request: str, order: Any, argument: Any) -> Any:
        if request == "machine":
            return self._processes().machine()
        if request == "close":
            return self._close()
        device = self._device(order)
        if request == "open":
            return os.getpid()
        if isinstance(device, LocalGpu):
            for config in argument if request == "compare" else [argument]:
                if (built := device.compile(config)).status != Status.OK and request != "compare":
                    return built
        return getattr(device, request)(argument)

    def _processes(self) -> Workshop:
        self._workshop = self._workshop or Workshop()
        return self._workshop

    def _device(self, document: Any) -> Device:
        if not self._open or self._open[0] != document:
            self._close()
            order = from_json(Order, document)
            device: Device
            if order.table:
                device = Replay(
                    order.parcel.unpack(self._folder.name, order.table), order.launch, order.method
                )
            else:
                path = order.parcel.unpack(self._folder.name, order.launch.script.path)
                launch = replace(order.launch, script=replace(order.launch.script, path=path))
                device = LocalGpu(Station(self._processes().nursery), launch, order.workload, order.method)
            self._open = document, device
        return self._open[1]

    def _close(self) -> None:
        if self._open:
            self._open[1].close()
        self._open = None
