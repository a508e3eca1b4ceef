"""The contract of `Predictor`."""

from dataclasses import replace
from pathlib import Path

import pytest

from collectors.records.outcomes import Status
from hardware_specs import load_gpu
from tuner.search.predictor import Predictor
from tuner.space.space import Space

ROWS = [{"BLOCK": 512, "num_warps": 4}, {"BLOCK": 32, "num_warps": 4}]
SPACE = Space({"BLOCK": (32, 128, 512), "num_warps": (1, 4)})


@pytest.fixture
def launch(capture):
    return capture("in_place").launches[0]


@pytest.fixture
def predictor(capture):
    return Predictor(capture("in_place").compiler, load_gpu("H100"))


def times_us(candidates):
    return [candidate.estimate.time_us for candidate in candidates]


def test_a_forecast_does_not_depend_on_how_it_is_asked_for(predictor, launch):
    of_rows = predictor.pool_of_rows(launch, ROWS).candidates
    of_space = predictor.pool(launch, SPACE).add(ROWS)
    of_listed = predictor.pool_of_listed(launch, ROWS).candidates
    assert [candidate.config for candidate in of_rows] == ROWS
    assert times_us(of_rows) == times_us(of_space) == times_us(of_listed)
    assert all(one.estimate.low_us <= one.estimate.time_us <= one.estimate.high_us for one in of_rows)


def test_pools_share_nothing(predictor, launch):
    first = predictor.pool_of_rows(launch, ROWS)
    rough_us = times_us(first.candidates)
    first.compile(first.candidates)
    second = predictor.pool_of_rows(launch, ROWS)
    assert not any(candidate.build for candidate in second.candidates)
    assert times_us(second.candidates) == rough_us
    assert predictor.pool(launch, SPACE).candidates == []


def test_the_timing_method_is_the_predictors(predictor, launch):
    def first_candidate(method):
        return replace(predictor, method=method).pool_of_rows(launch, ROWS).candidates[0]

    cold, graph, power = map(first_candidate, ("cold", "graph", "power"))
    assert cold.cost > graph.cost == power.estimate.time_us
    assert power.cost == power.estimate.time_us * power.power_w


def test_the_expected_pick_is_the_fastest_listed_one_and_is_compiled(predictor, launch):
    pool, candidate = predictor.expected_pick(replace(launch, listed=tuple(reversed(ROWS))))
    assert len(pool.candidates) == 2
    assert candidate.config["BLOCK"] == 512
    assert candidate.estimate.compiled


def test_a_refusal_is_a_result(predictor, launch):
    candidate = predictor.expected_pick(launch, {"BLOCK": 33}).candidate
    assert candidate.config["BLOCK"] == 33
    assert candidate.rejection.status != Status.OK


def test_nothing_else_builds_a_pool():
    root = Path(__file__).parents[3]
    builders = [path.name for path in root.glob("tuner/**/*.py") if "CandidatePool(" in path.read_text()]
    assert sorted(builders) == ["pool.py", "predictor.py"]
