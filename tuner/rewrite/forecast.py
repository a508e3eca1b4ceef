"""Compiles a rewrite, finds its best configurations with no GPU, and forecasts its time."""

import hashlib
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from collectors.process.worker_pool import Capture
from collectors.records.config import Config
from collectors.records.launch import Launch
from collectors.source.edits import Unpatchable
from hardware_specs import GpuSpec
from perfmodel.advice.findings import source_findings
from perfmodel.advice.rewrites import with_narrow_dots
from perfmodel.equivalence.evidence import Hazard
from perfmodel.explain import speed_of_light_us
from perfmodel.lowering.plan import Plan
from perfmodel.workload import Workload
from surrogate.model.kernel_model import Model
from tuner.backends.registry import infer_space, with_geometry
from tuner.inference.script import Total, predict_calls
from tuner.rewrite.baking import baked, computed_parameters
from tuner.search.pool import Candidate, CandidatePool
from tuner.search.prediction import allowed, is_safe_pick, predict_best, ranked
from tuner.search.predictor import Predictor
from tuner.search.proposers import default_proposers
from tuner.space.space import listed_configs, tiling_of

MAX_VARIANTS, MAX_LISTED = 6, 12
SEARCH_S = 60.0

Pick = tuple[CandidatePool, Candidate]


