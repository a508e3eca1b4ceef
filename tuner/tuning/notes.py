"""Writes the sentences under a launch's result: what was left out, what was assumed, and what to do next."""

from collections.abc import Collection, Iterator

from collectors.records.outcomes import Status
from tuner.backends.registry import backend_of
from tuner.results import Ending
from tuner.search.frozen_cost import frozen_cost_notes
from tuner.search.pool import CandidatePool
from tuner.tuning.context import RunContext
from tuner.tuning.job import TunedJob
from tuner.tuning.winner_choice import WinnerChoice


def notes_on(tuned: TunedJob, tuned_with_host: Collection[str], context: RunContext) -> tuple[str, ...]:
    """Return the notes on one launch. `tuned_with_host` are parameters that a host function's search set."""
    notes = [_why_not_searched(tuned) or tuned.selection.note]
    if tuned.selection.best and tuned.selection.best.contended:
        notes.append(
            "Another process was using the GPU, so the gain may be overstated. Stop it, and run again."
        )
    if tuned.choice:
        notes += _on_winner_choice(tuned.choice, context)
    if tuned.pool:
        notes += _on_skipped_candidates(tuned, tuned.pool)
        notes += _on_space(tuned, tuned.pool, tuned_with_host, context)
    notes += _on_earlier_runs(tuned)
    analysis = tuned.job.analysis
    if analysis.workload is None:
        notes.append(f"The kernel could not be analysed, so there is no forecast: {analysis.detail}")
    if tuned.pool:
        notes += tuned.pool.model_caveats()
    return tuple(note for note in notes if note)


def _why_not_searched(tuned: TunedJob) -> str | None:
    """If only the baseline was tried, say why, and what would let the search go on."""
    search = tuned.search
    if not (search and tuned.selection.best) or len(search.trials) > 1:
        return None
    if len(search.pool.candidates) == 1:
        return "Not searched: nothing in it can vary. Give values to try with --space NAME=..."
    if search.ending == Ending.BUDGET:
        return "Not searched: the budget went to the baseline alone. Raise --budget or --total-budget."
    if search.ending == Ending.TIME:
        return "Not searched: its share of the time was up. Raise --time-limit."
    return (
        "Not searched: no candidate is forecast to gain enough to repay its compile. "
        f"A larger --budget waits longer, and so does --kernel {tuned.launch.kernel} in a script with others."
    )


def _on_winner_choice(choice: WinnerChoice, context: RunContext) -> Iterator[str]:
    """Say so if a part of the script's own list was not timed, or if a better result will not be served."""
    listed = len(choice.listed)
    untimed = len(choice.search.untimed_listed())
    if choice.search.trials and untimed:
        yield (
            f"The baseline is the best of {listed - untimed} of the {listed} configurations "
            "that the script lists; the rest were not timed."
        )
    winner = choice.winner
    if winner and winner.is_for_patch_only and winner.time_us != winner.baseline_us:
        yield (
            "The function is so brief that a loop of it waits for the host, so `tuner exec` leaves it alone. "
            "`tuner export --format patch` costs the host nothing. Or tune a script that loops over it."
        )
    if not choice.selection.beats_list and not context.request.replay:
        yield (
            "A listed configuration that has no time may be faster, so no winner is stored, and the script "
            "chooses. Unless that one crashed, a larger --budget or --time-limit continues this run."
        )


def _on_skipped_candidates(tuned: TunedJob, pool: CandidatePool) -> Iterator[str]:
    """Count the candidates that were not tried because they seem to compute something else."""
    tried = [trial.config for trial in tuned.search.trials] if tuned.search else []
    mismatches = [
        candidate.footprint_mismatch
        for candidate in pool.candidates
        if candidate.footprint_mismatch and candidate.config not in tried
    ]
    if mismatches:
        yield f"{len(mismatches)} candidates were skipped for the memory they touch; one {mismatches[0]}."
    refutations = [
        candidate.evidence.detail
        for candidate in pool.candidates
        if candidate.evidence and candidate.is_refuted
    ]
    if refutations:
        yield f"{len(refutations)} candidates were skipped as another computation; one {refutations[0]}."


def _on_space(
    tuned: TunedJob, pool: CandidatePool, tuned_with_host: Collection[str], context: RunContext
) -> Iterator[str]:
    """Say how the best configuration must be launched, and what kept the space from being wider."""
    best = tuned.selection.best
    if best:
        [candidate] = pool.add([best.config])
        if workload := candidate.analysis.workload:
            yield backend_of(pool.launch).geometry_note(workload)
    if not context.mode.has_trials:
        yield from pool.space.unchecked_notes(with_frozen=False)
    if best and not context.request.replay:
        never_tuned = [name for name in pool.space.frozen if name not in tuned_with_host]
        yield from frozen_cost_notes(pool, best.config, never_tuned)
    if pool.bitwise and not context.request.bitwise:
        yield "Torch is told to be deterministic, so only the script's own bits are accepted."


def _on_earlier_runs(tuned: TunedJob) -> Iterator[str]:
    trials = tuned.search.trials if tuned.search else []
    resumed = [trial for trial in trials if trial.resumed and trial.status == Status.OK]
    if resumed:
        yield f"{len(resumed)} times come from an earlier run."
    if tuned.warm_start_sources:
        yield f"The search was seeded with results for {'; '.join(tuned.warm_start_sources)}."
