"""Divides a budget and a time limit among launches, by the time that tuning each could save."""

import math
import time
from collections.abc import Sequence

from collectors.records.config import options_of
from collectors.records.launch import Launch
from hardware_specs import GpuSpec
from perfmodel.explain import speed_of_light_us
from perfmodel.lowering.plan import Plan
from perfmodel.workload import Workload
from surrogate.model.kernel_model import Model

MIN_SAVING = 0.03
"""The share of its time that any launch is assumed able to save, even at the speed of light."""
MIN_BUDGET = 2
MIN_TURN_S = 2.0
MIN_PATIENCE = 0.15


def saving_us(launch: Launch, workload: Workload | None, gpu: GpuSpec, model: Model) -> float:
    """The time that all of a launch's calls would save at the speed of light. 0 if it has no forecast."""
    if workload is None:
        return 0.0
    options = options_of(launch.options)
    [forecast] = model.forecast([(workload, options, None)], gpu, "graph")
    floor_us = speed_of_light_us(Plan(workload, options, gpu)) + forecast.limits_us["launch"]
    return launch.calls * max(forecast.time_us - floor_us, MIN_SAVING * forecast.time_us)


def budget_for(savings_us: Sequence[float], left: int, limit: int) -> int:
    """The budget of the first of the remaining launches, whose possible savings are `savings_us`."""
    share = max(MIN_BUDGET, round(left * _share(savings_us[0], savings_us)))
    kept = min(MIN_BUDGET * (len(savings_us) - 1), left // 3)
    return min(share, limit, left - kept)


def deadline_for(savings_us: Sequence[float], deadline: float) -> float:
    """The deadline of the first remaining launch. Its costs are largely fixed, so shares are flatter."""
    now = time.monotonic()
    weights = [math.sqrt(saving_us) for saving_us in savings_us]
    turn_s = (deadline - now) * _share(weights[0], weights)
    return min(deadline, now + max(turn_s, MIN_TURN_S))


def patience_for(saving_us: float, savings_us: Sequence[float]) -> float:
    """How long a launch waits for compiles, relative to one that is alone in its script."""
    return max(MIN_PATIENCE, math.sqrt(_share(saving_us, savings_us)))


def _share(weight: float, weights: Sequence[float]) -> float:
    return weight / sum(weights) if weight else 1 / len(weights)
