from dataclasses import replace

import numpy as np
import pytest

from surrogate.model.gaussian_process import GaussianProcess, PastSearch, Points, Prior

LINE, NONE = np.arange(12.0)[:, None], np.zeros(12)
POINTS = Points(LINE, NONE + np.log(100), NONE + 0.15, NONE, NONE[:, None], np.zeros((12, 0)))


def posterior_of(costs, points=POINTS):
    return GaussianProcess(points, costs, Prior())


def test_one_measurement_corrects_every_forecast_and_its_neighbours_most_surely():
    posterior = posterior_of({0: 130.0})
    assert np.exp(posterior.mean) == pytest.approx(130, rel=0.005)
    assert (np.diff(posterior.deviation) > 0).all()


def test_a_trend_that_the_model_missed_is_learned():
    mean = posterior_of({row: 100.0 + 4 * row for row in (0, 3, 8, 11)}).mean
    assert mean[1] < mean[5] < mean[10]


def test_a_steady_gain_along_a_parameter_is_expected_to_go_on():
    posterior = posterior_of({row: 100.0 * 0.93**row for row in range(3)})
    assert posterior.mean[3] < posterior.best


def test_a_model_that_keeps_being_right_is_trusted_more():
    rows = (0, 2, 4, 6, 8, 10)
    right, wrong = ({row: 100.0 + error * (row % 4) for row in rows} for error in (0, 8))
    assert posterior_of(right).deviation[5] < posterior_of(wrong).deviation[5]


def test_a_wider_interval_gives_a_slower_forecast_more_chance():
    slower = replace(POINTS, log_forecasts=POINTS.log_forecasts + 0.2 * (LINE[:, 0] > 0))
    vague = replace(slower, deviations=slower.deviations * (1 + (LINE[:, 0] > 0)))
    assert posterior_of({0: 100.0}, vague).chances()[6] > 1.5 * posterior_of({0: 100.0}, slower).chances()[6]


def test_the_gain_left_lies_between_the_best_single_gain_and_their_sum():
    posterior, rows = posterior_of({0: 100.0, 6: 101.0}), [*range(1, 6), *range(7, 12)]
    assert posterior.gains[rows].max() < posterior.gain_left(rows, NONE + 1) < posterior.gains[rows].sum()
    assert posterior.gain_left(rows, NONE) == 0


def test_a_memory_is_followed_until_measurements_contradict_it():
    falling = PastSearch(LINE[::2], -0.05 * LINE[::2, 0], NONE[::2], Prior())
    points = replace(POINTS, past_errors=falling.errors(LINE)[:, None])
    followed = posterior_of({0: 100.0}, points).mean
    assert followed[9] < followed[5] < followed[1]
    assert posterior_of({0: 100.0, 3: 104.0, 6: 108.0, 10: 114.0}, points).mean[9] > np.log(105)