@dataclass(frozen=True)
class Compiled:
    """A module's launches, each with one configuration. The costliest comes first."""

    source: str
    capture: Capture
    picks: Sequence[Pick]
    gpu: GpuSpec

    @staticmethod
    def as_written(source: str, capture: Capture, gpu: GpuSpec, model: Model) -> "Compiled":
        predictor = Predictor(capture.compiler, gpu, model)
        picks = sorted(map(predictor.expected_pick, capture.launches), key=lambda pick: -pick.candidate.cost)
        return Compiled(source, capture, picks, gpu)

    @property
    def rejection(self) -> str:
        failed = ((pool.launch.kernel, own.rejection) for pool, own in self.picks if own.rejection)
        return next((f"{kernel}: {rejection.detail}" for kernel, rejection in failed), "")

    @property
    def workloads(self) -> list[Workload]:
        return [own.analysis.workload for _, own in self.picks if own.analysis.workload]

    @property
    def roundings(self) -> tuple[str, ...]:
        return tuple(sorted({name for workload in self.workloads for name in workload.roundings}))

    def hazards(self) -> dict[str, str]:
        """Return, by kind, what the launches risk with any configuration that the module may choose."""
        choices = [
            (pool.launch, candidate.config)
            for pool, _ in self.picks
            for candidate in pool.candidates[:MAX_LISTED]
        ]
        answers = self.capture.compiler.hazards([(launch, tiling_of(config)) for launch, config in choices])
        found = {}
        for (launch, config), hazards in zip(choices, answers, strict=True):
            is_pipelined = int({**launch.options, **config}["num_stages"]) > 1
            if schedule := hazards.prefetched or (hazards.prefetchable if is_pipelined else ""):
                found[Hazard.SCHEDULE.value] = schedule
            if hazards.unordered_sum:
                found[Hazard.REPEATABILITY.value] = (
                    f"{hazards.unordered_sum}, so its bits change from run to run"
                )
        return found

    @property
    def digest(self) -> str:
        launches = [
            (own.build and own.build.digest, pool.launch.calls, pool.launch.scalars)
            for pool, own in self.picks
        ]
        return hashlib.sha256(repr((launches, self.capture.operators)).encode()).hexdigest()[:16]

    @property
    def structure(self) -> str:
        traits = {
            trait
            for workload in self.workloads
            for trait in (
                *["dots"] * bool(workload.dots),
                *["atomics"] * any(access.kind == "atomic" for access in workload.accesses),
                f"{len(workload.loops)} loops",
                f"{max((len(access.shape) for access in workload.accesses), default=0)}-D tiles",
            )
        }
        return ", ".join([f"{len(self.picks)} launches", *sorted(traits)])

    @property
    def bound(self) -> str:
        return forecast.bound if (forecast := self.picks[0][1].estimate) else ""

    def total(self) -> Total | None:
        """One cold launch, and the rest as they would follow it. None if a launch has no forecast."""
        operators, _ = predict_calls(self.capture, self.gpu)
        parts = [(op.calls, op.time_us, op.low_us, op.high_us) for op in operators]
        for at, (pool, own) in enumerate(self.picks):
            if not (cold := own.estimate):
                return None
            [later] = pool.model.forecast([pool.case(own)], self.gpu, "graph")
            for calls, forecast in ((int(not at), cold), (pool.launch.calls - (not at), later)):
                parts.append((calls, forecast.time_us, forecast.low_us, forecast.high_us))
        return Total.of(parts)

    def floor_us(self) -> float:
        """The costliest launch's speed of light, and the cost of launching it."""
        pool, own = self.picks[0]
        if not ((plan := pool.plan(own)) and own.estimate):
            return 0.0
        narrow = Plan(with_narrow_dots(plan.workload), plan.options, plan.gpu)
        return speed_of_light_us(narrow) + own.estimate.limits_us["launch"]

    def findings(self) -> tuple[str, ...]:
        """With each line's text. Those that give up precision are left out, as such a rewrite would fail."""
        pool, own = self.picks[0]
        found = source_findings(plan, own.estimate) if (plan := pool.plan(own)) and own.estimate else []
        lines = dict(enumerate(self.source.split("\n"), 1))
        return tuple(
            f"`{lines.get(int(own.line.rpartition(':')[2] or 0), '').strip()}`: {own.problem}: {own.change}. "
            f"Predicted {own.speedup:.2f} times as fast."
            for own in found
            if own.kind != "exact_dot"
        )

    def listed_variants(self) -> tuple[str, ...]:
        """The module with each of its autotuner's likeliest configurations."""
        pool, _ = self.picks[0]
        return self._variants(ranked(pool.candidates)[:MAX_LISTED]) or (self.source,)

    def tuned(self) -> tuple["Compiled", tuple[str, ...]]:
        """With each launch at its best forecast, and the modules that are worth timing, best first."""
        launches = with_geometry([pool.launch for pool, _ in self.picks], self.capture.compiler)
        kernels = [launch.kernel for launch in launches]
        picks = [
            self._search(launch, pick) if kernels.count(launch.kernel) == 1 else pick
            for launch, pick in zip(launches, self.picks, strict=True)
        ]
        best, (pool, leader) = replace(self, picks=picks), picks[0]
        compiled = [
            candidate
            for candidate in ranked(allowed(pool))
            if candidate.build and not (candidate.rejection or candidate.footprint_mismatch)
        ]
        pool.vet(compiled)
        rivals = [candidate for candidate in compiled if is_safe_pick(pool, candidate)]
        by_binary = {own.build and own.build.digest: own for own in reversed([leader, *rivals])}
        if not (
            variants := best._variants(
                sorted(by_binary.values(), key=lambda own: (own is not leader, own.cost))
            )
        ):
            return self, self.listed_variants()[:MAX_VARIANTS]
        return best, tuple(dict.fromkeys([*variants[: MAX_VARIANTS - 1], self.listed_variants()[0]]))

    def _search(self, launch: Launch, written: Pick) -> Pick:
        compiler, model = self.capture.compiler, written[0].model
        fixed = {name: (launch.settable[name],) for name in computed_parameters(self.source, launch)}
        pool = Predictor(compiler, self.gpu, model).pool(
            launch, infer_space(launch, compiler, self.gpu, fixed)
        )
        listed = listed_configs(launch, pool.space.values)
        best = predict_best(pool, default_proposers(seed=0), listed, time.monotonic() + SEARCH_S).best
        return (pool, pool.add([best.config])[0]) if best else written

    def _variants(self, leaders: Iterable[Candidate]) -> tuple[str, ...]:
        first = self.picks[0][0].launch
        rest: list[tuple[Launch, Config]] = [(pool.launch, own.config) for pool, own in self.picks[1:]]
        found = []
        for leader in (own for own in leaders if not own.rejection):
            with suppress(Unpatchable):
                found.append(baked(self.source, [(first, leader.config), *rest]))
        return tuple(dict.fromkeys(found))
