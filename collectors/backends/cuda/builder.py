"""Analyses and builds a configuration of a CUDA or HIP kernel. Both take the same full compile."""

import math
from dataclasses import replace
from functools import lru_cache

from collectors.backends.cuda.recorder import CudaRecording
from collectors.backends.cuda.rtc import RtcBinary, compiler_for
from collectors.backends.cuda.source import Variant
from collectors.blame import foreign_code
from collectors.disasm.amdgcn import only_kernel, read_amdgcn
from collectors.disasm.cubin import read_cubin
from collectors.io.digests import text_digest
from collectors.records.config import Config
from collectors.records.outcomes import Analysis, Build, Status
from collectors.records.sizes import Scaling
from collectors.runtime.failures import CandidateFailed, failing_as
from hardware_specs import GpuSpec
from perfmodel.equivalence.summation import Summation
from perfmodel.equivalence.thread_launch import ThreadLaunch
from perfmodel.limits import exceeded_limit
from perfmodel.lowering.matrix import capability
from perfmodel.program import CompilerFacts
from perfmodel.threads.analyse import analyse_threads
from perfmodel.threads.code import ThreadCode
from perfmodel.threads.llvm import read_llvm
from perfmodel.threads.memory import ThreadProgram
from perfmodel.threads.ptx import read_ptx

MAX_BLOCK_DEPTH = 64
_UNREADABLE = (ArithmeticError, LookupError, RecursionError, StopIteration, TypeError, ValueError)
"""What an instruction of a form that we do not know may lead to."""


def analyse(
    recording: CudaRecording, scalings: tuple[Scaling, ...], config: Config, gpu: GpuSpec
) -> Analysis:
    built, compiled = _build(recording, scalings, config, gpu)
    if not (compiled and built.facts):
        return Analysis(built.status, built.detail)
    variant, code = compiled
    program = _program(recording, variant, gpu)
    try:
        return Analysis(workload=analyse_threads(code, program, built.facts, recording.kernel.file))
    except _UNREADABLE as error:
        return Analysis(detail=f"its code cannot be followed ({error!r})")


def emulated(
    recording: CudaRecording, scalings: tuple[Scaling, ...], gpu: GpuSpec, config: Config
) -> ThreadLaunch:
    """Raises CandidateFailed if the configuration does not compile."""
    built, compiled = _build(recording, scalings, config, gpu)
    if not compiled:
        raise CandidateFailed(built.status, built.detail)
    variant, code = compiled
    return ThreadLaunch(code, _program(recording, variant, gpu))


def _program(recording: CudaRecording, variant: Variant, gpu: GpuSpec) -> ThreadProgram:
    return ThreadProgram(
        variant.grid,
        variant.block,
        variant.shared_bytes,
        gpu.warp_size,
        recording.arguments,
        recording.buffers,
    )


def build(recording: CudaRecording, scalings: tuple[Scaling, ...], config: Config, gpu: GpuSpec) -> Build:
    built, compiled = _build(recording, scalings, config, gpu)
    if not compiled:
        return built
    variant, code = compiled
    digest = text_digest(repr((code.blocks, variant.grid, variant.block, built.facts)))
    instructions = (instruction for block in code.blocks.values() for instruction in block.instructions)
    exchanges = any(step.unit in ("shared", "shuffle") or step.operation == "atomic" for step in instructions)
    return replace(built, digest=digest, summation=Summation(folds=(digest,) if exchanges else ()))


def _build(
    recording: CudaRecording, scalings: tuple[Scaling, ...], config: Config, gpu: GpuSpec
) -> tuple[Build, tuple[Variant, ThreadCode] | None]:
    """With what was compiled, if it can run."""
    try:
        with failing_as(Status.COMPILE_ERROR):
            with foreign_code:
                is_allowed = recording.kernel.allows({**recording.kernel.constants, **config})
            if not is_allowed:
                return Build(Status.COMPILE_ERROR, "it breaks a constraint"), None
            variant = replace(recording.call, scalings=scalings).variant(config)
            if refusal := _refusal(variant, CompilerFacts(0, 0, variant.shared_bytes), gpu):
                return Build(Status.OUT_OF_RESOURCES, refusal), None
            binary = compiler_for(gpu.target).compile(variant)
    except CandidateFailed as failure:
        return Build(failure.status, str(failure).removeprefix("CompileError: ")), None
    try:
        code, facts = _read(binary, gpu)
    except _UNREADABLE as error:  # It may still be measured.
        return Build(detail=f"its code cannot be read ({error!r})"), None
    if len(code.parameters) != len(recording.arguments):
        counts = f"takes {len(code.parameters)} arguments, and is given {len(recording.arguments)}"
        return Build(Status.COMPILE_ERROR, f"the kernel {counts}"), None
    facts = replace(facts, shared_bytes=facts.shared_bytes + variant.shared_bytes)
    if refusal := _refusal(variant, facts, gpu):
        return Build(Status.OUT_OF_RESOURCES, refusal, facts), None
    return Build(facts=facts), (variant, code)


def _refusal(variant: Variant, facts: CompilerFacts, gpu: GpuSpec) -> str | None:
    if min(*variant.grid, *variant.block) < 1 or variant.block[2] > MAX_BLOCK_DEPTH:
        return f"no GPU launches a grid of {variant.grid} with blocks of {variant.block}"
    return exceeded_limit(facts, math.ceil(math.prod(variant.block) / gpu.warp_size), variant.grid, gpu)


@lru_cache(maxsize=4)
def _read(binary: RtcBinary, gpu: GpuSpec) -> tuple[ThreadCode, CompilerFacts]:
    if gpu.vendor == "nvidia":
        code, machine = (
            read_ptx(binary.ir, binary.name),
            read_cubin(binary.code, capability(gpu), binary.name),
        )
    else:
        code, machine = (
            read_llvm(binary.ir, binary.name),
            read_amdgcn(only_kernel(binary.assembly, binary.name)),
        )
    registers, spill_bytes, regions = machine
    return code, CompilerFacts(registers, spill_bytes, code.static_shared_bytes, regions=regions)
