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

import itertools
import math
import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from collectors.compile.compiler import EvidenceQuestion
from collectors.records.config import Config, config_key
from collectors.records.outcomes import Measurement, Status
from collectors.records.transformations import Transformed, joined, split
from collectors.transforms.sizes import FIXED
from perfmodel.equivalence.evidence import Evidence, Verdict
from tuner.results import Choice, Trial
from tuner.search.final_selection import beats
from tuner.search.loop import Search
from tuner.search.moves import Moves, accumulated, kind_of
from tuner.search.pool import Candidate, CandidatePool
from tuner.search.prediction import is_safe_pick
from tuner.space.space import SHORT_LIST, distinct, tiling_of

PROPOSER = "transformation"
MIN_GAIN = 1.01
"""A variant helps if it is this many times as fast as the best configuration."""
MIN_FORECAST_GAIN = 1.05
"""With no GPU, a variant is picked only if it is forecast to be this many times as fast."""
MAX_FORECAST_LOSS = 1.5
"""A variant whose forecast is this many times the best configuration's is not tried."""
MAX_SINGLES = 14
SINGLES_SHARE = 0.5
"""The single moves take at most this share of the budget that is left."""
MAX_NEARBY = 6
MAX_ADDITIONS = 5
"""A round tries at most so many nearby configurations, and so many further moves."""
MIN_GAIN_TO_ADD = 0.97
"""A move that is slower than this by itself is not added to others."""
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
        if not (best.time_us and self._search.budget_left):
            return None
        [plain] = self._pool.add([best.config])
        self._pool.compile([plain])
        self._binaries = {plain.build.digest} if plain.build else set()
        moves = _moves_for(self._pool, self._plan, best.time_us)
        remembered = self._remembered(best.config, moves)
        if self._plan.only_remembered:
            self._round(remembered, plain)
            return self._winner(best)

        [offered] = moves.of([best.config])
        self._round([*remembered, *self._first_variants(offered, plain)], plain)
        to_beat_us = best.time_us
        for _ in range(MAX_CLIMBS):
            leaders = self._faster_than(to_beat_us / MIN_ROUND_GAIN)
            if not (leaders and leaders[0].time_us and self._search.budget_left):
                break
            to_beat_us = leaders[0].time_us
            config, transformations = split(leaders[0].config)
            nearby = moves.carried_to(self._near(config), transformations)
            extended = self._extended(leaders[0].config, offered, best, moves)
            self._analyse([*extended, *nearby])
            self._round(_in_turn(extended, self._best_forecast(nearby, plain)[:MAX_NEARBY]), plain)
        return self._winner(best)

    # Choosing variants.

    def _remembered(self, best_config: Config, moves: Moves) -> list[Config]:
        """Return the other shapes' transformations, on their own configurations and on this shape's best."""
        variants = []
        for other in self._plan.remembered[-FINALISTS:]:
            own_config = {name: other.config.get(name, value) for name, value in best_config.items()}
            configs = self._allowed(distinct([own_config, best_config]))
            variants += moves.carried_to(configs, other.transformations)
        return distinct(variants)

    def _first_variants(self, offered: Sequence[Config], plain: Candidate) -> list[Config]:
        """Return single moves, with one of each kind ahead of any second, and then fixed integers nearby."""
        singles = [joined(plain.config, move) for move in offered]
        fixed = [
            joined(config, move) for move in offered if FIXED in move for config in self._near(plain.config)
        ]
        self._analyse([*singles, *fixed])
        by_kind = defaultdict(list)
        for single in self._best_forecast(singles, plain):
            by_kind[kind_of(split(single)[1])].append(single)
        budget_left = self._search.budget_left
        single_count = min(MAX_SINGLES, max(len(by_kind), math.ceil(SINGLES_SHARE * budget_left)))
        nearby_count = min(MAX_NEARBY, math.floor((1 - SINGLES_SHARE) * budget_left / 2))
        return [
            *_in_turn(*by_kind.values())[:single_count],
            *self._best_forecast(fixed, plain)[:nearby_count],
        ]

    def _extended(
        self, leader: Config, offered: Sequence[Config], best: Choice, moves: Moves
    ) -> list[Config]:
        """Return a variant with all the moves that helped by themselves, and then with one more at a time."""
        times_us = {config_key(trial.config): trial.time_us or math.inf for trial in self.trials}

        def gain_of(move: Config) -> float:
            assert best.time_us
            return best.time_us / times_us.get(config_key(joined(best.config, move)), best.time_us)

        config, _ = split(leader)
        ranked = sorted(offered, key=gain_of, reverse=True)
        helpful = [joined(config, move) for move in ranked if gain_of(move) >= MIN_GAIN]
        wanted = accumulated([leader, *helpful])[-1:]
        for move in ranked:
            if gain_of(move) >= MIN_GAIN_TO_ADD:
                wanted += accumulated([leader, joined(config, move)])
        variants = [variant for each in wanted for variant in moves.carried_to([config], split(each)[1])]
        return [variant for variant in distinct(variants) if config_key(variant) not in times_us][
            :MAX_ADDITIONS
        ]

    def _near(self, config: Config) -> list[Config]:
        """Return the runners-up of the search, and a configuration's own neighbours."""
        space = self._search.pool.space
        runners_up = [trial.config for trial in self._search.best()[: FINALISTS + 1]]
        kept_names = [*space.rare_defaults, *filter(self._has_only_failed, space.tiling_values)]
        neighbours = [
            neighbour
            for neighbour in space.neighbours(config, SHORT_LIST)
            if all(neighbour[name] == config[name] for name in kept_names)
        ]
        return self._allowed([other for other in distinct([*runners_up, *neighbours]) if other != config])

    def _has_only_failed(self, name: str) -> bool:
        """Return whether a constant has been given other values than the script's, and never with success."""
        own_value = self._pool.launch.constants.get(name)
        changing = [trial for trial in self._search.trials if trial.config[name] != own_value]
        return bool(changing) and not any(trial.cost for trial in changing)

    def _analyse(self, variants: Sequence[Config]) -> None:
        """Forecast variants side by side. Most will be measured, so spare cores start to compile them."""
        self._pool.compiler.build_until(self._pool.launch, [], self._plan.deadline, ahead=variants)
        self._pool.add(variants)

    def _best_forecast(self, variants: Sequence[Config], plain: Candidate) -> list[Config]:
        """Return the untried variants that the model does not rule out, best first."""
        untried = [candidate for candidate in self._pool.add(variants) if candidate not in self._tried]
        return [candidate.config for candidate in _promising(untried, plain)]

    def _allowed(self, configs: Sequence[Config]) -> list[Config]:
        """Return the configurations against which nothing is known."""
        pool = self._search.pool
        failed = [trial.config for trial in self._search.trials if not trial.cost]
        return [
            candidate.config
            for candidate in pool.add([config for config in configs if pool.space.contains(config)], PROPOSER)
            if not (candidate.pruned or candidate.footprint_mismatch or candidate.found_wrong)
            and not (candidate.rejection or pool.objection(candidate) or candidate.config in failed)
        ]

    # Measuring.

    def _round(self, variants: Sequence[Config], plain: Candidate) -> None:
        """Compile as many of the first variants as the budget allows, and measure their distinct binaries."""
        if not (variants and self._search.budget_left) or time.monotonic() > self._plan.deadline:
            return
        plausible = self._best_forecast(variants, plain)
        chosen = [variant for variant in distinct(variants) if variant in plausible]
        candidates = self._pool.add(chosen[: self._search.budget_left])
        self._pool.abandon(set(self._pool.candidates) - set(candidates))
        self._pool.deadline = min(
            self._plan.deadline, time.monotonic() + max(MIN_ROUND_S, self._plan.round_s)
        )
        self._pool.compile(candidates)
        self._pool.compiler.abandon(self._pool.launch)
        for candidate in _promising(candidates, plain):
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


def _in_turn(*queues: Sequence[Config]) -> list[Config]:
    """Return the first of each queue, then the second of each, and so on."""
    return [variant for row in itertools.zip_longest(*queues) for variant in row if variant]


def _forecast_to_help(pool: CandidatePool, variants: Sequence[Config], plain: Candidate) -> list[Candidate]:
    """Compile the few variants with the best forecasts. Return those that then seem to help, best first."""
    contenders = _promising(pool.offer(variants, "script"), plain)[:FORECAST_COMPILES]
    pool.compile(contenders)
    compiled = [candidate for candidate in _promising(contenders, plain) if candidate.build]
    return [candidate for candidate in compiled if candidate.cost * MIN_GAIN < plain.cost]


def _promising(candidates: Sequence[Candidate], plain: Candidate) -> list[Candidate]:
    """Return the variants that the compiler takes and that the model does not rule out, best first."""
    accepted = [candidate for candidate in candidates if not candidate.rejection]
    plausible = [candidate for candidate in accepted if not candidate.cost > MAX_FORECAST_LOSS * plain.cost]
    return sorted(plausible, key=lambda candidate: candidate.cost)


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
