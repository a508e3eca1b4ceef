"""The candidates of one launch, with all that is known about each before it runs."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from collectors.compile.compiler import Compiler
from collectors.launch import (
    Analysis,
    Build,
    Config,
    ConfigKey,
    HostStep,
    Launch,
    Status,
    config_key,
    options_of,
)
from hardware_specs import GpuSpec
from perfmodel.analysis.footprint import difference
from perfmodel.estimate import Case
from perfmodel.lowering.plan import Plan
from perfmodel.program import Options
from surrogate.model.forecast import Forecast
from surrogate.model.kernel_model import Model
from surrogate.model.storage import shipped_model
from tuner.space.space import Space, tiling_of

LLM = "llm"
"""The one proposer whose values may lie outside the inferred ranges."""


@dataclass(eq=False)
class Candidate:
    config: Config
    analysis: Analysis
    proposer: str = "script"
    footprint_mismatch: str | None = None
    """How its addresses differ from those of the script's own configuration."""
    pruned: bool = False
    """By the script's `early_config_prune`."""
    build: Build | None = None
    estimate: Forecast | None = None
    power_w: float | None = None
    """Forecast, if the search is for energy."""
    compiling_s: float = 0.0
    forecast_misfit: bool = False
    """Whether it was expected not to fit the GPU before it was compiled."""

    @property
    def rejection(self) -> Analysis | Build | None:
        """The compiler's refusal, from either tier."""
        return next(
            (outcome for outcome in (self.analysis, self.build) if outcome and outcome.status != Status.OK),
            None,
        )

    @property
    def cost(self) -> float:
        """The forecast of what the search minimises."""
        return self.estimate.time_us * (self.power_w or 1.0) if self.estimate else math.inf

    @property
    def compile_s(self) -> float:
        """A forecast, for one core. A compile that is already slow may be very slow."""
        size = self.estimate
        forecast_s = 0.08 + 0.0006 * size.code_instructions + 0.002 * size.facts.spill_bytes if size else 0.5
        return max(forecast_s, self.compiling_s**2)


