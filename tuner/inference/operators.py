"""`tuner ops` and `tuner headroom`."""

from dataclasses import dataclass, replace
from pathlib import Path

from hardware_specs import GpuSpec
from surrogate.model.forecast import Basis
from surrogate.model.storage import shipped_operator_model
from surrogate.operators.model import OperatorForecast
from tuner.inference.operator_tables import read_operators


@dataclass(frozen=True)
class OperatorPrediction:
    """The predicted time and power of one call of an operator."""

    name: str
    time_us: float
    low_us: float
    high_us: float
    speed_of_light_us: float
    power_w: float
    bound: str
    basis: Basis
    calls: float = 1
    measured: bool = False

    @staticmethod
    def of(name: str, forecast: OperatorForecast, gpu: GpuSpec, calls: float = 1) -> "OperatorPrediction":
        return OperatorPrediction(
            *(name, forecast.time_us, forecast.low_us, forecast.high_us, forecast.floor_us),
            *(min(forecast.wanted_power_w, gpu.power_limit_w), forecast.bound, forecast.basis, calls),
        )


@dataclass(frozen=True)
class Headroom:
    name: str
    line: int
    measured_us: float
    ceiling_us: float
    """The predicted time of a well-tuned kernel."""
    reached_pct: float
    saving_us: float
    """The time saved over all calls if the operator reached its ceiling."""


def predict_operators(path: Path, gpu: GpuSpec) -> list[OperatorPrediction]:
    operators = [row.operator for row in read_operators(path, gpu)]
    pairs = zip(map(str, operators), shipped_operator_model().forecast(operators, gpu), strict=True)
    return [OperatorPrediction.of(*pair, gpu) for pair in pairs]


def find_headroom(path: Path, gpu: GpuSpec) -> list[Headroom]:
    """Compare a table's measured times with their ceilings, listing the largest shortfall first."""
    rows, found = read_operators(path, gpu, measured=True), []
    tuned = [replace(row.operator, library="") for row in rows]
    for row, forecast in zip(rows, shipped_operator_model().forecast(tuned, gpu), strict=True):
        assert row.measured_us
        saving_us = row.calls * max(0.0, row.measured_us - forecast.ceiling_us)
        reached_pct = 100 * forecast.ceiling_us / row.measured_us
        name = str(row.operator)
        found.append(Headroom(name, row.line, row.measured_us, forecast.ceiling_us, reached_pct, saving_us))
    return sorted(found, key=lambda headroom: headroom.reached_pct)
