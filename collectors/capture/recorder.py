"""Keeps a script's distinct launches, without keeping their tensors alive."""

from collections import Counter
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import torch

from collectors.capture.operator_log import OperatorLog, mark_on_gpu
from collectors.capture.script import run_script
from collectors.errors import InputError
from collectors.launch import Config, Launch, Script
from collectors.runtime import triton_api
from collectors.runtime.call import Call, meta_twin, tensors_in
from collectors.runtime.host import HostCall, HostLog
from collectors.runtime.triton_api import TensorDescriptor, TensorWrapper
from perfmodel.program import Buffer, Pointer, Program

MAX_LAUNCHES = 2000
MAX_INTEGER_BYTES = 64 * 2**20
"""Integer buffers above this size are taken for data, and their contents are not kept."""


class TooManyLaunches(BaseException):
    """Not an `Exception`, so that a script's own handlers let it pass."""


@dataclass(frozen=True)
class Recording:
    """A call whose tensors are on the meta device, and the buffers that they stood in."""

    call: Call
    buffers: tuple[Buffer, ...]
    pointers: dict[int, Pointer]
    """By the `id` of each tensor in `call`."""
    site: str

    def program(self, config: Config) -> Program:
        arguments, grid = self.call.configured(config)
        ir, values, layouts = triton_api.lower(self.call.kernel, arguments)
        flat: list[Any] = []
        for value in values:
            if isinstance(value, TensorDescriptor):
                flat += [self.pointers[id(value.base)], *value.shape, *value.strides]
            else:
                flat.append(
                    self.pointers.get(id(value.base if isinstance(value, TensorWrapper) else value), value)
                )
        return Program(ir, grid, tuple(flat), self.buffers, layouts)


class Recorder:
    """A handler for `intercept_launches`. Without a GPU it skips each launch."""

    def __init__(self, on_gpu: bool, with_operators: bool) -> None:
        self._on_gpu, self._with_operators, self.log = on_gpu, with_operators, OperatorLog()
        self.recordings: dict[str, Recording] = {}
        self.calls: Counter[str] = Counter()
        self.hosts: dict[str, HostCall] = {}
        self._host_calls: Counter[str] = Counter()
        self.listener = HostLog(self._note_host)

    def follow(self, script: Script) -> tuple[list[Launch], str | None]:
        """Run a script. Return the launches not seen before, and why it stopped early, if it did."""
        known, calls_before = len(self.recordings), self.calls.total()
        known_hosts = len(self.hosts)
        try:
            with self.log.listening() if self._with_operators else nullcontext():
                failure = run_script(script, self.log.forget)
        except TooManyLaunches:
            raise InputError(
                f"the script makes over {MAX_LAUNCHES} distinct launches. Run it with fewer shapes."
            ) from None
        if self.calls.total() == calls_before and (failure or not (script.task or self.log.operators)):
            cause = f"failed before any launch: {failure}" if failure else "launched no Triton kernel"
            cure = "Check that it runs by itself" if failure else "It must call one when run as a script"
            aside = "" if failure else " Launches in processes that it starts are not seen."
            aside += "" if failure or self._on_gpu else " `torch.compile` generates kernels only on a GPU."
            raise InputError(
                f"{script.path} {cause.rstrip('.')}. {cure}; its arguments go after `--`.{aside}"
            )
        new = list(self.recordings.items())[known:]
        launches = [
            recording.call.describe(script, key, self.calls[key], recording.site) for key, recording in new
        ]
        launches += [
            host_call.describe(
                script, self.listener.choices[site], self.listener.defaults[site], self._host_calls[site]
            )
            for site, host_call in list(self.hosts.items())[known_hosts:]
            if site in self.listener.choices
        ]
        return launches, failure

    def _note_host(self, call: HostCall, site: str) -> None:
        self._host_calls[site] += 1
        if site not in self.hosts:
            with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
                self.hosts[site] = call.with_tensors(meta_twin)

    def __call__(self, call: Call, launch: Callable[[], Any]) -> Any:
        with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
            mark_on_gpu(call.tensors() if self._with_operators else ())
            if min(call.grid_for(call.arguments)) < 1:
                return launch() if self._on_gpu else None
            fingerprint = call.fingerprint()
            recording = self.recordings.get(fingerprint) or record(call.with_shared_kernel())
            if not self._on_gpu:
                if len(call.listed) > 1 and fingerprint not in self.recordings:
                    recording.program({})  # Raises if a static assertion rules this configuration out.
                for tensor in call.tensors():
                    tensor.untyped_storage().passed_to_skipped_launch = True
        with triton_api.detect_disk_faults():
            result = launch() if self._on_gpu else None
        self.recordings[fingerprint] = recording
        self.calls[fingerprint] += 1
        if len(self.recordings) > MAX_LAUNCHES:
            raise TooManyLaunches
        return result


def record(call: Call, with_contents: bool = True) -> Recording:
    storages = name_storages(call)
    buffers = [_buffer(name, tensor, with_contents) for name, tensor in storages.values()]
    order = list(storages)
    pointers: dict[int, Pointer] = {}

    def hollow(tensor: Any) -> Any:
        twin = meta_twin(tensor)
        offset_bytes = tensor.storage_offset() * tensor.element_size()
        pointers[id(twin)] = Pointer(order.index(storage_key(tensor)), offset_bytes)
        return twin

    return Recording(call.without_tensors(hollow, with_contents), tuple(buffers), pointers, call.site())


def storage_key(tensor: Any) -> int:
    """Its address, or on the meta device, where all are zero, its identity."""
    storage = tensor.untyped_storage()
    return int(storage._cdata if storage.device.type == "meta" else storage.data_ptr())


def name_storages(call: Call | HostCall) -> dict[int, tuple[str, Any]]:
    """For each storage, by address: the name of the first argument in it, and that argument's tensor."""
    found: dict[int, tuple[str, Any]] = {}
    for name, value in call.arguments.items():
        for position, tensor in enumerate(tensors_in(value)):
            label = f"{name}[{position}]" if isinstance(value, tuple) else name
            found.setdefault(storage_key(tensor), (label, tensor))
    return found


def storage_bytes(tensor: Any) -> Any:
    """The whole storage behind a tensor, as a tensor of bytes."""
    return torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(tensor.untyped_storage())


def _buffer(name: str, tensor: Any, with_contents: bool) -> Buffer:
    storage = tensor.untyped_storage()
    size_bytes = storage.nbytes()
    data = tensor.is_floating_point() or size_bytes > MAX_INTEGER_BYTES
    if data or not with_contents or hasattr(storage, "not_computed"):
        return Buffer(name, size_bytes)
    contents = storage_bytes(tensor).cpu().numpy().copy()
    never_filled = hasattr(storage, "passed_to_skipped_launch") and not contents.any()
    return Buffer(name, size_bytes, None if never_filled else contents)
