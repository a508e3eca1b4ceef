"""What the search and the exports need to know of a Triton kernel."""

import ast
from collections.abc import Callable, Sequence

from collectors.compile.compiler import Compiler
from collectors.compile.parallel import ParallelCompiler
from collectors.records.launch import Launch
from collectors.records.outcomes import Analysis
from collectors.source.edits import Edit
from hardware_specs import GpuSpec
from perfmodel.analysis.footprint import difference
from perfmodel.workload import Workload
from tuner.backends.backend import DefineHook, TuningBackend
from tuner.backends.triton.config_list import triton_config_entries
from tuner.backends.triton.grid_terms import with_grid_terms
from tuner.backends.triton.patch import kernel_edits
from tuner.backends.triton.space import triton_space
from tuner.space.space import Space, Values
from tuner.winners.tuned import Tuned


class TritonTuning(TuningBackend):
    """A Triton kernel's space is found by probing its IR with other values of its constants."""

    has_rules = True
    can_patch = True

    def space(
        self, launch: Launch, compiler: Compiler, gpu: GpuSpec, overrides: Values, checked: bool
    ) -> Space:
        return triton_space(launch, compiler, gpu, overrides, checked)

    def footprint_mismatch(self, launch: Launch, space: Space, base: Analysis, other: Analysis) -> str | None:
        if not (base.workload and other.workload):
            return None
        return difference(base.workload.footprint, other.workload.footprint, space.overread)

    def with_geometry(self, launches: Sequence[Launch], compiler: ParallelCompiler) -> Sequence[Launch]:
        return with_grid_terms(launches, compiler)

    def may_hold_rank(self, launch: Launch, compiler: ParallelCompiler) -> bool:
        """Look for an integer that is 0 and is no seed, and for a constant that is 0 and is an offset."""
        zeros = {name for name, value in launch.key.integers.items() if value == 0}
        if zeros and zeros - set(compiler.free_integers([launch])[0]):
            return True
        return _has_constant_offset(launch, compiler)

    def patch_edits(
        self, source: str, tree: ast.Module, results: Tuned, warn: Callable[[str], None]
    ) -> list[Edit]:
        return kernel_edits(source, tree, results, warn)

    def config_entries(
        self, results: Tuned, define_hook: DefineHook, warn: Callable[[str], None]
    ) -> list[str]:
        return triton_config_entries(results, define_hook, warn)


def _has_constant_offset(launch: Launch, compiler: Compiler) -> bool:
    """Return whether a constant that is 0 moves the kernel's accesses without selecting other code."""
    steps = [{name: 1} for name, value in launch.constants.items() if type(value) is int and value == 0]
    base, *others = (analysis.workload for analysis in compiler.analyse(launch, [{}, *steps]))
    return any(_moves_accesses(base, other) for other in others if base and other)


def _moves_accesses(base: Workload, other: Workload) -> bool:
    if len(other.accesses) != len(base.accesses):
        return False
    reads_moved = other.footprint.read_order != base.footprint.read_order
    return reads_moved or other.footprint.write_order != base.footprint.write_order
