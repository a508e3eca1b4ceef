"""Answers `tuner ops` and `tuner headroom`, from a user's table of library operators such as GEMMs.

`tuner ops` predicts each row. `tuner headroom` takes a table that also has measured times, and compares each
with its *ceiling*: the time that the quickest tenth of similar calls reach on that GPU.
"""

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
    """The ends of the time's 90% interval."""
    speed_of_light_us: float
    """The roofline time, which no kernel can beat."""
    power_w: float
    bound: str
    """The resource that accounts for most of the time."""
    basis: Basis
    """Whether the model was trained on this GPU, on its architecture, or on neither."""
    calls: float = 1
    measured: bool = False

    @staticmethod
    def of(name: str, forecast: OperatorForecast, gpu: GpuSpec, calls: float = 1) -> "OperatorPrediction":
        """Restate a forecast for the user, with its power held to the GPU's limit."""
        return OperatorPrediction(
            name=name,
            time_us=forecast.time_us,
            low_us=forecast.low_us,
            high_us=forecast.high_us,
            speed_of_light_us=forecast.floor_us,
            power_w=min(forecast.wanted_power_w, gpu.power_limit_w),
            bound=forecast.bound,
            basis=forecast.basis,
            calls=calls,
        )


@dataclass(frozen=True)
class Headroom:
    """The gap between an operator's measured time and its ceiling."""

    name: str
    line: int
    """The operator's line in the user's table."""
    measured_us: float
    ceiling_us: float
    """The predicted time of a well-tuned kernel."""
    reached_pct: float
    """The measured speed, as a percentage of the ceiling's."""
    saving_us: float
    """The time saved over all calls if the operator reached its ceiling."""


def predict_operators(path: Path, gpu: GpuSpec) -> list[OperatorPrediction]:
    """Predict each row of a table of operators, in the table's order."""
    operators = [row.operator for row in read_operators(path, gpu)]
    forecasts = shipped_operator_model().forecast(operators, gpu)
    return [
        OperatorPrediction.of(str(operator), forecast, gpu)
        for operator, forecast in zip(operators, forecasts, strict=True)
    ]


def find_headroom(path: Path, gpu: GpuSpec) -> list[Headroom]:
    """Compare a table's measured times with their ceilings, listing the largest shortfall first."""
    rows = read_operators(path, gpu, measured=True)
    # The ceiling is that of the serving engines' kernels, whichever library the user measured.
    tuned_operators = [replace(row.operator, library="") for row in rows]
    forecasts = shipped_operator_model().forecast(tuned_operators, gpu)
    headrooms = []
    for row, forecast in zip(rows, forecasts, strict=True):
        assert row.measured_us
        headroom = Headroom(
            name=str(row.operator),
            line=row.line,
            measured_us=row.measured_us,
            ceiling_us=forecast.ceiling_us,
            reached_pct=100 * forecast.ceiling_us / row.measured_us,
            saving_us=row.calls * max(0.0, row.measured_us - forecast.ceiling_us),
        )
        headrooms.append(headroom)
    return sorted(headrooms, key=lambda headroom: headroom.reached_pct)
