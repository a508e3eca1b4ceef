"""Adds up the forecasts of the operators that a language model calls in one step.

A *step* is one pass through the model, and `Shard.operators` lists its calls. This is the only place where
the calls' forecasts are summed. The prediction for one batch (`whole_model.py`) adds the host's overhead to
that sum, and the simulated server (`server/step_table.py`) tabulates it for steps of many sizes.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from hardware_specs import GpuSpec
from perfmodel.operators.transformer import StepCall
from surrogate.model.forecast import Basis
from surrogate.model.storage import shipped_operator_model


@dataclass(slots=True)
class StepCost:
    """The summed forecasts of some operator calls, on one GPU."""

    time_us: float = 0.0
    low_us: float = 0.0
    high_us: float = 0.0
    """The ends of the time's interval. The calls' errors are assumed to be fully correlated."""
    wanted_work_uj: float = 0.0
    """The energy above idle, if every call drew all the power that it wants."""
    limited_work_uj: float = 0.0
    """The energy above idle, if each call by itself were held to the GPU's power limit."""
    time_us_by_part: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    floor_us_by_part: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    """The roofline times, which no kernel can beat. In both tables, a part with no calls reads as 0."""
    basis: Basis = Basis.SPEC
    """How much the forecast of the costliest call rests on measurements of this GPU."""


class StepForecaster:
    """The forecasts on one GPU for all the calls that some steps make.

    It is given the calls in advance, since forecasting them together is much quicker than step by step.
    """

    def __init__(self, calls: Iterable[StepCall], gpu: GpuSpec) -> None:
        model = shipped_operator_model()
        operators = [call.operator for call in calls]
        self._forecasts = dict(zip(operators, model.forecast(operators, gpu), strict=True))
        self.gpu = gpu
        self.idle_w = model.power_weights["idle"] * gpu.power_limit_w

    def cost_of(self, calls: Iterable[StepCall], part_of: Callable[[StepCall], str]) -> StepCost:
        """Sum the forecasts of calls that were given in advance. `part_of` names each call's subtotal."""
        cost = StepCost()
        longest_us = 0.0
        for call in calls:
            forecast = self._forecasts[call.operator]
            time_us = call.repeats * forecast.time_us
            cost.time_us += time_us
            cost.low_us += call.repeats * forecast.low_us
            cost.high_us += call.repeats * forecast.high_us

            limited_power_w = min(forecast.wanted_power_w, self.gpu.power_limit_w)
            cost.wanted_work_uj += time_us * (forecast.wanted_power_w - self.idle_w)
            cost.limited_work_uj += time_us * (limited_power_w - self.idle_w)

            part = part_of(call)
            cost.time_us_by_part[part] += time_us
            cost.floor_us_by_part[part] += call.repeats * forecast.floor_us
            if time_us > longest_us:
                longest_us = time_us
                cost.basis = forecast.basis
        return cost
