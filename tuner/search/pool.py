"""The candidates of one launch, with all that is known about each before it runs."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from collectors.compile.compiler import Compiler
from collectors.records.config import Config, ConfigKey, config_key, options_of
from collectors.records.launch import Launch
from collectors.records.outcomes import Analysis, Build, Status
from hardware_specs import GpuSpec
from perfmodel.equivalence.evidence import Evidence, Verdict
from perfmodel.equivalence.inputs import Challenge
from perfmodel.estimate import Case
from perfmodel.lowering.plan import Plan
from perfmodel.program import Options
from surrogate.model.forecast import Forecast
from surrogate.model.kernel_model import Model
from tuner.backends.registry import backend_of
from tuner.search import compile_time
from tuner.search.vetting import Vetting
from tuner.space.space import Space, listed_configs, tiling_of

LLM = "llm"
"""The name of the only proposer whose values may lie outside the inferred ranges."""


@dataclass(eq=False)
class Candidate:
    """One configuration and what is known of it. Equal only to itself, and changed only by its pool."""

    config: Config
    analysis: Analysis
    proposer: str = "script"
    footprint_mismatch: str | None = None
    """How its addresses differ from those of the script's own configuration."""
    pruned: bool = False
    """Whether the script's `early_config_prune` drops it."""
    found_wrong: bool = False
    """Whether an earlier run, with any timing method, saw it give a wrong result."""
    evidence: Evidence | None = None
    """On whether it is the same computation as the script's own. None until it has been vetted."""
    build: Build | None = None
    estimate: Forecast | None = None
    power_w: float | None = None
    """The forecast power, set only when the objective is energy."""
    forecast_compile_s: float = compile_time.UNKNOWN_S
    compiling_s: float = 0.0
    forecast_over_limits: bool = False
    """Whether it was forecast, before compiling, to exceed the GPU's resource limits."""

    @property
    def rejection(self) -> Analysis | Build | None:
        """The failed analysis or build, if the compiler refused the configuration."""
        steps = (self.analysis, self.build)
        return next((step for step in steps if step and step.status != Status.OK), None)

    @property
    def is_refuted(self) -> bool:
        """Whether some input is known on which it differs from the script's own."""
        return bool(self.evidence and self.evidence.verdict == Verdict.DIFFERENT)

    @property
    def cost(self) -> float:
        """The forecast time in us, or energy in uJ. Infinite if there is no forecast."""
        return self.estimate.time_us * (self.power_w or 1.0) if self.estimate else math.inf

    @property
    def compile_s(self) -> float:
        """The forecast compile time on one core. It grows while a compile in progress drags on."""
        return max(self.forecast_compile_s, self.compiling_s**2)


class PoolView(Protocol):
    """All that a proposer may use of a `CandidatePool`. It never changes these fields, nor a candidate."""

    launch: Launch
    space: Space
    gpu: GpuSpec

    def offer(self, configs: Sequence[Config], proposer: str) -> list[Candidate]:
        """Analyse and forecast configurations, each naming every parameter of `space`. Return them in order.

        Offering is idempotent: a known configuration gives the same candidate, under its first proposer.
        One whose analysis misses the pool's deadline is left out, and may be offered again. One that the
        compiler refuses, or that lies outside the space, is still returned: that is not an error.
        """

    def offer_tilings(self, tilings: Iterable[Config], proposer: str) -> list[Candidate]:
        """Like `offer`, for each tiling combined with compiler options by `Space.expand`."""

    def plan(self, candidate: Candidate) -> Plan | None:
        """How the candidate maps onto the GPU, or None if its IR could not be analysed."""


