"""What the search and the exports need to know of a host function.

A host function is a Python function that is tuned whole, with the kernels that it launches.
"""

import ast
from collections.abc import Callable

from collectors.compile.compiler import Compiler
from collectors.records.config import Config, options_of
from collectors.records.launch import Launch
from collectors.records.outcomes import Analysis
from collectors.source.edits import Edit
from hardware_specs import GpuSpec
from perfmodel.program import Options
from perfmodel.workload import Workload
from tuner.backends.backend import DefineHook, TuningBackend
from tuner.backends.host.mismatch import host_mismatch
from tuner.backends.host.patch import host_edits
from tuner.backends.host.space import host_space
from tuner.backends.triton.config_list import triton_config_entries
from tuner.space.space import Space, Values
from tuner.winners.tuned import Tuned


class HostTuning(TuningBackend):
    """A host function's space is what it offers through `tuner.param`, or what its marks stand for."""

    can_patch = True
    winner_spans_kernels = True

    def space(
        self, launch: Launch, compiler: Compiler, gpu: GpuSpec, overrides: Values, checked: bool
    ) -> Space:
        return host_space(launch, compiler, overrides)

    def footprint_mismatch(self, launch: Launch, space: Space, base: Analysis, other: Analysis) -> str | None:
        """Compare only marked functions. The author of a `tuner.param` may mean it to change the buffers."""
        return host_mismatch(base, other) if launch.details.marked else None

    def compiler_options(self, launch: Launch, config: Config, analysis: Analysis) -> Options:
        """Let the options that the function fixes win over the configuration's."""
        return options_of({**config, **analysis.options})

    def may_prefetch(self, base: Workload | None) -> bool:
        """Assume so, since `base` describes only the first of the function's launches."""
        return True

    def patch_edits(
        self, source: str, tree: ast.Module, results: Tuned, warn: Callable[[str], None]
    ) -> list[Edit]:
        return host_edits(source, tree, results.winners)

    def config_entries(
        self, results: Tuned, define_hook: DefineHook, warn: Callable[[str], None]
    ) -> list[str]:
        return triton_config_entries(results, define_hook, warn)
