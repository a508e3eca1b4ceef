"""What runs on a machine of a cluster: a device, behind requests in JSON.

Every request holds all that is needed to answer it, so a worker that was restarted has lost nothing.
"""

import hashlib
import os
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from msgspec import convert, to_builtins

from collectors.devices.device import Device
from collectors.devices.gpu import GpuWorker, LocalGpu
from collectors.devices.replay import Replay
from collectors.errors import InputError, answered
from collectors.process.worker_pool import WorkerPool
from collectors.records.config import Config
from collectors.records.launch import Launch
from collectors.records.outcomes import Status
from perfmodel.equivalence.inputs import Challenge
from perfmodel.workload import Workload

MAX_BUNDLE_BYTES = 64 * 2**20


@dataclass(frozen=True)
class FileBundle:
    """Files that a worker needs, by their absolute paths here."""

    files: Mapping[str, bytes]

    @staticmethod
    def of(paths: Sequence[str | Path]) -> "FileBundle":
        if sum(os.path.getsize(path) for path in paths) > MAX_BUNDLE_BYTES:
            raise InputError(
                f"the script's files are over {MAX_BUNDLE_BYTES >> 20} MB. Install its modules on the nodes."
            )
        return FileBundle({os.path.abspath(path): Path(path).read_bytes() for path in paths})

    def unpack(self, folder: str, path: str) -> str:
        """Return where one of the files is on this machine. A shared file system is used as it is."""
        contents = {Path(name): content for name, content in self.files.items()}
        if all(file.is_file() and file.read_bytes() == content for file, content in contents.items()):
            return path
        root = Path(folder, hashlib.sha256(repr(sorted(self.files.items())).encode()).hexdigest()[:16])
        for file, content in contents.items():
            (copy := root / file.relative_to(file.anchor)).parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(content)
        return str(root / path.lstrip("/"))


@dataclass(frozen=True)
class DeviceSpec:
    """The device to open."""

    launch: Launch
    workload: Workload | None
    method: str
    table: str | None
    """To replay, in place of the GPU."""
    bundle: FileBundle


class RayWorker:
    def __init__(self) -> None:
        self._folder = tempfile.TemporaryDirectory()
        self._workers: WorkerPool | None = None
        self._open: tuple[Any, Device] | None = None

    def answer(self, request: str, spec: Any = None, argument: Any = None) -> tuple[str, Any]:
        return answered(lambda: to_builtins(self._answer(request, spec, argument)))

    def _answer(self, request: str, spec: Any, argument: Any) -> Any:
        if request == "machine":
            return self._processes().machine()
        if request == "close":
            return self._close()
        device = self._device(spec)
        if request == "open":
            return os.getpid()
        challenge = None
        if request == "confirm":
            argument, challenge = convert(argument, tuple[Config, Challenge | None])
        if isinstance(device, LocalGpu):
            for config in argument if request == "compare" else [argument]:
                if (built := device.compile(config)).status != Status.OK and request != "compare":
                    return built
        return device.confirm(argument, challenge) if challenge else getattr(device, request)(argument)

    def _processes(self) -> WorkerPool:
        self._workers = self._workers or WorkerPool()
        return self._workers

    def _device(self, document: Any) -> Device:
        if not self._open or self._open[0] != document:
            self._close()
            spec = convert(document, DeviceSpec)
            device: Device
            if spec.table:
                device = Replay(spec.bundle.unpack(self._folder.name, spec.table), spec.launch, spec.method)
            else:
                path = spec.bundle.unpack(self._folder.name, spec.launch.script.path)
                launch = replace(spec.launch, script=replace(spec.launch.script, path=path))
                device = LocalGpu(
                    GpuWorker(self._processes().fork_server), launch, spec.workload, spec.method
                )
            self._open = document, device
        return self._open[1]

    def _close(self) -> None:
        if self._open:
            self._open[1].close()
        self._open = None
