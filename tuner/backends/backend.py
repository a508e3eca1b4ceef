"""The part of a backend that runs in the command's process, and so imports neither torch nor Triton.

A backend is one kind of thing that can be tuned: a Triton kernel, a host function, or a CUDA or HIP kernel.
`collectors.backends.backend` has the parts that run beside the user's script. This part works out what may
be varied, from a `Launch` and the answers of a `Compiler`, and how the winners are exported.
`registry.backend_of` finds a launch's backend.
"""

import ast
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

from collectors.compile.compiler import Compiler
from collectors.compile.parallel import ParallelCompiler
from collectors.records.config import Config, options_of
from collectors.records.launch import Launch
from collectors.records.outcomes import Analysis
from collectors.source.edits import Edit
from collectors.source.text import definition_at
from hardware_specs import GpuSpec
from perfmodel.program import Options
from perfmodel.workload import Workload
from tuner.space.space import Space, Values, distinct
from tuner.winners.tuned import Tuned

DefineHook = Callable[[Sequence[str]], str]
"""Adds a function of `args` to an exported list of configurations, and returns the function's name.

It takes lines of code that return for the calls that may use a configuration. Any other call is refused.
"""


class TuningBackend(ABC):
    """The answers that the search and the exports need about one kind of launch.

    It keeps no state, and runs nothing on a GPU. Two methods must be supplied. The defaults of the others
    suit a single kernel.
    """

    language = "triton"
    """The kernel language, as a run's results name it."""
    source_language = "python"
    """The language of `source_text`, as a Markdown fence names it."""
    has_rules = False
    """Whether a launch can be analysed at other sizes, so that a rule can serve sizes that were not tuned."""
    can_patch = False
    """Whether `patch_edits` is supplied, so that winners can be written into the user's source."""
    winner_spans_kernels = False
    """Whether a winner was timed and checked on several kernels together."""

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

    def patch_edits(
        self, source: str, tree: ast.Module, results: Tuned, warn: Callable[[str], None]
    ) -> list[Edit]:
        """Return the edits that write one kernel's results into its Python file. Raises Unpatchable.

        `tree` is the parsed `source`, and `results` has some winner. It is called only if `can_patch`.
        """
        raise NotImplementedError

    def config_entries(
        self, results: Tuned, define_hook: DefineHook, warn: Callable[[str], None]
    ) -> list[str]:
        """Return the Python code for each entry of one kernel's exported list. By default, dictionaries."""
        return [repr(dict(config)) for config in distinct(winner.config for winner in results.winners)]
