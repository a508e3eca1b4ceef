"""The two tiers of compiling: IR for a cheap analysis, and a binary for the compiler's facts."""

from functools import lru_cache
from typing import Any

import torch

from collectors.child import triton_api
from collectors.child.call import Call, plain
from collectors.child.hooks import intercept_launches
from collectors.child.host import HostCall
from collectors.child.recorder import Recording, record
from collectors.child.script import summarise
from collectors.child.stand_in import CudaOnMeta
from collectors.errors import DiskFault
from collectors.launch import Analysis, Build, Config, Status, Step, options_of
from collectors.machine_code.amdgcn import read_amdgcn
from collectors.machine_code.cubin import read_cubin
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
        (analyse_tiling(each, {}), options_of(triton_api.default_options() | plain(each.call.arguments)))
        for each in recordings
    ]
    lacking = [each for each, _ in analyses if not each.workload]
    if lacking or not analyses:
        return lacking[0] if lacking else Analysis(detail="it launches no kernel")
    first, *rest = (Step(each.workload, options) for each, options in analyses if each.workload)
    return Analysis(workload=first.workload, options=plain(vars(first.options)), further=tuple(rest))


def build_host(host: HostCall, config: Config, gpu: GpuSpec) -> Build:
    try:
        builds = [build(each, {}, gpu) for each in _launches_of(host, config)]
    except DiskFault:
        raise
    except Exception:
        return Build()
    return next((each for each in builds if each.status != Status.OK), Build())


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
    with triton_api.blaming_the_disk():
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
