"""The two tiers of compiling a Triton kernel: IR for a cheap analysis, and a binary for its resources."""

import hashlib
import re
from functools import lru_cache
from typing import Any

from collectors.backends.triton.launcher import Launcher
from collectors.backends.triton.recording import Recording
from collectors.disasm.amdgcn import read_amdgcn
from collectors.disasm.cubin import read_cubin
from collectors.records.config import Config
from collectors.records.outcomes import Analysis, Build, Status
from collectors.runtime import triton_api
from collectors.runtime.arguments import plain
from collectors.runtime.failures import CandidateFailed, failing_as
from hardware_specs import GpuSpec
from perfmodel.analysis.analyse import analyse
from perfmodel.equivalence.paths import SizeTests, size_tests
from perfmodel.equivalence.summation import summation_of
from perfmodel.equivalence.triton_launch import TritonLaunch
from perfmodel.ir.syntax import IRError
from perfmodel.limits import exceeded_limit
from perfmodel.lowering.matrix import capability
from perfmodel.program import CompilerFacts

_NOT_CODE = re.compile(r"\s*(?:\.loc\s.*|\.file\s.*|//.*|\$L__tmp\d+:|\.section\s+\.debug(?s:.*))")
"""Where each instruction came from, which differs between two spellings of one kernel."""


def analyse_tiling(recording: Recording, config: Config) -> Analysis:
    call = recording.call
    try:
        with failing_as(Status.COMPILE_ERROR):
            program, (arguments, _) = recording.program(config), Launcher(call, config).resolve()
    except CandidateFailed as failure:
        return Analysis(failure.status, str(failure))
    if min(program.grid) < 1:
        return Analysis(Status.COMPILE_ERROR, f"its grid, {program.grid}, is empty")
    options = plain({name: arguments[name] for name in call.heuristics if name not in call.kernel.arg_names})
    try:
        return Analysis(workload=analyse(program), options=options)
    except IRError as error:
        return Analysis(detail=str(error), options=options)


def emulated(recording: Recording, tiling: Config) -> TritonLaunch:
    """Raises CandidateFailed if the compiler's front end refuses the tiling."""
    with failing_as(Status.COMPILE_ERROR):
        program = recording.program(tiling)
    return TritonLaunch(program)


def size_tests_of(recording: Recording, tiling: Config) -> SizeTests:
    """A tiling whose IR cannot be had has no tests. No evidence can be had for it either."""
    try:
        with failing_as(Status.COMPILE_ERROR):
            ir, names = recording.ir_with_names(Launcher(recording.call, tiling).resolve()[0])
        return size_tests(ir, [name if name in recording.launch.key.integers else None for name in names])
    except (CandidateFailed, IRError):
        return SizeTests()


def derived_values(recording: Recording, tiling: Config) -> dict[str, list[str]]:
    """Return what the kernel's heuristics compute for a tiling, as text."""
    try:
        with failing_as(Status.CRASH):
            arguments, _ = Launcher(recording.call, tiling).resolve(with_hooks=False)
    except CandidateFailed:
        arguments = {}
    return {"values": [repr(arguments.get(name)) for name in recording.call.heuristics]}


def build(recording: Recording, config: Config, gpu: GpuSpec) -> Build:
    try:
        with failing_as(Status.COMPILE_ERROR):
            arguments, grid = Launcher(recording.call, config).resolve()
            compiled = triton_api.compile_kernel(recording.call.kernel, arguments)
    except CandidateFailed as failure:
        return Build(failure.status, str(failure))
    if not config:
        triton_api.build_launcher(compiled)
    with triton_api.detect_disk_faults():
        facts = _facts(compiled, gpu)
    limit = exceeded_limit(facts, compiled.metadata.num_warps, grid, gpu)
    code = _NOT_CODE.sub("", compiled.asm["ptx" if gpu.vendor == "nvidia" else "amdgcn"])
    code = code.replace(f"{compiled.name}(", "").replace(f"{compiled.name}_param", "")
    digest = hashlib.sha256(repr((code, grid, facts.shared_bytes)).encode()).hexdigest()[:16]
    summation = summation_of(compiled.asm.get("ttir", ""), compiled.asm["ttgir"])
    return Build(Status.OUT_OF_RESOURCES if limit else Status.OK, limit or "", facts, digest, summation)


@lru_cache(maxsize=4)
def _facts(compiled: Any, gpu: GpuSpec) -> CompilerFacts:
    metadata = compiled.metadata
    registers, spill_bytes, regions = (
        read_cubin(compiled.asm["cubin"], capability(gpu))
        if gpu.vendor == "nvidia"
        else read_amdgcn(compiled.asm["amdgcn"])
    )
    columns = getattr(metadata, "tmem_size", None) or 0
    return CompilerFacts(registers, spill_bytes, metadata.shared, columns, regions)
