"""The contract of `Optimizer`, and that every search runs on it."""

import math
from pathlib import Path

import numpy as np
import pytest

from surrogate.model.gaussian_process import PastSearch, Prior
from tuner.search.budget import Budget
from tuner.search.optimizer import Optimizer, PointForecasts

POINTS = range(12)
COORDINATES = np.array([[float(point)] for point in POINTS])
IDEAL = 8


def true_cost(point):
    return 10 + (point - IDEAL) ** 2 / 2


def forecasts(success_chances=None):
    """Forecasts that slightly prefer the first point."""
    count = len(POINTS)
    return PointForecasts(
        points=POINTS,
        log_costs=0.01 * COORDINATES[:, 0],
        deviations=np.full(count, 0.6),
        uncompiled=np.zeros(count),
        features=np.zeros((count, 1)),
        success_chances=np.ones(count) if success_chances is None else success_chances,
    )


def optimizer_with(limit=100, **options):
    optimizer = Optimizer(Prior(), Budget(limit), **options)
    optimizer.place(POINTS, COORDINATES)
    return optimizer


def ask(optimizer):
    return optimizer.ask(optimizer.posterior(forecasts()))


def drive(optimizer):
    while (point := ask(optimizer)) is not None:
        optimizer.tell(point, true_cost(point))
    return list(optimizer.values)


def test_it_starts_from_the_forecast_learns_better_and_repeats():
    asked = drive(optimizer_with(limit=7))
    assert (asked[0], len(asked)) == (0, 7)
    assert IDEAL in asked
    assert asked == drive(optimizer_with(limit=7))


def test_each_point_is_asked_for_once():
    optimizer = optimizer_with()
    optimizer.tell(3, None)
    assert sorted(drive(optimizer)) == list(POINTS)
    assert optimizer.budget.spent == len(POINTS)
    assert optimizer.posterior(forecasts()).gain_left == 0


def test_points_in_flight_differ_and_hold_their_share_of_the_budget():
    optimizer = optimizer_with(limit=4)
    optimizer.tell(0, true_cost(0))
    batch = [ask(optimizer) for _ in range(3)]
    assert len({0, *batch}) == 4
    assert ask(optimizer) is None
    optimizer.withdraw(batch[-1])
    assert ask(optimizer) == batch[-1]


def test_only_distinct_paid_results_use_the_budget():
    optimizer = optimizer_with(limit=2)
    optimizer.tell(0, 5.0)
    optimizer.tell(0, 6.0)
    optimizer.tell(1, None, is_free=True)
    assert (optimizer.values, optimizer.budget.left) == ({0: 6.0, 1: None}, 1)
    optimizer.budget.reserved = 1
    assert ask(optimizer) is None


def test_a_caller_may_choose_or_decline():
    optimizer = optimizer_with(limit=1)
    assert optimizer.ask(optimizer.posterior(forecasts()), lambda posterior: None) is None
    assert optimizer.ask(optimizer.posterior(forecasts()), lambda posterior: posterior.untried[-1]) == 11


def test_a_point_that_is_likely_to_fail_waits():
    optimizer = optimizer_with()
    risky = forecasts(success_chances=np.array([0.1] + [1.0] * 11))
    assert optimizer.ask(optimizer.posterior(risky)) == 1


def test_a_past_search_and_a_second_opinion_steer_it():
    log_costs = np.log([true_cost(point) for point in POINTS])
    past = PastSearch(COORDINATES, log_costs, forecasts().log_costs, Prior())
    assert ask(optimizer_with(past_searches=[past])) == IDEAL

    def favours_five(point, mean, deviation):
        return (math.log(0.1) if point == 5 else mean), deviation, 1.0

    optimizer = optimizer_with()
    optimizer.tell(0, 1.0)
    assert optimizer.ask(optimizer.posterior(forecasts(), favours_five)) == 5


def test_with_no_points_there_is_nothing_to_ask():
    optimizer = Optimizer(Prior(), Budget())
    posterior = optimizer.posterior(PointForecasts([], *[np.zeros(0)] * 5))
    assert optimizer.ask(posterior) is None
    assert (posterior.gain_left, posterior.chances().size) == (pytest.approx(0), 0)


def test_nothing_else_fits_a_gaussian_process():
    sources = Path(__file__).parents[3].glob("tuner/**/*.py")
    assert [path.name for path in sources if "GaussianProcess(" in path.read_text()] == ["optimizer.py"]
