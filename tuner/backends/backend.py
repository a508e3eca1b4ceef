"""The part of a backend that runs in the command's process, and so imports neither torch nor Triton.

A backend is one kind of thing that can be tuned: a Triton kernel, a host function, or a CUDA or HIP kernel.
`collectors.backends.backend` has the parts that run beside the user's script. This part works out what may
be varied, from a `Launch` and the answers of a `Compiler`. `registry.backend_of` finds a launch's backend.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from collectors.compile.compiler import Compiler
from collectors.compile.parallel import ParallelCompiler
from collectors.records.config import Config, options_of
from collectors.records.launch import Launch
from collectors.records.outcomes import Analysis
from collectors.source.text import definition_at
from hardware_specs import GpuSpec
from perfmodel.program import Options
from perfmodel.workload import Workload
from tuner.space.space import Space, Values


class TuningBackend(ABC):
    """What the search asks of a kind of launch. It keeps no state, and runs nothing on a GPU.

    Two methods must be supplied. The defaults of the others suit a single kernel.
    """

    language = "triton"
    """The kernel language, as a run's results name it."""
    source_language = "python"
    """The language of `source_text`, as a Markdown fence names it."""
    has_rules = False
    """Whether a launch can be analysed at other sizes, so that a rule can serve sizes that were not tuned."""
    wraps_kernels = False
    """Whether a launch makes other launches. Those are then tuned first."""

    @abstractmethod
    def space(
        self, launch: Launch, compiler: Compiler, gpu: GpuSpec, overrides: Values, checked: bool
    ) -> Space:
        """Return the configurations that may be tried, with the user's `overrides` among them.

        Unless outputs will be `checked` on a GPU, a constant may vary only where that is shown to be safe.
        """

    @abstractmethod
    def footprint_mismatch(self, launch: Launch, space: Space, base: Analysis, other: Analysis) -> str | None:
        """Say, as a verb phrase, how `other` touches other memory than the script's `base`, if it does."""

    def with_geometry(self, launches: Sequence[Launch], compiler: ParallelCompiler) -> Sequence[Launch]:
        """Return this backend's launches in order, each with how its grid follows its constants."""
        return launches

    def compiler_options(self, launch: Launch, config: Config, analysis: Analysis) -> Options:
        """Return the compiler options with which a configuration's first kernel is launched."""
        return options_of({**launch.options, **analysis.options, **config})

    def may_prefetch(self, base: Workload | None) -> bool:
        """Return whether more pipeline stages could make the compiler move a load. `base` is the script's."""
        return bool(base and base.dots)

    def may_hold_rank(self, launch: Launch, compiler: ParallelCompiler) -> bool:
        """Return whether an argument may be the rank of a distributed script that was run as rank 0 alone."""
        return 0 in launch.key.integers.values()

    def keeps_winner(self, launch: Launch) -> bool:
        """Return whether a launch's winner is worth storing, to be served or exported."""
        return not launch.serving_obstacle

    def geometry_note(self, workload: Workload) -> str:
        """Return a sentence on how the best configuration is launched, if the user must know that."""
        return ""

    def source_text(self, launch: Launch) -> str:
        """Return the code that is tuned, for a language model to read. It is empty if it has moved."""
        return definition_at(launch.source)
