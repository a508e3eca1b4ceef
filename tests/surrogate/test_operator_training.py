import numpy as np
import pytest

from hardware_specs import load_gpu
from perfmodel.calibration import shipped
from perfmodel.operators.cost import cost_of
from perfmodel.operators.operator import Operator
from surrogate.model.trees import Columns
from surrogate.operators.rates import Parts
from surrogate.operators.training import Series, train
from surrogate.training.train import PowerExamples

SLOWDOWNS = {"A100": 1.5, "A40": 1.5, "L20": 1.5, "RTX-PRO-6000": 3.0}


def test_a_gpus_own_slowness_is_learnt_but_never_reaches_its_left_out_forecast():
    chance = np.random.default_rng(0)
    products = Operator(
        "gemm", **{name: np.floor(2 ** chance.uniform(4, 13, 300)) for name in "mnk"}
    ).as_arrays()

    def series(name):
        time_us, _ = Parts.of(cost_of(products, gpu := load_gpu(name), shipped())).times(np.zeros(1))
        return Series("made up", gpu, products, SLOWDOWNS[name] * time_us * chance.lognormal(0, 0.02, 300))

    every = list(map(series, SLOWDOWNS))
    activity = Columns(("idle", "busy_sms", "tensor", "l2", "dram"), chance.uniform(size=(40, 5)))
    model, outcomes = train(every, shipped(), PowerExamples(None, activity, activity.values.mean(1)))
    seen = [forecast.time_us for forecast in model.forecast_alike(products, every[-1].gpu)]
    assert np.median(seen / every[-1].times_us) == pytest.approx(1, abs=0.05)
    assert np.median(outcomes[-1].time_us / outcomes[-1].sample.times_us) == pytest.approx(0.5, abs=0.07)
