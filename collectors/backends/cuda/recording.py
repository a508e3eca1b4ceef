"""A launch of a CUDA or HIP kernel, kept without its arrays, from which any configuration can be compiled.

These languages have no cheap front end, so an analysis and a build both take one full compile. The analysis
reads the PTX or the LLVM IR that it gives.
"""

import math
from dataclasses import dataclass, replace
from functools import lru_cache

from collectors.backends.backend import KernelRecording
from collectors.backends.cuda.call import CudaCall
from collectors.backends.cuda.rtc import RtcBinary, compiler_for
from collectors.backends.cuda.source import Variant
from collectors.blame import foreign_code
from collectors.disasm.amdgcn import extract_kernel, read_amdgcn
from collectors.disasm.cubin import read_cubin
from collectors.io.digests import text_digest
from collectors.records.config import Config
from collectors.records.launch import Launch, LaunchReference
from collectors.records.outcomes import Analysis, Build, Status
from collectors.runtime.failures import CandidateFailed, failing_as
from hardware_specs import GpuSpec
from perfmodel.equivalence.summation import Summation
from perfmodel.equivalence.thread_launch import ThreadLaunch
from perfmodel.limits import exceeded_limit
from perfmodel.lowering.matrix import capability
from perfmodel.program import Buffer, CompilerFacts, Pointer
from perfmodel.threads.analyse import analyse_threads
from perfmodel.threads.code import ThreadCode
from perfmodel.threads.llvm import read_llvm
from perfmodel.threads.memory import ThreadProgram
from perfmodel.threads.ptx import read_ptx

MAX_BLOCK_DEPTH = 64
_UNREADABLE = (ArithmeticError, LookupError, RecursionError, StopIteration, TypeError, ValueError)
"""What reading an instruction of a form that we do not know may raise."""


@dataclass(frozen=True)
class _Compiled:
    """A configuration that can run, and whose code could be read."""

    variant: Variant
    code: ThreadCode
    facts: CompilerFacts


@dataclass(frozen=True)
class CudaRecording(KernelRecording):
    """The recording of one distinct launch of a CUDA or HIP kernel."""

    launch: Launch
    reference: LaunchReference
    call: CudaCall
    """The call, with its tensors on the meta device."""
    gpu: GpuSpec
    arguments: tuple[Pointer | int, ...]
    buffers: tuple[Buffer, ...]
    """With `arguments`, as a `ThreadProgram` has them."""

    def as_referred_to(self, reference: LaunchReference) -> "CudaRecording":
        return replace(self, reference=reference, call=replace(self.call, scalings=reference.scalings))

    def analyse(self, tiling: Config) -> Analysis:
        compiled = self._compile(tiling)
        if isinstance(compiled, Build):
            return Analysis(compiled.status, compiled.detail)
        program = self._program(compiled.variant)
        try:
            workload = analyse_threads(compiled.code, program, compiled.facts, self.call.kernel.file)
        except _UNREADABLE as error:
            return Analysis(detail=f"its code cannot be followed ({error!r})")
        return Analysis(workload=workload)

    def build(self, config: Config, gpu: GpuSpec) -> Build:
        """Count any two binaries whose threads exchange values as adding in different orders."""
        compiled = self._compile(config)
        if isinstance(compiled, Build):
            return compiled
        variant = compiled.variant
        digest = text_digest(repr((compiled.code.blocks, variant.grid, variant.block, compiled.facts)))
        folds = (digest,) if _exchanges_values(compiled.code) else ()
        return Build(facts=compiled.facts, digest=digest, summation=Summation(folds=folds))

    def emulated(self, tiling: Config) -> ThreadLaunch:
        return ThreadLaunch(*self.code_and_program(tiling))

    def code_and_program(self, tiling: Config) -> tuple[ThreadCode, ThreadProgram]:
        """Return all that is needed to run a configuration on the CPU. Raises CandidateFailed."""
        compiled = self._compile(tiling)
        if isinstance(compiled, Build):
            raise CandidateFailed(compiled.status, compiled.detail)
        return compiled.code, self._program(compiled.variant)

    def is_pruned(self, config: Config) -> bool:
        kernel = self.call.kernel
        with foreign_code:
            return not kernel.allows({**kernel.constants, **config})

    def _program(self, variant: Variant) -> ThreadProgram:
        return ThreadProgram(
            variant.grid,
            variant.block,
            variant.shared_bytes,
            self.gpu.warp_size,
            self.arguments,
            self.buffers,
        )

    def _compile(self, config: Config) -> _Compiled | Build:
        """Compile a configuration. If that gives no code to read, return the `Build` that says why."""
        try:
            with failing_as(Status.COMPILE_ERROR):
                if self.is_pruned(config):
                    return Build(Status.COMPILE_ERROR, "it breaks a constraint")
                variant = self.call.variant(config)
                if refusal := _refusal(variant, CompilerFacts(0, 0, variant.shared_bytes), self.gpu):
                    return Build(Status.OUT_OF_RESOURCES, refusal)
                binary = compiler_for(self.gpu.target).compile(variant)
        except CandidateFailed as failure:
            return Build(failure.status, str(failure).removeprefix("CompileError: "))
        try:
            code, facts = _read(binary, self.gpu)
        except _UNREADABLE as error:  # It may still be measured.
            return Build(detail=f"its code cannot be read ({error!r})")
        if len(code.parameters) != len(self.arguments):
            counts = f"takes {len(code.parameters)} arguments, and is given {len(self.arguments)}"
            return Build(Status.COMPILE_ERROR, f"the kernel {counts}")
        facts = replace(facts, shared_bytes=facts.shared_bytes + variant.shared_bytes)
        if refusal := _refusal(variant, facts, self.gpu):
            return Build(Status.OUT_OF_RESOURCES, refusal, facts)
        return _Compiled(variant, code, facts)


def _exchanges_values(code: ThreadCode) -> bool:
    """Return whether threads may pass values to each other, through shared memory, shuffles or atomics."""
    return any(
        instruction.unit in ("shared", "shuffle") or instruction.operation == "atomic"
        for block in code.blocks.values()
        for instruction in block.instructions
    )


def _refusal(variant: Variant, facts: CompilerFacts, gpu: GpuSpec) -> str | None:
    """Say why a GPU would not launch a variant, if so."""
    if min(*variant.grid, *variant.block) < 1 or variant.block[2] > MAX_BLOCK_DEPTH:
        return f"no GPU launches a grid of {variant.grid} with blocks of {variant.block}"
    warps = math.ceil(math.prod(variant.block) / gpu.warp_size)
    return exceeded_limit(facts, warps, variant.grid, gpu)


@lru_cache(maxsize=4)
def _read(binary: RtcBinary, gpu: GpuSpec) -> tuple[ThreadCode, CompilerFacts]:
    """Read a binary's IR, and the registers and instruction counts of its machine code."""
    if gpu.vendor == "nvidia":
        code = read_ptx(binary.ir, binary.name)
        registers, spill_bytes, regions = read_cubin(binary.code, capability(gpu), binary.name)
    else:
        code = read_llvm(binary.ir, binary.name)
        registers, spill_bytes, regions = read_amdgcn(extract_kernel(binary.assembly, binary.name))
    return code, CompilerFacts(registers, spill_bytes, code.static_shared_bytes, regions=regions)
