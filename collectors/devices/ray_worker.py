"""The worker that runs on each node of a Ray cluster, and measures configurations there for a command.

The command's end is `collectors.devices.cluster`, and the requests are in `collectors.devices.ray_requests`.
A worker holds one device at a time: its node's GPU, opened for one kernel launch, or a table of recorded
times.

Every request comes with a `DeviceSpec`, which has all that is needed to open the device, even the user's
files. So a worker that Ray has restarted has lost nothing, and the nodes need no shared file system.
"""

import hashlib
import json
import os
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import assert_never, get_args

from msgspec import convert

from collectors.devices.device import Device
from collectors.devices.gpu import GpuWorker, LocalGpu
from collectors.devices.ray_requests import (
    CloseDevice,
    CompareOnDevice,
    ConfirmOnDevice,
    DescribeNode,
    MeasureOnDevice,
    OpenDevice,
    RayRequest,
)
from collectors.devices.replay import Replay
from collectors.errors import InputError, answered
from collectors.io.json_text import JsonObject, to_json
from collectors.records.config import Config
from collectors.records.launch import Launch
from collectors.records.outcomes import Measurement, Status
from collectors.worker_pool import WorkerPool
from perfmodel.workload import Workload

MAX_BUNDLE_BYTES = 64 * 2**20
_REQUEST_TYPES = {request_type.__name__: request_type for request_type in get_args(RayRequest)}


@dataclass(frozen=True)
class FileBundle:
    """Copies of the files that a worker needs, such as a script and its modules."""

    files: Mapping[str, bytes]
    """The contents of each file, by its absolute path on the command's machine."""

    @staticmethod
    def of(paths: Sequence[str | Path]) -> "FileBundle":
        """Read the files into a bundle, or raise InputError if they are too large to send."""
        if sum(os.path.getsize(path) for path in paths) > MAX_BUNDLE_BYTES:
            raise InputError(
                f"the script's files are over {MAX_BUNDLE_BYTES >> 20} MB. Install its modules on the nodes."
            )
        return FileBundle(files={os.path.abspath(path): Path(path).read_bytes() for path in paths})

    def unpack(self, folder: str, path: str) -> str:
        """Make the files available on this machine, and return where the one at `path` now is.

        If all are already in place, as on a shared file system, they are used there. Otherwise they are
        written under `folder` in the same tree of folders, so that the script finds its modules.
        """
        contents = {Path(name): content for name, content in self.files.items()}
        if all(file.is_file() and file.read_bytes() == content for file, content in contents.items()):
            return path
        digest = hashlib.sha256(repr(sorted(self.files.items())).encode()).hexdigest()
        root = Path(folder, digest[:16])
        for file, content in contents.items():
            copy = root / file.relative_to(file.anchor)
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(content)
        return str(root / path.lstrip("/"))


@dataclass(frozen=True)
class DeviceSpec:
    """The description of the device that a worker is to open."""

    launch: Launch
    workload: Workload | None
    """What the launch reads and writes, if that is known."""
    method: str
    """The way of timing, such as `cold`."""
    table: str | None
    """The path of a table to replay in place of the GPU."""
    bundle: FileBundle
    """The table, or else the script's files."""


class RayWorker:
    """The Ray actor. It does not use Ray itself, so it can also be called directly."""

    def __init__(self) -> None:
        self._unpacking_folder = tempfile.TemporaryDirectory()
        self._worker_pool: WorkerPool | None = None
        self._device: Device | None = None
        self._device_spec: JsonObject | None = None
        """The spec from which `_device` was opened."""

    def answer(self, message: bytes, spec: JsonObject | None = None) -> bytes:
        """Return the encoded reply to an encoded request, or the error that it met.

        `spec` is a `DeviceSpec` as plain dictionaries. It is an argument of its own because it is large, and
        the command can then put it in Ray's object store once for all requests.
        """
        name, fields = json.loads(message)
        reply = answered(lambda: self._handle(convert(fields, _REQUEST_TYPES[name]), spec))
        return to_json(reply).encode()

    def _handle(self, request: RayRequest, spec: JsonObject | None) -> object:
        match request:
            case DescribeNode():
                return self._child_processes().machine()
            case OpenDevice():
                self._open(spec)
                return os.getpid()
            case MeasureOnDevice(config=config):
                device = self._open(spec)
                return _compile_failure(device, config) or device.measure(config)
            case ConfirmOnDevice(config=config, challenge=challenge):
                device = self._open(spec)
                return _compile_failure(device, config) or device.confirm(config, challenge)
            case CompareOnDevice(configs=configs):
                device = self._open(spec)
                for config in configs:  # They are known to work, but another node may have compiled them.
                    _compile_failure(device, config)
                return device.compare(configs)
            case CloseDevice():
                self._close()
                return None
            case _:
                assert_never(request)

    def _open(self, spec: JsonObject | None) -> Device:
        """Return the device of a spec. If another is open, it is closed first."""
        if self._device is None or self._device_spec != spec:
            self._close()
            self._device = self._new_device(convert(spec, DeviceSpec))
            self._device_spec = spec
        return self._device

    def _new_device(self, spec: DeviceSpec) -> Device:
        folder = self._unpacking_folder.name
        if spec.table:
            return Replay(spec.bundle.unpack(folder, spec.table), spec.launch, spec.method)
        script = spec.launch.script
        local_script = replace(script, path=spec.bundle.unpack(folder, script.path))
        local_launch = replace(spec.launch, script=local_script)
        gpu_worker = GpuWorker(self._child_processes().fork_server)
        return LocalGpu(gpu_worker, local_launch, spec.workload, spec.method)

    def _child_processes(self) -> WorkerPool:
        """Return the pool of this node's child processes, which is started at its first use."""
        if self._worker_pool is None:
            self._worker_pool = WorkerPool()
        return self._worker_pool

    def _close(self) -> None:
        if self._device:
            self._device.close()
        self._device = None
        self._device_spec = None


def _compile_failure(device: Device, config: Config) -> Measurement | None:
    """Compile a configuration on this node if the device is a GPU, and return the failure, if any.

    The command's compiled binaries are not sent here. Compiling is a step of its own, with a longer time
    limit, so that a slow compile is not taken for a kernel that hangs.
    """
    if not isinstance(device, LocalGpu):
        return None
    outcome = device.compile(config)
    return None if outcome.status == Status.OK else outcome
