"""Weighs a run's jobs by the program's profile, and says how much of a search each is worth.

A profile has each kernel's time, by its name. A forecast says what share of a launch's time could be saved,
and how the kernel's time is divided among its shapes.
"""

from collections.abc import Sequence
from dataclasses import replace

from collectors.records.sizes import doublings_between
from tuner.backends.registry import backend_of
from tuner.search.strategy import Strategy
from tuner.tuning.job import Job
from tuner.tuning.program.profile import ProgramProfile

UNKNOWN_SAVING = 0.25
"""The share of its time that a kernel with no forecast is assumed able to save."""
SKIPPED_SHARE = 0.005
"""The kernels that are not searched could together save at most this share of the GPU's work."""
ALWAYS_SEARCHED = 3
"""This many of the weightiest kernels are searched, however little they could save."""
LEAST_PROGRAM_GAIN = 0.0003
"""A search stops once its candidates are expected to save less than this share of the program's time."""
MAX_LEAST_GAIN = 0.05
"""However small the launch, its search goes on while this share of its own time is left to gain."""
MIN_SHAPE_SHARE = 0.01
"""Of a family's shapes that each take less of the program than this, at most two are tuned."""
FAR_SHAPE_WEIGHT = 0.1
"""The second of those takes at least this share of the time of the first."""
LOSS_PER_DOUBLING = 0.03
"""What a shape is assumed to lose by taking the best configuration of a shape that is one doubling away."""
MAX_FOLLOWING_LOSS = 0.003
"""A shape gets a search of its own if that loss is above this share of the program's time."""

_NEGLIGIBLE = "Not searched: it could save next to none of the program's time. --kernel {kernel} tunes it."
_LEFT_TO_RULE = "Not searched: it is a small part of the program, and other shapes of {kernel} were searched."
_FOLLOWS_FIRST_CALL = "Not searched: {obstacle}, so this call gets the configuration of an earlier one."


def weigh_by_profile(jobs: Sequence[Job], profile: ProgramProfile | None, were_named: bool) -> list[Job]:
    """Return the jobs, with what each could save of the program's measured time.

    Jobs that `were_named` by the user get a full search, however small their share of the program.
    """
    if not profile:
        return list(jobs)
    servable_kernels = {job.launch.kernel for job in jobs if not job.launch.serving_obstacle}
    unseen = [job for job in jobs if job.launch.serving_obstacle and job.launch.kernel in servable_kernels]
    savings_us: dict[Job, float] = {}
    shares: dict[Job, float] = {}
    for kernel, time_us in profile.weighted_times_us().items():
        shapes = [job for job in jobs if job.launch.kernel == kernel and job not in unseen]
        if shapes:
            savings_us |= _savings_of_kernel(shapes, time_us, profile)
            shares |= _divided_among(shapes, time_us / profile.steady.wall_us)
    negligible = _negligible_kernels(savings_us, busy_us=profile.steady.total_busy_us)
    left_to_rule = set() if were_named else _left_to_rules(shares)
    searched_digests = {job.launch.call_digest for job in jobs if job.launch.kernel not in negligible}

    def skipped_because(job: Job) -> str:
        launch = job.launch
        inner_digests = launch.details.inner
        has_only_negligible_kernels = (
            negligible and inner_digests and searched_digests.isdisjoint(inner_digests)
        )
        if launch.kernel in negligible or has_only_negligible_kernels:
            return _NEGLIGIBLE.format(kernel=launch.kernel)
        if job in left_to_rule:
            return _LEFT_TO_RULE.format(kernel=launch.kernel)
        if job in unseen:
            return _FOLLOWS_FIRST_CALL.format(obstacle=launch.serving_obstacle)
        return ""

    return [
        replace(
            job,
            saving_us=savings_us.get(job, job.saving_us),
            program_share=None if were_named else shares.get(job),
            skipped_because=skipped_because(job),
        )
        for job in jobs
    ]


def least_gain(job: Job) -> float:
    """Return the share of a launch's own time that is worth searching for. A small launch must gain more."""
    if not job.program_share:
        return Strategy.least_gain
    return min(max(LEAST_PROGRAM_GAIN / job.program_share, Strategy.least_gain), MAX_LEAST_GAIN)


def can_follow(job: Job, searched: Sequence[Job]) -> bool:
    """Return whether a job need only try the best configurations of the `searched` shapes of its family."""
    doublings = [
        doublings_between(job.launch.sizes, other.launch.sizes)
        for other in searched
        if other.launch.family == job.launch.family
    ]
    if job.program_share is None or not doublings:
        return False
    return job.program_share * LOSS_PER_DOUBLING * min(doublings) < MAX_FOLLOWING_LOSS


def _left_to_rules(shares: dict[Job, float]) -> set[Job]:
    """Return each family's small shapes, but for the weightiest and one far from it, which span a rule."""
    left = set()
    for family in {job.launch.family for job in shares if backend_of(job.launch).has_rules}:
        shapes = [job for job in shares if job.launch.family == family]
        first = max(shapes, key=shares.__getitem__)
        weighty = [job for job in shapes if shares[job] >= FAR_SHAPE_WEIGHT * shares[first]]
        farthest = max(weighty, key=lambda job: doublings_between(job.launch.sizes, first.launch.sizes))
        left |= {job for job in shapes if shares[job] < MIN_SHAPE_SHARE} - {first, farthest}
    return left


def _divided_among(shapes: Sequence[Job], amount: float) -> dict[Job, float]:
    """Divide an amount among the jobs of a kernel's shapes, by their forecast times if all have one."""
    if not all(job.forecast_us for job in shapes):
        return dict.fromkeys(shapes, amount / len(shapes))
    forecast_us = sum(job.forecast_us for job in shapes)
    return {job: amount * job.forecast_us / forecast_us for job in shapes}


def _savings_of_kernel(shapes: Sequence[Job], time_us: float, profile: ProgramProfile) -> dict[Job, float]:
    """Divide what a kernel could save of its measured `time_us` among the jobs of its shapes."""
    if not all(job.forecast_us for job in shapes):
        return _divided_among(shapes, UNKNOWN_SAVING * time_us)
    forecast_saving_us = sum(job.saving_us for job in shapes)
    forecast_us = sum(job.forecast_us for job in shapes)
    saved_share = forecast_saving_us / forecast_us

    # A kernel that is slower than its forecast is further from the hardware's limits, too.
    kernel = shapes[0].launch.kernel
    if profile.steady.calls[kernel]:
        floor_per_call_us = (forecast_us - forecast_saving_us) / sum(job.launch.calls for job in shapes)
        saved_share = max(saved_share, 1 - floor_per_call_us / profile.steady.mean_us(kernel))
    return {job: saved_share * time_us * job.saving_us / forecast_saving_us for job in shapes}


def _negligible_kernels(savings_us: dict[Job, float], busy_us: float) -> set[str]:
    by_kernel_us: dict[str, float] = {}
    for job, saving_us in savings_us.items():
        by_kernel_us[job.launch.kernel] = by_kernel_us.get(job.launch.kernel, 0.0) + saving_us
    least_first = sorted(by_kernel_us, key=by_kernel_us.__getitem__)
    negligible = set()
    allowed_us = SKIPPED_SHARE * busy_us
    for kernel in least_first[:-ALWAYS_SEARCHED]:
        allowed_us -= by_kernel_us[kernel]
        if allowed_us >= 0:
            negligible.add(kernel)
    return negligible
