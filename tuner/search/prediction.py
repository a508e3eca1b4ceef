"""Orders and picks the candidates of a pool by their forecasts, without measuring anything.

A candidate's first forecast comes from the IR alone. Compiling sharpens it, and may show that the candidate
does not fit the GPU. So the functions here compile the leading candidates before they trust a ranking. With
no GPU to compare outputs, the CPU must also show that a pick computes what the script does.
"""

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
"""Candidates compiled at once. Fixed, and not the number of cores, so that all machines give one order."""
MAX_BATCHES = 4
CONTENDERS = 8
"""How many of the leading candidates are worth compiling."""
COMPILE_S = 40.0
"""The default for the seconds of one core that `tuner rank` spends on compiling."""
MAX_VETTED = 8
"""After this many picks have failed vetting, only the script's own tiling is considered."""


def allowed(pool: CandidatePool) -> list[Candidate]:
    """Return the candidates that are in the space, and that neither the script nor vetting rules out."""
    in_space = [candidate for candidate in pool.candidates if pool.in_space(candidate)]
    return [candidate for candidate in in_space if not (candidate.pruned or pool.objection(candidate))]


def ranked(candidates: Sequence[Candidate]) -> list[Candidate]:
    """Sort candidates by forecast, fastest first. Candidates that are not expected to work come last."""

    def order(candidate: Candidate) -> tuple[bool, bool, bool, float]:
        is_over_limits = bool(candidate.estimate and candidate.estimate.exceeded)
        return bool(candidate.rejection), bool(candidate.footprint_mismatch), is_over_limits, candidate.cost

    return sorted(candidates, key=order)


def compile_contenders(pool: CandidatePool, proposers: Sequence[Proposer]) -> None:
    """Compile the leading candidates in a few batches. Each batch changes forecasts, and so the leaders."""
    for _ in range(MAX_BATCHES):
        if time.monotonic() > pool.deadline:
            return
        for proposer in proposers:
            proposer.follow(pool, ranked(allowed(pool))[:1])
        contenders = ranked(allowed(pool))[:CONTENDERS]
        unbuilt = [candidate for candidate in contenders if not candidate.build]
        pool.compile(unbuilt[:BATCH])


def compile_down_the_ranking(pool: CandidatePool, budget_s: float) -> None:
    """Compile for `budget_s` of one core's forecast time, so that every machine compiles the same ones."""
    chosen = []
    for candidate in ranked(allowed(pool)):
        forecast = candidate.estimate
        if not forecast or forecast.exceeded or candidate.build or candidate.footprint_mismatch:
            continue
        budget_s -= candidate.compile_s
        if budget_s < 0:
            break
        chosen.append(candidate)
    pool.compile(chosen)


def best_compiled(pool: CandidatePool, candidates: Sequence[Candidate]) -> Candidate | None:
    """Return the fastest candidate that the compiler accepts, or None. It compiles down the ranking."""
    usable = [candidate for candidate in ranked(candidates) if not candidate.rejection]
    for start in range(0, len(usable), BATCH):
        pool.compile(usable[start : start + BATCH])
        accepted = [candidate for candidate in candidates if candidate.build and not candidate.rejection]
        if accepted:
            return ranked(accepted)[0]
    return None


def predict_best(
    pool: CandidatePool,
    proposers: Sequence[Proposer],
    listed: Sequence[Config],
    deadline: float,
    llm_guide: LlmGuide | None = None,
) -> Selection:
    """Fill a pool, and pick its best safe candidate. The baseline is the best of `listed`."""
    baseline = best_compiled(pool, pool.add(listed))
    pool.deadline = deadline
    for proposer in proposers:
        proposer.start(pool)
    if llm_guide:
        llm_guide.update({}, pool.add(listed), block=True)
    compile_contenders(pool, proposers)
    same_memory = [candidate for candidate in allowed(pool) if not candidate.footprint_mismatch]
    rival = _best_vetted(pool, same_memory)
    picks = [candidate for candidate in (baseline, rival) if candidate]
    if not picks:
        return Selection.nothing("No configuration compiles and fits.")
    return Selection(baseline=_choice(baseline) if baseline else None, best=_choice(ranked(picks)[0]))


def is_safe_pick(pool: CandidatePool, candidate: Candidate) -> bool:
    """Return whether a vetted candidate may be picked with no GPU to check it.

    Where the CPU could not settle the matter, a candidate passes only if the script declares its values.
    """
    evidence = candidate.evidence
    assert evidence
    if pool.bitwise and _product_depths(candidate.analysis.workload) != _product_depths(pool.base):
        return False  # Only a GPU can show that a product gives the same bits in tiles of another depth.
    is_declared = bool(pool.launch.user_choices) and not evidence.differs
    is_settled = evidence.verdict == Verdict.SAME or is_declared
    return is_settled and not pool.objection(candidate)


def _best_vetted(pool: CandidatePool, candidates: Sequence[Candidate]) -> Candidate | None:
    """Return the fastest candidate that compiles and is a safe pick, or None."""
    for _ in range(MAX_VETTED):
        best = best_compiled(pool, candidates)
        if not best:
            return None
        pool.vet([best], ahead=ranked(candidates)[: pool.compiler.workers])
        if is_safe_pick(pool, best):
            return best
        if not pool.objection(best):  # The CPU cannot settle this tiling, whatever the options.
            unsettled = tiling_of(best.config)
            candidates = [candidate for candidate in candidates if tiling_of(candidate.config) != unsettled]
        candidates = [candidate for candidate in candidates if not pool.objection(candidate)]
    script_constants = pool.launch.constants.items()
    with_script_tiling = [
        candidate for candidate in candidates if tiling_of(candidate.config).items() <= script_constants
    ]
    if len(with_script_tiling) == len(candidates):
        return None
    return _best_vetted(pool, with_script_tiling)


def _product_depths(workload: Workload | None) -> list[int]:
    """Return the length of the summed axis of each of a kernel's matrix products."""
    return [dot.shape[-1] for dot in workload.dots] if workload else []


def _choice(candidate: Candidate) -> Choice:
    forecast = candidate.estimate
    if not forecast:
        return Choice(candidate.config, time_us=None, measured=False)
    return Choice(
        candidate.config,
        time_us=forecast.time_us,
        measured=False,
        low_us=forecast.low_us,
        high_us=forecast.high_us,
        energy_uj=candidate.cost if candidate.power_w else None,
    )
