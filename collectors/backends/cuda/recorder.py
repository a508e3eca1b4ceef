"""Keeps the distinct launches of CUDA and HIP kernels, without keeping their arrays alive."""

from collections import Counter
from dataclasses import dataclass

import torch

from collectors.backends.cuda.call import CudaCall
from collectors.backends.cuda.parameter_types import check_argument_types
from collectors.backends.cuda.rtc import compiler_for
from collectors.backends.cuda.source import SourceKernel, declaration
from collectors.backends.triton.recording import buffer_of
from collectors.errors import NotCovered
from collectors.records.launch import Launch
from collectors.records.launch_details import CudaDetails
from collectors.records.script import Script
from collectors.runtime.arguments import name_storages, shapes_of, tensors_in, to_meta
from collectors.runtime.torch_api import is_deterministic, storage_id, without_modes
from perfmodel.program import Buffer, Pointer

MAX_LAUNCHES = 200


@dataclass(frozen=True)
class CudaRecording:
    launch: Launch
    call: CudaCall
    """With its tensors on the meta device."""
    arguments: tuple[Pointer | int, ...]
    buffers: tuple[Buffer, ...]
    """As a `ThreadProgram` has them."""

    @property
    def kernel(self) -> SourceKernel:
        return self.call.kernel


class CudaRecorder:
    """A handler for `intercept_kernels`."""

    script: Script

    def __init__(self, counts: Counter[str], target: str) -> None:
        self.recordings: dict[str, CudaRecording] = {}
        self._counts, self._target = counts, target

    def __call__(self, call: CudaCall) -> None:
        if (digest := call.key.digest) not in self.recordings:
            if len(self.recordings) == MAX_LAUNCHES:
                raise NotCovered(
                    f"the script makes over {MAX_LAUNCHES} distinct CUDA launches. Run it with fewer."
                )
            # It may be missing, and if not, the compilers that fork from here have it.
            compiler = compiler_for(self._target)
            if call.kernel.choices:  # Its arguments were declared, and no program has run with them.
                check_argument_types(call, compiler)
            with without_modes():
                self.recordings[digest] = _record(call, self.script)
        self._counts[digest] += 1


def _record(call: CudaCall, script: Script) -> CudaRecording:
    storages = name_storages(call.arguments)
    arguments = (
        Pointer(list(storages).index(storage_id(value)), value.storage_offset() * value.element_size())
        if torch.is_tensor(value)
        else int.from_bytes(value.tobytes()[:8], "little", signed=True)
        for name, value in call.arguments.items()
        if not name.startswith("@")
    )
    buffers = tuple(buffer_of(name, tensor, with_contents=True) for name, tensor in storages.values())
    return CudaRecording(_describe(call, script), call.with_tensors(to_meta()), tuple(arguments), buffers)


def _describe(call: CudaCall, script: Script) -> Launch:
    kernel = call.kernel
    text = kernel.variant(kernel.constants).source.rpartition("#line 1\n")[2]
    declared = declaration(text, kernel.name)
    line = 1 + text.count("\n", 0, declared.start() if declared else 0)
    numbers = {name: value for name, value in call.arguments.items() if not torch.is_tensor(value)}
    return Launch(
        script=script,
        key=call.key,
        kernel=kernel.name,
        tensors=shapes_of(tensors_in(*call.arguments.values())),
        scalars=", ".join(f"{name}={value}" for name, value in numbers.items()),
        source=f"{kernel.file}:{line}",
        deterministic=is_deterministic(),
        constants=kernel.constants,
        choices=kernel.choices,
        details=CudaDetails(verifies=kernel.verifies, constraints=kernel.constraints),
        prunes=bool(kernel.choices),
        serving_obstacle="only Triton kernels are served",
        family=call.key.digest,
    )
