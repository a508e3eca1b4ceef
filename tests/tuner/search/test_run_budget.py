"""How a run divides its measurements among its launches."""

import math
from pathlib import Path
from types import SimpleNamespace

from collectors.records.outcomes import Analysis
from tuner.tuning.budget import Allowance, RunBudget
from tuner.tuning.context import Mode
from tuner.tuning.job import Job
from tuner.tuning.request import RunRequest
from tuner.tuning.searching import take_turn


def job_of(family, saving_us=10.0):
    return Job(SimpleNamespace(kernel=family, family=family), Analysis(), saving_us)


def budget_of(jobs, sampled=(), **options):
    return RunBudget(RunRequest(Path("script.py"), **options), jobs, sampled, math.inf)


def test_what_a_job_leaves_of_the_total_passes_on():
    first, second = jobs = [job_of("a"), job_of("b")]
    budget = budget_of(jobs, total_budget=20)
    assert budget.begin_turn(first).measurements == 10
    budget.end_turn(first, spent=4)
    assert (budget.final_limit(first), budget.begin_turn(second).measurements) == (4, 16)


def test_a_sampled_family_shares_one_budget_and_reserves_a_part_for_other_shapes():
    first, second, alone = jobs = [job_of("a"), job_of("a"), job_of("b")]
    budget = budget_of(jobs, sampled={"a"}, budget=21)
    allowance = budget.begin_turn(first)
    assert (allowance.measurements, allowance.reserved) == (11, 2)
    budget.end_turn(first, spent=5)
    assert budget.begin_turn(second).measurements == 14
    assert budget.begin_turn(alone).reserved == 0
    budget.end_turn(alone, spent=1)
    assert budget.final_limit(alone) == 21


def test_a_late_prediction_blames_the_time_and_not_its_budget_of_zero():
    too_late = Allowance(measurements=0, reserved=0, deadline=0.0, patience=1.0)
    tuned = take_turn(job_of("a"), SimpleNamespace(mode=Mode.PREDICTED), too_late, [])
    assert tuned.selection.note == "Not tuned: the time was up."
