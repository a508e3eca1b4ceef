"""Compiles a rewrite of a kernel, finds its best configurations with no GPU, and forecasts its time.

A rewrite is a module with Triton kernels and a function that launches them. Its capture lists those launches.
For each launch, a "pick" is one candidate configuration, together with the pool of candidates that it is
from. A "variant" is the module's text with one choice of configurations written in. `funnel.py` uses all this
to decide which rewrites deserve time on the GPU.
"""

import hashlib
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from collectors.records.launch import Launch
from collectors.source.edits import Unpatchable
from collectors.worker_pool import Capture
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
from tuner.search.pool import Candidate
from tuner.search.prediction import allowed, is_safe_pick, predict_best, ranked
from tuner.search.predictor import PooledCandidate, Predictor
from tuner.search.proposers import default_proposers
from tuner.space.space import listed_configs, tiling_of

MAX_VARIANTS = 6
"""The most variants of one rewrite that are timed."""
MAX_LISTED = 12
"""The most configurations that are considered from the list of a module's own autotuner."""
SEARCH_S = 60.0
"""The time allowed for finding one launch's best configuration."""
_DIGEST_LENGTH = 16


@dataclass(frozen=True)
class CompiledRewrite:
    """A module whose launches are each compiled with one configuration."""

    source: str
    capture: Capture
    picks: Sequence[PooledCandidate]
    """One for each launch. The first, called the main launch, was the costliest as the module was written."""
    gpu: GpuSpec

    @staticmethod
    def as_written(source: str, capture: Capture, gpu: GpuSpec, model: Model) -> "CompiledRewrite":
        """Compile each launch with its own values, or with those that its autotuner is forecast to choose."""
        predictor = Predictor(capture.compiler, gpu, model)
        picks = [predictor.expected_pick(launch) for launch in capture.launches]
        picks.sort(key=lambda pick: -pick.candidate.cost)
        return CompiledRewrite(source=source, capture=capture, picks=picks, gpu=gpu)

    @property
    def rejection(self) -> str:
        """The reason why a launch does not compile, or an empty string if all do."""
        for pool, candidate in self.picks:
            if candidate.rejection:
                return f"{pool.launch.kernel}: {candidate.rejection.detail}"
        return ""

    @property
    def workloads(self) -> list[Workload]:
        """The work that each launch does, for the launches whose IR could be analysed."""
        return [candidate.analysis.workload for _, candidate in self.picks if candidate.analysis.workload]

    @property
    def roundings(self) -> tuple[str, ...]:
        """The floating-point types that the kernels round values to."""
        return tuple(sorted({name for workload in self.workloads for name in workload.roundings}))

    @property
    def digest(self) -> str:
        """A digest of the binaries, their calls and any PyTorch operators. It shows duplicate rewrites."""
        launches = []
        for pool, candidate in self.picks:
            launches.append((_binary_digest(candidate), pool.launch.calls, pool.launch.scalars))
        description = repr((launches, self.capture.operators))
        return hashlib.sha256(description.encode()).hexdigest()[:_DIGEST_LENGTH]

    @property
    def structure(self) -> str:
        """A summary of the kinds of work, such as `1 launches, 1 loops, 2-D tiles, dots`."""
        traits = set()
        for workload in self.workloads:
            if workload.dots:
                traits.add("dots")
            if any(access.kind == "atomic" for access in workload.accesses):
                traits.add("atomics")
            tile_dimensions = max((len(access.shape) for access in workload.accesses), default=0)
            traits.add(f"{tile_dimensions}-D tiles")
            traits.add(f"{len(workload.loops)} loops")
        return ", ".join([f"{len(self.picks)} launches", *sorted(traits)])

    @property
    def bound(self) -> str:
        """The resource of the GPU that is forecast to limit the main launch."""
        forecast = self.picks[0].candidate.estimate
        return forecast.bound if forecast else ""

    def hazards(self) -> dict[str, str]:
        """Return, by kind, what the launches risk with any configuration that the module may choose."""
        choices = []
        for pool, _ in self.picks:
            choices += [(pool.launch, candidate.config) for candidate in pool.candidates[:MAX_LISTED]]
        answers = self.capture.compiler.hazards([(launch, tiling_of(config)) for launch, config in choices])
        risks = {}
        for (launch, config), hazards in zip(choices, answers, strict=True):
            is_pipelined = int({**launch.options, **config}["num_stages"]) > 1
            if hazards.prefetched:
                risks[Hazard.SCHEDULE.value] = hazards.prefetched
            elif hazards.prefetchable and is_pipelined:
                risks[Hazard.SCHEDULE.value] = hazards.prefetchable
            if hazards.unordered_sum:
                risks[Hazard.REPEATABILITY.value] = (
                    f"{hazards.unordered_sum}, so its bits change from run to run"
                )
        return risks

    def total(self) -> Total | None:
        """Forecast one call of the module's function. Return None if some launch has no forecast.

        One call of the main launch is taken to be cold, and everything else to follow it as in a graph.
        """
        operators, _ = predict_calls(self.capture, self.gpu)
        parts = [
            (operator.calls, operator.time_us, operator.low_us, operator.high_us) for operator in operators
        ]
        for index, (pool, candidate) in enumerate(self.picks):
            cold = candidate.estimate
            if not cold:
                return None
            [in_graph] = pool.model.forecast([pool.case(candidate)], self.gpu, "graph")
            cold_calls = 1 if index == 0 else 0
            graph_calls = pool.launch.calls - cold_calls
            parts.append((cold_calls, cold.time_us, cold.low_us, cold.high_us))
            parts.append((graph_calls, in_graph.time_us, in_graph.low_us, in_graph.high_us))
        return Total.of(parts)

    def floor_us(self) -> float:
        """Return the main launch's time at the GPU's peak rates, plus the cost of launching. 0 if unknown."""
        pool, candidate = self.picks[0]
        plan = pool.plan(candidate)
        if not (plan and candidate.estimate):
            return 0.0
        with_fastest_dots = Plan(with_narrow_dots(plan.workload), plan.options, plan.gpu)
        return speed_of_light_us(with_fastest_dots) + candidate.estimate.limits_us["launch"]

    def findings(self) -> tuple[str, ...]:
        """Return the performance model's advice on the main launch, each piece with its line of source."""
        pool, candidate = self.picks[0]
        plan = pool.plan(candidate)
        if not (plan and candidate.estimate):
            return ()
        lines_by_number = dict(enumerate(self.source.split("\n"), start=1))
        sentences = []
        for finding in source_findings(plan, candidate.estimate):
            if finding.kind == "exact_dot":  # A rewrite that gave up precision would fail its check.
                continue
            line_number = int(finding.line.rpartition(":")[2] or 0)
            code = lines_by_number.get(line_number, "").strip()
            gain = f"Predicted {finding.speedup:.2f} times as fast."
            sentences.append(f"`{code}`: {finding.problem}: {finding.change}. {gain}")
        return tuple(sentences)

    def listed_variants(self) -> tuple[str, ...]:
        """Return a variant for each likely choice of the main launch's autotuner, or else the source."""
        likeliest = ranked(self.picks[0].pool.candidates)[:MAX_LISTED]
        return self._variants(likeliest) or (self.source,)

    def tuned(self) -> tuple["CompiledRewrite", tuple[str, ...]]:
        """Return the module with each launch at its best forecast, and the variants to time, best first."""
        launches = with_geometry([pool.launch for pool, _ in self.picks], self.capture.compiler)
        kernels = [launch.kernel for launch in launches]
        picks = []
        for launch, written_pick in zip(launches, self.picks, strict=True):
            # A kernel that is launched in several ways has only one place in the source for its values.
            is_tunable = kernels.count(launch.kernel) == 1
            picks.append(self._best_pick(launch, written_pick) if is_tunable else written_pick)
        best = replace(self, picks=picks)
        variants = best._variants(_contenders(picks[0]))
        if not variants:
            return self, self.listed_variants()[:MAX_VARIANTS]
        as_written = self.listed_variants()[0]
        return best, tuple(dict.fromkeys([*variants[: MAX_VARIANTS - 1], as_written]))

    def _best_pick(self, launch: Launch, written_pick: PooledCandidate) -> PooledCandidate:
        """Search a launch's space by forecasts alone. Return the pick as written if nothing is found."""
        compiler = self.capture.compiler
        fixed_values = {name: (launch.settable[name],) for name in computed_parameters(self.source, launch)}
        space = infer_space(launch, compiler, self.gpu, fixed_values)
        pool = Predictor(compiler, self.gpu, written_pick.pool.model).pool(launch, space)
        listed = listed_configs(launch, pool.space.values)
        deadline = time.monotonic() + SEARCH_S
        best = predict_best(pool, default_proposers(seed=0), listed, deadline).best
        if not best:
            return written_pick
        return PooledCandidate(pool=pool, candidate=pool.add([best.config])[0])

    def _variants(self, main_candidates: Iterable[Candidate]) -> tuple[str, ...]:
        """Return the distinct variants for configurations of the main launch. The others keep their picks."""
        main_launch = self.picks[0].pool.launch
        other_choices = [(pool.launch, candidate.config) for pool, candidate in self.picks[1:]]
        variants = []
        for candidate in main_candidates:
            if not candidate.rejection:
                with suppress(Unpatchable):
                    variants.append(baked(self.source, [(main_launch, candidate.config), *other_choices]))
        return tuple(dict.fromkeys(variants))


def _contenders(best_pick: PooledCandidate) -> list[Candidate]:
    """Return a pick's candidate, then the other safe ones that were compiled, by forecast, one per binary."""
    pool, leader = best_pick
    compiled = [
        candidate
        for candidate in ranked(allowed(pool))
        if candidate.build and not candidate.rejection and not candidate.footprint_mismatch
    ]
    pool.vet(compiled)
    rivals = [candidate for candidate in compiled if is_safe_pick(pool, candidate)]
    first_by_binary = {_binary_digest(candidate): candidate for candidate in reversed([leader, *rivals])}
    return sorted(first_by_binary.values(), key=lambda candidate: (candidate is not leader, candidate.cost))


def _binary_digest(candidate: Candidate) -> str | None:
    return candidate.build.digest if candidate.build else None
