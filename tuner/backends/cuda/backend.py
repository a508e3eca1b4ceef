"""What the search needs to know of a CUDA or HIP kernel."""

from collections.abc import Sequence

from collectors.backends.cuda.source import IN_SCRIPT
from collectors.compile.compiler import Compiler
from collectors.compile.parallel import ParallelCompiler
from collectors.records.launch import Launch
from collectors.records.outcomes import Analysis
from collectors.source.text import read_source
from hardware_specs import GpuSpec
from perfmodel.threads.agreement import mismatch, overrun
from perfmodel.workload import Workload
from tuner.backends.backend import TuningBackend
from tuner.backends.cuda.scalings import with_scalings
from tuner.backends.cuda.space import cuda_space
from tuner.space.space import Space, Values


class CudaTuning(TuningBackend):
    """A CUDA kernel's space is declared by its script, or is the constants that its launch can follow."""

    language = "cuda"
    source_language = "cuda"

    def space(
        self, launch: Launch, compiler: Compiler, gpu: GpuSpec, overrides: Values, checked: bool
    ) -> Space:
        return cuda_space(launch, overrides, checked)

    def footprint_mismatch(self, launch: Launch, space: Space, base: Analysis, other: Analysis) -> str | None:
        """Let declared choices touch other memory than the baseline, if they stay within their buffers."""
        if not (base.workload and other.workload):
            return None
        compare = overrun if launch.choices else mismatch
        return compare(base.workload, other.workload)

    def with_geometry(self, launches: Sequence[Launch], compiler: ParallelCompiler) -> Sequence[Launch]:
        return compiler.turns.map(lambda launch: with_scalings(launch, compiler), launches)

    def keeps_winner(self, launch: Launch) -> bool:
        """Keep every winner, since users also copy them into their sources."""
        return True

    def geometry_note(self, workload: Workload) -> str:
        if not workload.threads:
            return ""
        note = f"The best has a grid of {workload.grid}, and blocks of {workload.threads.block}"
        if shared_bytes := workload.threads.dynamic_shared_bytes:
            note += f", and {shared_bytes} bytes of dynamic shared memory"
        return f"{note}."

    def source_text(self, launch: Launch) -> str:
        """Return the whole file, since a kernel's macros and helpers may be anywhere in it."""
        file = launch.source.rpartition(":")[0]
        return read_source(file.removesuffix(IN_SCRIPT))
