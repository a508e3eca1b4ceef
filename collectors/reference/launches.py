"""Emulates a script's Triton, CUDA and HIP launches on its real tensors, which lie on the CPU.

A launch that is too large to run whole has a sample of its programs run. Of the tensors that it may write,
only what those programs wrote is then known. A launch that cannot be emulated ends the attempt.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from collectors.backends.backend import LiveCall
from collectors.backends.cuda.call import CudaCall
from collectors.backends.cuda.recorder import record
from collectors.backends.triton.call import TritonCall
from collectors.backends.triton.cpu_program import program_with_storages
from collectors.errors import NotEmulated
from collectors.records.script import Script
from collectors.reference import knowledge
from collectors.reference.arithmetic import PROGRESS, TOO_LARGE
from collectors.runtime.arguments import Tensor, name_storages, storage_bytes, tensors_in
from collectors.runtime.failures import CandidateFailed
from collectors.runtime.torch_api import without_modes
from hardware_specs import GpuSpec
from perfmodel.analysis.integers import Array
from perfmodel.emulation.checked_memory import CheckedBuffer, CheckedMemory, UnknownData
from perfmodel.emulation.emulator import Emulator, Settings
from perfmodel.emulation.memory import OutOfWork
from perfmodel.emulation.sampling import BatchRunner, elements_per_program, run_grid
from perfmodel.emulation.tensor_memory import OutOfBounds
from perfmodel.ir.parser import parse
from perfmodel.ir.syntax import IRError
from perfmodel.threads.shared_races import RacingEmulator

ALLOWANCE = 400_000_000
"""The work of all the launches of one attempt, in elements. It takes a core about a second."""
_UNFOLLOWED = (IRError, CandidateFailed, ArithmeticError, LookupError, TypeError, ValueError)


class MemoryFault(BaseException):
    """A launch has written outside a tensor, or used an address that a GPU refuses.

    It is no `Exception`, so that a script's handlers pass it on.
    """


def skip_launch(call: LiveCall) -> None:
    """Run nothing, and leave all of a launch's tensors unknown."""
    with without_modes():
        knowledge.forget(tensors_in(*call.arguments.values()))


class CpuLaunches:
    """A handler of the launches of one attempt, with what it has noticed about them."""

    def __init__(self, gpu: GpuSpec) -> None:
        self._gpu = gpu
        self._allowance = ALLOWANCE
        self.hazard = ""
        """A fault that a GPU may or may not show."""
        self.race = ""
        """A read of shared memory that missed a store. It is harmless if the results are right."""

    def __call__(self, call: LiveCall) -> None:
        if PROGRESS.is_misled:
            raise NotEmulated(TOO_LARGE)
        try:
            with without_modes():
                if isinstance(call, TritonCall):
                    self._launch_triton(call)
                elif isinstance(call, CudaCall):
                    self._launch_threads(call)
        except (OutOfWork, UnknownData):
            raise NotEmulated(TOO_LARGE) from None
        except OutOfBounds as fault:
            raise MemoryFault(f"{call.name}: {fault}") from None
        except _UNFOLLOWED as error:
            raise NotEmulated(f"{call.name}: {error}") from None

    def _launch_triton(self, call: TritonCall) -> None:
        program, storages = program_with_storages(call)
        kernel = parse(program.ir)
        memory = _memory_of(storages)
        emulator = Emulator(program, kernel, memory, 0, Settings(rounds_floats=True))

        def run_batch(ids: Array, allowance: int) -> int:
            emulator.allowance = allowance
            emulator.run(ids)
            if emulator.made_up_functions:
                raise IRError("it calls a function that cannot be emulated")
            return allowance - emulator.allowance

        self._run(call.name, program.grid, elements_per_program(kernel), run_batch, memory, storages)

    def _launch_threads(self, call: CudaCall) -> None:
        code, program = record(call, Script(""), self._gpu, with_contents=False).code_and_program({})
        if code.unknown_operations:
            raise IRError(f"{code.unknown_operations[0]} cannot be emulated")
        # A buffer with no type of element is accessed in the words that each instruction names.
        program = replace(program, buffers=tuple(replace(buffer, element="") for buffer in program.buffers))
        storages = name_storages(call.arguments)
        memory = _memory_of(storages)

        def run_batch(ids: Array, allowance: int) -> int:
            emulator = RacingEmulator(code, program, ids.tolist(), memory, allowance)
            emulator.run()
            if not emulator.faithful:
                raise IRError("it has an instruction that cannot be emulated")
            if emulator.is_misaligned:
                raise MemoryFault(f"{call.name}: it uses a misaligned address")
            if emulator.shared_overrun_bytes > 0:
                self.hazard = f"{call.name} goes outside its shared memory"
            if emulator.has_raced:
                self.race = f"{call.name} reads what another warp has stored, with no barrier between"
            return allowance - emulator.allowance

        self._run(call.name, program.grid, math.prod(program.block), run_batch, memory, storages)

    def _run(
        self,
        kernel: str,
        grid: Sequence[int],
        program_elements: int,
        run_batch: BatchRunner,
        memory: CheckedMemory,
        storages: Mapping[int, tuple[str, Tensor]],
    ) -> None:
        """Run a grid or a sample of it, and record what is then known of each storage."""
        if min(grid) < 1:
            return
        share, work = run_grid(grid, program_elements, run_batch, self._allowance)
        self._allowance -= work
        if memory.read_outside:
            self.hazard = f"{kernel} reads outside `{memory.read_outside}`"
        if share == 1:
            return
        for buffer, (_, tensor) in zip(memory.buffers, storages.values(), strict=True):
            if buffer.was_read and not buffer.stored_bytes:  # It is an input.
                continue
            if memory.has_atomics:
                knowledge.forget([tensor])
            else:
                knowledge.set_record(
                    tensor, knowledge.PartlyKnown(buffer.written, round(buffer.stored_bytes / share))
                )


def _memory_of(storages: Mapping[int, tuple[str, Tensor]]) -> CheckedMemory:
    buffers = []
    for name, tensor in storages.values():
        partly = knowledge.record_of(tensor)
        buffers.append(CheckedBuffer(name, storage_bytes(tensor).numpy(), partly.known if partly else None))
    return CheckedMemory(buffers)
