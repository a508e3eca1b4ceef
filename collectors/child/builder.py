"""The two tiers of compiling: IR for a cheap analysis, and a binary for the compiler's facts."""

from functools import lru_cache
from typing import Any

from collectors.child import triton_api
from collectors.child.call import plain
from collectors.child.recorder import Recording
from collectors.child.script import summarise
from collectors.launch import Analysis, Build, Config, Status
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


def build(recording: Recording, config: Config, gpu: GpuSpec) -> Build:
    try:
        arguments, grid = recording.call.configured(config)
        compiled = triton_api.compile_kernel(recording.call.kernel, arguments)
    except Exception as error:
        return Build(Status.COMPILE_ERROR, summarise(error))
    if not config:
        triton_api.build_launcher(compiled)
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
