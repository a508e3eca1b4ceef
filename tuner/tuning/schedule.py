"""Orders a run's searches, and divides its budget and its time among them."""

import time
from collections import Counter
from collections.abc import Collection, Sequence

from collectors.records.config import Config
from tuner.backends.registry import backend_of
from tuner.results import Cover
from tuner.search.budget_split import budget_for, deadline_for, patience_for
from tuner.search.cover import find_cover
from tuner.space.space import distinct
from tuner.tuning.context import RunContext
from tuner.tuning.job import Job
from tuner.tuning.ranks import rank_groups

COVER_SHARE, EXCHANGE_SHARE = 0.25, 0.2
"""The share of each budget, and of the time, reserved for trying configurations across shapes."""
PROBED_AT_ONCE = 6
NEAR_LOSS, MIN_CHANCE = 0.2, 0.3
"""Another shape's leader is measured if it has this chance of being within this loss.

It need not win here: a rule must know how much it loses, to choose at the sizes in between."""


def tune_all(
    jobs: Sequence[Job], context: RunContext, sampled: Collection[str], deadline: float
) -> tuple[Cover, ...]:
    """Tune the launches that could save the most time first, then find any covers that were asked for.

    The shapes of each family in `sampled` share one budget.
    """
    request, shapes = context.request, Counter(job.family for job in jobs)
    queue = sorted(jobs, key=lambda job: (backend_of(job.launch).wraps_kernels, -job.saving_us))
    covering = request.cover_pct is not None
    share = COVER_SHARE if covering else EXCHANGE_SHARE * (len(shapes) < len(jobs))
    searches_end = time.monotonic() + (1 - share) * (deadline - time.monotonic())
    left, shared = request.total_budget, dict.fromkeys(sampled, request.budget)
    for index, job in enumerate(queue):
        if index % PROBED_AT_ONCE == 0 and queue[index + 1 :] and time.monotonic() < searches_end:
            context.capture.compiler.turns.map(Job.probe, queue[index : index + PROBED_AT_ONCE])
        savings_us, limit = [job.saving_us for job in queue[index:]], request.budget
        if job.family in shared:
            limit = -(-shared[job.family] // sum(other.family == job.family for other in queue[index:]))
        budget = limit if left is None else budget_for(savings_us, left, limit)
        same_name = any(other is not job and other.name == job.name for other in jobs)
        reserved = int(share * budget) if shapes[job.family] > 1 or (covering and same_name) else 0
        patience = patience_for(job.saving_us, [other.saving_us for other in jobs])
        job.inner = [other for other in jobs if other.launch.call_digest in job.launch.details.inner]
        for inner in job.inner:
            inner.outer.append(job)
        job.tune(budget, reserved, deadline_for(savings_us, searches_end), patience)
        shares_budget = left is not None or job.family in shared
        job.allowed = min(budget, job.spent + reserved) if shares_budget else budget
        left = None if left is None else left - job.allowed
        if job.family in shared:
            shared[job.family] -= job.allowed
    covers = () if request.cover_pct is None else _covers(jobs, request.cover_pct, deadline)
    for family in shapes if request.cover_pct is None else ():
        _exchange_leaders([job for job in jobs if job.family == family], deadline)
    for group in rank_groups(context.capture.launches):
        call_digests = {launch.call_digest for launch in group}
        _agree([job for job in jobs if job.launch.call_digest in call_digests], len(group))
    return covers


def _agree(jobs: Sequence[Job], launches: int) -> None:
    """Give all the ranks' launches the winner that saves the most over them, if each of them was tuned."""
    savings_us: list[tuple[float, Config]] = []
    for config in distinct(filter(None, (job.best_config for job in jobs))) if len(jobs) == launches else ():
        saved = [job.adopt(config) for job in jobs]
        if None not in saved:
            savings_us.append((sum(filter(None, saved)), config))
    saving_us, config = max(savings_us, key=lambda saving: saving[0], default=(-1.0, {}))
    for job in jobs:
        job.settle_on(config if saving_us >= 0 else None)


def _exchange_leaders(jobs: Sequence[Job], deadline: float) -> None:
    """Spend what each search left on the other shapes' best configurations."""
    searches = {job: job.search for job in jobs if job.search and job.search.best()}
    leaders = distinct(trial.config for search in searches.values() for trial in search.best()[:2])
    for job, search in searches.items():
        if len(searches) < 2 or time.monotonic() > deadline:
            return
        space = search.pool.space
        fitting = [
            config for config in leaders if config.keys() == space.values.keys() and space.contains(config)
        ]
        rivals = search.pool.offer(fitting, "another shape")
        while search.spent < job.allowed and time.monotonic() < deadline:
            chances = search.acquisition().chance_within(NEAR_LOSS)
            rival = max(rivals, key=lambda candidate: chances.get(candidate, 0.0), default=None)
            if not rival or chances.get(rival, 0.0) < MIN_CHANCE:
                break
            job.revisit()
            search.measure([rival], "it might serve several shapes")
            rivals.remove(rival)
        job.select_winner()


def _covers(jobs: Sequence[Job], loss_pct: float, deadline: float) -> tuple[Cover, ...]:
    groups: dict[tuple[str, ...], dict[int, Job]] = {}
    for index, job in enumerate(jobs):
        if job.search and job.search.best():
            groups.setdefault((job.name, *job.search.pool.space.values), {})[index] = job
    covers = []
    for (name, *_), members in groups.items():
        searches = {index: job.search for index, job in members.items() if job.search}
        budgets = {index: job.budget for index, job in members.items()}
        configs = find_cover(searches, budgets, loss_pct / 100, deadline)
        space = next(iter(searches.values())).pool.space
        covers.append(Cover(name, loss_pct, tuple(map(space.launchable, configs))))
        for job in members.values():
            job.select_winner()
    return tuple(covers)
