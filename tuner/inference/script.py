"""Predicts the time of the PyTorch operators that a script runs beside its Triton kernels.

The script has already been *captured*: run without a GPU, with each operator call recorded and counted. The
commands that predict or rank whole scripts add these predictions to those of the kernels, with `Total`.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from collectors.worker_pool import Capture
from hardware_specs import GpuSpec
from surrogate.model.storage import shipped_operator_model
from tuner.inference.operators import OperatorPrediction


@dataclass(frozen=True)
class Total:
    """The predicted device time of all of a script's calls in a CUDA graph, with its 90% interval."""

    time_us: float
    low_us: float
    high_us: float

    @staticmethod
    def of(parts: Iterable[Sequence[float]]) -> "Total":
        """Sum parts that each begin with a call count, the time of one call, and the ends of its interval.

        The ends are summed too, which assumes that the errors are fully correlated.
        """
        rows = [part[:4] for part in parts]
        return Total(
            time_us=sum(calls * time_us for calls, time_us, _, _ in rows),
            low_us=sum(calls * low_us for calls, _, low_us, _ in rows),
            high_us=sum(calls * high_us for calls, _, _, high_us in rows),
        )


def predict_calls(capture: Capture, gpu: GpuSpec) -> tuple[list[OperatorPrediction], list[str]]:
    """Return the predictions of a script's operators, costliest first, and a note on each that has none."""
    unmodelled = [f"{count} x {name}" for name, count in capture.unmodelled.items()]
    modelled = []
    for name, operator, count in capture.operators:
        if operator.dtype == "tf32" and not gpu.peak_tflops("tf32"):
            operator = replace(operator, dtype="fp32")
        if operator.multiplies and not gpu.peak_tflops(operator.unit):
            unmodelled.append(f"{count:g} x {name}, in a dtype that the {gpu.name} lacks")
        else:
            modelled.append((name, operator, count))
    forecasts = shipped_operator_model().forecast([operator for _, operator, _ in modelled], gpu)
    predictions = [
        OperatorPrediction.of(name, forecast, gpu, calls=count)
        for (name, _, count), forecast in zip(modelled, forecasts, strict=True)
    ]
    predictions.sort(key=lambda prediction: prediction.calls * prediction.time_us, reverse=True)
    return predictions, unmodelled
