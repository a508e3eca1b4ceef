"""Predicts the time of the PyTorch operators that a script runs beside its Triton kernels."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from collectors.process.worker_pool import Capture
from hardware_specs import GpuSpec
from surrogate.model.storage import shipped_operator_model
from tuner.inference.operators import OperatorPrediction


@dataclass(frozen=True)
class Total:
    """The predicted device time of all calls, in a graph. Errors are assumed to be fully correlated."""

    time_us: float
    low_us: float
    high_us: float

    @staticmethod
    def of(parts: Iterable[Sequence[float]]) -> "Total":
        """Sum parts that each hold a call count, a time, and the two ends of its interval."""
        parts = list(parts)
        return Total(*(sum(part[0] * part[column] for part in parts) for column in (1, 2, 3)))


def predict_calls(capture: Capture, gpu: GpuSpec) -> tuple[list[OperatorPrediction], list[str]]:
    """The predictions, costliest first, and what could not be modelled."""
    unmodelled, calls = [f"{count} x {name}" for name, count in capture.unmodelled.items()], []
    for name, operator, count in capture.operators:
        if operator.dtype == "tf32" and not gpu.peak_tflops("tf32"):
            operator = replace(operator, dtype="fp32")
        if operator.multiplies and not gpu.peak_tflops(operator.unit):
            unmodelled.append(f"{count:g} x {name}, in a dtype that the {gpu.name} lacks")
        else:
            calls.append((name, operator, count))
    forecasts = shipped_operator_model().forecast([operator for _, operator, _ in calls], gpu)
    pairs = zip(calls, forecasts, strict=True)
    predictions = [OperatorPrediction.of(name, forecast, gpu, count) for (name, _, count), forecast in pairs]
    return sorted(predictions, key=lambda prediction: -prediction.calls * prediction.time_us), unmodelled
