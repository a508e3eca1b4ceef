"""Compiles a configuration of a Triton kernel in full, and reads what its binary needs of a GPU."""

import hashlib
import re
from functools import lru_cache

from collectors.backends.triton.call import TritonCall
from collectors.backends.triton.launcher import Launcher
from collectors.disasm.amdgcn import read_amdgcn
from collectors.disasm.cubin import read_cubin
from collectors.records.config import Config
from collectors.records.outcomes import Build, Status
from collectors.records.transformations import is_transformed
from collectors.runtime import triton_api
from collectors.runtime.failures import CandidateFailed, failing_as
from collectors.runtime.triton_api import CompiledKernel
from hardware_specs import GpuSpec
from perfmodel.equivalence.summation import summation_of
from perfmodel.limits import exceeded_limit
from perfmodel.lowering.matrix import capability
from perfmodel.program import CompilerFacts

_NOT_CODE = re.compile(r"\s*(?:\.loc\s.*|\.file\s.*|//.*|\$L__tmp\d+:|\.section\s+\.debug(?s:.*))")
"""The lines that say where each instruction came from, which differ between two spellings of one kernel."""


def build_kernel(call: TritonCall, config: Config, gpu: GpuSpec) -> Build:
    """Compile a configuration. A refusal by the compiler, or a binary too large for the GPU, is a status."""
    try:
        with failing_as(Status.COMPILE_ERROR):
            launched = Launcher(call, config).kernel_call()
            compiled = triton_api.compile_kernel(launched.kernel, launched.arguments)
    except CandidateFailed as failure:
        return Build(failure.status, str(failure))
    if not config or is_transformed(config):  # Other parameters need another launcher.
        triton_api.build_launcher(compiled)
    with triton_api.detect_disk_faults():
        facts = _facts(compiled, gpu)
    exceeded = exceeded_limit(facts, compiled.metadata.num_warps, launched.grid, gpu)
    launch_text = repr((_bare_code(compiled, gpu), launched.grid, facts.shared_bytes))
    return Build(
        status=Status.OUT_OF_RESOURCES if exceeded else Status.OK,
        detail=exceeded or "",
        facts=facts,
        digest=hashlib.sha256(launch_text.encode()).hexdigest()[:16],
        summation=summation_of(compiled.asm.get("ttir", ""), compiled.asm["ttgir"]),
    )


def _bare_code(compiled: CompiledKernel, gpu: GpuSpec) -> str:
    """Return a kernel's assembly without its name and its line information."""
    assembly = compiled.asm["ptx" if gpu.vendor == "nvidia" else "amdgcn"]
    code = _NOT_CODE.sub("", assembly)
    return code.replace(f"{compiled.name}(", "").replace(f"{compiled.name}_param", "")


@lru_cache(maxsize=4)
def _facts(compiled: CompiledKernel, gpu: GpuSpec) -> CompilerFacts:
    """Disassemble a binary. Launches at several sizes often share one, so recent answers are kept."""
    if gpu.vendor == "nvidia":
        registers, spill_bytes, regions = read_cubin(compiled.asm["cubin"], capability(gpu))
    else:
        registers, spill_bytes, regions = read_amdgcn(compiled.asm["amdgcn"])
    tensor_memory_columns = getattr(compiled.metadata, "tmem_size", None) or 0
    return CompilerFacts(registers, spill_bytes, compiled.metadata.shared, tensor_memory_columns, regions)
