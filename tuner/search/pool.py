"""The candidates of one launch, with all that is known about each before it runs.

A candidate is a configuration that has been offered to the pool. It passes through up to three steps, each
dearer than the last, and none of which needs a GPU:
1. Analysis, at once. The compiler's front end gives the IR, and the model forecasts the time from that. One
   analysis serves all candidates with the same tiling, which is the constants without the compiler options.
2. Compiling, on request. That shows whether the candidate fits the GPU, and sharpens its forecast.
3. Vetting, on request. That gathers evidence on whether it computes what the script's configuration does.

Pools are made by a `Predictor`.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

from collectors.compile.compiler import Compiler
from collectors.records.config import Config, ConfigKey, config_key, options_of
from collectors.records.launch import Launch
from collectors.records.outcomes import Analysis, Build, Status
from collectors.records.transformations import joined, split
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
_NEVER_PRUNED = ("script", "table")
"""The proposers whose configurations are not put to the script's pruning function."""


def timing_of(method: str) -> str:
    """Return the timing method behind a method. Energy, whose method is `power`, is timed in a graph."""
    return "graph" if method == "power" else method


@dataclass(eq=False)
class Candidate:
    """A configuration with its forecast and checks. It equals only itself, and only its pool changes it."""

    config: Config
    analysis: Analysis
    proposer: str = "script"
    """The name under which the configuration was first offered."""
    footprint_mismatch: str | None = None
    """How its addresses differ from those of the script's own configuration."""
    pruned: bool = False
    """Whether the script's `early_config_prune` drops it."""
    found_wrong: bool = False
    """Whether an earlier run, with any timing method, saw it give a wrong result."""
    evidence: Evidence | None = None
    """On whether it is the same computation as the script's own. None until it has been vetted."""
    build: Build | None = None
    """None until it has been compiled."""
    estimate: Forecast | None = None
    """None if the model cannot follow the IR."""
    power_w: float | None = None
    """The forecast power, set only when the objective is energy."""
    forecast_compile_s: float = compile_time.UNKNOWN_S
    compiling_s: float = 0.0
    """How long a compile in the background has run so far."""
    forecast_over_limits: bool = False
    """Whether it was forecast, before compiling, to exceed the GPU's resource limits."""

    @property
    def rejection(self) -> Analysis | Build | None:
        """The failed analysis or build, if the compiler refused the configuration."""
        if self.analysis.status != Status.OK:
            return self.analysis
        if self.build and self.build.status != Status.OK:
            return self.build
        return None

    @property
    def is_refuted(self) -> bool:
        """Whether some input is known on which the candidate differs from the script's configuration."""
        return bool(self.evidence and self.evidence.verdict == Verdict.DIFFERENT)

    @property
    def cost(self) -> float:
        """The forecast time in us, or energy in uJ. Infinite if there is no forecast."""
        if not self.estimate:
            return math.inf
        return self.estimate.time_us * (self.power_w or 1.0)

    @property
    def compile_s(self) -> float:
        """The forecast compile time on one core. It grows while a compile in progress drags on."""
        return max(self.forecast_compile_s, self.compiling_s**2)


class _AnalysedTiling(NamedTuple):
    """The analysis that all candidates with one tiling share."""

    analysis: Analysis
    footprint_mismatch: str | None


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
        """Offer each tiling combined with compiler options, as `Space.expand` combines them."""

    def plan(self, candidate: Candidate) -> Plan | None:
        """Return how a candidate maps onto the GPU, or None if its IR could not be analysed."""


