"""Weighs a run's jobs by the program's profile, and picks out the kernels that are not worth a search.

A profile has each kernel's time, by its name. A forecast says what share of a launch's time could be saved,
and how the kernel's time is divided among its shapes.
"""

from collections.abc import Sequence
from dataclasses import replace

from tuner.tuning.job import Job
from tuner.tuning.program.profile import ProgramProfile

UNKNOWN_SAVING = 0.25
"""The share of its time that a kernel with no forecast is assumed able to save."""
SKIPPED_SHARE = 0.005
"""The kernels that are not searched could together save at most this share of the GPU's work."""
ALWAYS_SEARCHED = 3
"""This many of the weightiest kernels are searched, however little they could save."""


def weigh_by_profile(jobs: Sequence[Job], profile: ProgramProfile | None) -> list[Job]:
    """Return the jobs, with what each could save of the program's measured time."""
    if not profile:
        return list(jobs)
    savings_us: dict[Job, float] = {}
    for kernel, time_us in profile.weighted_times_us().items():
        shapes = [job for job in jobs if job.launch.kernel == kernel]
        if shapes:
            savings_us |= _savings_of_kernel(shapes, time_us, profile)
    negligible = _negligible_kernels(savings_us, busy_us=profile.steady.total_busy_us)
    searched_digests = {job.launch.call_digest for job in jobs if job.launch.kernel not in negligible}

    weighed = []
    for job in jobs:
        inner_digests = job.launch.details.inner
        has_negligible_kernels = bool(negligible and inner_digests) and searched_digests.isdisjoint(
            inner_digests
        )
        is_negligible = job.launch.kernel in negligible or has_negligible_kernels
        weighed.append(
            replace(job, saving_us=savings_us.get(job, job.saving_us), is_negligible=is_negligible)
        )
    return weighed


def _savings_of_kernel(shapes: Sequence[Job], time_us: float, profile: ProgramProfile) -> dict[Job, float]:
    """Divide what a kernel could save of its measured `time_us` among the jobs of its shapes."""
    if not all(job.forecast_us for job in shapes):
        return dict.fromkeys(shapes, UNKNOWN_SAVING * time_us / len(shapes))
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
