"""Keeps the distinct launches of CUDA and HIP kernels, without keeping their arrays alive."""

from dataclasses import replace

import numpy as np
import torch

from collectors.backends.backend import CallRecorder, CaptureLog
from collectors.backends.cuda.call import CudaCall, refusals
from collectors.backends.cuda.parameter_types import check_argument_types
from collectors.backends.cuda.recording import CudaRecording
from collectors.backends.cuda.rtc import compiler_for
from collectors.backends.cuda.source import SourceKernel, declaration
from collectors.backends.data_kinds import DataKinds, tensor_names
from collectors.errors import NotCovered
from collectors.records.launch import Launch
from collectors.records.launch_details import CudaDetails
from collectors.records.script import Script
from collectors.runtime.arguments import Tensor, name_storages, shapes_of, tensors_in, to_meta
from collectors.runtime.buffers import buffer_of
from collectors.runtime.torch_api import storage_id, without_modes
from hardware_specs import GpuSpec
from perfmodel.program import Pointer

MAX_LAUNCHES = 200


class CudaRecorder(CallRecorder):
    """A handler for `intercept_kernels`."""

    def __init__(self, log: CaptureLog) -> None:
        self._log = log
        self._recordings: dict[str, CudaRecording] = {}
        self._data: dict[str, DataKinds[CudaRecording]] = {}

    def recordings(self) -> dict[str, CudaRecording]:
        recordings = {}
        for call_digest, first in self._recordings.items():
            data = self._data[call_digest]
            launch = replace(first.launch, data_kinds=data.reported())
            recordings[call_digest] = replace(data.steady() or first, launch=launch)
        return recordings

    def refusals(self) -> list[str]:
        return refusals()

    def __call__(self, call: CudaCall) -> None:
        call_digest = call.key().digest
        with without_modes():
            self._log.note_tensors(tensors_in(*call.arguments.values()))
        if call_digest not in self._recordings:
            self._check_covered(call)
            with without_modes():
                self._recordings[call_digest] = self._record(call)
            self._log.note_new(self._recordings[call_digest].launch)
            self._data[call_digest] = DataKinds(tensor_names(call.arguments, with_floats=False))
        with without_modes():
            self._data[call_digest].note(call, keep=lambda: self._record(call))
        self._log.count_kernel_call(call_digest)

    def _check_covered(self, call: CudaCall) -> None:
        if len(self._recordings) == MAX_LAUNCHES:
            raise NotCovered(
                f"the script makes over {MAX_LAUNCHES} distinct CUDA launches. Run it with fewer."
            )
        # This raises if the compiler is missing. If not, the processes that fork from here have it loaded.
        compiler = compiler_for(self._log.gpu.target)
        if call.kernel.choices:  # Its arguments were declared, and no program has run with them.
            check_argument_types(call, compiler)

    def _record(self, call: CudaCall) -> CudaRecording:
        return record(call, self._log.script, self._log.gpu)


def record(call: CudaCall, script: Script, gpu: GpuSpec, with_contents: bool = True) -> CudaRecording:
    """Record a call. `with_contents` copies integer tensors, as they may steer addresses."""
    storages = name_storages(call.arguments)
    launch = _describe(call, script)
    return CudaRecording(
        launch=launch,
        reference=launch.reference,
        call=call.with_tensors(to_meta()),
        gpu=gpu,
        arguments=tuple(_as_passed(value, list(storages)) for value in call.parameters.values()),
        buffers=tuple(buffer_of(name, tensor, with_contents) for name, tensor in storages.values()),
    )


def _as_passed(value: Tensor | np.generic, storage_ids: list[int]) -> Pointer | int:
    """Return a tensor as a pointer into one of the storages, and a number as its bits."""
    if isinstance(value, np.generic):
        return int.from_bytes(value.tobytes()[:8], "little", signed=True)
    return Pointer(storage_ids.index(storage_id(value)), value.storage_offset() * value.element_size())


def _describe(call: CudaCall, script: Script) -> Launch:
    kernel = call.kernel
    numbers = {name: value for name, value in call.arguments.items() if not torch.is_tensor(value)}
    return Launch(
        script=script,
        key=call.key(),
        details=CudaDetails(
            verifies=kernel.verifies, constraints=kernel.constraints, grid_inputs=call.key().integers
        ),
        kernel=kernel.name,
        source=f"{kernel.file}:{_line_of(kernel)}",
        tensors=shapes_of(tensors_in(*call.arguments.values())),
        scalars=", ".join(f"{name}={value}" for name, value in numbers.items()),
        family=call.key().digest,
        constants=kernel.constants,
        choices=kernel.choices,
        prunes=bool(kernel.choices),
        serving_obstacle=kernel.serving_obstacle,
    )


def _line_of(kernel: SourceKernel) -> int:
    """Return the line at which a kernel is declared, not counting the macros that we add."""
    text = kernel.variant(kernel.constants).source.rpartition("#line 1\n")[2]
    declared = declaration(text, kernel.name)
    return 1 + text.count("\n", 0, declared.start() if declared else 0)
