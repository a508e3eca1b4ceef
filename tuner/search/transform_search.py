"""Goes past the best configuration of a launch, by transforming the kernel's code.

A variant is a configuration joined with transformations. All the variants of a round are compiled side by
side, forecast again from their binaries, and measured in the order of those forecasts. The rounds are:
1. each move by itself on the best configuration, and fixed integers on the nearby configurations too, since
   wider loads and cheaper divisions often favour other tiles;
2. for as long as a round gains, the fastest variant with one more move, with all the moves that helped, and
   on the configurations near its own.

The fastest variants then need the evidence and the checks of any finalist, and must beat the best
configuration beyond noise. So a transformation never makes a result slower. With no GPU, forecasts decide.
"""

import math
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from collectors.compile.compiler import EvidenceQuestion
from collectors.records.config import Config, config_key
from collectors.records.outcomes import Measurement, Status
from collectors.records.transformations import Transformed, joined, split
from perfmodel.equivalence.evidence import Evidence, Verdict
from tuner.results import Choice, Trial
from tuner.search.final_selection import beats
from tuner.search.loop import Search
from tuner.search.moves import Moves, accumulated
from tuner.search.pool import Candidate, CandidatePool
from tuner.search.prediction import is_safe_pick
from tuner.search.variants import MIN_GAIN, PROPOSER, VariantChooser, promising
from tuner.space.space import distinct, tiling_of

MIN_FORECAST_GAIN = 1.05
"""With no GPU, a variant is picked only if it is forecast to be this many times as fast."""
MIN_ROUND_GAIN = 1.02
MAX_CLIMBS = 4
"""A round that gains that much is followed by another, up to this many times."""
FINALISTS = 2
LIKELY_WINNERS = 4
MIN_ROUND_S = 3.0
FORECAST_COMPILES = 4
"""With no GPU, this many variants of a round are compiled."""


@dataclass(frozen=True)
class TransformPlan:
    """The settings for the search of one launch's transformations."""

    varying: frozenset[str]
    """The integer arguments that differ among the calls of the launch's family."""
    remembered: Sequence[Transformed] = ()
    """The results at the family's other shapes."""
    only_remembered: bool = False
    min_descriptor_us: float = 0.0
    """A briefer launch gets no descriptors, since the host would lose more in making them."""
    round_s: float = math.inf
    """How long one round waits for the compiler."""
    deadline: float = math.inf


class TransformSearch:
    """The variants of one launch that have been tried on a device. They share the budget of its `search`."""

    def __init__(
        self, search: Search, plan: TransformPlan, saved: Sequence[Trial], on_trial: Callable[[Trial], None]
    ) -> None:
        """`saved` are trials of an earlier run. All trials here have a variant as their configuration."""
        self._search = search
        self._plan = plan
        self._saved = {config_key(trial.config): trial for trial in saved}
        self._on_trial = on_trial
        self._pool = search.pool.emptied()
        self._tried: dict[Candidate, Trial] = {}
        self._binaries: set[str] = set()
        """The digests of the binaries that have been measured."""

    @property
    def trials(self) -> list[Trial]:
        return list(self._tried.values())

    def prepare(self) -> None:
        """Have spare cores find the moves of the likely winners, while the GPU checks those."""
        leaders = [trial.config for trial in self._search.best()[:LIKELY_WINNERS]]
        self._pool.compiler.moves(self._pool.launch, [], ahead=leaders)

    def run(self, best: Choice) -> Transformed | None:
        """Return a variant that beats the best configuration, if one is found."""
        if not (best.time_us and self._may_go_on):
            return None
        [plain] = self._pool.add([best.config])
        self._pool.compile([plain])
        self._binaries = {plain.build.digest} if plain.build else set()
        moves = _moves_for(self._pool, self._plan, best.time_us)
        chooser = VariantChooser(self._search, self._pool, moves, plain)
        remembered = chooser.remembered(self._plan.remembered)
        if self._plan.only_remembered:
            self._round(remembered, plain)
            return self._winner(best)

        self._round(distinct([*remembered, *chooser.first()]), plain)
        to_beat_us = best.time_us
        for _ in range(MAX_CLIMBS):
            leader = next(iter(self._faster_than(to_beat_us / MIN_ROUND_GAIN)), None)
            if not (leader and leader.time_us and self._may_go_on):
                break
            to_beat_us = leader.time_us
            gains = {
                config_key(trial.config): best.time_us / (trial.time_us or math.inf) for trial in self.trials
            }
            self._round(chooser.around(leader.config, gains), plain)
        return self._winner(best)

    # Measuring.

    @property
    def _may_go_on(self) -> bool:
        return self._search.budget_left > 0 and time.monotonic() < self._plan.deadline

    def _round(self, variants: Sequence[Config], plain: Candidate) -> None:
        """Compile as many of the first variants as the budget allows, and measure their distinct binaries."""
        candidates = self._pool.add(variants[: self._search.budget_left])
        self._pool.abandon(set(self._pool.candidates) - set(candidates))
        self._pool.deadline = min(
            self._plan.deadline, time.monotonic() + max(MIN_ROUND_S, self._plan.round_s)
        )
        self._pool.compile(candidates)
        self._pool.abandon_all()
        for candidate in promising(candidates, plain):
            if candidate.build and candidate.build.digest not in self._binaries:
                self._binaries.add(candidate.build.digest)
                self._measure(candidate)

    def _measure(self, candidate: Candidate) -> None:
        self._search.charge(config_key(candidate.config))
        if saved := self._saved.get(config_key(candidate.config)):
            self._tried[candidate] = saved
        else:
            self._record(candidate, self._search.device.measure(candidate.config))

    def _record(self, candidate: Candidate, outcome: Measurement) -> None:
        self._tried[candidate] = Trial(
            config=candidate.config,
            status=outcome.status,
            time_us=outcome.time_us,
            spread_us=outcome.spread_us,
            detail=outcome.detail,
            forecast_us=candidate.estimate.time_us if candidate.estimate else None,
            proposer=PROPOSER,
        )
        self._on_trial(self._tried[candidate])

    def _faster_than(self, time_us: float) -> list[Trial]:
        """Return the trials that took less than some time, the fastest first."""
        faster = [trial for trial in self.trials if trial.time_us and trial.time_us < time_us]
        return sorted(faster, key=lambda trial: trial.time_us or math.inf)

    # Selecting.

    def _winner(self, best: Choice) -> Transformed | None:
        """Check the fastest variants, and time them in turn with the best configuration."""
        assert best.time_us
        leaders = self._pool.add([trial.config for trial in self._faster_than(best.time_us / MIN_GAIN)])
        finalists: list[tuple[Candidate, Measurement]] = []
        for position, leader in enumerate(leaders):
            if len(finalists) < FINALISTS and (confirmation := self._confirmed(leader, leaders[position:])):
                finalists.append((leader, confirmation))
        if not finalists:
            return None
        rounds = self._search.device.compare([best.config, *(finalist.config for finalist, _ in finalists)])
        assert rounds
        best_us, *finalists_us = ([result.time_us or math.inf for result in results] for results in rounds)
        fastest_us = min(finalists_us, key=statistics.median)
        if not beats(fastest_us, best_us):
            return None
        winner, confirmation = finalists[finalists_us.index(fastest_us)]
        # The time is scaled to the best configuration's own, so that their ratio is the one that was timed.
        time_us = best.time_us * statistics.median(fastest_us) / statistics.median(best_us)
        bitwise = confirmation.same_bits and self._adds_as_script_does(winner)
        return replace(_transformed(self._pool, winner, time_us), measured=True, bitwise=bitwise)

    def _confirmed(self, candidate: Candidate, queue: Sequence[Candidate]) -> Measurement | None:
        """Return the outcome of a variant's final checks, or None if it fails one."""
        pool = self._search.pool
        [plain] = pool.add([split(candidate.config)[0]])
        questions = [_question(pool, waiting) for waiting in queue[: 2 * FINALISTS]]
        pool.compiler.evidence([], ahead=questions)
        pool.vet([plain])
        [evidence] = pool.compiler.evidence(questions[:1])
        if plain.is_refuted or pool.vetting.exceeded_limit(plain.config) or _is_refuted(candidate, evidence):
            return None
        challenge = pool.compiler.challenge(pool.launch)
        if plain.evidence and plain.evidence.verdict == evidence.verdict == Verdict.SAME:
            challenge = replace(challenge, inputs=())  # The CPU has been through those already.
        outcome = self._search.device.confirm(candidate.config, challenge)
        if outcome.status != Status.OK:
            self._record(candidate, outcome)
            return None
        gives_script_bits = outcome.same_bits and self._adds_as_script_does(candidate)
        return outcome if gives_script_bits or not pool.bitwise else None

    def _adds_as_script_does(self, candidate: Candidate) -> bool:
        return not self._pool.sums_in_another_order(candidate)