class CandidatePool(PoolView):
    """Owns the candidates of one launch, and never removes one. It is not thread-safe.

    `method` is a timing method, or `power` when the objective is energy. With `bitwise`, only candidates that
    give the bits of the script's own configuration may win.
    """

    def __init__(
        self,
        launch: Launch,
        space: Space,
        compiler: Compiler,
        gpu: GpuSpec,
        model: Model,
        method: str,
        bitwise: bool,
    ) -> None:
        self.launch, self.space, self.compiler, self.gpu = launch, space, compiler, gpu
        self.model, self.method = model, method
        self.backend = backend_of(launch)
        [self._base_analysis] = compiler.analyse(launch, [{}])
        self.base = self._base_analysis.workload
        self.bitwise = bitwise
        self.vetting = Vetting(launch, space, compiler, has_products=self.backend.may_prefetch(self.base))
        self.deadline = math.inf
        """The `time.monotonic()` at which `offer` and `compile` stop waiting for the compiler."""
        self._candidates: dict[ConfigKey, Candidate] = {}
        self._analyses: dict[ConfigKey, tuple[Analysis, str | None]] = {}

    @property
    def candidates(self) -> list[Candidate]:
        return list(self._candidates.values())

    def add(self, configs: Sequence[Config], proposer: str = "script") -> list[Candidate]:
        """Like `offer`, but ignores the deadline, so there is a candidate for every configuration."""
        return self._insert(configs, proposer, math.inf)

    def add_listed(self, configs: Sequence[Config]) -> None:
        """Add the script's own configurations, which count as correct whatever memory they touch."""
        for candidate in self.add(configs):
            candidate.footprint_mismatch = None

    def add_wrong(self, configs: Sequence[Config]) -> None:
        for candidate in self.add(configs, "memory"):
            candidate.found_wrong = True

    def offer(self, configs: Sequence[Config], proposer: str) -> list[Candidate]:
        return self._insert(configs, proposer, self.deadline)

    def offer_tilings(self, tilings: Iterable[Config], proposer: str) -> list[Candidate]:
        return self.offer([config for tiling in tilings for config in self.space.expand(tiling)], proposer)

    def compile(self, candidates: Sequence[Candidate], ahead: Sequence[Candidate] = ()) -> None:
        """Set each `build` and forecast again from it. A build that misses the deadline stays None.

        Spare cores start on `ahead`, and `collect_compiled` picks those up later.
        """
        configs = [candidate.config for candidate in candidates]
        later = [candidate.config for candidate in ahead]
        builds = self.compiler.build_until(self.launch, configs, self.deadline, later)
        for candidate in candidates:
            candidate.build = builds.get(config_key(candidate.config))
        self._estimate(candidates)

    def collect_compiled(self, wait_s: float = 0.0) -> list[Candidate]:
        """Return the candidates newly built in the background. Timing decides, so replays never call it."""
        configs = self.compiler.built(self.launch, wait_s)
        for key, elapsed_s in self.compiler.building(self.launch).items():
            if key in self._candidates:
                self._candidates[key].compiling_s = elapsed_s
        ready = [candidate for config in configs if (candidate := self._candidates.get(config_key(config)))]
        self.compile(new := [candidate for candidate in ready if not candidate.build])
        return new

    def abandon(self, candidates: Iterable[Candidate]) -> None:
        """Stop their compiles. How long those ran still counts in `compile_s`."""
        self.compiler.abandon({config_key(candidate.config) for candidate in candidates})

    def vet(self, candidates: Sequence[Candidate], ahead: Sequence[Candidate] = ()) -> None:
        """Set each `evidence`. Spare cores start on `ahead`."""
        new = [candidate for candidate in candidates if not candidate.evidence]
        later = [candidate.config for candidate in ahead if not candidate.evidence]
        answers = self.vetting.evidence([candidate.config for candidate in new], later)
        for candidate, evidence in zip(new, answers, strict=True):
            candidate.evidence = evidence

    def challenge(self, candidate: Candidate) -> Challenge | None:
        """Return the made-up inputs on which a GPU is to check a finalist."""
        self.vet([candidate])
        assert candidate.evidence
        return self.vetting.challenge(candidate.config, candidate.evidence)

    def sums_in_another_order(self, candidate: Candidate) -> bool:
        """Return whether a compiled candidate adds floats in another order than the script's first choice."""
        if not (candidate.build and candidate.build.summation):
            return False
        first_choice = listed_configs(self.launch, self.space.values)[0]
        [trusted_build] = self.compiler.build(self.launch, [first_choice])
        return candidate.build.summation != trusted_build.summation

    def objection(self, candidate: Candidate) -> str | None:
        """Return why a candidate may not win, as far as it has been vetted and compiled."""
        if candidate.is_refuted or self.vetting.exceeded_limit(candidate.config):
            return "it is wrong on other data than the script's"
        if self.bitwise and self.sums_in_another_order(candidate):
            return "it adds in another order, and so gives other bits"
        return None

    def in_space(self, candidate: Candidate) -> bool:
        return self.space.contains(candidate.config) or candidate.proposer == LLM

    def plan(self, candidate: Candidate) -> Plan | None:
        workload = candidate.analysis.workload
        return Plan(workload, self._options(candidate), self.gpu) if workload else None

    def case(self, candidate: Candidate) -> Case:
        """The models' input for a candidate, which must have a workload."""
        assert candidate.analysis.workload
        facts = candidate.build.facts if candidate.build else None
        return candidate.analysis.workload, self._options(candidate), facts

    def model_caveats(self) -> tuple[str, ...]:
        """Sentences for the user on what the model had to guess about this kernel."""
        if self.base is None:
            return ()
        unknown = self.base.unknown_operations
        guesses = [f"The model does not know {name}, and guesses its cost." for name in unknown]
        return (*guesses, *self.base.assumptions)

    def _insert(self, configs: Sequence[Config], proposer: str, deadline: float) -> list[Candidate]:
        keys = list(map(config_key, configs))
        new = {key: config for key, config in zip(keys, configs, strict=True) if key not in self._candidates}
        tilings = {key: config_key(tiling_of(config)) for key, config in new.items()}
        missing = [dict(tiling) for tiling in dict.fromkeys(tilings.values()) if tiling not in self._analyses]
        missing.sort(key=self._doublings_from_script)  # A deadline then cuts off the least likely.
        for tiling, analysis in self.compiler.analyse_until(self.launch, missing, deadline).items():
            self._analyses[tiling] = analysis, self._footprint_mismatch(analysis)
        added = []
        for key, config in new.items():
            if tilings[key] in self._analyses:
                analysis, mismatch = self._analyses[tilings[key]]
                ordered = {name: config[name] for name in self.space.values}
                self._candidates[key] = Candidate(ordered, analysis, proposer, mismatch)
                added.append(self._candidates[key])
        if self.launch.prunes and added and proposer not in ("script", "table"):
            flags = self.compiler.pruned(self.launch, [candidate.config for candidate in added])
            for candidate, pruned in zip(added, flags, strict=True):
                candidate.pruned = pruned
        self._estimate(added)
        return [self._candidates[key] for key in keys if key in self._candidates]

    def _doublings_from_script(self, tiling: Config) -> float:
        pairs = ((value, self.launch.constants.get(name)) for name, value in tiling.items())
        numbers = ((new, old) for new, old in pairs if type(new) is int and type(old) is int)
        return sum(abs(new.bit_length() - old.bit_length()) for new, old in numbers)

    def _options(self, candidate: Candidate) -> Options:
        return self.backend.compiler_options(self.launch, candidate.config, candidate.analysis)

    def _footprint_mismatch(self, analysis: Analysis) -> str | None:
        return self.backend.footprint_mismatch(self.launch, self.space, self._base_analysis, analysis)

    def _estimate(self, candidates: Sequence[Candidate]) -> None:
        known = [candidate for candidate in candidates if candidate.analysis.workload]
        cases, energy = list(map(self.case, known)), self.method == "power"
        forecasts = self.model.forecast(cases, self.gpu, "graph" if energy else self.method)
        powers_w = self.model.power_w(cases, self.gpu) if energy and cases else None
        for index, (candidate, forecast) in enumerate(zip(known, forecasts, strict=True)):
            forecast = self._with_further_steps(forecast, candidate)
            candidate.estimate, candidate.power_w = forecast, powers_w[index] if powers_w else None
            threads = cases[index][1].num_warps * self.gpu.warp_size
            candidate.forecast_compile_s = compile_time.compile_s(cases[index][0], forecast, threads)
            candidate.forecast_over_limits |= bool(forecast.exceeded) and not forecast.compiled

    def _with_further_steps(self, first: Forecast, candidate: Candidate) -> Forecast:
        if not (steps := candidate.analysis.further):
            return first
        cases: list[Case] = [
            (step.workload, options_of({**candidate.config, **step.options}), None) for step in steps
        ]
        parts = [first, *self.model.forecast(cases, self.gpu, "graph")]
        low_us, high_us = sum(part.low_us for part in parts), sum(part.high_us for part in parts)
        return replace(first, time_us=sum(part.time_us for part in parts), low_us=low_us, high_us=high_us)
