"""The two tiers of compiling a Triton kernel: IR for a cheap analysis, and a binary for its resources."""

import hashlib
import os
from functools import lru_cache
from typing import Any

from collectors.capture.hooks import intercept_launches
from collectors.capture.recording import Recording, record
from collectors.disasm.amdgcn import read_amdgcn
from collectors.disasm.cubin import read_cubin
from collectors.fake_gpu.fake_cuda import CudaOnMeta
from collectors.launch import Analysis, Build, Config, HostStep, Script, Status, options_of
from collectors.runtime import triton_api
from collectors.runtime.arguments import plain
from collectors.runtime.call import Call
from collectors.runtime.failures import CandidateFailed, failing_as
from collectors.runtime.host import HostCall
from collectors.runtime.identify import key_of
from collectors.runtime.launcher import Launcher
from collectors.runtime.torch_api import without_function_modes
from hardware_specs import GpuSpec
from perfmodel.analysis.analyse import analyse
from perfmodel.emulation.agreement import Agreement, agreement
from perfmodel.ir.syntax import IRError
from perfmodel.limits import exceeded_limit
from perfmodel.lowering.matrix import capability
from perfmodel.program import CompilerFacts


def analyse_tiling(recording: Recording, config: Config) -> Analysis:
    call = recording.call
    try:
        with failing_as(Status.COMPILE_ERROR):
            program, (arguments, _) = recording.program(config), Launcher(call, config).resolve()
    except CandidateFailed as failure:
        return Analysis(failure.status, str(failure))
    options = plain({name: arguments[name] for name in call.heuristics if name not in call.kernel.arg_names})
    try:
        return Analysis(workload=analyse(program), options=options)
    except IRError as error:
        return Analysis(detail=str(error), options=options)


def emulate(recording: Recording, tiling: Config) -> Agreement:
    try:
        with failing_as(Status.COMPILE_ERROR):
            programs = recording.program({}), recording.program(tiling)
    except CandidateFailed as failure:
        return Agreement(detail=f"does not compile ({failure})")
    return agreement(*programs)


def analyse_host(host: HostCall, config: Config) -> Analysis:
    """A function that cannot run without its data still gets measured, with no forecast."""
    try:
        recordings = _launches_of(host, config)
    except CandidateFailed as failure:
        return Analysis(detail=f"it does not run on empty tensors ({failure})")
    steps = []
    for recording in recordings:
        if not (analysis := analyse_tiling(recording, {})).workload:
            return analysis
        steps.append(HostStep(analysis.workload, options_of(recording.launch.options)))
    if not steps:
        return Analysis(detail="it launches no kernel")
    return Analysis(
        workload=steps[0].workload, options=plain(vars(steps[0].options)), further=tuple(steps[1:])
    )


def build_host(host: HostCall, config: Config, gpu: GpuSpec) -> Build:
    try:
        builds = [build(recording, {}, gpu) for recording in _launches_of(host, config)]
    except CandidateFailed:  # As in `analyse_host`, the GPU will tell.
        return Build()
    return next((built for built in builds if built.status != Status.OK), Build())


def _launches_of(host: HostCall, config: Config) -> list[Recording]:
    recordings: list[Recording] = []

    def note(call: Call, _: Any) -> None:
        with without_function_modes():
            recordings.append(record(call, key_of(call), Script(os.devnull), with_contents=False))

    intercept_launches(note)
    with failing_as(Status.CRASH), CudaOnMeta():
        host.run(config)
    return recordings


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
    code = compiled.asm["ptx" if gpu.vendor == "nvidia" else "amdgcn"]
    digest = hashlib.sha256(repr((code, grid, facts.shared_bytes)).encode()).hexdigest()[:16]
    return Build(Status.OUT_OF_RESOURCES if limit else Status.OK, limit or "", facts, digest)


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