def predict_transformed(pool: CandidatePool, best: Config, plan: TransformPlan) -> Transformed | None:
    """Return a variant that is forecast to beat the best configuration, and is shown to be right."""
    variants = pool.emptied()
    [plain] = variants.add([best])
    variants.compile([plain])
    variants.deadline = plan.deadline
    [moves] = _moves_for(variants, plan, plain.cost).of([best])
    singles = _forecast_to_help(variants, [joined(best, move) for move in moves], plain)
    combined = _forecast_to_help(variants, accumulated(single.config for single in singles), plain)
    for candidate in sorted([*singles, *combined], key=lambda candidate: candidate.cost)[:FINALISTS]:
        if candidate.cost * MIN_FORECAST_GAIN > plain.cost:
            break
        [candidate.evidence] = pool.compiler.evidence([_question(pool, candidate)])
        if not _is_refuted(candidate, candidate.evidence) and is_safe_pick(variants, candidate):
            return _transformed(variants, candidate, candidate.cost)
    return None


def _moves_for(pool: CandidatePool, plan: TransformPlan, time_us: float) -> Moves:
    return Moves(pool, plan.varying, with_descriptors=time_us >= plan.min_descriptor_us)


def _forecast_to_help(pool: CandidatePool, variants: Sequence[Config], plain: Candidate) -> list[Candidate]:
    """Compile the few variants with the best forecasts. Return those that then seem to help, best first."""
    contenders = promising(pool.offer(variants, "script"), plain)[:FORECAST_COMPILES]
    pool.compile(contenders)
    compiled = [candidate for candidate in promising(contenders, plain) if candidate.build]
    return [candidate for candidate in compiled if candidate.cost * MIN_GAIN < plain.cost]


def _question(pool: CandidatePool, variant: Candidate) -> EvidenceQuestion:
    """Return the question of whether a variant computes what its own configuration does."""
    config, _ = split(variant.config)
    return EvidenceQuestion(pool.launch, tiling_of(variant.config), against=tiling_of(config))


def _is_refuted(variant: Candidate, evidence: Evidence) -> bool:
    may_prefetch = int(variant.config.get("num_stages", 2)) > 1
    return evidence.verdict == Verdict.DIFFERENT or (may_prefetch and bool(evidence.prefetch_hazard))


def _transformed(pool: CandidatePool, variant: Candidate, time_us: float) -> Transformed:
    config, transformations = split(variant.config)
    [plain] = pool.add([config])
    assert plain.analysis.workload  # Or else it would have had no moves.
    return Transformed(config, transformations, time_us, measured=False, grid=plain.analysis.workload.grid)
