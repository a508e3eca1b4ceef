"""Divides a budget and a time limit among launches, by the time that tuning each could save."""

import math
import time
from collections.abc import Sequence

from collectors.launch import Launch, options_of
from hardware_specs import GpuSpec
from perfmodel.explain import speed_of_light_us
from perfmodel.lowering.plan import Plan
from perfmodel.workload import Workload
from surrogate.model.kernel_model import Model

MIN_SAVING = 0.03
"""Of a launch's time, however close to the speed of light it is forecast."""
MIN_BUDGET = 2
MIN_TURN_S = 8.0


def saving_us(launch: Launch, workload: Workload | None, gpu: GpuSpec, model: Model) -> float:
    """Over all its calls, if it ran at the speed of light. One that has no forecast comes last."""
    if workload is None:
        return 0.0
    options = options_of(launch.options)
    [forecast] = model.forecast([(workload, options, None)], gpu, "graph")
    floor_us = speed_of_light_us(Plan(workload, options, gpu)) + forecast.limits_us["launch"]
    return launch.calls * max(forecast.time_us - floor_us, MIN_SAVING * forecast.time_us)


def budget_for(savings_us: Sequence[float], left: int, most: int) -> int:
    """For the first of the launches that remain. What it does not use passes to the others."""
    share = max(MIN_BUDGET, round(left * _share(savings_us)))
    kept = min(MIN_BUDGET * (len(savings_us) - 1), left // 3)
    return min(share, most, left - kept)


def deadline_for(savings_us: Sequence[float], deadline: float) -> float:
    """Much of a turn is fixed cost, so time is divided more evenly than measurements."""
    now = time.monotonic()
    turn_s = (deadline - now) * _share([math.sqrt(saving_us) for saving_us in savings_us])
    return min(deadline, now + max(turn_s, MIN_TURN_S))


def _share(weights: Sequence[float]) -> float:
    return weights[0] / sum(weights) if weights[0] else 1 / len(weights)
