"""The interface through which a search has configurations analysed and compiled.

Its implementations differ in which process does the work, and not in the kernel language. A tiling is a
configuration without its compiler options.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field

from collectors.records.config import Config, ConfigKey, config_key
from collectors.records.launch import Launch
from collectors.records.outcomes import Analysis, Build
from perfmodel.equivalence.evidence import Evidence, unknown
from perfmodel.equivalence.inputs import Challenge


@dataclass(frozen=True)
class EvidenceQuestion:
    """The question of whether a tiling of a launch is the same computation as a tiling that is trusted."""

    launch: Launch
    tiling: Config
    against: Config = field(default_factory=dict)
    """The trusted tiling, which by default is the script's own."""


class Compiler(ABC):
    """A service that analyses and compiles the configurations of captured launches. It never uses a GPU.

    A value that a configuration lacks is the script's own. A refusal, a crash or a hang of the compiler is
    a result with a status. Only DiskFault, and bugs, are raised. A deadline is a time on `time.monotonic`,
    and may be ignored. One thread uses a compiler at a time.
    """

    workers = 1
    """How many configurations it can work on at once."""

    @abstractmethod
    def analyse_until(
        self, launch: Launch, tilings: Sequence[Config], deadline: float
    ) -> dict[ConfigKey, Analysis]:
        """Analyse tilings from their IR, which is cheap. Return those that are done by the deadline."""

    @abstractmethod
    def build_until(
        self, launch: Launch, configs: Sequence[Config], deadline: float, ahead: Iterable[Config] = ()
    ) -> dict[ConfigKey, Build]:
        """Compile in full, and return what is done by the deadline. Spare cores may start on `ahead`."""

    def analyse(self, launch: Launch, tilings: Sequence[Config]) -> list[Analysis]:
        analyses = self.analyse_until(launch, tilings, math.inf)
        return [analyses[config_key(tiling)] for tiling in tilings]

    def analyse_each(self, pairs: Sequence[tuple[Launch, Config]]) -> list[Analysis]:
        """Analyse one tiling of each of several launches."""
        return [self.analyse(launch, [tiling])[0] for launch, tiling in pairs]

    def build(self, launch: Launch, configs: Sequence[Config]) -> list[Build]:
        builds = self.build_until(launch, configs, math.inf)
        return [builds[config_key(config)] for config in configs]

    def evidence(
        self, questions: Sequence[EvidenceQuestion], ahead: Sequence[EvidenceQuestion] = ()
    ) -> list[Evidence]:
        """Answer each question as far as the CPU can. Spare cores may start on `ahead`."""
        return [unknown("cannot be followed on the CPU")] * len(questions)

    def challenge(self, launch: Launch) -> Challenge:
        """Return the inputs on which a GPU is to compare the tilings that the CPU cannot settle."""
        return Challenge()

    def moves(
        self, launch: Launch, configs: Sequence[Config], ahead: Sequence[Config] = ()
    ) -> list[list[Config]]:
        """Return the sets of transformations worth trying on each configuration.

        Spare cores start on `ahead`.
        """
        return [[] for _ in configs]

    def pruned(self, launch: Launch, configs: Sequence[Config]) -> list[bool]:
        """Return, for each configuration, whether the script's own pruning drops it."""
        return [False] * len(configs)

    def built(self, launch: Launch, patience_s: float = 0.0) -> list[Config]:
        """Return the configurations whose builds are ready, after waiting up to `patience_s` for one more."""
        return []

    def building(self, launch: Launch) -> dict[ConfigKey, float]:
        """Return the seconds for which each compile in progress has run."""
        return {}

    def abandon(self, launch: Launch, configs: Collection[ConfigKey] | None = None) -> None:  # noqa: B027
        """Stop a launch's compiles in progress, or those of them that are for `configs`."""
