"""Orders and picks configurations without measuring anything."""

import time
from collections.abc import Sequence

from collectors.records.config import Config
from perfmodel.equivalence.evidence import Verdict
from perfmodel.workload import Workload
from tuner.results import Choice
from tuner.search.final_selection import Selection
from tuner.search.llm_guide import LlmGuide
from tuner.search.pool import Candidate, CandidatePool
from tuner.search.proposers import Proposer
from tuner.space.space import tiling_of

BATCH = 4
"""Fixed, rather than the number of cores, so that every machine gives the same order."""
MAX_BATCHES = 4
CONTENDERS = 8
COMPILE_S = 40.0
MAX_VETTED = 8


def ranked(candidates: Sequence[Candidate]) -> list[Candidate]:
    """The candidates by forecast, fastest first. Those that are not expected to work come last."""

    def order(candidate: Candidate) -> tuple[bool, bool, bool, float]:
        over_limits = bool(candidate.estimate and candidate.estimate.exceeded)
        return bool(candidate.rejection), bool(candidate.footprint_mismatch), over_limits, candidate.cost

    return sorted(candidates, key=order)


def compile_contenders(pool: CandidatePool, proposers: Sequence[Proposer]) -> None:
    """Compile the leaders, whose forecasts then change, until the leaders are all compiled."""
    for _ in range(MAX_BATCHES):
        if time.monotonic() > pool.deadline:
            return
        for proposer in proposers:
            proposer.follow(pool, ranked(allowed(pool))[:1])
        contenders = ranked(allowed(pool))[:CONTENDERS]
        pool.compile([candidate for candidate in contenders if not candidate.build][:BATCH])


def compile_down_the_ranking(pool: CandidatePool, budget_s: float) -> None:
    """Compile for `budget_s` of one core's forecast time, so that every machine compiles the same ones."""
    chosen = []
    for candidate in ranked(allowed(pool)):
        forecast = candidate.estimate
        if forecast and not (candidate.build or candidate.footprint_mismatch or forecast.exceeded):
            budget_s -= candidate.compile_s
            if budget_s < 0:
                break
            chosen.append(candidate)
    pool.compile(chosen)


def best_compiled(pool: CandidatePool, candidates: Sequence[Candidate]) -> Candidate | None:
    """The fastest candidate that the compiler accepts, compiling down the ranking to find one, or None."""
    usable = [candidate for candidate in ranked(candidates) if not candidate.rejection]
    for start in range(0, len(usable), BATCH):
        pool.compile(usable[start : start + BATCH])
        if accepted := [candidate for candidate in candidates if candidate.build and not candidate.rejection]:
            return ranked(accepted)[0]
    return None


def predict_best(
    pool: CandidatePool,
    proposers: Sequence[Proposer],
    listed: Sequence[Config],
    deadline: float,
    llm_guide: LlmGuide | None = None,
) -> Selection:
    baseline = best_compiled(pool, pool.add(listed))
    pool.deadline = deadline
    for proposer in proposers:
        proposer.start(pool)
    if llm_guide:
        llm_guide.update({}, pool.add(listed), block=True)
    compile_contenders(pool, proposers)
    safe = [candidate for candidate in allowed(pool) if not candidate.footprint_mismatch]
    best = _best_vetted(pool, safe) or baseline
    best = best and ranked([*filter(None, [baseline]), best])[0]
    return Selection(_choice(baseline), _choice(best), "" if best else "No configuration compiles and fits.")


def _best_vetted(pool: CandidatePool, candidates: Sequence[Candidate]) -> Candidate | None:
    """Like `best_compiled`, among the candidates that the CPU shows to be the script's own computation."""
    for _ in range(MAX_VETTED):
        best = best_compiled(pool, candidates)
        if not best:
            return None
        pool.vet([best], ahead=ranked(candidates)[: pool.compiler.workers])
        if is_safe_pick(pool, best):
            return best
        unsettled = None if pool.objection(best) else tiling_of(best.config)
        candidates = [
            one for one in candidates if not pool.objection(one) and tiling_of(one.config) != unsettled
        ]
    own_tiling = [one for one in candidates if tiling_of(one.config).items() <= pool.launch.constants.items()]
    return _best_vetted(pool, own_tiling) if len(own_tiling) < len(candidates) else None


def is_safe_pick(pool: CandidatePool, candidate: Candidate) -> bool:
    """With no GPU to settle it, a doubt passes only for values that the script itself offers."""
    assert candidate.evidence
    offered = bool(pool.launch.choices) and not (pool.launch.details.marked or candidate.evidence.differs)
    settled = candidate.evidence.verdict == Verdict.SAME or offered
    if pool.bitwise and _product_depths(candidate.analysis.workload) != _product_depths(pool.base):
        return False
    return settled and not pool.objection(candidate)


def _product_depths(workload: Workload | None) -> list[int]:
    """Only a GPU can show that a product gives the same bits in tiles of another depth."""
    return [dot.shape[-1] for dot in workload.dots] if workload else []


def allowed(pool: CandidatePool) -> list[Candidate]:
    inside = (candidate for candidate in pool.candidates if pool.in_space(candidate))
    return [candidate for candidate in inside if not (candidate.pruned or pool.objection(candidate))]


def _choice(candidate: Candidate | None) -> Choice | None:
    if candidate is None:
        return None
    if not (forecast := candidate.estimate):
        return Choice(candidate.config, None, False)
    energy_uj = candidate.cost if candidate.power_w else None
    return Choice(candidate.config, forecast.time_us, False, forecast.low_us, forecast.high_us, energy_uj)
