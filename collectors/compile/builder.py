"""The two tiers of compiling: IR for a cheap analysis, and a binary for the compiler's facts."""

from functools import lru_cache
from typing import Any

import torch

from collectors.capture.hooks import intercept_launches
from collectors.capture.recorder import Recording, record
from collectors.capture.script import summarise
from collectors.disasm.amdgcn import read_amdgcn
from collectors.disasm.cubin import read_cubin
from collectors.errors import DiskFault
from collectors.fake_gpu.fake_cuda import CudaOnMeta
from collectors.launch import Analysis, Build, Config, HostStep, Status, options_of
from collectors.runtime import triton_api
from collectors.runtime.call import Call, plain
from collectors.runtime.host import HostCall
from hardware_specs import GpuSpec
from perfmodel.analysis.analyse import analyse
from perfmodel.ir.syntax import IRError
from perfmodel.limits import exceeded_limit
from perfmodel.lowering.matrix import capability
from perfmodel.program import CompilerFacts


def analyse_tiling(recording: Recording, config: Config) -> Analysis:
    call = recording.call
    try:
        program = recording.program(config)
        arguments, _ = call.configured(config)
    except Exception as error:  # Triton, and the script's heuristics and grid function, may raise anything.
        return Analysis(Status.COMPILE_ERROR, summarise(error))
    derived = [name for name in call.heuristics if name not in call.kernel.arg_names]
    options = plain({name: arguments[name] for name in derived})
    try:
        return Analysis(workload=analyse(program), options=options)
    except IRError as error:
        return Analysis(detail=str(error), options=options)


def analyse_host(host: HostCall, config: Config) -> Analysis:
    """A function that cannot run without its data still gets measured, with no forecast."""
    try:
        recordings = _launches_of(host, config)
    except Exception as error:
        return Analysis(detail=f"it does not run on empty tensors ({summarise(error)})")
    analyses = [
        (
            analyse_tiling(recording, {}),
            options_of(triton_api.default_options() | plain(recording.call.arguments)),
        )
        for recording in recordings
    ]
    lacking = [analysis for analysis, _ in analyses if not analysis.workload]
    if lacking or not analyses:
        return lacking[0] if lacking else Analysis(detail="it launches no kernel")
    first, *rest = (
        HostStep(analysis.workload, options) for analysis, options in analyses if analysis.workload
    )
    return Analysis(workload=first.workload, options=plain(vars(first.options)), further=tuple(rest))


def build_host(host: HostCall, config: Config, gpu: GpuSpec) -> Build:
    try:
        builds = [build(recording, {}, gpu) for recording in _launches_of(host, config)]
    except DiskFault:
        raise
    except Exception:
        return Build()
    return next((build for build in builds if build.status != Status.OK), Build())


def _launches_of(host: HostCall, config: Config) -> list[Recording]:
    recordings: list[Recording] = []

    def note(call: Call, _: Any) -> None:
        with torch._C.DisableTorchFunction():
            recordings.append(record(call, with_contents=False))

    intercept_launches(note)
    with CudaOnMeta():
        host.run(config)
    return recordings


def build(recording: Recording, config: Config, gpu: GpuSpec) -> Build:
    try:
        arguments, grid = recording.call.configured(config)
        compiled = triton_api.compile_kernel(recording.call.kernel, arguments)
    except DiskFault:
        raise
    except Exception as error:
        return Build(Status.COMPILE_ERROR, summarise(error))
    if not config:
        triton_api.build_launcher(compiled)
    with triton_api.detect_disk_faults():
        facts = _facts(compiled, gpu)
    limit = exceeded_limit(facts, compiled.metadata.num_warps, grid, gpu)
    return Build(Status.OUT_OF_RESOURCES if limit else Status.OK, limit or "", facts)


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
