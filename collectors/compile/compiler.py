"""What the search needs of compiling. Subclasses differ in where `builder.py` runs, not in the language."""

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
    """Asks whether a tiling of a launch is the same computation as a tiling that is trusted."""

    launch: Launch
    tiling: Config
    against: Config = field(default_factory=dict)
    """By default, the script's own."""


class Compiler(ABC):
    """Analyses and compiles the configurations of captured launches. It never uses a GPU.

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
        """The cheap tier: a `Workload` from the front end's IR, for each tiling that is done in time."""

    @abstractmethod
    def build_until(
        self, launch: Launch, configs: Sequence[Config], deadline: float, ahead: Iterable[Config] = ()
    ) -> dict[ConfigKey, Build]:
        """The full compile, for each configuration that is done in time. Spare cores may start on `ahead`."""

    def analyse(self, launch: Launch, tilings: Sequence[Config]) -> list[Analysis]:
        analyses = self.analyse_until(launch, tilings, math.inf)
        return [analyses[config_key(tiling)] for tiling in tilings]

    def analyse_each(self, pairs: Sequence[tuple[Launch, Config]]) -> list[Analysis]:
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

    def pruned(self, launch: Launch, configs: Sequence[Config]) -> list[bool]:
        """Whether the script's own pruning drops each configuration."""
        return [False] * len(configs)

    def built(self, launch: Launch, patience_s: float = 0.0) -> list[Config]:
        """The configurations whose builds are ready, after waiting up to `patience_s` for one more."""
        return []

    def building(self, launch: Launch) -> dict[ConfigKey, float]:
        """The seconds for which each compile in progress has run."""
        return {}

    def abandon(self, configs: Collection[ConfigKey] | None = None) -> None:  # noqa: B027
        """Stop the compiles in progress, or those of them that are for `configs`."""
