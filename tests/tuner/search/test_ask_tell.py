import math
import pickle
import random

import numpy as np
import optuna
import pytest

import tuner

POWERS = [2**index for index in range(11)]
SPACE = {"x": POWERS, "y": POWERS, "mode": ["plain", "shared"]}
IDEAL = {"x": 32, "y": 4, "mode": "shared"}


def bowl(config):
    return (
        10
        + math.log2(config["x"] / 32) ** 2
        + math.log2(config["y"] / 4) ** 2
        + 3 * (config["mode"] == "plain")
    )


def drive(tuning, objective, budget):
    asked = []
    while len(asked) < budget and (config := tuning.ask()):
        tuning.tell(config, objective(config))
        asked.append(config)
    return asked


def test_it_finds_the_least_stops_by_itself_and_repeats():
    tuning = tuner.Tuning(SPACE)
    asked = drive(tuning, bowl, 200)
    assert tuning.best == (IDEAL, 10)
    assert len({str(config) for config in asked}) == len(asked) < 100
    assert tuning.gain_left < 0.002
    assert asked == drive(tuner.Tuning(SPACE), bowl, 200)


def test_a_rough_cost_model_or_an_earlier_search_saves_measurements():
    def rugged(config):
        return bowl(config) * random.Random(str(config)).uniform(1, 2)

    every = [{"x": x, "y": y, "mode": mode} for x in POWERS for y in POWERS for mode in SPACE["mode"]]
    hints = (
        {"cost_model": lambda config: 50 * rugged(config) ** 0.7},
        {"history": [[(config, rugged(config) / 9) for config in every]]},
    )
    best = min(every, key=rugged)
    assert all(best in drive(tuner.Tuning(SPACE, **hint), rugged, 2) for hint in hints)
    assert best not in drive(tuner.Tuning(SPACE), rugged, 2)


def test_failures_negative_values_and_maximising():
    tuning = tuner.Tuning(SPACE, maximize=True)
    drive(
        tuning,
        lambda config: None if config["x"] > 128 else math.nan if config["y"] > 256 else -bowl(config),
        60,
    )
    assert tuning.best == (IDEAL, -10)


def test_several_can_be_out_at_once():
    tuning = tuner.Tuning({"x": np.arange(3)})
    assert sorted(tuning.ask()["x"] for _ in range(3)) == [0, 1, 2]
    assert (tuning.ask(), tuning.best) == (None, None)


def test_a_billion_combinations_are_not_listed():
    seen = []

    def cost(config):
        return 1 + sum(math.log(value / 200) ** 2 for value in config.values())

    tuning = tuner.Tuning(
        dict.fromkeys("abc", range(1, 1001)),
        constraints=["a % 2 == 0", lambda config: config["b"] >= config["c"]],
        cost_model=lambda config: seen.append(config) or cost(config),
    )
    assert all(config["a"] % 2 == 0 and config["b"] >= config["c"] for config in drive(tuning, cost, 20))
    assert len(seen) < 5000
    assert tuning.best[1] < 1.02


@pytest.mark.parametrize(
    ("space", "options", "message"),
    [
        ({}, {}, "space is empty"),
        ({"x": []}, {}, "x must have a list"),
        ({"x": range(10**12)}, {}, "x must have a list"),
        ({"x": [(1, 2)]}, {}, "numbers, flags or words"),
        ({"x": [1]}, {"constraints": ["z > 1"]}, "names 'z'"),
        ({"x": [1]}, {"constraints": ["x > 1"]}, "Loosen them"),
        ({"x": [1]}, {"cost_model": lambda config: 0}, "positive number"),
    ],
)
def test_bad_input(space, options, message):
    with pytest.raises(tuner.InputError, match=message):
        tuner.Tuning(space, **options)


def test_the_sampler_beats_random_in_an_ordinary_study():
    def objective(trial):
        x, y = trial.suggest_int("x", 1, 1024, log=True), trial.suggest_float("y", 0.5, 64, log=True)
        mode = trial.suggest_categorical("mode", ["plain", "shared", None])
        if x > 512:
            raise optuna.TrialPruned
        return 100 / bowl({"x": x, "y": y, "mode": mode or "plain"})

    def best(sampler):
        study = optuna.create_study(sampler=sampler, direction="maximize")
        study.optimize(objective, n_trials=15)
        study = pickle.loads(pickle.dumps(study))
        study.optimize(objective, n_trials=20)
        return study.best_value

    assert best(tuner.OptunaSampler()) > 9.9 > best(optuna.samplers.RandomSampler(0))