class Pool:
    """`method` is a timing method, or `power` in a search for energy."""

    def __init__(
        self,
        launch: Launch,
        space: Space,
        compiler: Compiler,
        gpu: GpuSpec,
        model: Model | None = None,
        method: str = "cold",
    ) -> None:
        self.launch, self.space, self.compiler, self.gpu = launch, space, compiler, gpu
        self.model, self.method = model or shipped_model(), method
        self.base = compiler.analyse(launch, [{}])[0].workload
        self.deadline = math.inf
        """After it, `offer` and `compile` leave undone what they have not finished."""
        self._candidates: dict[ConfigKey, Candidate] = {}
        self._analyses: dict[ConfigKey, tuple[Analysis, str | None]] = {}

    @property
    def candidates(self) -> list[Candidate]:
        return list(self._candidates.values())

    def add(self, configs: Sequence[Config], proposer: str = "script") -> list[Candidate]:
        """Forecast those that are new, and return a candidate for each."""
        return self._admit(configs, proposer, math.inf)

    def add_listed(self, configs: Sequence[Config]) -> None:
        """What the script itself lists is right by definition, whatever memory it touches."""
        for candidate in self.add(configs):
            candidate.footprint_mismatch = None

    def offer(self, configs: Sequence[Config], proposer: str) -> list[Candidate]:
        return self._admit(configs, proposer, self.deadline)

    def offer_tilings(self, tilings: Iterable[Config], proposer: str) -> list[Candidate]:
        return self.offer([config for tiling in tilings for config in self.space.expand(tiling)], proposer)

    def compile(self, candidates: Sequence[Candidate], ahead: Sequence[Candidate] = ()) -> None:
        """Replace forecast registers, shared memory and instructions with the compiler's own."""
        configs, later = ([candidate.config for candidate in some] for some in (candidates, ahead))
        builds = self.compiler.build_until(self.launch, configs, self.deadline, later)
        for candidate in candidates:
            candidate.build = builds.get(config_key(candidate.config))
        self._estimate(candidates)

    def collect_compiled(self, patience_s: float = 0.0) -> list[Candidate]:
        """Take in what was compiled ahead. When that is depends on the machine, so a replay never asks."""
        configs = self.compiler.built(self.launch, patience_s)
        for key, elapsed_s in self.compiler.building(self.launch).items():
            if key in self._candidates:
                self._candidates[key].compiling_s = elapsed_s
        ready = [candidate for config in configs if (candidate := self._candidates.get(config_key(config)))]
        self.compile(new := [candidate for candidate in ready if not candidate.build])
        return new

    def in_space(self, candidate: Candidate) -> bool:
        return self.space.holds(candidate.config) or candidate.proposer == LLM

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

    def _admit(self, configs: Sequence[Config], proposer: str, deadline: float) -> list[Candidate]:
        keys = list(map(config_key, configs))
        new = {key: config for key, config in zip(keys, configs, strict=True) if key not in self._candidates}
        tilings = {key: config_key(tiling_of(config)) for key, config in new.items()}
        missing = [dict(tiling) for tiling in dict.fromkeys(tilings.values()) if tiling not in self._analyses]
        missing.sort(key=self._doublings_from_own)  # A deadline then cuts off the least likely.
        for tiling, analysis in self.compiler.analyse_until(self.launch, missing, deadline).items():
            self._analyses[tiling] = analysis, self._footprint_mismatch(analysis)
        admitted = []
        for key, config in new.items():
            if tilings[key] in self._analyses:
                analysis, footprint_mismatch = self._analyses[tilings[key]]
                ordered = {name: config[name] for name in self.space.values}
                admitted.append(
                    self._candidates.setdefault(
                        key, Candidate(ordered, analysis, proposer, footprint_mismatch)
                    )
                )
        if self.launch.prunes and admitted and proposer not in ("script", "table"):
            verdicts = self.compiler.pruned(self.launch, [candidate.config for candidate in admitted])
            for other, verdict in zip(admitted, verdicts, strict=True):
                other.pruned = verdict
        self._estimate(admitted)
        return [self._candidates[key] for key in keys if key in self._candidates]

    def _doublings_from_own(self, tiling: Config) -> float:
        pairs = ((value, self.launch.constants.get(name)) for name, value in tiling.items())
        numbers = ((ours, own) for ours, own in pairs if type(ours) is int and type(own) is int)
        return sum(abs(ours.bit_length() - own.bit_length()) for ours, own in numbers)

    def _options(self, candidate: Candidate) -> Options:
        return options_of({**self.launch.options, **candidate.analysis.options, **candidate.config})

    def _footprint_mismatch(self, analysis: Analysis) -> str | None:
        if self.base is None or analysis.workload is None or self.launch.choices:
            return None
        return difference(self.base.footprint, analysis.workload.footprint)

    def _estimate(self, candidates: Sequence[Candidate]) -> None:
        known = [candidate for candidate in candidates if candidate.analysis.workload]
        cases, energy = list(map(self.case, known)), self.method == "power"
        forecasts = self.model.forecast(cases, self.gpu, "graph" if energy else self.method)
        powers_w = self.model.power_w(cases, self.gpu) if energy and cases else None
        for at, (other, forecast) in enumerate(zip(known, forecasts, strict=True)):
            forecast = self._with_further_steps(forecast, other.analysis.further)
            other.estimate, other.power_w = forecast, powers_w[at] if powers_w else None
            other.forecast_misfit |= bool(forecast.exceeded) and not forecast.compiled

    def _with_further_steps(self, first: Forecast, steps: Sequence[HostStep]) -> Forecast:
        if not steps:
            return first
        parts = [
            first,
            *self.model.forecast([(step.workload, step.options, None) for step in steps], self.gpu, "graph"),
        ]
        time_us, low_us, high_us = map(
            sum,
            zip(*((forecast.time_us, forecast.low_us, forecast.high_us) for forecast in parts), strict=True),
        )
        return replace(first, time_us=time_us, low_us=low_us, high_us=high_us)