class CandidatePool(PoolView):
    """The owner of one launch's candidates. It never removes a candidate, and is not thread-safe."""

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
        self.launch = launch
        self.space = space
        self.compiler = compiler
        self.gpu = gpu
        self.model = model
        self.method = method
        """A timing method, or `power` when the objective is energy."""
        self.bitwise = bitwise
        """Whether only a candidate that gives the bits of the script's own configuration may win."""
        self.deadline = math.inf
        """The `time.monotonic()` at which `offer` and `compile` stop waiting for the compiler."""
        self._backend = backend_of(launch)
        [self._script_analysis] = compiler.analyse(launch, [{}])
        self.base = self._script_analysis.workload
        """The workload of the launch as the script makes it, or None if its IR cannot be followed."""
        self.vetting = Vetting(launch, space, compiler, may_prefetch=self._backend.may_prefetch(self.base))
        self._candidates: dict[ConfigKey, Candidate] = {}
        self._tilings: dict[ConfigKey, _AnalysedTiling] = {}

    @property
    def candidates(self) -> list[Candidate]:
        """All candidates, in the order in which they joined."""
        return list(self._candidates.values())

    def emptied(self) -> "CandidatePool":
        """Return a pool for the same launch and space, with no candidates."""
        return CandidatePool(
            self.launch, self.space, self.compiler, self.gpu, self.model, self.method, self.bitwise
        )

    # Adding candidates.

    def offer(self, configs: Sequence[Config], proposer: str) -> list[Candidate]:
        return self._insert(configs, proposer, self.deadline)

    def offer_tilings(self, tilings: Iterable[Config], proposer: str) -> list[Candidate]:
        configs = []
        for tiling in tilings:
            configs += self.space.expand(tiling)
        return self.offer(configs, proposer)

    def add(self, configs: Sequence[Config], proposer: str = "script") -> list[Candidate]:
        """Offer configurations with no deadline, so that each gives a candidate. Known ones are looked up."""
        return self._insert(configs, proposer, math.inf)

    def add_listed(self, configs: Sequence[Config]) -> None:
        """Add the script's own configurations, which count as correct whatever memory they touch."""
        for candidate in self.add(configs):
            candidate.footprint_mismatch = None

    def add_wrong(self, configs: Sequence[Config]) -> None:
        """Add configurations that an earlier run found wrong, so that they are not tried again."""
        for candidate in self.add(configs, "memory"):
            candidate.found_wrong = True

    # Compiling.

    def compile(self, candidates: Sequence[Candidate], ahead: Sequence[Candidate] = ()) -> None:
        """Set each candidate's `build`, and forecast it again. A build that misses the deadline stays None.

        Spare cores start on `ahead`, and `collect_compiled` picks those up later.
        """
        configs = [candidate.config for candidate in candidates]
        configs_ahead = [candidate.config for candidate in ahead]
        builds = self.compiler.build_until(self.launch, configs, self.deadline, configs_ahead)
        for candidate in candidates:
            candidate.build = builds.get(config_key(candidate.config))
        self._forecast(candidates)

    def collect_compiled(self, wait_s: float = 0.0) -> list[Candidate]:
        """Return the candidates newly built in the background. Timing decides, so replays never call this."""
        built_configs = self.compiler.built(self.launch, wait_s)
        for key, elapsed_s in self.compiler.building(self.launch).items():
            if key in self._candidates:
                self._candidates[key].compiling_s = elapsed_s
        built = self._known([config_key(config) for config in built_configs])
        newly_built = [candidate for candidate in built if not candidate.build]
        self.compile(newly_built)
        return newly_built

    def abandon(self, candidates: Iterable[Candidate]) -> None:
        """Stop the background compiles of some candidates. How long those ran still counts in `compile_s`."""
        self.compiler.abandon(self.launch, {config_key(candidate.config) for candidate in candidates})

    def abandon_all(self) -> None:
        """Stop all that the compiler is doing for this launch."""
        self.compiler.abandon(self.launch)

    # Whether a candidate may win.

    def vet(self, candidates: Sequence[Candidate], ahead: Sequence[Candidate] = ()) -> None:
        """Set each candidate's `evidence`. Spare cores start on `ahead`."""
        unvetted = [candidate for candidate in candidates if not candidate.evidence]
        configs_ahead = [candidate.config for candidate in ahead if not candidate.evidence]
        answers = self.vetting.evidence([candidate.config for candidate in unvetted], configs_ahead)
        for candidate, evidence in zip(unvetted, answers, strict=True):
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
        """Return whether a candidate is within the space, or is a language model's checked proposal."""
        return self.space.contains(candidate.config) or candidate.proposer == LLM

    # The model's view.

    def plan(self, candidate: Candidate) -> Plan | None:
        workload = candidate.analysis.workload
        return Plan(workload, self._options(candidate), self.gpu) if workload else None

    def case(self, candidate: Candidate) -> Case:
        """Return the model's input for a candidate, which must have a workload."""
        assert candidate.analysis.workload
        facts = candidate.build.facts if candidate.build else None
        return candidate.analysis.workload, self._options(candidate), facts

    def model_caveats(self) -> tuple[str, ...]:
        """Return sentences for the user on what the model had to guess about this kernel."""
        if self.base is None:
            return ()
        unknown = self.base.unknown_operations
        guesses = [f"The model does not know {name}, and guesses its cost." for name in unknown]
        return (*guesses, *self.base.assumptions)

    def _insert(self, configs: Sequence[Config], proposer: str, deadline: float) -> list[Candidate]:
        keys = [config_key(config) for config in configs]
        new = {key: config for key, config in zip(keys, configs, strict=True) if key not in self._candidates}
        tiling_keys = {key: config_key(tiling_of(config)) for key, config in new.items()}
        self._analyse(tiling_keys.values(), deadline)
        added = []
        for key, config in new.items():
            if tiling := self._tilings.get(tiling_keys[key]):
                self._candidates[key] = Candidate(
                    config=joined({name: config[name] for name in self.space.values}, split(config)[1]),
                    analysis=tiling.analysis,
                    proposer=proposer,
                    footprint_mismatch=tiling.footprint_mismatch,
                )
                added.append(self._candidates[key])
        if added and self.launch.prunes and proposer not in _NEVER_PRUNED:
            verdicts = self.compiler.pruned(self.launch, [candidate.config for candidate in added])
            for candidate, is_pruned in zip(added, verdicts, strict=True):
                candidate.pruned = is_pruned
        self._forecast(added)
        return self._known(keys)

    def _known(self, keys: Sequence[ConfigKey]) -> list[Candidate]:
        return [self._candidates[key] for key in keys if key in self._candidates]

    def _analyse(self, tiling_keys: Iterable[ConfigKey], deadline: float) -> None:
        """Analyse the tilings that are new. Those nearest the script's go first, in case time runs out."""
        missing = [dict(key) for key in dict.fromkeys(tiling_keys) if key not in self._tilings]
        missing.sort(key=lambda tiling: _doublings_apart(tiling, self.launch.constants))
        for key, analysis in self.compiler.analyse_until(self.launch, missing, deadline).items():
            mismatch = self._backend.footprint_mismatch(
                self.launch, self.space, self._script_analysis, analysis
            )
            self._tilings[key] = _AnalysedTiling(analysis, mismatch)

    def _options(self, candidate: Candidate) -> Options:
        return self._backend.compiler_options(self.launch, candidate.config, candidate.analysis)

    def _forecast(self, candidates: Sequence[Candidate]) -> None:
        """Set the forecasts of time, of power and of compile time, for each candidate with a workload."""
        followed = [candidate for candidate in candidates if candidate.analysis.workload]
        cases = [self.case(candidate) for candidate in followed]
        forecasts = self.model.forecast(cases, self.gpu, timing_of(self.method))
        powers_w = self.model.power_w(cases, self.gpu) if cases and self.method == "power" else None
        for index, candidate in enumerate(followed):
            workload, options, _ = cases[index]
            forecast = self._with_further_kernels(forecasts[index], candidate)
            candidate.estimate = forecast
            candidate.power_w = powers_w[index] if powers_w else None
            threads = options.num_warps * self.gpu.warp_size
            candidate.forecast_compile_s = compile_time.compile_s(workload, forecast, threads)
            if forecast.exceeded and not forecast.compiled:
                candidate.forecast_over_limits = True

    def _with_further_kernels(self, first: Forecast, candidate: Candidate) -> Forecast:
        """Add the times of the kernels that a host function launches after its first."""
        if not candidate.analysis.further:
            return first
        cases: list[Case] = [
            (step.workload, options_of({**candidate.config, **step.options}), None)
            for step in candidate.analysis.further
        ]
        parts = [first, *self.model.forecast(cases, self.gpu, "graph")]
        return replace(
            first,
            time_us=sum(part.time_us for part in parts),
            low_us=sum(part.low_us for part in parts),
            high_us=sum(part.high_us for part in parts),
        )


def _doublings_apart(tiling: Config, script_constants: Config) -> int:
    """Return the doublings between a tiling's integers and the script's, summed over the constants."""
    doublings = 0
    for name, value in tiling.items():
        script_value = script_constants.get(name)
        if type(value) is int and type(script_value) is int:
            doublings += abs(value.bit_length() - script_value.bit_length())
    return doublings
