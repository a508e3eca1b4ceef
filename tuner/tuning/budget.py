"""Divides a run's measurements and its time among its jobs, and keeps the accounts.

A job is a launch to tune, and a family is the launches of one kernel that differ only in their sizes. Jobs
take their turns in order, and three limits apply to a turn:
- `--budget` caps each job. A family with too many shapes to tune is sampled: a few jobs stand for all, and
share one such budget.
- `--total-budget` caps all jobs together. Each gets a share by the time that tuning it could save,
  which is forecast. A saving of 0 means that there is no forecast.
- `--time-limit` is divided likewise.

What a job leaves of a shared limit passes on to the later jobs. If a family has several jobs, a part of
each budget is reserved for a later stage, which tries the best configurations of one shape on the others.
"""

import math
import time
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from tuner.tuning.job import Job
from tuner.tuning.request import RunRequest

EXCHANGE_SHARE = 0.2
"""The share of each budget, and of the time, that is reserved for trying configurations across shapes."""
COVER_SHARE = 0.25
"""The same share with `--cover`, which asks for a few configurations that suit all of a kernel's shapes."""
MIN_BUDGET = 2
"""What a job gets while the limits allow: the baseline, and one rival."""
WITHHELD_DIVISOR = 3
"""At most a third of what is left is withheld from a job, to give later jobs their `MIN_BUDGET`."""
MIN_TURN_S = 2.0
"""The shortest turn, while any time is left."""
MIN_PATIENCE = 0.15
"""The least patience. A job's patience is the root of its share of all savings, so small ones wait less."""


@dataclass(frozen=True)
class Allowance:
    """The measurements and the time that one job may spend in its turn."""

    measurements: int
    reserved: int
    """The part of `measurements` that the search must leave for trials across shapes."""
    deadline: float
    """The `time.monotonic()` at which the turn ends."""
    patience: float
    """How long the search waits for compiles, relative to a launch that is alone in its script."""


class RunBudget:
    """The accounts of one run. Each job calls `begin_turn` and then `end_turn`, once."""

    def __init__(
        self, request: RunRequest, jobs: Sequence[Job], sampled_families: Collection[str], deadline: float
    ) -> None:
        self.deadline = deadline
        """The `time.monotonic()` at which the whole run is to end."""
        self._jobs = jobs
        self._waiting = list(jobs)
        """The jobs whose turn has not begun."""
        self._shapes_in_family = Counter(job.launch.family for job in jobs)
        self._shapes_of_kernel = Counter(job.launch.kernel for job in jobs)
        self._wants_cover = request.cover_pct is not None

        self._limit_per_job = request.budget
        self._left_in_total = request.total_budget
        """None if there is no limit on the total."""
        self._left_in_family = dict.fromkeys(sampled_families, request.budget)
        self._allowances: dict[Job, Allowance] = {}
        self._final_limits: dict[Job, int] = {}

        self._reserved_share = 0.0
        if self._wants_cover:
            self._reserved_share = COVER_SHARE
        elif len(self._shapes_in_family) < len(jobs):
            self._reserved_share = EXCHANGE_SHARE
        now = time.monotonic()
        self.searches_deadline = now + (1 - self._reserved_share) * (deadline - now)
        """The `time.monotonic()` at which the last turn is to end."""

    def begin_turn(self, job: Job) -> Allowance:
        """Return what a job may spend, given what the earlier jobs have left."""
        self._waiting.remove(job)
        savings_us = [job.saving_us, *(later.saving_us for later in self._waiting)]
        measurements = self._limit_in_family(job)
        if self._left_in_total is not None:
            measurements = share_of_total(savings_us, self._left_in_total, measurements)
        share_of_savings = _share(job.saving_us, [other.saving_us for other in self._jobs])
        self._allowances[job] = Allowance(
            measurements=measurements,
            reserved=int(self._reserved_share * measurements) if self._has_other_shapes(job) else 0,
            deadline=self._end_of_turn(savings_us),
            patience=max(MIN_PATIENCE, math.sqrt(share_of_savings)),
        )
        return self._allowances[job]

    def end_turn(self, job: Job, spent: int) -> None:
        """Charge a job for what it has spent and reserved. The rest of a shared limit passes on."""
        allowance = self._allowances[job]
        family = job.launch.family
        charged = min(allowance.measurements, spent + allowance.reserved)
        if self._left_in_total is not None:
            self._left_in_total -= charged
        if family in self._left_in_family:
            self._left_in_family[family] -= charged
        has_shared_limit = self._left_in_total is not None or family in self._left_in_family
        self._final_limits[job] = charged if has_shared_limit else allowance.measurements

    def final_limit(self, job: Job) -> int:
        """Return the most measurements that a job may reach after its turn: those that it did not pass on."""
        return self._final_limits[job]

    def _limit_in_family(self, job: Job) -> int:
        """Return the limit for one job, or the job's even share of what its sampled family has left."""
        family = job.launch.family
        if family not in self._left_in_family:
            return self._limit_per_job
        sharers = 1 + sum(later.launch.family == family for later in self._waiting)
        return math.ceil(self._left_in_family[family] / sharers)

    def _has_other_shapes(self, job: Job) -> bool:
        if self._shapes_in_family[job.launch.family] > 1:
            return True
        return self._wants_cover and self._shapes_of_kernel[job.launch.kernel] > 1

    def _end_of_turn(self, savings_us: Sequence[float]) -> float:
        """Return the deadline of the job whose saving comes first.

        A search's costs are largely fixed, so shares are flattened.
        """
        now = time.monotonic()
        weights = [math.sqrt(saving_us) for saving_us in savings_us]
        turn_s = (self.searches_deadline - now) * _share(weights[0], weights)
        return min(self.searches_deadline, now + max(turn_s, MIN_TURN_S))


def share_of_total(savings_us: Sequence[float], left: int, limit: int) -> int:
    """Return the measurements for the first of the remaining jobs, which could save `savings_us`."""
    by_saving = max(MIN_BUDGET, round(left * _share(savings_us[0], savings_us)))
    withheld = min(MIN_BUDGET * (len(savings_us) - 1), left // WITHHELD_DIVISOR)
    return min(by_saving, limit, left - withheld)


def _share(weight: float, weights: Sequence[float]) -> float:
    """Return one weight's share of all.

    An unknown weight, 0, gets an even share, and the others divide the rest.
    """
    if not weight:
        return 1 / len(weights)
    known = [other for other in weights if other]
    return weight / sum(known) * (len(known) / len(weights))
