"""The candidates of one launch, with all that is known about each before it runs."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from collectors.compiler import Compiler
from collectors.launch import Analysis, Build, Config, ConfigKey, Launch, Status, config_key, options_of
from hardware_specs import GpuSpec
from perfmodel.analysis.footprint import difference
from perfmodel.estimate import Case
from perfmodel.lowering.plan import Plan
from perfmodel.program import Options
from surrogate.forecast import Forecast
from surrogate.model import Model
from surrogate.storage import shipped_model
from tuner.space import Space, tiling_of


@dataclass
class Candidate:
    config: Config
    analysis: Analysis
    suspicion: str | None
    """How its addresses differ from those of the script's own configuration."""
    build: Build | None = None
    estimate: Forecast | None = None
    forecast_misfit: bool = False
    """Whether it was expected not to fit the GPU before it was compiled."""

    @property
    def rejection(self) -> Analysis | Build | None:
        """The compiler's refusal, from either tier."""
        return next((each for each in (self.analysis, self.build) if each and each.status != Status.OK), None)


class Pool:
    def __init__(
        self, launch: Launch, space: Space, compiler: Compiler, gpu: GpuSpec, model: Model | None = None
    ) -> None:
        self.launch, self.space, self.compiler, self.gpu = launch, space, compiler, gpu
        self.model = model or shipped_model()
        self.base = compiler.analyse(launch, [{}])[0].workload
        self._candidates: dict[ConfigKey, Candidate] = {}
        self._analyses: dict[ConfigKey, Analysis] = {}

    @property
    def candidates(self) -> list[Candidate]:
        return list(self._candidates.values())

    def add(self, configs: Sequence[Config]) -> list[Candidate]:
        """Forecast those that are new, and return a candidate for each."""
        new = {key: config for config in configs if (key := config_key(config)) not in self._candidates}
        tilings = {key: config_key(tiling_of(config)) for key, config in new.items()}
        missing = [tiling for tiling in dict.fromkeys(tilings.values()) if tiling not in self._analyses]
        analyses = self.compiler.analyse(self.launch, [dict(tiling) for tiling in missing])
        self._analyses.update(zip(missing, analyses, strict=True))
        for key, config in new.items():
            analysis = self._analyses[tilings[key]]
            ordered = {name: config[name] for name in self.space.values}
            self._candidates[key] = Candidate(ordered, analysis, self._suspicion(analysis))
        self._estimate([self._candidates[key] for key in new])
        return [self._candidates[config_key(config)] for config in configs]

    def add_tilings(self, tilings: Iterable[Config]) -> list[Candidate]:
        return self.add([config for tiling in tilings for config in self.space.expand(tiling)])

    def compile(self, candidates: Sequence[Candidate], ahead: Sequence[Candidate] = ()) -> None:
        """Replace forecast registers, shared memory and instructions with the compiler's own."""
        configs, later = ([each.config for each in some] for some in (candidates, ahead))
        for candidate, build in zip(
            candidates, self.compiler.build(self.launch, configs, later), strict=True
        ):
            candidate.build = build
        self._estimate(candidates)

    def collect_compiled(self) -> None:
        """Take in what was compiled ahead. When that is depends on the machine, so a replay never asks."""
        ready = (self._candidates.get(config_key(config)) for config in self.compiler.built(self.launch))
        self.compile([each for each in ready if each and not each.build])

    def plan(self, candidate: Candidate) -> Plan | None:
        workload = candidate.analysis.workload
        return Plan(workload, self._options(candidate), self.gpu) if workload else None

    def case(self, candidate: Candidate) -> Case:
        """What the models read. The candidate must have a workload."""
        assert candidate.analysis.workload
        facts = candidate.build.facts if candidate.build else None
        return candidate.analysis.workload, self._options(candidate), facts

    def doubts(self) -> tuple[str, ...]:
        """What the model had to guess about this kernel."""
        if self.base is None:
            return ()
        unknown = self.base.unknown_operations
        return (
            *(f"The model does not know {name}, and guesses its cost." for name in unknown),
            *self.base.assumptions,
        )

    def _options(self, candidate: Candidate) -> Options:
        return options_of({**self.launch.options, **candidate.analysis.options, **candidate.config})

    def _suspicion(self, analysis: Analysis) -> str | None:
        if self.base is None or analysis.workload is None:
            return None
        return difference(self.base.footprint, analysis.workload.footprint)

    def _estimate(self, candidates: Sequence[Candidate]) -> None:
        known = [each for each in candidates if each.analysis.workload]
        for each, result in zip(
            known, self.model.forecast(list(map(self.case, known)), self.gpu), strict=True
        ):
            each.estimate = result
            each.forecast_misfit |= bool(result.exceeded) and not result.compiled
